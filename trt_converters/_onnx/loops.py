"""What NVIDIA's parser gets wrong about the trip count and the condition of a Loop."""

import numpy as np
from onnx import NodeProto, TensorProto, helper

from .emit import MARK, Body
from .nodes import Node
from .scope import Scope
from .structure import all_nodes
from .tensors import Tensor

_ENDLESS = 2**31 - 1  # from here on, the parser takes a constant trip count for none


def place_loop(node: Node, proto: NodeProto, goes_on: Tensor, scope: Scope) -> str | None:
    """Add `proto`, the rewritten loop, whose body gives the condition `goes_on`. Returns what was mended."""
    loop, reasons = _Loop(proto, node.name, scope.body), []
    limit, condition = node.input(0), node.input(1)
    is_counted = limit is not None and not (limit.is_constant and (limit.constant >= _ENDLESS).all())
    if condition is not None and condition.is_input:
        proto.input[1] = scope.body.add("Identity", [proto.input[1]], condition.name)
        reasons.append("TensorRT renames an input that is a loop's condition")
    if condition is None and loop.reads_input(1):
        loop.replace_input(1, scope.body.store.add_array(np.True_))
        reasons.append("TensorRT leaves the body's condition undefined when the loop has none")
    if not is_counted and loop.reads_input(0):
        loop.replace_input(0, loop.count_trips()[0])
        reasons.append("TensorRT leaves the iteration number undefined when the loop has no trip count")
    if is_counted and loop.stacks and proto.doc_string != MARK and _may_stop_early(node, goes_on, scope):
        loop.cut_stacks()
        reasons.append("TensorRT pads the scan outputs of a loop that stops early")
    scope.body.nodes.append(proto)
    scope.body.nodes += loop.following
    return next(iter(reasons), None)


def _may_stop_early(node: Node, goes_on: Tensor, scope: Scope) -> bool:
    def is_true(tensor: Tensor) -> bool:
        return tensor.is_constant and bool(tensor.constant.all())

    if node.input(1) is None:
        return False
    while goes_on.producer is not None and goes_on.producer.op_type in ("Cast", "Identity"):
        goes_on = goes_on.producer.inputs[0]
    is_passed_on = goes_on.name == scope.prefix + node.attributes["body"].input[1].name
    return not (is_true(node.inputs[1]) and (is_true(goes_on) or is_passed_on))


class _Loop:
    def __init__(self, proto: NodeProto, name: str, outer: Body) -> None:
        self.following: list[NodeProto] = []
        self._proto, self._name, self._store = proto, name, outer.store
        self._graph = next(attribute.g for attribute in proto.attribute if attribute.name == "body")

    @property
    def _states(self) -> int:
        return len(self._graph.input) - 2

    @property
    def stacks(self) -> list[str]:
        return [name for name in self._proto.output[self._states :] if name]

    def reads_input(self, index: int) -> bool:
        name = self._graph.input[index].name
        return any(name in node.input for node in all_nodes(self._graph.node))

    def replace_input(self, index: int, source: str) -> None:
        value = self._graph.input[index]
        self._graph.node.insert(0, self._node("Identity", [source], value.name))
        value.name = self._store.fresh(value.name)

    def count_trips(self) -> tuple[str, str]:
        """Add a state that counts. Returns its name in the body, and that of its last value."""
        before, after, total = (self._store.fresh(self._name) for _ in range(3))
        position = self._states
        self._graph.node.append(self._node("Add", [before, self._integers(1)], after))
        self._graph.input.append(helper.make_tensor_value_info(before, TensorProto.INT64, []))
        self._graph.output.insert(1 + position, helper.make_tensor_value_info(after, TensorProto.INT64, []))
        self._proto.input.append(self._integers(0))
        self._proto.output.insert(position, total)
        return before, total

    def cut_stacks(self) -> None:
        """Keep one row of each scan output for each trip that was made."""
        zero, end = self._integers([0]), self._store.fresh(self._name)
        self.following.append(self._node("Unsqueeze", [self.count_trips()[1], zero], end))
        for name in self.stacks:
            padded = self._store.fresh(name)
            self._proto.output[list(self._proto.output).index(name)] = padded
            self.following.append(self._node("Slice", [padded, zero, end, zero], name))
        self._proto.doc_string = MARK

    def _integers(self, values: int | list[int]) -> str:
        return self._store.add_array(np.array(values, np.int64))

    def _node(self, op_type: str, inputs: list[str], output: str) -> NodeProto:
        return helper.make_node(op_type, inputs, [output], self._store.fresh(self._name), MARK)
