"""The graph that an expansion writes its nodes into."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx import NodeProto, defs, numpy_helper

from .._dtypes import INT64, DType, carrier_of, reinterpret
from .._errors import ConversionError
from . import functions
from .nodes import Node, make_attribute, schema_of
from .opsets import OLDEST
from .scope import Scope, Visit
from .tensors import BYTES, MISSING, Tensor, constant_tensor, elem_type_of


class Graph:
    """`graph.Add(a, b)`, `graph.Transpose(x, perm=[1, 0])`, `values, indices = graph.TopK(x, k, outputs=2)`.

    Ops are spelled as in opset 13, or as in their first opset if they came later; so ReduceMax has an `axes`
    attribute and ReduceSum an `axes` input. Each node is rewritten at once and returns Tensors whose dtype,
    shape and, where the inputs are small constants, values are known.

    An input is a Tensor, None, a numpy array, a list of ints (int64), or a Python number, which takes the
    dtype of the last Tensor among the inputs. Attributes that are None are left out.
    """

    def __init__(self, visit: Visit, node: Node, scope: Scope) -> None:
        self.body = scope.body
        self._visit, self._node, self._scope = visit, node, scope

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.op, op_type)

    def op(self, op_type: str, /, *inputs: Any, outputs: int = 1, domain: str = "", **attributes: Any) -> Any:
        proto = NodeProto(op_type=op_type, domain=domain)
        for name, value in attributes.items():
            if value is not None:
                is_array = isinstance(value, np.ndarray)
                proto.attribute.append(
                    make_attribute(name, numpy_helper.from_array(value) if is_array else value)
                )
        opset = self._scope.opsets.get(domain, 1) if domain else _first_opset(op_type)
        results = self._add(proto, opset, inputs, outputs)
        return results[0] if outputs == 1 else tuple(results)

    def again(self, *inputs: Any, outputs: int | None = None, **attributes: Any) -> list[Any]:
        """The node that is being expanded, on other inputs. An attribute of None is removed."""
        proto = NodeProto(op_type=self._node.op_type, domain=self._node.domain)
        proto.attribute.extend(old for old in self._node.proto.attribute if old.name not in attributes)
        proto.attribute.extend(make_attribute(k, v) for k, v in attributes.items() if v is not None)
        return self._add(proto, self._node.opset, inputs, outputs or len(self._node.outputs))

    def body_of(self, node: Node) -> list[Any]:
        """The function by which ONNX defines the node's op, on the node's inputs."""
        return functions.inline_definition(node, self._scope, self._visit)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return x if x.dtype == dtype else self.Cast(x, to=elem_type_of(dtype))

    def length(self, x: Tensor, axis: int) -> Tensor:
        """The length of an axis, of shape (1,)."""
        if x.shape is not None and x.shape[axis] is not None:
            return constant_tensor(np.array([x.shape[axis]], INT64))
        return self.Gather(self.Shape(x), [axis])

    def to_carrier(self, x: Any) -> Any:
        """The same tensor, seen in its carrier type."""
        if x is None or x.dtype not in MISSING:
            return x
        if x.is_constant and not x.is_table:
            return constant_tensor(reinterpret(x.constant, carrier_of(x.dtype)))
        return Tensor(x.name, elem_type_of(carrier_of(x.dtype)), x.shape, stored=self.body.carrier(x))

    def from_carrier(self, x: Tensor, dtype: DType) -> Tensor:
        """The reverse. The values must be in the dtype's range."""
        if x.is_constant:
            return constant_tensor(reinterpret(x.constant, dtype))
        result = Tensor(x.name, elem_type_of(dtype), x.shape)
        if dtype in BYTES:
            result.carried = self.body.edge(x)
        else:
            result.stored = self.body.edge(x)
        return result

    def _add(self, proto: NodeProto, opset: int, operands: Iterable[Any], count: int) -> list[Any]:
        operands = list(operands)
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Tensor)), None)
        inputs = [as_tensor(operand, dtype) for operand in operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = [Tensor(self.body.store.fresh(self._node.name)) for _ in range(count)]
        node = Node(
            self._node.name, proto, opset, inputs, list(outputs), self._node.settings, is_derived=True
        )
        node.is_nested = self.body.is_nested
        for tensor in outputs:
            tensor.producer, tensor.consumers = node, [self._node]
            tensor.sets_shape = any(t is not None and t.sets_shape for t in self._node.outputs)
        self._visit(node, self._scope)
        return outputs


def as_tensor(operand: Any, dtype: DType | None = None) -> Any:
    if operand is None or isinstance(operand, Tensor):
        return operand
    if isinstance(operand, list | tuple):
        return constant_tensor(np.array(operand, INT64))
    if isinstance(operand, np.ndarray | np.generic):
        return constant_tensor(operand)
    return constant_tensor(np.array(operand, dtype))


@functools.cache
def _first_opset(op_type: str) -> int:
    for opset in range(OLDEST, defs.onnx_opset_version() + 1):
        if schema_of(op_type, opset) is not None:
            return opset
    raise ConversionError(f"the installed onnx has no {op_type}")
