"""A loop whose states grow, run on buffers of their final length.

Each axis that grows has the buffers' capacity throughout the body, and a true length beside it. An op that
works on each place of such an axis alone stays as it is. One that mixes places has the unused ones masked.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ...._dtypes import FLOAT32, INT64, limits_of
from ...._errors import ConversionError
from ...analysis.lengths import BROADCASTING, POINTWISE, entries_of, shape_inputs
from ...analysis.symbols import FROM_TRIP, Dim, product
from ...expansion import Graph, Operand, Results
from ...nodes import Node
from ...passes.loops import may_stop_early
from ...tensors import Tensor
from ..common import iota, rank_of
from ..standard.reductions import reduced_axes
from .states import body_of, growths, varying_slices

_MOVE_AXES = POINTWISE | {"CastLike", "Dropout", "Squeeze", "Transpose", "Trilu", "Unsqueeze"}
_ALONG_ONE_AXIS = {"ArgMax", "ArgMin", "Concat", "Hardmax", "LogSoftmax", "Softmax", "Split"}
_FROM_AN_AXIS_ON = {"LayerNormalization", "RMSNormalization"}
_MAKE_SHAPES = {"ConstantOfShape": 0, "Expand": 1, "Range": 1, "Reshape": 1}  # with the input of lengths


def lengths_by_symbol(graph: Graph, loop: Node) -> Callable[[Dim], Tensor]:
    """A function that gives a length, as a vector of one, from what the loop reads from outside."""
    body = body_of(loop)
    outside = [
        *loop.inputs,
        *(x for inner in body.walk() for x in inner.inputs if x and _is_outside(x, loop)),
    ]
    sources = {dim: (x, axis) for x in outside if x for axis, dim in enumerate(x.dims or ())}

    def length_of(dim: Dim) -> Tensor:
        if isinstance(dim, int):
            return loop.model.constant(np.array([dim], INT64))
        if dim in sources:
            return graph.length(*sources[dim])
        if "*" not in dim:
            raise ConversionError("a length in its body is not known before the loop")
        return functools.reduce(
            graph.Mul, (length_of(int(n) if n.isdecimal() else n) for n in dim.split("*"))
        )

    return length_of


def _is_outside(x: Tensor, loop: Node) -> bool:
    body = x.body
    while body is not None and body.owner is not None and body.owner is not loop:
        body = body.owner.body
    return body is None or body.owner is None


def run_padded(graph: Graph, loop: Node) -> Results:
    body, growing = body_of(loop), growths(loop)
    condition, states, slices = loop.input(1), loop.inputs[2:], varying_slices(body)
    starts, ends = [], []
    for growth in growing:
        widths = [item.shape and item.shape[growth.axis or 0] for item in growth.items]
        if not all(isinstance(width, int) for width in widths):
            raise ConversionError("what each trip appends must have a fixed length")
        starts.append(graph.length(states[growth.state], growth.axis or 0))
        trips = graph.Max(graph.Reshape(loop.inputs[0], [1]), 0)
        ends.append(graph.Add(starts[-1], graph.Mul(trips, sum(widths))))  # type: ignore[arg-type]
    length_of = lengths_by_symbol(graph, loop)
    sliced = [_dim(x.inputs[0], 0 if x.input(3) is None else x.constant(3).item()) for x in slices]
    capacity = graph.Max(*ends, *(length_of(dim) for dim in sliced if FROM_TRIP not in str(dim)), [1])
    initial = list(states)
    for growth, start in zip(growing, starts, strict=True):
        state, axis = states[growth.state], growth.axis or 0
        shape = [
            graph.Sub(capacity, start) if n == axis else graph.length(state, n) for n in range(rank_of(state))
        ]
        unused = graph.Expand(np.zeros((), state.dtype), graph.Concat(*shape, axis=0))
        initial[growth.state] = unused if state.size == 0 else graph.Concat(state, unused, axis=axis)
    places = iota(graph, capacity)

    def step(inner: Graph, number: Tensor, goes_on: Tensor, *carried: Tensor) -> Sequence[Operand]:
        padder = _Padder(inner, capacity, places, lengths_by_symbol(inner, loop))
        padder.appends = {node for growth in growing for node in growth.steps if node.op_type == "Concat"}
        padder.slices = set(slices)
        for growth, length in zip(growing, carried[len(states) :], strict=True):
            padder.lengths[_dim(body.arguments[2 + growth.state], growth.axis or 0)] = length
        results = inner.inline(body, number, goes_on, *carried[: len(states)], substitute=padder.substitute)
        grown = [body.results[1 + growth.state] for growth in growing]
        if any(padder.padded_axes(y) for y in body.results if y not in grown):
            raise ConversionError("another of its outputs has a length that grows")
        lengths = [
            padder.lengths[_dim(y, growth.axis or 0)] for y, growth in zip(grown, growing, strict=True)
        ]
        return *results[: 1 + len(states)], *lengths, *results[1 + len(states) :]

    results = graph.loop(loop.input(0), condition, [*initial, *starts], step)
    for growth, end, reached in zip(growing, ends, results[len(states) :], strict=False):
        results[growth.state] = graph.Slice(
            results[growth.state], [0], reached if may_stop_early(loop) else end, [growth.axis or 0]
        )
    return results[: len(states)] + results[len(states) + len(growing) :]


def _dim(x: Tensor, axis: int) -> Dim:
    if x.dims is None:
        raise ConversionError(f'the rank of "{x.name}" cannot be inferred')
    return x.dims[axis]


class _Padder:
    """Rewrites the nodes of the old body as they are copied. Its symbols say which axes are padded."""

    def __init__(
        self, graph: Graph, capacity: Tensor, places: Tensor, fixed_length: Callable[[Dim], Tensor]
    ) -> None:
        self.graph, self.capacity, self.places, self.fixed_length = graph, capacity, places, fixed_length
        self.lengths: dict[Dim, Tensor] = {}  # the true ones, as vectors of one
        self.appends: set[Node] = set()
        self.slices: set[Node] = set()  # those whose bounds vary

    def padded_axes(self, x: Tensor | None) -> list[int]:
        return [axis for axis, dim in enumerate(x.dims or () if x else ()) if dim in self.lengths]

    def substitute(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        sizes = [entry for x in shape_inputs(node) for entry in entries_of(x) or ()]
        is_padded = any(map(self.padded_axes, node.reads())) or any(entry in self.lengths for entry in sizes)
        if not is_padded and node not in self.slices:
            return None
        try:
            results = self._rewrite(node, inputs)
        except LookupError:
            raise ConversionError(f"{node} cannot work on a padded axis") from None
        return results if isinstance(results, list) else [results]

    def _rewrite(self, node: Node, inputs: list[Tensor]) -> Tensor | list[Tensor]:
        op, x, padded = node.op_type, inputs[0], self.padded_axes(node.inputs[0])
        axis = node.attributes.get("axis", 0) % (node.inputs[0].rank or 1)
        if node in self.appends:
            return self._append(node, inputs, axis)
        if op == "Shape":
            dims = (node.inputs[0].dims or ())[node.attributes.get("start") : node.attributes.get("end")]
            return self.graph.Concat(
                *(self.lengths.get(dim) or self.fixed_length(dim) for dim in dims), axis=0
            )
        if op in _MAKE_SHAPES:
            return self._with_capacity(node, inputs, _MAKE_SHAPES[op])
        if op == "Slice":
            return self._slice(node, inputs, padded)
        if op.startswith("Reduce") and (axes := sorted(set(reduced_axes(node)) & set(padded))):
            return self._reduce(node, inputs, axes)

        if op == "Gather":
            for place in self.padded_axes(node.inputs[1]):
                inputs[1] = self._masked(inputs[1], node.inputs[1], place, 0)
            if axis in padded:
                index, length = (
                    self.graph.cast(inputs[1], INT64),
                    self.graph.Reshape(self.lengths[_dim(node.inputs[0], axis)], []),
                )
                inputs[1] = self.graph.Where(self.graph.Less(index, 0), self.graph.Add(index, length), index)
        elif op == "MatMul":
            for side, summed in enumerate((rank_of(node.inputs[0]) - 1, max(rank_of(node.inputs[1]) - 2, 0))):
                if summed in self.padded_axes(node.inputs[side]):
                    inputs[side] = self._masked(inputs[side], node.inputs[side], summed, 0)
        elif (
            op in ("ArgMax", "ArgMin", "Softmax", "LogSoftmax")
            and axis in padded
            and not node.attributes.get("select_last_index")
        ):
            inputs[0] = self._masked(x, node.inputs[0], axis, _extremes(x)[op == "ArgMin"])
        elif op in BROADCASTING or (
            op == "Concat" and not any(axis in self.padded_axes(part) for part in node.inputs)
        ):
            self._broadcast(node, inputs)
        elif not (
            op in _MOVE_AXES
            or op.startswith("Reduce")
            or (op in _ALONG_ONE_AXIS and op != "Concat" and axis not in padded)
            or (op in _FROM_AN_AXIS_ON and max(padded) < axis)
        ):
            raise LookupError
        return self._copy(node, inputs)

    def _copy(self, node: Node, inputs: Sequence[Operand]) -> list[Tensor]:
        """A padded axis of the outputs must be one that is known, or later nodes would take it as it is."""
        known = {dim for x in (*node.inputs,) if x for dim in x.dims or ()} | self.lengths.keys()
        known |= {entry for x in shape_inputs(node) for entry in entries_of(x) or () if entry is not None}
        for y in filter(None, node.outputs):
            is_traced = y.dims is not None and all(isinstance(dim, int) or dim in known for dim in y.dims)
            if not is_traced and len(self.padded_axes(y)) < max(
                len(self.padded_axes(x)) for x in node.inputs
            ):
                raise LookupError
        return self.graph.copy_of(node, *inputs)

    def _broadcast(self, node: Node, inputs: list[Tensor]) -> None:
        """Of two padded axes that meet, one may have the true length 1. Its element is then repeated."""
        graph, y = self.graph, node.outputs[0]
        for axis in range(-rank_of(y), 0):
            dims = {index: _dim(x, axis) for index, x in enumerate(node.inputs) if rank_of(x) >= -axis}
            lengths = {index: self.lengths[dim] for index, dim in dims.items() if dim in self.lengths}
            if lengths and any(isinstance(dim, int) and dim != 1 for dim in dims.values()):
                raise LookupError
            distinct = list(dict.fromkeys(lengths.values()))
            for index, length in lengths.items() if len(distinct) > 1 else ():
                places = graph.Min(self.places, graph.Max(graph.Sub(length, 1), 0))
                inputs[index] = graph.Gather(inputs[index], places, axis=axis)
            if distinct and _dim(y, axis) not in self.lengths:
                self.lengths[_dim(y, axis)] = functools.reduce(
                    lambda a, b: graph.Where(graph.Equal(a, 1), b, a), distinct
                )

    def _along(self, vector: Tensor, axis: int, rank: int) -> Tensor:
        return self.graph.Unsqueeze(vector, list(range(1, rank - axis))) if axis < rank - 1 else vector

    def _masked(self, x: Tensor, old: Tensor, axis: int, fill: float) -> Tensor:
        is_used = self.graph.Less(self.places, self.lengths[_dim(old, axis)])
        return self.graph.Where(self._along(is_used, axis, rank_of(old)), x, np.array(fill, x.dtype))

    def _append(self, node: Node, inputs: list[Tensor], axis: int) -> Tensor:
        graph, buffer, length = self.graph, inputs[0], self.lengths[_dim(node.inputs[0], axis)]
        for item, old in zip(inputs[1:], node.inputs[1:], strict=True):
            if self.padded_axes(old):
                raise LookupError
            if (width := old.shape[axis]) != 0:
                offsets = graph.Sub(self.places, length)
                spread = (
                    item
                    if width == 1
                    else graph.Gather(item, graph.Min(graph.Max(offsets, 0), width - 1), axis=axis)
                )
                buffer = graph.Where(self._along(graph.Less(offsets, 0), axis, rank_of(old)), buffer, spread)
                length = graph.Add(length, width)
        self.lengths[_dim(node.outputs[0], axis)] = length
        return buffer

    def _with_capacity(self, node: Node, inputs: list[Tensor], index: int) -> list[Tensor]:
        """Reshape, Expand, ConstantOfShape and Range, given the capacity for each length that grows."""
        x, y = node.inputs[0], node.outputs[0]
        if node.op_type == "Expand":
            for axis, entry in enumerate(target := entries_of(node.inputs[1]) or ()):
                if entry in self.lengths:
                    self.lengths.setdefault(_dim(y, axis - len(target)), self.lengths[entry])
        if node.op_type == "Reshape" and self._elements_between(x) != self._elements_between(y):
            raise LookupError
        if y.dims is None or not self.padded_axes(y):
            raise LookupError
        shape = self.graph.Concat(
            *(self.capacity if dim in self.lengths else self.fixed_length(dim) for dim in y.dims), axis=0
        )
        inputs[index] = (
            self.graph.cast(self.graph.Reshape(shape, []), x.dtype) if node.op_type == "Range" else shape
        )
        return self.graph.copy_of(node, *inputs)

    def _elements_between(self, x: Tensor) -> list[object]:
        """What a Reshape must keep for each padded axis to stay one axis: the elements before and between."""
        axes, dims = self.padded_axes(x), x.dims or ()
        counts = [product(dims[start + 1 : end]) for start, end in zip([-1, *axes], axes, strict=False)]
        return [*counts, *(self.lengths[dims[axis]] for axis in axes[1:])]

    def _slice(self, node: Node, inputs: list[Tensor], padded: list[int]) -> Tensor | list[Tensor]:
        graph, x, old = self.graph, inputs[0], node.inputs[0]
        starts, ends, axes, steps = (entries_of(node.input(index)) for index in range(1, 5))
        if starts is None or ends is None or (node.input(3) and not node.inputs[3].is_constant):
            raise LookupError
        cut = [int(axis or 0) % rank_of(old) for axis in axes or range(len(starts))]
        is_padded = set(cut) & set(padded) or any(end in self.lengths for end in ends)
        if not is_padded and node not in self.slices:
            return self._copy(node, inputs)
        bounds = zip(cut, starts, ends, steps or [1] * len(cut), strict=True)
        for position, (axis, start, end, step) in enumerate(bounds):
            reaches_end = end == _dim(old, axis) or (isinstance(end, int) and end >= 2**31 - 1)
            if step == 1 and start == 0 and reaches_end:
                continue
            if step == 1 and axis in padded and isinstance(start, int) and start == -1 and reaches_end:
                places = graph.Sub(self.lengths[_dim(old, axis)], 1)
            elif step == 1 and axis not in padded and start == 0 and end in self.lengths:  # table[:length]
                places = graph.Min(self.places, graph.Sub(graph.length(x, axis), 1))
                self.lengths[_dim(node.outputs[0], axis)] = self.lengths[end]
            elif step == 1 and axis in padded and (start, end) == (0, 1):
                places = self.graph.Mul(self.lengths[_dim(old, axis)], 0)
            elif step == 1 and (axis in padded or node in self.slices):
                places = self._between(node, inputs, axis, position)
            else:
                raise LookupError
            x = graph.Gather(x, places, axis=axis)
        return x

    def _between(self, node: Node, inputs: list[Tensor], axis: int, position: int) -> Tensor:
        """The places that any slice of step 1 reads. Its result is a new padded axis."""
        graph, old, new = self.graph, _dim(node.inputs[0], axis), _dim(node.outputs[0], axis)
        if isinstance(new, int) or new == old or (old not in self.lengths and FROM_TRIP in str(old)):
            raise LookupError
        length = self.lengths.get(old) or graph.length(inputs[0], axis)

        def bound(given: Tensor) -> Tensor:
            index = graph.Max(graph.Gather(graph.cast(given, INT64), [position]), graph.Neg(length))
            index = graph.Min(index, length)
            return graph.Where(graph.Less(index, 0), graph.Add(index, length), index)

        start, end = bound(inputs[1]), bound(inputs[2])
        self.lengths[new] = graph.Max(graph.Sub(end, start), 0)
        return graph.Min(graph.Add(self.places, start), graph.Max(graph.Sub(length, 1), 0))

    def _reduce(self, node: Node, inputs: list[Tensor], axes: list[int]) -> Tensor:
        graph, x, old = self.graph, inputs[0], node.inputs[0]
        lowest, highest = _extremes(x)
        kind = node.op_type.removeprefix("Reduce")
        fill = {"Max": lowest, "LogSumExp": lowest, "Min": highest, "Prod": 1}.get(kind, 0)
        for axis in axes:
            x = self._masked(x, old, axis, fill)
        if kind != "Mean":
            return graph.copy_of(node, x, *inputs[1:])[0]
        wide = x.dtype if x.dtype.kind in "iu" else FLOAT32
        counts = [self.lengths.get(_dim(old, axis)) or graph.length(x, axis) for axis in reduced_axes(node)]
        total = graph.ReduceSum(graph.cast(x, wide), reduced_axes(node), keepdims=node.attributes["keepdims"])
        count = graph.cast(graph.Reshape(functools.reduce(graph.Mul, counts), []), wide)
        return graph.cast(graph.Div(total, count), x.dtype)


def _extremes(x: Tensor) -> tuple[float, float]:
    return limits_of(x.dtype) if x.dtype.kind in "iu" else (0, 1) if x.dtype == bool else (-np.inf, np.inf)
