"""Removing nodes that are not needed: unread ones, and our own that repeat another or change nothing."""

from collections.abc import Hashable, Iterable

from ..analysis.folding import is_random
from ..analysis.inference import infer
from ..model import Model
from ..nodes import INTERNAL, Body, Node
from ..registry import optional_pass
from ..tensors import Tensor


def remove_unread(tensors: Iterable[Tensor | None]) -> None:
    """Remove the model's nodes that only these tensors needed, if nothing reads them any more."""
    pending = list(tensors)
    while pending:
        node = getattr(pending.pop(), "producer", None)
        if node is not None and node.is_placed and not node.is_final and not _is_read(node):
            pending += node.inputs
            node.model.mark_changed(node.call)
            node.remove()


def remove_dead_nodes(model: Model) -> None:
    sweep(model.graph)


def _is_read(node: Node) -> bool:
    return any(value.uses() for value in node.ir.outputs)


def sweep(body: Body) -> None:
    """Remove the nodes of a graph, and of its subgraphs, that nothing reads."""
    for node in body.nodes(backwards=True):
        if node is not body.end and not _is_read(node):
            node.remove()
        else:
            for inner in node.bodies.values():
                sweep(inner)


@optional_pass("optimisation")
def merge_repeated_nodes(model: Model) -> None:
    """Compute once what several of our nodes compute, and broadcast nothing between equal lengths."""
    reads_shapes = any(node.is_ours and node.op_type == "Shape" for node in model.nodes())
    for body in model.graph.with_subgraphs():
        seen: dict[Hashable, Node] = {}
        for node in body.nodes():
            if node.bodies or node.domain == INTERNAL or is_random(node):
                continue
            if reads_shapes and not node.is_inferred:
                infer(node)
            x = node.input(0)
            if (
                node.is_derived
                and node.op_type in ("Expand", "Reshape")
                and x.dims is not None
                and x.dims == node.outputs[0].dims
            ):
                node.outputs[0].replace_with(x)
            elif (first := seen.setdefault(_computation(node), node)) is not node and node.is_derived:
                for tensor, same in zip(node.outputs, first.outputs, strict=True):
                    if tensor is not None:
                        tensor.replace_with(same)


def _computation(node: Node) -> Hashable:
    x = node.input(0)
    inputs = x.dims if node.op_type == "Shape" and x.dims is not None else node.ir.inputs
    attributes = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
    return node.domain, node.op_type, attributes, inputs, tuple(map(bool, node.outputs))
