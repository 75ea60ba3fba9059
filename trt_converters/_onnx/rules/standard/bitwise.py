"""Bitwise ops and shifts."""

from typing import Any

from .... import _ops as tc
from ...._backend import Network
from ...._errors import ConversionError
from ...._ops.registry import Impl
from ...nodes import Node
from ..common import converter

_BINARY = {"BitwiseAnd": tc.bitwise_and, "BitwiseOr": tc.bitwise_or, "BitwiseXor": tc.bitwise_xor}


def _impl(node: Node) -> Impl:
    """With one number as an operand, the layers are few and fuse with their neighbours."""
    has_number = any(tensor.is_constant and tensor.size == 1 for tensor in node.inputs)
    return None if has_number or node.outputs[0].sets_shape else node.impl


@converter(list(_BINARY))
def bitwise_logic(network: Network, node: Node, a: Any, b: Any) -> Any:
    return _BINARY[node.op_type](network, a, b, impl=_impl(node))


@converter("BitwiseNot")
def bitwise_not(network: Network, node: Node, x: Any) -> Any:
    return tc.bitwise_not(network, x)


@converter("BitShift")
def bit_shift(network: Network, node: Node, x: Any, count: Any) -> Any:
    direction = {"LEFT": tc.left_shift, "RIGHT": tc.right_shift}.get(node.attributes.get("direction", ""))
    if direction is None:
        raise ConversionError('its direction must be "LEFT" or "RIGHT"')
    return direction(network, x, count, impl=_impl(node))
