"""Integers that differ by a constant, as a loop's counter and the bounds of its slices do."""

from ..nodes import Node
from ..tensors import Tensor

_COPIES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def base_and_offset(x: Tensor) -> tuple[Tensor, int]:
    """The tensor from which a single integer comes by copies and added constants, and their sum."""
    offset = 0
    while (node := x.producer) is not None and x.size == 1 and not x.is_constant:
        terms = [
            int(term.constant.item()) for term in node.inputs if term and term.is_constant and term.size == 1
        ]
        if node.op_type in _COPIES and node.inputs[0].dtype is not None and node.inputs[0].dtype.kind == "i":
            x = node.inputs[0]
        elif node.op_type == "Add" and terms:
            x, offset = next(term for term in node.inputs if not term.is_constant), offset + terms[0]
        else:
            break
    return x, offset


def fixed_width(node: Node) -> int | None:
    """Of a Slice in a loop, on one axis, from a computed start to that start plus a constant."""
    if node.op_type != "Slice" or node.inputs[1].size != 1 or (node.input(4) and node.constant(4) != 1):
        return None
    if getattr(node.body.owner, "op_type", "") not in ("Loop", "Scan") or node.inputs[1].from_shapes:
        return None
    (start, before), (end, after) = map(base_and_offset, node.inputs[1:3])
    has_axis = node.input(3) is None or node.inputs[3].is_constant
    return after - before if start is end and after > before and has_axis else None
