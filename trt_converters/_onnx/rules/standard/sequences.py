"""Sequences whose length is known. TensorRT has none, so each becomes a list of tensors while rewriting."""

from typing import Any

import numpy as np

from ...._errors import ConversionError
from ...expansion import Graph
from ...nodes import Node
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..common import constant_input, static_length

_READERS = {"ConcatFromSequence", "SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength"}


def _sequence(graph: Graph, node: Node, items: list[Tensor]) -> Tensor:
    output = node.outputs[0]
    if output.is_output or not output.consumers or any(c.op_type not in _READERS for c in output.consumers):
        raise ConversionError("the sequence is an output, or goes into a subgraph or another op")
    return graph.sequence(items)


def _items(sequence: Tensor) -> list[Tensor]:
    if sequence.items is None:
        raise ConversionError(f'the length of the sequence "{sequence.name}" is not known')
    return list(sequence.items)


def _position(node: Node, index: int, count: int, default: int, highest: int) -> int:
    given = constant_input(node, index, "position")
    position = default if given is None else int(given.item())
    if not -count <= position <= highest:
        raise ConversionError(f"position {position} is outside a sequence of {count}")
    return position


@onnx_expansion(["SequenceConstruct", "SequenceEmpty"])
def construct(graph: Graph, node: Node, *items: Tensor) -> Any:
    return _sequence(graph, node, list(items))


@onnx_expansion("SplitToSequence")
def split(graph: Graph, node: Node, x: Tensor, _: Any) -> Any:
    axis, sizes = node.attributes["axis"], constant_input(node, 1, "split")
    if sizes is None or sizes.ndim == 0:
        length, step = static_length(x, axis), 1 if sizes is None else max(int(sizes), 1)
        ends = [min(start + step, length) for start in range(0, length, step)]
    else:
        ends = np.cumsum(sizes).tolist()
    items = [graph.Slice(x, [start], [end], [axis]) for start, end in zip([0, *ends], ends, strict=False)]
    if sizes is None and not node.attributes["keepdims"]:
        items = [graph.Squeeze(item, [axis]) for item in items]
    return _sequence(graph, node, items)


@onnx_expansion("SequenceInsert")
def insert(graph: Graph, node: Node, sequence: Tensor, item: Tensor, _: Any) -> Any:
    items = _items(sequence)
    items.insert(_position(node, 2, len(items), default=len(items), highest=len(items)), item)
    return _sequence(graph, node, items)


@onnx_expansion(["SequenceAt", "SequenceErase"])
def take(graph: Graph, node: Node, sequence: Tensor, _: Any) -> Any:
    items = _items(sequence)
    item = items.pop(_position(node, 1, len(items), default=-1, highest=len(items) - 1))
    return item if node.op_type == "SequenceAt" else _sequence(graph, node, items)


@onnx_expansion("SequenceLength")
def length(graph: Graph, node: Node, sequence: Tensor) -> Any:
    return np.int64(len(_items(sequence)))


@onnx_expansion("ConcatFromSequence")
def concatenate(graph: Graph, node: Node, sequence: Tensor) -> Any:
    items, axis = _items(sequence), node.attributes["axis"]
    if not items:
        raise ConversionError("the sequence is empty")
    if node.attributes["new_axis"]:
        items = [graph.Unsqueeze(item, [axis]) for item in items]
    return graph.Concat(*items, axis=axis)
