"""Running a converter for one node: layers in a scratch network, exported and put in the node's place."""

from typing import Any

import numpy as np

from .._backend import MAX_RANK, Network
from .._dtypes import carrier_of, from_trt, to_trt
from .._errors import ConversionError, EvaluationError
from .._export.fragment import export_fragment
from .._graph.call import Call
from .._graph.expr import Expr
from .._graph.values import Value, carrier_tensor, write
from .._network import create_network
from .emit import MARK, Body
from .nodes import Node
from .registry import Rule
from .structure import all_nodes
from .tensors import BYTES, MISSING, Tensor, constant_tensor, elem_type_of


def convert(rule: Rule, node: Node, body: Body) -> list[Tensor | None]:
    network = create_network()
    operands: dict[Tensor | None, Any] = {None: None}
    fed: dict[str, Tensor] = {}
    for tensor in node.inputs:
        if tensor in operands:
            continue
        if tensor.is_constant and not (rule.tables_as_tensors and tensor.is_table):
            operands[tensor] = tensor.constant
        else:
            fed[f"input_{len(fed)}"] = tensor
            operands[tensor] = _add_input(network, f"input_{len(fed) - 1}", tensor)
    returned = rule.call(network, node, [operands[tensor] for tensor in node.inputs])

    prefix = body.store.fresh(node.name) + "/"
    results: list[Tensor | None] = []
    exported = []
    for index, (output, value) in enumerate(zip(node.outputs, returned, strict=True)):
        if output is None or value is None:
            results.append(None)
        elif isinstance(value, np.ndarray | np.generic):
            results.append(constant_tensor(value))
        else:
            result = _describe(value, f"{prefix}output_{index}")
            results.append(result)
            exported.append((carrier_tensor(network, value), result))
    if exported:
        _inline(
            network,
            {name: body.carrier(tensor) for name, tensor in fed.items()},
            exported,
            node,
            body,
            prefix,
        )
    return results


def _add_input(network: Network, name: str, tensor: Tensor) -> Any:
    if tensor.dtype is None or tensor.shape is None:
        raise ConversionError(
            f'the dtype or rank of its input "{tensor.name}" cannot be inferred; declare it in value_info'
        )
    if len(tensor.shape) > MAX_RANK:
        raise ConversionError(
            f'"{tensor.name}" has rank {len(tensor.shape)}, and TensorRT stops at {MAX_RANK}'
        )
    try:
        data_type = to_trt(carrier_of(tensor.dtype))
    except KeyError:
        raise ConversionError(f'no converter takes the {tensor.dtype} of "{tensor.name}"') from None
    added = network.add_input(name, data_type, [-1 if length is None else length for length in tensor.shape])
    if _may_have_wrapped(tensor):
        copy = Expr.of(Call(network, "input"), network.add_identity(added).get_output(0))
        return write(copy, tensor.dtype, may_have_wrapped=True)
    return Value(added, tensor.dtype) if tensor.dtype in MISSING else added


def _may_have_wrapped(tensor: Tensor) -> bool:
    """Converters guard against a compiler that assumes no overflow, but cannot see across nodes."""
    is_wide = tensor.dtype.kind in "iu" and tensor.dtype.itemsize >= 4
    is_data = not tensor.from_shapes and not tensor.sets_shape
    return is_wide and is_data and tensor.may_have_wrapped


def _describe(value: Any, name: str) -> Tensor:
    if not isinstance(value, Value) and type(value).__name__ != "ITensor":
        raise ConversionError(f"its converter returned a {type(value).__name__}, which is not a tensor")
    dtype = value.dtype if isinstance(value, Value) else from_trt(value.dtype)
    try:
        shape = tuple(None if length < 0 else length for length in value.shape)
    except ValueError:
        raise ConversionError("its converter made a layer that TensorRT finds invalid") from None
    tensor = Tensor(name, elem_type_of(dtype), shape)
    if dtype in BYTES:
        tensor.carried = name
    else:
        tensor.stored = name
    return tensor


def _inline(
    network: Network,
    inputs: dict[str, str],
    results: list[tuple[Any, Tensor]],
    node: Node,
    body: Body,
    prefix: str,
) -> None:
    outputs = [(carrier, result.name) for carrier, result in results]
    try:
        fragment = export_fragment(network, inputs, outputs, opset=node.settings.opset, prefix=prefix)
    except EvaluationError as error:
        raise ConversionError(str(error)) from error
    shared = {}
    for initializer in fragment.initializers:
        name = initializer.name
        shared[name] = body.store.add_tensor(initializer)
    for proto in all_nodes(fragment.nodes):
        proto.input[:] = [shared.get(name, name) for name in proto.input]
        proto.doc_string = MARK
    for proto in fragment.nodes:
        body.append(proto)
    if any(proto.domain for proto in fragment.nodes):  # ONNX cannot infer through a plugin
        for _, result in results:
            carrier = Tensor(result.name, elem_type_of(carrier_of(result.dtype)), result.shape)
            body.types[result.name] = carrier.type_proto()
