"""What the layout pass knows of a graph's values: ranks, dtypes and constants."""

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any

from onnx import GraphProto, ModelProto, TensorProto, checker, helper, numpy_helper, shape_inference

from ..structure import all_nodes, domain_of, subgraphs

_MAX_SHAPE_ELEMENTS = 64


def infer_types(model: ModelProto) -> GraphProto:
    """A twin of the graph without weights. Its value_info is inferred, as the model's may be stale."""
    twin = ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
    twin.functions.extend(model.functions)
    graph, given = twin.graph, {value.name for value in model.graph.input}
    graph.node.extend(model.graph.node)
    graph.input.extend(model.graph.input)
    for tensor in model.graph.initializer:
        if tensor.name in given:
            continue
        if math.prod(tensor.dims) <= _MAX_SHAPE_ELEMENTS and tensor.data_location != TensorProto.EXTERNAL:
            graph.initializer.append(tensor)
        else:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    foreign = {name for node in graph.node if domain_of(node.domain) for name in node.output}
    graph.value_info.extend(value for value in model.graph.value_info if value.name in foreign)
    with contextlib.suppress(shape_inference.InferenceError, checker.ValidationError, ValueError):
        return shape_inference.infer_shapes(twin).graph
    return graph


def _scope(own: list[str], outer: Any) -> MutableMapping[str, Any]:
    """A graph's own names hide the outer values of the same names."""
    return dict.fromkeys(own) if outer is None else ChainMap(dict.fromkeys(own), outer)


class Facts:
    def __init__(self, graph: GraphProto, inferred: GraphProto, outer: "Facts | None", opset: int) -> None:
        self.opset = opset
        own = [value.name for value in graph.input] + [name for node in graph.node for name in node.output]
        own += [tensor.name for tensor in graph.initializer]
        self.own = frozenset(own)
        self.ranks: MutableMapping[str, int | None] = _scope(own, outer and outer.ranks)
        self.elem_types: MutableMapping[str, int | None] = _scope(own, outer and outer.elem_types)
        self.constants: MutableMapping[str, TensorProto | None] = _scope(own, outer and outer.constants)

        for value in (*graph.value_info, *graph.input, *inferred.output, *inferred.value_info):
            declared = value.type.tensor_type
            if declared.HasField("shape"):
                self.ranks[value.name] = len(declared.shape.dim)
            if declared.elem_type:
                self.elem_types[value.name] = declared.elem_type

        stored = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and not domain_of(node.domain):
                for attribute in node.attribute:
                    if attribute.name == "value":
                        stored[node.output[0]] = attribute.t
                    elif attribute.name == "value_ints":
                        shape = [len(attribute.ints)]
                        stored[node.output[0]] = helper.make_tensor(
                            "", TensorProto.INT64, shape, attribute.ints
                        )
        overridable = {value.name for value in graph.input}
        for name, tensor in stored.items():
            self.ranks[name], self.elem_types[name] = len(tensor.dims), tensor.data_type
            if name not in overridable and tensor.data_location != TensorProto.EXTERNAL:
                self.constants[name] = tensor

    def integers(self, name: str) -> list[int] | None:
        tensor = self.constants.get(name)
        return None if tensor is None else numpy_helper.to_array(tensor).ravel().tolist()


class Names:
    """Makes names that no graph of the model has."""

    def __init__(self, graph: GraphProto) -> None:
        self._taken: set[str] = set()
        self._numbers = itertools.count(2)
        for owner in (graph, *(inner for node in all_nodes(graph.node) for inner in subgraphs(node))):
            self._taken.update(value.name for value in (*owner.input, *owner.initializer, *owner.value_info))
            self._taken.update(sparse.values.name for sparse in owner.sparse_initializer)
            self._taken.update(name for node in owner.node for name in (node.name, *node.output))

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{next(self._numbers)}"
        self._taken.add(name)
        return name
