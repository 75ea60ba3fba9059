"""onnxruntime's other QLinear ops. Most are defined as: dequantize, apply the float op, quantize."""

from typing import Any

import numpy as np

from ...._dtypes import FLOAT32, INT32
from ...expansion import Graph
from ...nodes import Node
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..common import rank_of
from ..standard.quantized_products import MICROSOFT, requantize

_POOL_OPTIONS = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")


def _zero_point(given: Tensor | None, like: Tensor) -> Any:
    return np.zeros((), like.dtype) if given is None else given


def _dequantized(graph: Graph, node: Node, first: int) -> Any:
    """The (codes, scale, zero point) that start at an index, as floats."""
    codes, scale, zero_point = map(node.input, range(first, first + 3))
    return graph.DequantizeLinear(codes, scale, zero_point)


def _quantized(graph: Graph, node: Node, y: Tensor, scale_index: int, like: Tensor) -> Any:
    return graph.QuantizeLinear(y, node.inputs[scale_index], _zero_point(node.input(scale_index + 1), like))


@onnx_expansion(["QLinearAdd", "QLinearMul"], MICROSOFT)
def binary(graph: Graph, node: Node, a: Tensor, *_: Tensor) -> Any:
    y = graph.op(
        node.op_type.removeprefix("QLinear"), _dequantized(graph, node, 0), _dequantized(graph, node, 3)
    )
    return _quantized(graph, node, y, 6, a)


@onnx_expansion(["QLinearSigmoid", "QLinearLeakyRelu"], MICROSOFT)
def activation(graph: Graph, node: Node, x: Tensor, *_: Tensor) -> Any:
    y = graph.op(node.op_type.removeprefix("QLinear"), _dequantized(graph, node, 0), **node.attributes)
    return _quantized(graph, node, y, 3, x)


@onnx_expansion("QLinearSoftmax", MICROSOFT)
def softmax(graph: Graph, node: Node, x: Tensor, *_: Tensor) -> Any:
    values, axis = _dequantized(graph, node, 0), node.attributes.get("axis", -1) % rank_of(x)
    if node.attributes.get("opset", 13) < 13 and axis != rank_of(x) - 1:  # then it spans the later axes too
        y = graph.Reshape(graph.Softmax(graph.Flatten(values, axis=axis), axis=-1), graph.Shape(values))
    else:
        y = graph.Softmax(values, axis=axis)
    return _quantized(graph, node, y, 3, x)


@onnx_expansion("QLinearConcat", MICROSOFT)
def concat(graph: Graph, node: Node, *inputs: Tensor) -> Any:
    parts = [_dequantized(graph, node, first) for first in range(2, len(inputs), 3)]
    return _quantized(graph, node, graph.Concat(*parts, axis=node.attributes["axis"]), 0, inputs[2])


@onnx_expansion("QLinearWhere", MICROSOFT)
def where(graph: Graph, node: Node, condition: Tensor, a: Tensor, *_: Tensor) -> Any:
    y = graph.Where(condition, _dequantized(graph, node, 1), _dequantized(graph, node, 4))
    return _quantized(graph, node, y, 7, a)


@onnx_expansion("QLinearAveragePool", MICROSOFT)
def average_pool(graph: Graph, node: Node, x: Tensor, *_: Tensor) -> Any:
    values, last = _dequantized(graph, node, 0), rank_of(x) - 1
    options = {name: node.attributes.get(name) for name in _POOL_OPTIONS}
    if node.attributes.get("channels_last"):
        y = graph.AveragePool(graph.Transpose(values, perm=[0, last, *range(1, last)]), **options)
        return _quantized(graph, node, graph.Transpose(y, perm=[0, *range(2, last + 1), 1]), 3, x)
    return _quantized(graph, node, graph.AveragePool(values, **options), 3, x)


@onnx_expansion("QLinearGlobalAveragePool", MICROSOFT)
def global_average_pool(graph: Graph, node: Node, x: Tensor, *_: Tensor) -> Any:
    """An exact integer sum and one multiplier, as in onnxruntime."""
    x_scale, x_zero_point, y_scale, y_zero_point = map(node.input, range(1, 5))
    axes = list(range(1, rank_of(x) - 1) if node.attributes.get("channels_last") else range(2, rank_of(x)))
    centred = graph.Sub(graph.cast(x, INT32), graph.cast(x_zero_point, INT32))
    count = graph.length(x, axes[0])
    for axis in axes[1:]:
        count = graph.Mul(count, graph.length(x, axis))
    multiplier = graph.Div(x_scale, graph.Mul(y_scale, graph.cast(count, FLOAT32)))
    return requantize(graph, graph.ReduceSum(centred, axes), multiplier, y_zero_point)
