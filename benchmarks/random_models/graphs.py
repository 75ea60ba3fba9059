"""A random graph that grows node by node. A candidate that onnxruntime cannot run is dropped."""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from benchmarks.inputs import extremes
from trt_converters._dtypes import BOOL, FLOAT16, FLOAT32, INTEGERS, Array, DType
from trt_converters._export.cpu_ops import open_session

DTYPES = (BOOL, *INTEGERS, FLOAT16, *[FLOAT32] * 4)
_LARGEST = 2000  # elements
Item = TypeVar("Item")


class Invalid(Exception):
    """The candidate is no valid node, or ONNX does not define its result."""


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor of the graph, with its right value."""

    name: str
    value: Array
    is_exact: bool = True  # every implementation gives the same bits

    @property
    def rank(self) -> int:
        return self.value.ndim


def declare(x: Known, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    elem_type = helper.np_dtype_to_tensor_dtype(x.value.dtype)
    return helper.make_tensor_value_info(x.name, elem_type, x.value.shape if shape is None else shape)


class RandomGraph:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.opset = self.choose([7, 9, 10, 11, 12, 13, 14, 16, 17, 18, 19, 21])
        self.inputs: list[Known] = []
        self.constants: list[Known] = []
        self.results: list[Known] = []
        self.nodes: list[onnx.NodeProto] = []

    def choose(self, options: Sequence[Item]) -> Item:
        return options[self.random.integers(len(options))]

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.random.random() < probability)

    def shape(self, rank: int | None = None) -> tuple[int, ...]:
        rank = self.choose([0, 1, 1, 2, 2, 3, 4]) if rank is None else rank
        return tuple(0 if self.chance(0.06) else self.choose([1, 2, 3, 3, 4, 5]) for _ in range(rank))

    def values(self, dtype: DType, shape: Sequence[int]) -> Array:
        """Floats are quarters, whose sums and products are exact. Integers are small or extreme."""
        if dtype.kind in "iu" and self.chance():
            return np.asarray(self.random.choice(extremes(dtype), shape))
        whole = self.random.integers(0 if dtype.kind in "bu" else -12, 2 if dtype == BOOL else 13, shape)
        return np.asarray(whole / 4 if dtype.kind == "f" else whole).astype(dtype)

    def input(self, dtype: DType, shape: Sequence[int]) -> Known:
        self.inputs.append(Known(f"x{len(self.inputs)}", self.values(dtype, shape)))
        return self.inputs[-1]

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Known:
        self.constants.append(Known(f"c{len(self.constants)}", np.asarray(value, dtype)))
        return self.constants[-1]

    def operand(self, dtype: DType, shape: Sequence[int]) -> Known:
        """An earlier tensor, a new input or a constant."""
        known = [x for x in self.inputs + self.results if (x.value.dtype, x.value.shape) == (dtype, shape)]
        if known and self.chance():
            return self.choose(known)
        return self.input(dtype, shape) if self.chance(0.4) else self.constant(self.values(dtype, shape))

    def beside(self, x: Known, dtype: DType | None = None) -> Known:
        """An operand that broadcasts to x."""
        shape = x.value.shape[self.choose([0, 0, *range(x.rank + 1)]) :]
        return self.operand(dtype or x.value.dtype, tuple(1 if self.chance(0.2) else n for n in shape))

    def axis(self, x: Known) -> int:
        if x.rank == 0:
            raise Invalid
        return self.choose(range(-x.rank if self.opset >= 11 else 0, x.rank))

    def axes(self, x: Known) -> list[int]:
        return [axis for axis in range(x.rank) if self.chance()] or [self.axis(x)]

    def add(
        self, op_type: str, *inputs: Known | None, outputs: int = 1, rounds: bool = False, **given: Any
    ) -> Known:
        """Add a node. Each of `given` becomes an attribute or a constant input, as the opset has it."""
        if not onnx.defs.has(op_type, self.opset):
            raise Invalid
        schema, operands = onnx.defs.get_schema(op_type, self.opset), list(inputs)
        places = {parameter.name.lower(): index for index, parameter in enumerate(schema.inputs)}
        attributes = {}
        for name, value in given.items():
            if name in schema.attributes:
                attributes[name] = np.asarray(value).tolist()
            elif name in places:
                operands += [None] * (places[name] + 1 - len(operands))
                operands[places[name]] = self.constant(value, np.int64 if isinstance(value, list) else None)
        names = [f"t{len(self.results) + index}" for index in range(outputs)]
        node = helper.make_node(op_type, [x.name if x else "" for x in operands], names, **attributes)
        present = [x for x in operands if x is not None]
        values = self._run(node, present)
        is_exact = not rounds and all(x.is_exact for x in present)
        if any(y.size > _LARGEST or not _is_defined(y, is_exact) for y in values):
            raise Invalid
        self.nodes.append(node)
        self.results += [
            Known(name, y, is_exact and _has_few_bits(y)) for name, y in zip(names, values, strict=True)
        ]
        return self.results[-outputs]

    def _run(self, node: onnx.NodeProto, operands: list[Known]) -> list[Array]:
        feeds = {x.name: x.value for x in operands}
        inputs = [declare(x) for x in dict.fromkeys(operands)]
        model = self._model([node], inputs, [onnx.ValueInfoProto(name=name) for name in node.output], [])
        try:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            values = open_session(model.SerializeToString(), threads=1).run(None, feeds)
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            raise Invalid from error
        if not _reference_agrees(model, feeds, values):
            raise Invalid
        return values

    def _model(self, *parts: Sequence[Any]) -> onnx.ModelProto:
        nodes, *edges = parts
        graph = helper.make_graph(nodes, "random", *edges)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def finish(self) -> tuple[onnx.ModelProto, dict[str, Array], list[Known]]:
        """The model, its feeds and its outputs. Some inputs get dynamic axes."""
        read = {name for node in self.nodes for name in node.input}
        inputs = [x for x in self.inputs if x.name in read]
        outputs = [y for y in self.results if y.name not in read or self.chance(0.2)]
        dynamic = self.choose([0, 0, 0.4])
        model = self._model(
            self.nodes,
            [declare(x, [f"n{n}" if self.chance(dynamic) else n for n in x.value.shape]) for x in inputs],
            [declare(y, [None] * y.rank) for y in outputs],
            [numpy_helper.from_array(x.value, x.name) for x in self.constants if x.name in read],
        )
        return model, {x.name: x.value for x in inputs}, outputs


def _is_defined(y: Array, is_exact: bool) -> bool:
    """A float must be finite. An integer that follows from rounded floats could go either way."""
    return bool(np.isfinite(y).all() and (abs(y) < 1000).all()) if y.dtype.kind == "f" else is_exact


def _has_few_bits(y: Array) -> bool:
    return y.dtype.kind != "f" or bool((y.astype(float) * 16 % 1 == 0).all() and (abs(y) < 64).all())


def _reference_agrees(model: onnx.ModelProto, feeds: dict[str, Array], values: list[Array]) -> bool:
    """onnxruntime saturates some integer results, which ONNX's reference wraps."""
    if all(y.dtype.kind not in "iu" for y in values):
        return True
    with contextlib.suppress(Exception), warnings.catch_warnings():  # it lacks some old ops
        warnings.simplefilter("ignore")
        return all(map(np.array_equal, values, ReferenceEvaluator(model).run(None, feeds)))
    return True
