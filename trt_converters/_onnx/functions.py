"""Function bodies: those of a model's own functions, and those by which ONNX defines an op."""

from collections.abc import Callable
from dataclasses import replace

from onnx import FunctionProto, TypeProto

from .._errors import ConversionError
from .inference import with_plain_names
from .nodes import Node
from .scope import Scope, mark_shape_setters
from .structure import opsets_of
from .tensors import Tensor


def has_body(node: Node) -> bool:
    schema = node.schema
    return schema is not None and bool(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def standard_body(node: Node) -> FunctionProto:
    """The body for the node's opset, or else for the first opset after it that has one."""
    schema = node.schema
    assert schema is not None
    versions = schema.all_function_opset_versions  # type: ignore[attr-defined]
    version = max((version for version in versions if version <= node.opset), default=min(versions))
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [(TypeProto() if t is None else t.type_proto()).SerializeToString() for t in node.inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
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
    function: FunctionProto, call: Node, scope: Scope, visit: Callable[[Node, Scope], None], is_derived: bool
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
