"""Loops whose tensors change shape from trip to trip. In TensorRT's loops, no shape may."""

from collections.abc import Sequence

import numpy as np

from ...._dtypes import INT64
from ...._errors import ConversionError
from ...analysis.folding import is_random
from ...analysis.offsets import base_and_offset, fixed_width
from ...expansion import Graph, Operand, Results
from ...nodes import Node
from ...passes.loops import may_stop_early
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..standard.sequences import ON_ROWS, as_rows
from .padding import lengths_by_symbol, run_padded
from .states import (
    GROWS,
    body_of,
    growths,
    has_varying_shapes,
    is_counted,
    state_count,
    varying_slices,
    varying_tensors,
)

_MAX_UNROLLED_NODES = 100_000


def _has_stacks(loop: Node) -> bool:
    return any(loop.outputs[state_count(loop) :])


def _needs_trip_count(loop: Node) -> str | None:
    if not is_counted(loop) and (_has_stacks(loop) or growths(loop)):
        return "TensorRT needs a trip count for what a loop collects"
    return None


@onnx_expansion("Loop", when=_needs_trip_count, priority=5)
def bound_while_loop(
    graph: Graph, node: Node, _: Tensor | None, condition: Tensor | None, *states: Tensor
) -> Results:
    """`while i < n and ...`, where each trip adds to i, makes at most n - i trips."""
    body = body_of(node)
    starts: dict[object, Tensor] = {body.arguments[0]: node.model.constant(np.array(-1, INT64))}
    for state, argument, result in zip(states, body.arguments[2:], body.results[1:], strict=False):
        base, step = base_and_offset(result)
        if base is argument and step > 0:
            starts[argument] = state
    grown = {
        body.results[1 + growth.state].dims: growth for growth in growths(node) if growth.axis is not None
    }

    tests = [body.results[0]]
    for test in (x.producer for x in tests if x.producer is not None):
        if test.op_type == "And" or (test.op_type in ("Cast", "Identity") and test.inputs[0].dtype == bool):
            tests += test.inputs
        elif test.op_type in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            low, limit = test.inputs if test.op_type.startswith("Less") else test.inputs[::-1]
            base, offset = base_and_offset(low)
            is_length = any(base.entries == (dims[g.axis or 0],) for dims, g in grown.items() if dims)
            if (
                limit.size == 1
                and (limit.is_constant or limit.body is not body)
                and offset >= 0
                and (base in starts or is_length)
            ):
                end = (
                    np.array(limit.constant.item(), INT64)
                    if limit.is_constant
                    else graph.Reshape(graph.cast(limit, INT64), [])
                )
                start = (
                    np.array(0, INT64) if is_length else graph.Reshape(graph.cast(starts[base], INT64), [])
                )
                trips = graph.Max(graph.Add(graph.Sub(end, start), 2), 1)
                if trips.is_constant and trips.constant >= 2**31 - 1:
                    continue
                return graph.loop(trips, condition, states, lambda inner, *given: inner.inline(body, *given))
    raise ConversionError("its condition compares no counter with a limit; give it a trip count")


def _only_collects(loop: Node) -> str | None:
    return _needs_trip_count(loop) if _has_stacks(loop) and not growths(loop) else None


@onnx_expansion("Loop", when=_only_collects, priority=4)
def count_trips_first(
    graph: Graph, node: Node, _: Tensor | None, condition: Tensor | None, *states: Tensor
) -> Results:
    """Run the loop once to learn its trip count, and again to collect."""
    if any(map(is_random, body_of(node).walk())):
        raise ConversionError("it draws random numbers, so its trips cannot be counted ahead")

    def count(inner: Graph, *arguments: Tensor) -> Sequence[Operand]:
        return *inner.inline(body_of(node), *arguments[:-1])[: 1 + len(states)], inner.Add(arguments[-1], 1)

    def collect(inner: Graph, number: Tensor, goes_on: Tensor, *arguments: Tensor) -> Sequence[Operand]:
        return goes_on, *inner.inline(body_of(node), number, goes_on, *arguments)[1:]

    trips = graph.loop(None, condition, [*states, np.array(0, INT64)], count)[-1]
    return graph.loop(trips, np.True_, states, collect)


def _carries_sequences(loop: Node) -> str | None:
    return "TensorRT has no sequences" if any(x.is_sequence for x in loop.inputs[2:]) else None


@onnx_expansion("Loop", when=_carries_sequences, priority=3)
def sequences_as_rows(
    graph: Graph, node: Node, trips: Tensor | None, condition: Tensor | None, *states: Tensor
) -> Results:
    """A sequence becomes a tensor with a row for each item, which may then grow."""
    first_items = {growth.state: growth.items[0] for growth in growths(node)}
    initial = [
        state
        if not state.is_sequence
        else _no_rows(graph, node, first_items.get(index))
        if state.items == []
        else as_rows(graph, state)
        for index, state in enumerate(states)
    ]

    def step(inner: Graph, number: Tensor, goes_on: Tensor, *carried: Tensor) -> Sequence[Operand]:
        def on_rows(old: Node, inputs: list[Tensor | None]) -> list[Tensor] | None:
            if not inputs or inputs[0] is None or inputs[0].rows is None:
                return None
            return (
                [ON_ROWS[old.op_type](inner, old, *inputs)]
                if old.op_type in ON_ROWS
                else [inputs[0]]
                if old.op_type == "Identity"
                else None
            )

        arguments = [
            inner.sequence_of_rows(x) if state.is_sequence else x
            for state, x in zip(states, carried, strict=True)
        ]
        results = inner.inline(body_of(node), number, goes_on, *arguments, substitute=on_rows)
        for state, result in zip(states, results[1:], strict=False):
            if state.is_sequence and result.rows is None:
                raise ConversionError(
                    f'its body does more to the sequence "{state.name}" than append and read'
                )
        return [result.rows or result for result in results]

    results = graph.loop(trips, condition, initial, step)
    return [
        graph.sequence_of_rows(y) if x.is_sequence else y for x, y in zip(states, results, strict=False)
    ] + results[len(states) :]


def _no_rows(graph: Graph, loop: Node, item: Tensor | None) -> Tensor:
    """An empty tensor with rows of the item's shape."""
    if item is None or item.dims is None or item.dtype is None:
        raise ConversionError("the shape of a sequence's items is not known before the loop")
    length_of = lengths_by_symbol(graph, loop)
    return graph.Expand(np.zeros((), item.dtype), graph.Concat([0], *map(length_of, item.dims), axis=0))


def _grows_tensors(loop: Node) -> str | None:
    return GROWS if growths(loop) and is_counted(loop) and not _carries_sequences(loop) else None


@onnx_expansion("Loop", when=_grows_tensors, priority=2)
def growing_state_in_buffer(graph: Graph, node: Node, *_: Tensor) -> Results:
    return run_padded(graph, node)


def _has_varying_slices(loop: Node) -> str | None:
    if varying_slices(body_of(loop)) and not growths(loop) and not _carries_sequences(loop):
        return "a slice changes its length from trip to trip, and in TensorRT's loops every shape is fixed"
    return None


@onnx_expansion("Loop", when=_has_varying_slices, priority=2)
def varying_slice_in_buffer(graph: Graph, node: Node, *_: Tensor) -> Results:
    return run_padded(graph, node)


def _changes_shapes(loop: Node) -> str | None:
    if growths(loop) or body_of(loop).changing:
        return GROWS
    if has_varying_shapes(body_of(loop)):
        return "a shape changes from trip to trip, and in TensorRT's loops every shape is fixed"
    return _carries_sequences(loop)


@onnx_expansion("Loop", when=_changes_shapes, priority=1)
def unroll_loop(
    graph: Graph, node: Node, trips: Tensor | None, condition: Tensor | None, *states: Tensor
) -> Results:
    body = body_of(node)
    if trips is None or not trips.is_constant or may_stop_early(node):
        raise ConversionError("only a loop with a constant number of trips can be unrolled")
    count = int(trips.constant.item())
    if count * len(list(body.walk())) > _MAX_UNROLLED_NODES:
        raise ConversionError(f"unrolled, it would have more than {_MAX_UNROLLED_NODES:,} nodes")
    carried, rows = list(states), []
    for number in range(count):
        results = graph.inline(body, np.array(number, INT64), np.True_, *carried)
        carried = results[1 : 1 + len(states)]
        rows.append([graph.Unsqueeze(y, [0]) for y in results[1 + len(states) :]])
    return *carried, *(graph.Concat(*stack, axis=0) for stack in zip(*rows, strict=True))


def _moves_with_the_loop(node: Node) -> str | None:
    if fixed_width(node) and node.inputs[1] in varying_tensors(node.body):
        return "TensorRT does not see that this slice has the same length on each trip"
    return None


@onnx_expansion("Slice", when=_moves_with_the_loop, priority=1)
def moving_window(graph: Graph, node: Node, x: Tensor, starts: Tensor, *_: Tensor) -> Results:
    places = graph.Add(graph.cast(starts, INT64), np.arange(fixed_width(node) or 0, dtype=INT64))
    return graph.Gather(x, places, axis=0 if node.input(3) is None else int(node.constant(3).item()))
