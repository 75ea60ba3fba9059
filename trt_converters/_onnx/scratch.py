"""Running a converter: its layers go into a scratch network, and come back from there as ONNX nodes."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import defs

from .._backend import MAX_RANK, ITensor, Network
from .._dtypes import DType, carrier_of, from_trt, to_trt
from .._errors import ConversionError, EvaluationError
from .._export.fragment import Fragment, export_fragment
from .._graph.call import Call
from .._graph.expr import Expr
from .._graph.values import Value, carrier_tensor, write
from .._network import create_network
from .carriers import from_carrier, to_carrier
from .nodes import Node
from .reader import Reader
from .tensors import MISSING, Shape, Tensor, elem_type_of

VisitAll = Callable[[list[Node], Sequence[Tensor | None]], list[Tensor | None]]


def convert(
    converter: Callable[..., Any],
    inputs: Sequence[Tensor | None],
    node: Node,
    anchor: Node,
    visit_all: VisitAll,
    tables_as_tensors: bool,
) -> Any:
    """Place the nodes of `converter(network, *inputs)` before `anchor`, as part of `node`'s replacement."""
    network, model = create_network(), node.model
    operands: dict[Tensor | None, Any] = {None: None}
    known: dict[str, Tensor | None] = {}
    for tensor in filter(None, dict.fromkeys(inputs)):
        if tensor.is_constant and not (tables_as_tensors and tensor.is_table):
            operands[tensor] = tensor.constant
        else:
            operands[tensor] = _add_input(network, name := f"input_{len(known)}", tensor)
            known[name] = to_carrier(tensor, anchor)
    returned = converter(network, *(operands[tensor] for tensor in inputs))
    is_several = isinstance(returned, list | tuple)
    results: list[Any] = list(returned) if is_several else [returned]

    computed = {
        f"output_{index}": (index, *_type_of(value), carrier_tensor(network, value))
        for index, value in enumerate(results)
        if value is not None and not isinstance(value, np.ndarray | np.generic)
    }
    if computed:
        outputs = [(layer_output, name) for name, (*_, layer_output) in computed.items()]
        fragment, model.opset = _export(network, list(known), outputs, model.opset)
        known.update((name, model.constant(array)) for name, array in fragment.constants.items())
        reader = Reader(
            anchor, {"": model.opset}, ChainMap({}, known), origin=node.origin or node, is_final=True
        )
        carriers = reader.read_nodes(fragment.nodes, list(computed), {})
        call = model.fresh(node.name)
        for index, added in enumerate(reader.added):
            added.new_name = f"{call}/n{index}"  # as layers are named: by the call that made them
        for (_, dtype, shape, _), carrier in zip(computed.values(), carriers, strict=True):
            assert carrier is not None
            carrier.elem_type = elem_type_of(carrier_of(dtype))
            carrier.set_dims(shape)
        for (index, dtype, *_), carrier in zip(
            computed.values(), visit_all(reader.added, carriers), strict=True
        ):
            assert carrier is not None
            carrier.depends_on_data = any(x is not None and x.depends_on_data for x in inputs)
            results[index] = from_carrier(carrier, dtype, anchor)
    results = [model.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in results]
    return results if is_several else results[0]


def _export(
    network: Network, inputs: list[str], outputs: list[tuple[ITensor, str]], oldest: int
) -> tuple[Fragment, int]:
    """The nodes, in the first opset that has them all."""
    for opset in range(oldest, max(oldest, defs.onnx_opset_version()) + 1):
        try:
            return export_fragment(
                network, dict(zip(inputs, inputs, strict=True)), outputs, opset=opset, prefix="t"
            ), opset
        except EvaluationError as error:
            failure = error
    raise ConversionError(str(failure)) from failure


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


def _type_of(value: Any) -> tuple[DType, Shape]:
    if not isinstance(value, Value) and type(value).__name__ != "ITensor":
        raise ConversionError(f"its converter returned a {type(value).__name__}, which is not a tensor")
    dtype = value.dtype if isinstance(value, Value) else from_trt(value.dtype)
    try:
        return dtype, tuple(None if length < 0 else length for length in value.shape)
    except ValueError:
        raise ConversionError("its converter made a layer that TensorRT finds invalid") from None
