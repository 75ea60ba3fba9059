"""Convolution and pooling: the layers that slide a window."""

from typing import Any

import numpy as np

from ..._backend import ILayer
from ..._errors import EvaluationError
from ..reading import dtype_of, read_weights, shape_of
from ..writer import Writer
from .registry import writes


def _window(layer: ILayer, size: Any) -> dict[str, Any]:
    count = len(size)
    if len(shape_of(layer.get_output(0))) != count + 2:
        raise EvaluationError("ONNX needs exactly one batch axis and one channel axis before the window's")
    attributes: dict[str, Any] = {"kernel_shape": list(size), "strides": list(layer.stride_nd)[:count]}
    if (mode := layer.padding_mode.name).startswith("SAME"):
        return {**attributes, "auto_pad": mode}
    return {**attributes, "pads": [*list(layer.pre_padding)[:count], *list(layer.post_padding)[:count]]}


def _kernel_and_bias(
    writer: Writer, layer: ILayer, kernel: str, bias: str, leading: tuple[int, int]
) -> list[str]:
    dtype = dtype_of(layer.get_input(0))
    if not kernel:
        weights = read_weights(layer.kernel).reshape(*leading, *layer.kernel_size_nd)
        kernel = writer.constant(weights.astype(dtype, copy=False))
    if bias:
        bias = writer.reshape(bias, [-1]) if len(shape_of(layer.get_input(2))) > 1 else bias
    elif (weights := read_weights(layer.bias)).size:
        bias = writer.constant(weights.astype(dtype, copy=False))
    return [kernel, bias]


@writes("CONVOLUTION")
def _convolution(writer: Writer, layer: ILayer, x: str, kernel: str = "", bias: str = "") -> str:
    attributes = _window(layer, layer.kernel_size_nd)
    dilations = list(layer.dilation_nd)[: len(layer.kernel_size_nd)]
    if layer.padding_mode.name == "EXPLICIT_ROUND_UP":
        attributes["pads"][len(dilations) :] += np.array(attributes["strides"]) - 1
    operands = _kernel_and_bias(writer, layer, kernel, bias, (layer.num_output_maps, -1))
    return writer.node("Conv", x, *operands, dilations=dilations, group=layer.num_groups, **attributes)
