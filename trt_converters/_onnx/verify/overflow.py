"""Making float16 overflow on the CPU as it does on a GPU.

onnxruntime computes float16 nodes in float32, and does not narrow the values that pass between them.
"""

import copy
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper

from ..origins import Origin, Origins
from ..structure import opsets_of
from .editing import Nodes, graphs_of, replace_nodes
from .inputs import Feeds

_OVERFLOWS = np.float32(65520)  # the least that rounds to infinity
_OLDEST_OPSET = 9  # for Where


class Watch(NamedTuple):
    output: str  # added to the model: the tensor's largest finite magnitude before it is narrowed
    tensor: str
    origin: Origin


class Guarded(NamedTuple):
    model: ModelProto
    watches: list[Watch]
    has_unwatched: bool  # float16 tensors in subgraphs, which overflow too but cannot be outputs

    def explain(self, outputs: Feeds) -> str | None:
        """A sentence on what overflowed in a run of the model. None if nothing did."""
        overflows = [
            f'"{x.tensor}", of {x.origin}, reaches {outputs[x.output]:.3g}'
            for x in self.watches
            if outputs[x.output] >= _OVERFLOWS
        ]
        if not overflows and not self.has_unwatched:
            return None
        return (
            f"float16 overflows: {'; '.join(overflows[:3]) or 'a tensor in a subgraph goes past its range'}. "
            "It ends at 65,504. onnxruntime on a CPU hides that by computing in float32, and a GPU may not. "
            "Keep that part of the model in float32"
        )


def with_overflow(model: ModelProto, types: Mapping[str, TypeProto], origins: Origins) -> Guarded | None:
    """A copy in which a float16 value beyond the dtype's range is infinite. None if there is no float16."""
    halves = {x for x, kind in types.items() if kind.tensor_type.elem_type == TensorProto.FLOAT16}
    if not halves or opsets_of(model).get("", 0) < _OLDEST_OPSET:
        return None
    model = copy.deepcopy(model)
    watches: list[Watch] = []
    unwatched: list[str] = []

    def guard(node: NodeProto, is_watched: bool) -> list[NodeProto]:
        nodes, origin = [node], origins.of(node)
        for at, name in enumerate(node.output):
            if name in halves and node.op_type != "Constant":
                added = Nodes(f"{name}/guard")
                node.output[at] = f"{name}/wide"
                magnitude = _narrow(added, node.output[at], name)
                if is_watched:
                    is_finite = added.add("Less", magnitude, np.float32(np.inf))
                    finite = added.add("Where", is_finite, magnitude, np.float32(0))
                    watches.append(Watch(added.add("ReduceMax", finite, keepdims=0), name, origin))
                else:
                    unwatched.append(name)
                nodes += added.nodes
        return nodes

    for graph in graphs_of(model):
        replace_nodes(graph, functools.partial(guard, is_watched=graph is model.graph))
    model.graph.output.extend(helper.make_tensor_value_info(x.output, TensorProto.FLOAT, []) for x in watches)
    return Guarded(model, watches, has_unwatched=bool(unwatched))


def _narrow(nodes: Nodes, wide: str, name: str) -> str:
    """Returns the magnitudes before it."""
    x = nodes.add("Cast", wide, to=TensorProto.FLOAT)
    magnitude = nodes.add("Abs", x)
    factor = nodes.add("Where", nodes.add("Less", magnitude, _OVERFLOWS), np.float32(1), np.float32(np.inf))
    nodes.add("Cast", nodes.add("Mul", x, factor), to=TensorProto.FLOAT16, to_name=name)
    return magnitude
