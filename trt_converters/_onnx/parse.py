"""NVIDIA's ONNX parser, with errors as exceptions."""

import functools
import os
import re
from typing import Any, NamedTuple

from onnx import ModelProto

from .. import _edges
from .._backend import Network, is_rtx, trt
from .._errors import ModelError
from .._log import shared_logger
from .._network import create_network
from .metadata import true_dtypes
from .structure import all_nodes, called_by, describe, functions_of, name_of

BaseDir = str | os.PathLike[str] | None


class Refusal(NamedTuple):
    node: str
    op_type: str
    message: str


class ParseError(ModelError):
    def __init__(self, refusals: list[Refusal]) -> None:
        lines = [f'{op} node "{node}": {text}' if op else text for node, op, text in refusals]
        super().__init__("TensorRT's parser refuses the model:\n  " + "\n  ".join(lines))
        self.refusals = refusals


def parse(model: ModelProto, base_dir: BaseDir = None) -> Network:
    """Parse a model as it is. `base_dir` is the folder that its external data is relative to.

    The network remembers the true dtypes that a rewritten model records.
    """
    _refuse_plugins_on_rtx(model)
    network = create_network()
    parser = trt.OnnxParser(network, shared_logger())  # the network keeps it, and so its weights, alive
    path = os.path.join(os.path.abspath(base_dir or "."), "model.onnx")
    if not parser.parse(model.SerializeToString(), path):
        errors = [_read_error(parser.get_error(index), model) for index in range(parser.num_errors)]
        raise ParseError(list(dict.fromkeys(errors)) or [Refusal("", "", "It gives no reason.")])
    for name, dtype in true_dtypes(model).items():
        _edges.declare(network, name, dtype)
    return network


@functools.cache
def has_importer(op_type: str) -> bool:
    """Whether the parser knows an op by itself. It takes no notice of domains."""
    network = create_network()
    return bool(trt.OnnxParser(network, shared_logger()).supports_operator(op_type))


def has_plugin(op_type: str) -> bool:
    return any(creator.name == op_type for creator in trt.get_plugin_registry().all_creators or ())


def _refuse_plugins_on_rtx(model: ModelProto) -> None:
    """There, the parser aborts the process at a node for which a plugin is registered."""
    if not is_rtx():
        return
    functions = functions_of(model)
    for owner in (model.graph, *model.functions):
        for node in all_nodes(owner.node):
            if (
                not has_importer(node.op_type)
                and called_by(node) not in functions
                and has_plugin(node.op_type)
            ):
                raise ModelError(
                    f"{describe(node)} needs a plugin, and TensorRT-RTX has none. "
                    "Use standard TensorRT, or rewrite the model without kernels."
                )


def _read_error(error: Any, model: ModelProto) -> Refusal:
    name, op_type, index = error.node_name(), error.node_operator(), error.node()
    if not name and 0 <= index < len(model.graph.node) and model.graph.node[index].op_type == op_type:
        name = name_of(model.graph.node[index])
    message = error.desc()
    if message == "false":
        message = f"TensorRT has no {op_type}"
    return Refusal(name, op_type, tidy(message))


def tidy(message: str) -> str:
    """Keep the sentence of an error, without the C++ around it."""
    message = re.split(r"\s+In \S+ at /", message)[0]
    for wrapping in (
        r'.*?&& "(.*)"',
        r".*?Error Code \d+: [\w ]+ \((.*)",
        r"Assertion failed: .*?[^:]: (.*)",
    ):
        if match := re.match(wrapping, message, re.DOTALL):
            message = match[1]
            break
    return " ".join(message.replace('" "', "").split())
