"""Building a model whose dynamic inputs were not all given ranges, to see whether it builds at all."""

import math
import re
from collections.abc import Iterator, Sequence

from onnx import ModelProto, TensorProto

from .._errors import BuildError
from .._onnx.verify import guess_shapes, input_shapes
from .build import BuilderRefusal
from .isolated import IsolatedBuilder
from .profiles import Bounds
from .ranges import Range

_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)

# The min, opt and max of an input's first axis, and of its others. The first guess keeps the axes dynamic;
# the rest suit models that need a usual image, equal lengths, a single step, or many candidates.
_GUESSES = (
    ((1, 1, 2), (32, 32, 64)),
    ((1, 1, 1), (224, 224, 224)),
    ((64, 64, 64), (64, 64, 64)),
    ((1, 1, 1), (1, 1, 1)),
    ((1, 1, 1), (16384, 16384, 32768)),
    ((16384, 16384, 32768), (1, 1, 1)),
)


def guessed_profiles(
    builder: IsolatedBuilder, model: ModelProto, profiles: Sequence[Bounds], seconds: float | None
) -> Iterator[list[Bounds]]:
    """`profiles` with a range for every input that needs one, in each of the different ways to guess."""
    declared, seen = input_shapes(model), []
    may_set_shapes = any(
        x.type.tensor_type.elem_type in _INDEX_TYPES and len(x.type.tensor_type.shape.dim) <= 1
        for x in model.graph.input
    )
    types = builder.tensor_types(model, seconds) if may_set_shapes else {}
    counts = {name: math.prod(x.shape) for name, x in types.items() if x.is_shape_input}

    def complete(bounds: Bounds, first: Sequence[int], others: Sequence[int]) -> Bounds:
        ends = [
            guess_shapes(
                model,
                {name: x[end] for name, x in bounds.shapes.items()},
                {name: x[end][0] for name, x in bounds.dims.items()},
                first[end],
                others[end],
            )
            for end in range(3)
        ]
        shapes = {name: Range(*(x[name] for x in ends)) for name in declared if -1 in (declared[name] or ())}
        values = {name: Range(*((n,) * count for n in others)) for name, count in counts.items()}
        return Bounds(bounds.shapes | shapes, values | bounds.shape_inputs, bounds.dims)

    for guess in _GUESSES:
        if (completed := [complete(bounds, *guess) for bounds in profiles]) not in seen:
            seen.append(completed)
            yield completed


def may_be_due_to_lengths(failure: BuildError) -> bool:
    return isinstance(failure, BuilderRefusal) and bool(
        re.search(r"k(MIN|OPT|MAX)\b|Shape Error|Error Code [34]\b", str(failure))
    )
