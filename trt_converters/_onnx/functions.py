"""Function bodies: those of a model's own functions, and those by which ONNX defines an op."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto, defs

from .._errors import ConversionError
from .inference import with_plain_names
from .nodes import Node, schema_of
from .opsets import upgrade
from .parse import has_importer
from .scope import Scope, Visit, mark_shape_setters
from .structure import all_nodes, opsets_of, subgraphs
from .tensors import Tensor


def misreading(function: FunctionProto, call: Node) -> str | None:
    """Why NVIDIA's parser cannot be left to make this call. Most of these give wrong values, and no error."""
    if len(call.inputs) != len(function.input) or None in call.inputs:
        return "TensorRT cannot leave out an argument of a function"
    if has_importer(function.name):
        return f"TensorRT takes this function for ONNX's own {function.name}"
    if sum(name == function.name for _, name, _ in call.settings.functions) > 1:
        return "TensorRT cannot tell apart functions that differ only in domain or overload"
    parameters = list(function.input)
    for index, names in enumerate(zip(call.proto.input, (x.name for x in call.inputs), strict=True)):
        if not set(names).isdisjoint(parameters[:index] + parameters[index + 1 :]):
            return "TensorRT mixes up an argument with another parameter of the same name"
    given = {attribute.name for attribute in call.proto.attribute}
    nested = [node for outer in function.node for graph in subgraphs(outer) for node in all_nodes(graph.node)]
    if not _referred_to(function.node) <= given or _referred_to(nested):
        return "TensorRT misreads a function's attribute that the call leaves out, or that a subgraph reads"
    return None


def _referred_to(nodes: Iterable[NodeProto]) -> set[str]:
    return {attribute.ref_attr_name for node in nodes for attribute in node.attribute} - {""}


def has_body(node: Node) -> bool:
    return _opset_with_body(node) is not None


def _opset_with_body(node: Node) -> int | None:
    """Many ops were given a body only in a later version."""
    for opset in range(node.opset, max(node.opset, 0 if node.domain else defs.onnx_opset_version()) + 1):
        if getattr(schema_of(node.op_type, opset, node.domain), "all_function_opset_versions", None):
            return opset if node.schema is not None else None
    return None


def inline_definition(node: Node, scope: Scope, visit: Visit) -> list[Tensor | None]:
    """Visit the function by which ONNX defines a standard op."""
    opset = _opset_with_body(node)
    if opset is None:
        raise ConversionError("ONNX gives no function body for it")
    call = replace(node, inputs=list(node.inputs))
    upgrade(call, opset)
    return inline(_standard_body(call), call, scope, visit, is_derived=True)


def _standard_body(node: Node) -> FunctionProto:
    schema: Any = node.schema  # its stubs lack the methods for bodies
    versions = schema.all_function_opset_versions
    version = max((version for version in versions if version <= node.opset), default=min(versions))
    if version in schema.function_opset_versions:
        body = schema.get_function_with_opset_version(version)
    else:
        types = [(TypeProto() if t is None else t.type_proto()).SerializeToString() for t in node.inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, with_plain_names(node).SerializeToString(), types
            )
        except (ValueError, RuntimeError, IndexError) as error:
            raise ConversionError(f"ONNX gives no function body for it: {error}") from error
    function = FunctionProto.FromString(body)
    if not function.node:
        raise ConversionError("ONNX gives no function body for these inputs and attributes")
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            function.attribute_proto.append(attribute.default_value)
            function.attribute_proto[-1].name = name
    return function


def inline(
    function: FunctionProto, call: Node, scope: Scope, visit: Visit, is_derived: bool
) -> list[Tensor | None]:
    """Visit a body in the place of a call, and return its outputs."""
    inner = replace(
        scope.inner(),
        opsets={**scope.opsets, **opsets_of(function)},
        prefix=scope.body.store.fresh(call.name) + "/",
        label=call.name + "/",
        arguments={given.name: given for given in (*function.attribute_proto, *call.proto.attribute)},
        absent=frozenset(name for index, name in enumerate(function.input) if call.input(index) is None),
        is_derived=is_derived,
    )
    inner.tensors.update((n, t) for n, t in zip(function.input, call.inputs, strict=False) if t is not None)
    wanted = {name: t for name, t in zip(function.output, call.outputs, strict=False) if t is not None}
    nodes = inner.link(function.node, wanted, {value.name: value.type for value in function.value_info})
    for name, tensor in wanted.items():
        inner[name].sets_shape |= tensor.sets_shape
        inner[name].is_output |= tensor.is_output
        inner[name].consumers += tensor.consumers
    mark_shape_setters(nodes)
    for node in nodes:
        visit(node, inner)
    results = [inner[name] if name in wanted else None for name in function.output]
    return (results + [None] * len(call.outputs))[: len(call.outputs)]
