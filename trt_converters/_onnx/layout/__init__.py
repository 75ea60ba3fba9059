"""The layout pass: moves transposes up and down the graph until they cancel.

Every Transpose is first dissolved into a note on its readers: "this value, in that order of axes". A node
that works in any layout may then run in another one, if that leaves fewer orders to produce. Which nodes
change is a minimum cut. Last, one Transpose is written for each order that is still wanted.
"""

from onnx import GraphProto, ModelProto

from ..structure import all_nodes, opsets_of, subgraphs
from .facts import Facts, Names, infer_types
from .plan import Plan
from .search import improve
from .writing import write_plan

_OLDEST_OPSET = 11


def optimize_layout(model: ModelProto) -> int:
    """Change `model` in place, if that removes transposes. Returns how many it removed."""
    opset = opsets_of(model).get("", 0)
    before = remaining = _count_transposes(model)
    # One sweep usually does it all. Ending on one that changes nothing makes the pass idempotent.
    while remaining and opset >= _OLDEST_OPSET:
        _sweep(model.graph, infer_types(model), None, opset, Names(model.graph))
        previous, remaining = remaining, _count_transposes(model)
        if remaining == previous:
            break
        model.ir_version = max(model.ir_version, 4)  # before it, initializers had to be inputs too
    return before - remaining


def _count_transposes(model: ModelProto) -> int:
    return sum(node.op_type == "Transpose" for node in all_nodes(model.graph.node))


def _sweep(graph: GraphProto, inferred: GraphProto, outer: Facts | None, opset: int, names: Names) -> None:
    facts = Facts(graph, inferred, outer, opset)
    for node, twin in zip(graph.node, inferred.node, strict=True):
        for inner, inner_twin in zip(subgraphs(node), subgraphs(twin), strict=True):
            _sweep(inner, inner_twin, facts, opset, names)
    plan = Plan(graph, facts)
    if plan.dissolved:
        improve(plan)
        if plan.count_transposes() < len(plan.dissolved):
            write_plan(plan, graph, names)
