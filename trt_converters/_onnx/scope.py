"""Names: turning the nodes of a graph or function into linked Nodes and Tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto, defs

from .._dtypes import edge_of
from .._errors import ModelError
from . import constants
from .emit import Body
from .nodes import Node, Settings
from .parse import has_importer
from .structure import called_by, captured_by, describe, domain_of, in_order, name_of, needed_for
from .tensors import MISSING, Tensor

# The inputs whose values set the shape of an output.
_SHAPE_INPUTS = {
    "AffineGrid": (1,),
    "CenterCropPad": (1,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Loop": (0,),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
}


@dataclass(eq=False)
class Scope:
    """The tensors that the nodes of one graph or function body can name."""

    settings: Settings
    body: Body
    opsets: Mapping[str, int]
    outer: "Scope | None" = None
    prefix: str = ""  # for the names in an inlined body
    label: str = ""  # what messages put before the names of its nodes
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()  # the inputs of a function that the call leaves out
    is_derived: bool = False
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def inner(self, body: Body | None = None) -> "Scope":
        return replace(self, body=body or self.body, outer=self, tensors={})

    def find(self, name: str) -> Tensor | None:
        scope: Scope | None = self
        while scope is not None and name not in scope.tensors:
            scope = scope.outer
        return None if scope is None else scope.tensors[name]

    def __getitem__(self, name: str) -> Tensor:
        tensor = self.find(name)
        if tensor is None:
            raise ModelError(f'The output "{name}" is not defined anywhere in the model.')
        return tensor

    def define(self, name: str) -> Tensor:
        self.tensors[name] = Tensor(self.prefix + name, keeps_name=not self.prefix)
        return self.tensors[name]

    def add_initializers(self, graph: GraphProto) -> None:
        outputs = {value.name for value in graph.output}
        for stored in (*graph.initializer, *graph.sparse_initializer):
            name = stored.values.name if isinstance(stored, SparseTensorProto) else stored.name
            tensor = self.define(name)
            if self._attach(tensor, stored) and not (name in outputs and tensor.dtype in MISSING):
                self.body.initializers[tensor.name], tensor.stored = stored, tensor.name

    def link(
        self, protos: Sequence[NodeProto], outputs: Iterable[str], declared: Mapping[str, TypeProto]
    ) -> list[Node]:
        """Return, in order, the nodes that the outputs need. Constant nodes get their values here."""
        resolved = [self._resolve(proto) for proto in protos]
        ordered = in_order(resolved, lambda name: name in self.absent or self.find(name) is not None)
        needed, nodes = needed_for(outputs, ordered)[0], []
        if not self.is_derived:
            kept = set(map(id, needed))
            self.body.store.unused += [
                proto for proto in ordered if id(proto) not in kept and self._is_unknown(proto)
            ]
        for proto in needed:
            node = self._make_node(proto)
            for name, tensor in zip(proto.output, node.outputs, strict=True):
                if tensor is not None:
                    tensor.producer, tensor.declared = node, declared.get(name)
            if node.op_type == "Constant" and not node.domain:
                self._add_constant(node)
            nodes.append(node)
        return nodes

    def _is_unknown(self, proto: NodeProto) -> bool:
        return not has_importer(proto.op_type) and called_by(proto) not in self.settings.functions

    def _make_node(self, proto: NodeProto) -> Node:
        for name in proto.output:
            if name in self.tensors:
                raise ModelError(f'{describe(proto)} writes "{name}", which is an input or an initializer.')
        inputs = [self[name] if name and name not in self.absent else None for name in proto.input]
        outputs = [self.define(name) if name else None for name in proto.output]
        opset = self.opsets.get(domain_of(proto.domain), 1)
        node = Node(
            self.label + name_of(proto), proto, opset, inputs, outputs, self.settings, self.is_derived
        )
        node.is_nested = self.body.is_nested
        if not self.is_derived and called_by(proto) not in self.settings.functions:
            _check_signature(node)
        for tensor in dict.fromkeys((*inputs, *map(self.find, captured_by(proto)))):
            if tensor is not None:
                tensor.consumers.append(node)
        return node

    def _resolve(self, proto: NodeProto) -> NodeProto:
        """Fill in the attributes that a function's node takes from the call."""
        if not any(attribute.ref_attr_name for attribute in proto.attribute):
            return proto
        resolved = NodeProto()
        resolved.CopyFrom(proto)
        del resolved.attribute[:]
        for attribute in proto.attribute:
            given = self.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if given is not None:
                resolved.attribute.add().CopyFrom(given)
                resolved.attribute[-1].name = attribute.name
        return resolved

    def _add_constant(self, node: Node) -> None:
        names = [attribute.name for attribute in node.proto.attribute]
        if len(names) != 1 or "value" not in names[0] or len(node.outputs) != 1:
            raise ModelError(f"{node} must have one value and one output, but has the attributes {names}.")
        tensor = node.outputs[0]
        can_stay = self._attach(tensor, constants.value_of(node.proto.attribute[0]))
        if can_stay and tensor.keeps_name and tensor.dtype not in MISSING:
            tensor.stored = tensor.name

    def _attach(self, tensor: Tensor, stored: constants.Stored) -> bool:
        """Return whether the new model can hold the constant as the old one does."""
        constants.attach(tensor, stored, self.settings.base_dir, keep_float64=self.settings.kernels)
        return (
            isinstance(stored, TensorProto) and not tensor.narrowed and edge_of(tensor.dtype) is tensor.dtype
        )


Visit = Callable[[Node, Scope], None]


def _check_signature(node: Node) -> None:
    """So that rules can rely on what the op requires."""
    schema = node.schema
    if schema is None:
        return
    for kind, given, formal, fewest, most in (
        ("input", node.inputs, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.outputs, schema.outputs, schema.min_output, schema.max_output),
    ):
        if not fewest <= len(given) <= most:
            wanted = f"at least {fewest}" if len(given) < fewest else f"at most {most}"
            raise ModelError(f"{node} has {len(given)} {kind}s, and opset {node.opset} wants {wanted}.")
        for tensor, parameter in zip(given, formal, strict=False):
            # Exporters leave out Resize's roi and scales, which opset 11 wants as empty tensors.
            is_required = parameter.option == defs.OpSchema.FormalParameterOption.Single
            if tensor is None and is_required and node.op_type != "Resize":
                raise ModelError(f'{node} lacks its {kind} "{parameter.name}".')
    present = {attribute.name for attribute in node.proto.attribute}
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in present:
            raise ModelError(f'{node} lacks its attribute "{name}".')


def mark_shape_setters(nodes: Sequence[Node]) -> None:
    for node in reversed(nodes):
        indices: Iterable[int] = _SHAPE_INPUTS.get(node.op_type, ())
        if node.op_type not in ("Shape", "Size") and any(
            t is not None and t.sets_shape for t in node.outputs
        ):
            indices = range(len(node.inputs))
        for tensor in filter(None, map(node.input, indices)):
            tensor.sets_shape = True
