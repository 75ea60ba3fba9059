"""Finding the first tensor in which two models differ."""

import copy
from collections.abc import Callable, Sequence

from onnx import ModelProto, TypeProto, ValueInfoProto

from ..._errors import EvaluationError
from ..origins import Origins
from ..structure import needed_for
from ..tensors import dtype_of
from .comparison import compare
from .editing import inferred_types
from .inputs import Feeds

# The tensors are looked at in this many rounds, so that only a part of them is in memory at once.
_ROUNDS, _FEWEST_A_ROUND = 8, 64

Run = Callable[[ModelProto], Feeds]


def first_difference(
    original: ModelProto,
    rewritten: ModelProto,
    origins: Origins,
    run_original: Run,
    run_rewritten: Run,
    exactly: bool,
) -> str | None:
    """A sentence on it. Only tensors that kept their names can be compared."""
    old_types, new_types = inferred_types(original), inferred_types(rewritten)
    kept = {
        name for node in rewritten.graph.node for name in node.output if _can_be_read(new_types.get(name))
    }
    producers = {name: node for node in original.graph.node for name in node.output if name in kept}
    names = [name for name in producers if name and _can_be_read(old_types.get(name))]
    step = max(len(names) // _ROUNDS + 1, _FEWEST_A_ROUND)
    for start in range(0, len(names), step):
        some = names[start : start + step]
        try:
            expected = run_original(showing(original, some, old_types))
            actual = run_rewritten(showing(rewritten, some, new_types))
        except EvaluationError:
            return None
        for name in some:
            # A dtype that TensorRT lacks is held in another.
            held = actual[name].astype(expected[name].dtype)
            if not (result := compare(name, held, expected[name], 0 if exactly else None)).agrees:
                origin = origins.of(producers[name])
                return f'The first tensor that differs is "{name}", of {origin}: {result.detail}'
    return None


def _can_be_read(kind: TypeProto | None) -> bool:
    """onnxruntime returns only tensors of numpy's own dtypes. One of unknown type is probably that."""
    if kind is None or kind.WhichOneof("value") is None:
        return True
    dtype = dtype_of(kind.tensor_type.elem_type)
    return dtype is not None and dtype.isbuiltin == 1 and dtype.kind != "O"


def showing(model: ModelProto, names: Sequence[str], types: dict[str, TypeProto]) -> ModelProto:
    shown = copy.deepcopy(model)
    nodes, _ = needed_for(names, model.graph.node)
    del shown.graph.node[:], shown.graph.output[:]
    shown.graph.node.extend(nodes)
    shown.graph.output.extend(ValueInfoProto(name=name, type=types.get(name)) for name in names)
    return shown
