"""Giving a node its place in the new model: as it is, or through what stands for its outputs."""

from collections.abc import Sequence
from typing import Any

from onnx import NodeProto

from .._errors import ConversionError
from .emit import Body
from .expansion import as_tensor
from .nodes import Node
from .opsets import require_opset
from .scope import Scope
from .tensors import Tensor


def keep(node: Node, scope: Scope) -> None:
    """Write the node into the new model as it is."""
    body = scope.body
    require_opset(node)
    inputs = ["" if tensor is None else body.edge(tensor) for tensor in node.inputs]
    outputs = ["" if tensor is None else tensor.name for tensor in node.outputs]
    for tensor in filter(None, node.outputs):
        tensor.stored, tensor.is_computed = tensor.name, tensor.is_constant
    is_ours = node.is_derived or bool(scope.prefix)
    proto = node.proto
    if is_ours or inputs != list(proto.input):
        proto = NodeProto()
        proto.CopyFrom(node.proto)
        proto.input[:], proto.output[:] = inputs, outputs
    if is_ours:
        proto.name = body.store.fresh(node.name)
        body.append(proto)
    else:
        body.nodes.append(proto)


def bind(node: Node, results: Sequence[Any], body: Body) -> None:
    """Let the results stand for the outputs of the node."""
    pairs: list[tuple[Tensor, Tensor]] = [
        (tensor, as_tensor(result))
        for tensor, result in zip(node.outputs, results, strict=True)
        if tensor is not None and result is not None
    ]
    for tensor, result in pairs:
        if tensor.elem_type and result.elem_type and tensor.elem_type != result.elem_type:
            raise ConversionError(
                f'"{tensor.name}" is {tensor.dtype}, but its converter gives {result.dtype}'
            )
    for tensor, result in pairs:
        if result.size is not None or tensor.shape is None or result.rank not in (None, tensor.rank):
            tensor.shape = result.shape
        elif result.shape is not None:
            tensor.shape = tuple(
                b if a is None else a for a, b in zip(tensor.shape, result.shape, strict=True)
            )
        tensor.elem_type, tensor.items = tensor.elem_type or result.elem_type, result.items
        tensor.narrowed |= result.narrowed
        tensor.from_shapes |= result.from_shapes
        tensor.magnitude = tensor.magnitude if node.schema else result.magnitude
        tensor.may_have_wrapped |= not node.schema and result.may_have_wrapped
        tensor.entries = tensor.entries or result.entries
        tensor.read, tensor.is_computed = result.read, result.is_computed
        tensor.stored, tensor.carried = result.stored, result.carried
        if tensor.keeps_name and result.stored is not None:
            body.rename(result.stored, tensor.name)
