"""Rewriting one graph: the main one, or a subgraph of If, Loop or Scan."""

from collections.abc import Sequence

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from .._dtypes import carrier_of, edge_of
from .._errors import ModelError
from .emit import Body
from .inference import trust_declared
from .loops import place_loop
from .magnitudes import magnitude_of
from .nodes import Node
from .scope import Scope, Visit, mark_shape_setters
from .tensors import BYTES, MISSING, Magnitude, Shape, Tensor, elem_type_of, shape_of

CONTROL_FLOW = ("If", "Loop", "Scan")


def visit_graph(graph: GraphProto, scope: Scope, visit: Visit, is_main: bool = False) -> list[Tensor]:
    """Visit the nodes of a graph whose inputs are defined, and return its outputs."""
    scope.add_initializers(graph)
    names = [value.name for value in graph.output]
    nodes = scope.link(graph.node, names, {v.name: v.type for v in (*graph.value_info, *graph.output)})
    outputs = [scope[name] for name in names]
    for tensor in outputs:
        tensor.is_output |= is_main
    mark_shape_setters(nodes)
    for node in nodes:
        visit(node, scope)
    return outputs


def define_input(value: ValueInfoProto, scope: Scope) -> Tensor:
    tensor = scope.define(value.name)
    tensor.elem_type, tensor.shape = value.type.tensor_type.elem_type, shape_of(value.type)
    tensor.declared, tensor.stored = value.type, tensor.name
    if tensor.elem_type == TensorProto.DOUBLE and not scope.settings.kernels:
        tensor.elem_type, tensor.narrowed = TensorProto.FLOAT, True
    return tensor


def retyped(value: ValueInfoProto, name: str, tensor: Tensor, carried: bool = False) -> ValueInfoProto:
    """A declaration with the name, dtype and lengths that the tensor has in the new model."""
    result = ValueInfoProto()
    result.CopyFrom(value)
    result.name = name
    if tensor.elem_type and (
        tensor.narrowed or tensor.dtype in MISSING or not value.type.WhichOneof("value")
    ):
        result.type.tensor_type.elem_type = elem_type_of((carrier_of if carried else edge_of)(tensor.dtype))
    elif tensor.elem_type and value.type.tensor_type.elem_type == TensorProto.DOUBLE:
        result.type.tensor_type.elem_type = tensor.elem_type
    dims = result.type.tensor_type.shape.dim
    if tensor.shape is not None and len(dims) == len(tensor.shape) and tensor.producer is not None:
        for dim, length in zip(dims, tensor.shape, strict=True):
            if length is not None and dim.dim_value > 0:  # a stale length would contradict the new nodes
                dim.dim_value = length
    return result


def write_graph(old: GraphProto, new: GraphProto, scope: Scope) -> set[str]:
    """Fill in all but the inputs and outputs, which `new` has already. Returns the names that it reads."""
    new.name = old.name
    if old.doc_string:
        new.doc_string = old.doc_string
    new.metadata_props.extend(old.metadata_props)
    read = scope.body.write(new, [value.name for value in new.output])
    present = {name for node in new.node for name in node.output} | {t.name for t in new.initializer}
    present -= {value.name for value in new.value_info}
    for value in old.value_info:
        tensor = scope.tensors.get(value.name)
        if tensor is not None and tensor.name in present:
            new.value_info.append(retyped(value, tensor.name, tensor))
    new.quantization_annotation.extend(
        note for note in old.quantization_annotation if note.tensor_name in read
    )
    return read


def rewrite_control_flow(node: Node, scope: Scope, visit: Visit) -> str | None:
    """Missing types pass into and out of the subgraphs in their carriers. Returns what else was mended."""
    proto = NodeProto()
    proto.CopyFrom(node.proto)
    results = {}
    for attribute, old in zip(proto.attribute, node.proto.attribute, strict=True):
        if old.HasField("g"):
            attribute.g.Clear()
            results[old.name] = _rewrite_subgraph(node, old.g, attribute.g, scope, visit)
    try:
        types = _output_types(node, results)
    except (KeyError, ValueError) as error:
        raise ModelError(f"The subgraphs of {node} are missing, or do not match its outputs.") from error

    body = scope.body
    proto.input[:] = ["" if tensor is None else body.carrier(tensor) for tensor in node.inputs]
    del proto.output[:]
    for tensor, (like, shape) in zip(node.outputs, types, strict=False):
        if tensor is not None:
            tensor.elem_type, tensor.shape, tensor.narrowed = like.elem_type, shape, like.narrowed
            tensor.magnitude = max(magnitude_of(like), Magnitude.UNKNOWN)
            trust_declared(tensor)
        proto.output.append("" if tensor is None else _hold_in_carrier(tensor, body))
    if scope.prefix:
        proto.name = body.store.fresh(node.name)
    if node.op_type == "Loop":
        return place_loop(node, proto, results["body"][0], scope)
    body.nodes.append(proto)
    return None


def _hold_in_carrier(tensor: Tensor, body: Body) -> str:
    if tensor.dtype in BYTES:
        tensor.stored, tensor.carried = None, body.store.fresh(tensor.name)
        return tensor.carried
    tensor.stored = tensor.name
    return tensor.stored


def _rewrite_subgraph(
    node: Node, old: GraphProto, new: GraphProto, outer: Scope, visit: Visit
) -> list[Tensor]:
    body = Body(outer.body.store, outer.body)
    scope = outer.inner(body)
    for index, value in enumerate(old.input):
        tensor = define_input(value, scope)
        _take_from_outside(node, index, tensor)
        new.input.append(retyped(value, _hold_in_carrier(tensor, body), tensor, carried=True))
    results = visit_graph(old, scope, visit)
    passed_on = {value.name for value in new.input}
    for value, tensor in zip(old.output, results, strict=True):
        name = wanted = body.carrier(tensor)
        if name not in passed_on:
            is_own = tensor is scope.tensors.get(value.name) and tensor.producer is not None
            keeps_name = is_own and tensor.keeps_name and tensor.dtype not in BYTES
            wanted = tensor.name if keeps_name else body.store.fresh(tensor.name)
        if any(wanted == other.name for other in new.output):
            wanted = body.store.fresh(tensor.name)
        body.close(name, wanted)
        new.output.append(retyped(value, wanted, tensor, carried=True))
    write_graph(old, new, scope)
    return results


def _take_from_outside(node: Node, index: int, tensor: Tensor) -> None:
    """The dtype and rank of a subgraph's input. A length counts only if both sides agree on it."""
    if node.op_type == "Loop" and index < 2:
        tensor.elem_type = (TensorProto.INT64, TensorProto.BOOL)[index]
        tensor.shape, tensor.magnitude = tensor.shape or (), Magnitude.FITS_INT32
        return
    outside = node.input(index)
    if outside is None or outside.shape is None:
        return
    tensor.elem_type, tensor.narrowed = outside.elem_type or tensor.elem_type, outside.narrowed
    tensor.magnitude = max(magnitude_of(outside), Magnitude.UNKNOWN)
    shape = list(outside.shape)
    if node.op_type == "Scan":
        scanned = index - (len(node.inputs) - node.attributes["num_scan_inputs"])
        if scanned >= 0 and shape:
            del shape[node.attributes.get("scan_input_axes", [0] * len(node.inputs))[scanned]]
        tensor.shape = tuple(shape)
    else:
        tensor.shape = _common(tuple(shape), tensor.shape) or (None,) * len(shape)


def _common(a: Shape | None, b: Shape | None) -> Shape | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def _output_types(node: Node, results: dict[str, list[Tensor]]) -> Sequence[tuple[Tensor, Shape | None]]:
    if node.op_type == "If":
        branches = zip(results["then_branch"], results["else_branch"], node.outputs, strict=True)
        return [(a, _common(a.shape, b.shape)) for a, b, _ in branches]
    if node.op_type == "Loop":
        initial, outputs = node.inputs[2:], results["body"][1:]
    else:
        initial, outputs = node.inputs[: -node.attributes["num_scan_inputs"]], results["body"]
    types = [
        (last, _common(last.shape, first and first.shape))
        for first, last in zip(initial, outputs, strict=False)
    ]
    stacked = outputs[len(initial) :]
    for tensor, axis in zip(
        stacked, node.attributes.get("scan_output_axes", [0] * len(stacked)), strict=True
    ):
        shape = None if tensor.shape is None else list(tensor.shape)
        if shape is not None:
            shape.insert(axis % (len(shape) + 1), None)
        types.append((tensor, None if shape is None else tuple(shape)))
    if len(types) < len(node.outputs):
        raise ValueError("too few outputs")
    return types
