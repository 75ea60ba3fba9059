"""The NCHWc ops that onnxruntime writes into a CNN that it saves with all its optimisations.

Between ReorderInput and ReorderOutput its tensors hold their channels in blocks, padded to a whole block, and
its filters are shuffled to match. Here the tensors keep the padding but not the order, and the filters are
put back.
"""

import functools
import warnings
from collections.abc import Iterator

import numpy as np
import onnx.parser

from ...._dtypes import FLOAT32, Array
from ...._errors import ConversionError
from ...expansion import Graph
from ...nodes import Node
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..common import constant_input
from .common import required, to_channels_first, to_channels_last
from .convolutions import add_and_activate, window_options

NCHWC = "com.microsoft.nchwc"

_REMEDY = "save it with onnxruntime's ORT_ENABLE_EXTENDED, which suits any machine"

# What onnxruntime runs on blocked tensors, and gives the same on plain ones.
_ORDER_BLIND = {"Add", "Sum", "Mul", "Concat", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh"}
_ORDER_BLIND |= {"HardSigmoid", "HardSwish", "Gelu", "FastGelu", "QuickGelu"}


@functools.cache
def block_size() -> int:
    """The file does not say; it is that of the CPU that saved it. onnxruntime pads four channels to ours."""
    import onnxruntime  # slow to import, and most models never need it

    kernels = onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    if not any(kernel.domain == NCHWC for kernel in kernels):
        raise ConversionError(f"onnxruntime has no blocked layout on this CPU; {_REMEDY}")
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13, "{NCHWC}": 1]>
        probe (float[1, 4, 1, 1] x) => (float[1, ?, 1, 1] y) {{ y = {NCHWC}.ReorderInput(x) }}""")
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": np.zeros((1, 4, 1, 1), FLOAT32)})[0].shape[1]


def _require_padded(channels: int, padded: int) -> None:
    if padded != channels + -channels % block_size():
        raise ConversionError(
            f"it was saved on a CPU whose blocks are not of {block_size()} channels; {_REMEDY}"
        )


def _regroups_channels(node: Node) -> bool:
    """To broadcast blocked tensors, onnxruntime reshapes them to (N, C / block, H, W, block) and back."""
    shape = node.constant(1) if node.op_type == "Reshape" else None
    return shape is not None and shape.size in (4, 5) and not shape[[0, 2, 3]].any()


def _readers(node: Node) -> Iterator[Node]:
    """The nearest nodes after this one to which the order of elements matters."""
    pending, seen = [node], {node}
    while pending:
        for reader in pending.pop().outputs[0].consumers:
            if reader not in seen:
                seen.add(reader)
                if reader.op_type in _ORDER_BLIND or _regroups_channels(reader):
                    pending.append(reader)
                else:
                    yield reader


def _require_known_readers(node: Node) -> None:
    if other := next((reader for reader in _readers(node) if reader.domain != NCHWC), None):
        raise ConversionError(f"{other} reads its blocked output; {_REMEDY}")


def _plain_filters(blocked: Array) -> Array:
    block, (outputs, inputs, *kernel) = block_size(), blocked.shape
    _require_padded(outputs, outputs)
    if inputs < block:  # depthwise, or the first layer: (O/b, I, H, W, b)
        plain = blocked.reshape(-1, inputs, *kernel, block).transpose(0, 4, 1, 2, 3)
    else:  # (O/b, I/b, H, W, b of I, b of O)
        _require_padded(inputs, inputs)
        plain = blocked.reshape(-1, inputs // block, *kernel, block, block).transpose(0, 5, 1, 4, 2, 3)
    return plain.reshape(blocked.shape)


@onnx_expansion("Conv", NCHWC)
def blocked_conv(
    graph: Graph, node: Node, x: Tensor, weights: Tensor, bias: Tensor | None, residual: Tensor | None
) -> Tensor:
    _require_known_readers(node)
    filters = _plain_filters(constant_input(node, 1, "weights"))
    warnings.warn(
        f"The model's filters are in onnxruntime's NCHWc order, and were read as blocks of {block_size()} "
        f"channels, as this CPU has them. If another kind of CPU saved it, they are wrong: {_REMEDY}.",
        stacklevel=1,
    )
    return add_and_activate(graph, node, graph.Conv(x, filters, bias, **window_options(node)), residual)


@onnx_expansion(["MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"], NCHWC)
def blocked_pool(graph: Graph, node: Node, x: Tensor) -> Tensor:
    _require_known_readers(node)
    return graph.op(node.op_type, x, **window_options(node))


@onnx_expansion("Upsample", NCHWC)
def blocked_upsample(graph: Graph, node: Node, x: Tensor) -> Tensor:
    _require_known_readers(node)
    return graph.Resize(
        x,
        None,
        np.array(required(node, "scales"), FLOAT32),
        mode=node.attributes.get("mode", "nearest"),
        coordinate_transformation_mode=node.attributes.get("coordinate_transformation_mode", "asymmetric"),
        nearest_mode="floor",
    )


@onnx_expansion("ReorderInput", NCHWC)
def pad_to_blocks(graph: Graph, node: Node, x: Tensor) -> Tensor:
    _require_known_readers(node)
    x = to_channels_first(graph, x) if node.attributes.get("channels_last") else x
    if x.shape is not None and x.shape[1] is not None and x.shape[1] % block_size() == 0:
        return x
    padding = graph.Mod(graph.Neg(graph.length(x, 1)), block_size())
    return graph.Pad(x, graph.Concat([0] * 5, padding, [0, 0], axis=0))


@onnx_expansion("ReorderOutput", NCHWC)
def drop_block_padding(graph: Graph, node: Node, x: Tensor) -> Tensor:
    channels, padded = required(node, "channels"), x.shape and x.shape[1]
    if padded:
        _require_padded(channels, padded)
    y = x if padded == channels else graph.Slice(x, [0], [channels], [1])
    return to_channels_last(graph, y) if node.attributes.get("channels_last") else y


def _exposes_blocks(node: Node) -> str | None:
    if not _regroups_channels(node) or node.inputs[1].size != 5:
        return None
    is_blocked = all(reader.domain == NCHWC and reader.op_type != "ReorderInput" for reader in _readers(node))
    return "it is part of onnxruntime's blocked layout" if is_blocked and any(_readers(node)) else None


@onnx_expansion("Reshape", when=_exposes_blocks)
def blocks_of_one(graph: Graph, node: Node, x: Tensor, shape: Tensor) -> Tensor:
    _require_padded(1, int(shape.constant[4]))
    return graph.Unsqueeze(x, [4])
