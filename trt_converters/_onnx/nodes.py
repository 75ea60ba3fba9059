"""A node, as rules see it."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, defs, helper

from .constants import read_array
from .parse import BaseDir
from .structure import FunctionKey, domain_of
from .tensors import Tensor


@dataclass(eq=False)
class Settings:
    """What holds for a whole model."""

    base_dir: BaseDir
    kernels: bool
    opset: int  # of the new model, for the default domain
    functions: dict[FunctionKey, FunctionProto]  # the model's own
    refusals: dict[Any, str | None] = field(default_factory=dict)  # the parser's answers so far


@functools.cache
def schema_of(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None


@dataclass(eq=False, repr=False)
class Node:
    """An ONNX node with what is known of its inputs and outputs.

    Attributes:
        name: its name, or its first output's if it has none.
        opset: the version of its domain. Standard nodes are seen at opset 13 or later, whatever the
            model's: `axes`, `pads` and Clip's bounds are inputs wherever opset 13 makes them so.
        inputs, outputs: a Tensor for each, or None where an optional one is left out. Outputs have a
            dtype and shape where ONNX can infer them. Where it cannot, as for an op of your own, they
            are taken from what the converter or expansion returns.
    """

    name: str
    proto: NodeProto
    opset: int
    inputs: list[Any]
    outputs: list[Any]
    settings: Settings
    is_derived: bool = False  # part of an expansion, not of the user's model
    is_nested: bool = False  # in a subgraph

    def __repr__(self) -> str:
        return f'{self.op_type} node "{self.name}"'

    @functools.cached_property
    def op_type(self) -> str:
        return self.proto.op_type

    @functools.cached_property
    def domain(self) -> str:
        return domain_of(self.proto.domain)

    @property
    def schema(self) -> defs.OpSchema | None:
        return schema_of(self.op_type, self.opset, self.domain)

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """By name, with ONNX's defaults filled in. Strings are str, and tensors are numpy arrays."""
        declared = self.schema.attributes if self.schema else {}
        given = {name: entry.default_value for name, entry in declared.items() if entry.default_value.type}
        given.update((attribute.name, attribute) for attribute in self.proto.attribute)
        return {name: self._decode(helper.get_attribute_value(value)) for name, value in given.items()}

    @property
    def impl(self) -> Literal["kernel"] | None:
        """Is "kernel" if the user asked for CUDA kernels, else None. Pass it on where a kernel pays."""
        return "kernel" if self.settings.kernels else None

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs and outputs that are present."""
        return [tensor for tensor in (*self.inputs, *self.outputs) if tensor is not None]

    def input(self, index: int) -> Any:
        """The Tensor at an index, or None if it is left out, at the end of the list too."""
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Any:
        """The values of an input, or None if it is left out or is not a constant."""
        tensor = self.input(index)
        return None if tensor is None else tensor.constant

    def edit(self, remove: Iterable[str] = (), op_type: str | None = None, **attributes: Any) -> None:
        """Change the attributes or the op, in a copy of the model's node."""
        proto, dropped = NodeProto(), {*remove, *attributes}
        proto.CopyFrom(self.proto)
        del proto.attribute[:]
        proto.attribute.extend(old for old in self.proto.attribute if old.name not in dropped)
        proto.attribute.extend(make_attribute(name, value) for name, value in attributes.items())
        self.proto = proto
        self.op_type = proto.op_type = op_type or proto.op_type
        self.__dict__.pop("attributes", None)

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(item) for item in value]
        if isinstance(value, TensorProto):
            return read_array(value, self.settings.base_dir)
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def make_attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, list | tuple) and not value:
        return helper.make_attribute(name, [], attr_type=AttributeProto.INTS)
    return helper.make_attribute(name, value)
