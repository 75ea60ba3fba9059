"""Exporting part of a network as nodes to put into someone else's model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx

from .._backend import ITensor, Network
from .._errors import EvaluationError
from .graph import initializer_protos, node_proto
from .layers import RULES
from .writer import Form, Writer

OLDEST_OPSET = 13


class Fragment(NamedTuple):
    nodes: list[onnx.NodeProto]  # in an order in which they can run
    initializers: list[onnx.TensorProto]


def write_network(
    network: Network,
    inputs: Mapping[str, str],
    outputs: Sequence[tuple[ITensor, str]],
    opset: int,
    prefix: str,
    form: Form = Form.ONNX,
) -> tuple[Writer, set[str]]:
    """Returns the writer, which holds the graph and its constants, and the names that the graph uses."""
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        raise EvaluationError(f"A network can be exported at opset {OLDEST_OPSET} to {newest}, not {opset}.")
    writer = Writer(network, RULES, opset, prefix, form)
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.name in inputs:
            writer.names[tensor] = inputs[tensor.name]
    return writer, writer.finish(outputs)


def export_fragment(
    network: Network,
    inputs: Mapping[str, str],
    outputs: Sequence[tuple[ITensor, str]],
    *,
    opset: int,
    prefix: str,
) -> Fragment:
    """The nodes that compute `outputs`. `inputs` maps the network's input names to ONNX names.

    The tensors need not be marked as outputs. Every new name starts with `prefix`.
    """
    writer, used = write_network(network, inputs, outputs, opset, prefix)
    nodes = [node_proto(node) for node in writer.graph.nodes]
    for index, node in enumerate(nodes):
        node.name = f"{prefix}n{index}"
    return Fragment(nodes, list(initializer_protos(writer.constants, used)))
