"""Weights of 4 or 2 bits behind a DequantizeLinear that TensorRT refuses, mostly for its zero points."""

import numpy as np

from ....._dtypes import FLOAT32, INT8, UINT8, Array
from ....expansion import Graph
from ....nodes import Node
from ....registry import onnx_expansion
from ....tensors import Tensor, constant_tensor
from ...common import rank_of
from ..common import add
from .codes import INT4, Codes, lift_of
from .product import BlockMatrix, multiply
from .tables import look_up, repeat_for_blocks


def has_low_bit_weights(node: Node) -> bool:
    """Of a DequantizeLinear node."""
    codes, zero_point = node.inputs[0], node.input(2)
    is_low_bit = codes.dtype is not None and codes.dtype.name in ("int2", "int4", "uint2", "uint4")
    return is_low_bit and codes.is_constant and (zero_point is None or zero_point.is_constant)


def _zero_points(node: Node) -> Array:
    """On the scale of `Codes.of`."""
    given = node.constant(2)
    return np.asarray((0 if given is None else given.astype(INT8)) + lift_of(node.inputs[0]), UINT8)


def dequantize_low_bits(graph: Graph, node: Node) -> Tensor:
    """For any reader. The weights stay packed, but a kernel writes them out unless the reader is a Gather."""
    stored, scale = node.inputs[:2]
    codes, zero_points = Codes.of(stored), _zero_points(node)
    if stored.dtype != INT4 and codes.bits == 4 and stored.size % 2 == 0 and np.all(zero_points == 8):
        return graph.again(codes.as_int4(), scale)[0]

    def spread(x: Tensor) -> Tensor:
        if x.size == 1:
            return graph.Reshape(x, [])
        axis = node.attributes.get("axis", 1) % rank_of(stored)
        if block_size := node.attributes.get("block_size"):
            return repeat_for_blocks(graph, x, axis, codes.shape[axis], block_size)
        return graph.Reshape(x, [-1] + [1] * (rank_of(stored) - 1 - axis))

    centred = graph.Sub(look_up(graph, codes), spread(constant_tensor(zero_points.astype(FLOAT32))))
    return graph.cast(graph.Mul(centred, spread(graph.cast(scale, FLOAT32))), node.outputs[0].dtype)


def _weights_of(product: Node) -> tuple[Node, int] | None:
    """The DequantizeLinear that makes a product's second operand, and the axis of it that is summed over."""
    source, summed = product.inputs[1].producer, product.attributes.get("transB", 0)
    if source is not None and (source.domain, source.op_type) == ("", "Transpose"):
        summed ^= source.attributes.get("perm", [1, 0]) == [1, 0]
        source = source.inputs[0].producer
    if source is None or source.op_type != "DequantizeLinear" or source.domain not in ("", "com.microsoft"):
        return None
    codes, scale = source.inputs[:2]
    if not has_low_bit_weights(source) or codes.rank != 2 or not codes.size or not scale.is_constant:
        return None
    is_along_sum = source.attributes.get("axis", 1) % 2 == summed
    has_blocks_along_sum = scale.size == 1 or is_along_sum == bool(source.attributes.get("block_size"))
    return (source, summed) if has_blocks_along_sum else None


def _reads_refused_weights(product: Node) -> str | None:
    if product.inputs[0].rank is None or (found := _weights_of(product)) is None:
        return None
    source, summed = found
    codes, block_size = source.inputs[0], source.attributes.get("block_size") or 1
    is_whole = codes.shape[summed] % block_size == 0 and codes.size % 2 == 0
    if codes.dtype == INT4 and np.all(_zero_points(source) == 8) and is_whole:
        return None
    return "TensorRT dequantises inside a product only int4 in whole blocks, without zero points"


@onnx_expansion(["MatMul", "Gemm"], when=_reads_refused_weights)
def low_bit_product(graph: Graph, node: Node, x: Tensor, _: Tensor, bias: Tensor | None) -> Tensor:
    found, options = _weights_of(node), node.attributes
    assert found is not None
    if options.get("transA"):
        x = graph.Transpose(x, perm=[1, 0])
    y = multiply(graph, x, found[0].inputs[0].shape[found[1]], _as_matrix(*found))
    return add(
        graph, _times(graph, y, options.get("alpha", 1)), bias and _times(graph, bias, options["beta"])
    )


def _times(graph: Graph, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else graph.Mul(x, factor)


def _as_matrix(source: Node, summed: int) -> BlockMatrix:
    def by_rows(values: Array) -> Array:
        return values.reshape(-1, 1) if values.ndim < 2 else values if summed else values.T

    stored = Codes.of(source.inputs[0])
    rows, depth = stored.shape[1 - summed], stored.shape[summed]
    block_size = min(source.attributes.get("block_size") or depth, depth)
    blocks = -(-depth // block_size)
    codes = stored.changed((rows, depth), by_rows).padded((rows, blocks * block_size))
    scales, zero_points = (
        np.broadcast_to(by_rows(values), (rows, blocks))
        for values in (source.constant(1), _zero_points(source))
    )
    return BlockMatrix(codes, constant_tensor(np.ascontiguousarray(scales)), zero_points)
