"""Reductions, scans and matrix products of integers and bools."""

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._dtypes import BOOL, FLOAT32, INT32, INT64, LAYER_FLOATS, UINT64, carrier_of, limits_of
from ...._errors import ConversionError
from ...expansion import Graph
from ...nodes import Node
from ...probe import lacks_dtype, refusal
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..common import constant_input, is_integer, is_refused, is_shape_arithmetic, rank_of, static_length


def _on_missing_integers(node: Node) -> str | None:
    return lacks_dtype(node) if is_integer(node.inputs[0]) else None


def reduced_axes(node: Node) -> list[int]:
    """Sorted and not negative, whichever way the opset spells them."""
    rank, given = rank_of(node.inputs[0]), constant_input(node, 1, "axes")
    axes = node.attributes.get("axes", []) if given is None else given.ravel().tolist()
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        return list(range(rank))
    return sorted(axis % rank for axis in axes)


def _copy(graph: Graph, x: Tensor) -> Any:
    return graph.Identity(x)


# What each reduction makes of a single element.
_OF_ONE: dict[str, Callable[[Graph, Tensor], Any]] = {
    **{f"Reduce{kind}": _copy for kind in ("LogSumExp", "Max", "Mean", "Min", "Prod", "Sum")},
    **{f"Reduce{kind}": lambda graph, x: graph.Abs(x) for kind in ("L1", "L2")},
    "ReduceLogSum": lambda graph, x: graph.Log(x),
    "ReduceSumSquare": lambda graph, x: graph.Mul(x, x),
}


def _has_no_axes(node: Node) -> str | None:
    axes = node.input(1)
    if node.attributes.get("noop_with_empty_axes") and (axes is None or axes.size == 0):
        is_copy = _OF_ONE[node.op_type] is _copy
        return is_refused(node) if is_copy else "with no axes, TensorRT returns the input as it is"
    return "TensorRT reduces no scalar" if node.inputs[0].rank == 0 else None


@onnx_expansion(list(_OF_ONE), when=_has_no_axes)
def over_nothing(graph: Graph, node: Node, x: Tensor, *_: Any) -> Any:
    return _OF_ONE[node.op_type](graph, x)


@onnx_expansion(["ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK"], when=_on_missing_integers)
def by_order(graph: Graph, node: Node, x: Tensor, *others: Any) -> Any:
    """uint32 and uint64 are held by their bits, which are in signed order once the top one is flipped."""
    dtype, (low, high) = x.dtype, limits_of(x.dtype)
    top_bit = 2 ** (8 * dtype.itemsize - 1) if dtype.itemsize >= 4 else 0
    results = graph.again(graph.to_carrier(graph.Add(x, top_bit) if top_bit else x), *others)
    if node.op_type.startswith("Arg"):
        return results
    if top_bit:
        return graph.Add(graph.from_carrier(results[0], dtype), top_bit), *results[1:]
    values = results[0] if x.size else graph.Clip(results[0], low, high)  # of nothing, the carrier's limit
    return graph.from_carrier(values, dtype), *results[1:]


@onnx_expansion(["ArgMax", "ArgMin"], when=lambda node: node.inputs[0].rank == 1 and refusal(node))
def in_a_vector(graph: Graph, node: Node, x: Tensor) -> Any:
    return graph.Squeeze(graph.again(graph.Unsqueeze(x, [0]), axis=1)[0], [0])


def _on_bools(node: Node) -> str | None:
    return f"TensorRT has no {node.op_type} of bool" if node.inputs[0].dtype is BOOL else None


@onnx_expansion(["ReduceMax", "ReduceMin"], when=_on_bools)
def any_or_all(graph: Graph, node: Node, x: Tensor, *axes: Any) -> Any:
    return graph.Greater(graph.again(graph.cast(x, INT32), *axes)[0], 0)


@onnx_expansion(["ReduceSum", "ReduceProd", "ReduceSumSquare", "CumSum"], when=_on_missing_integers)
def wrapping(graph: Graph, node: Node, *inputs: Any) -> Any:
    """Sums and products that wrap around agree, in their low bits, with the same in a wider type."""
    return graph.cast(graph.again(*map(graph.to_carrier, inputs))[0], inputs[0].dtype)


@onnx_expansion("ReduceL1", when=_on_missing_integers)
def sum_of_magnitudes(graph: Graph, node: Node, x: Tensor, *_: Any) -> Any:
    return _sum(graph, node, graph.Abs(x))


def _sum(graph: Graph, node: Node, x: Tensor) -> Any:
    axes = reduced_axes(node)
    return graph.ReduceSum(x, axes, keepdims=node.attributes["keepdims"]) if axes else x


def _divides_integers(node: Node) -> str | None:
    if is_integer(node.inputs[0]) and not is_shape_arithmetic(node):
        return lacks_dtype(node) or "TensorRT may divide integers in float32, which is wrong above 2^24"
    return _on_missing_integers(node)


@onnx_expansion("ReduceMean", when=_divides_integers)
def mean(graph: Graph, node: Node, x: Tensor, *_: Any) -> Any:
    wide = UINT64 if x.dtype == UINT64 else INT64
    count = graph.ReduceProd(graph.Gather(graph.Shape(x), reduced_axes(node)), keepdims=0)
    return graph.cast(graph.Div(_sum(graph, node, graph.cast(x, wide)), graph.cast(count, wide)), x.dtype)


def _picks_small_integers(node: Node) -> str | None:
    x = node.inputs[0]
    only_picks = node.op_type == "MaxPool" or node.attributes["mode"] == "nearest"
    return is_refused(node) if only_picks and is_integer(x) and x.dtype.itemsize <= 2 else None


@onnx_expansion(["MaxPool", "Resize"], when=_picks_small_integers)
def through_floats(graph: Graph, node: Node, x: Tensor, *others: Any) -> Any:
    """float32 holds every integer of 16 bits."""
    values, *rest = graph.again(graph.cast(x, FLOAT32), *others)
    return graph.from_carrier(graph.cast(values, carrier_of(x.dtype)), x.dtype), *rest


@onnx_expansion("MatMul", when=lambda node: is_integer(node.inputs[0]) and is_refused(node))
def integer_matmul(graph: Graph, node: Node, a: Tensor, b: Tensor) -> Any:
    """Products and a sum, which TensorRT fuses; its matrix multiply takes only floats."""
    if rank_of(b) == 1:
        return graph.ReduceSum(graph.Mul(a, b), [-1], keepdims=0)
    columns = b if rank_of(a) == 1 else graph.Unsqueeze(b, [-3])
    return graph.ReduceSum(graph.Mul(graph.Unsqueeze(a, [-1]), columns), [-2], keepdims=0)


@onnx_expansion("Einsum", when=lambda node: is_integer(node.inputs[0]) and is_refused(node))
def integer_einsum(graph: Graph, node: Node, *operands: Tensor) -> Any:
    """Each operand gets an axis for every label, the kept ones first. The product sums over the rest."""
    left, arrow, right = node.attributes["equation"].replace(" ", "").partition("->")
    terms = left.split(",")
    widths = [rank_of(x) - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    batch = string.digits[: max(widths)]  # labels for the ellipsis
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, widths, strict=True)]
    if any(len(set(term)) < len(term) for term in terms):
        raise ConversionError("it takes a diagonal")
    once = "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    kept = right.replace("...", batch) if arrow else batch + once
    labels = list(dict.fromkeys(kept + "".join(terms)))

    factors = []
    for term, x in zip(terms, operands, strict=True):
        order = [term.index(label) for label in labels if label in term]
        absent = [axis for axis, label in enumerate(labels) if label not in term]
        x = x if order == sorted(order) else graph.Transpose(x, perm=order)
        factors.append(graph.Unsqueeze(x, absent) if absent else x)
    product, summed = functools.reduce(graph.Mul, factors), list(range(len(kept), len(labels)))
    return graph.ReduceSum(product, summed, keepdims=0) if summed else graph.Identity(product)


@onnx_expansion("MatMul", when=lambda node: node.inputs[0].rank == 1 and refusal(node))
def vector_matmul(graph: Graph, node: Node, a: Tensor, b: Tensor) -> Any:
    return graph.Squeeze(graph.MatMul(graph.Unsqueeze(a, [0]), b), [-2 if rank_of(b) > 1 else 0])


@onnx_expansion("Gemm", when=lambda node: is_integer(node.inputs[0]) and is_refused(node))
def integer_gemm(graph: Graph, node: Node, a: Tensor, b: Tensor, c: Any) -> Any:
    def scaled(x: Tensor, name: str) -> Any:
        factor = node.attributes[name]
        if not factor.is_integer():
            raise ConversionError(f"its {name} of {factor} is not a whole number")
        return x if factor == 1 else graph.Mul(x, np.array(int(factor)).astype(x.dtype))

    a, b = (graph.Transpose(x) if node.attributes[flag] else x for x, flag in ((a, "transA"), (b, "transB")))
    product = scaled(graph.MatMul(a, b), "alpha")
    return product if c is None else graph.Add(product, scaled(c, "beta"))


@onnx_expansion("CumProd")
def cumulative_product(graph: Graph, node: Node, x: Tensor, _: Tensor) -> Any:
    """Each round multiplies by the result so far, moved twice as far as in the round before."""
    rank, given = rank_of(x), x.dtype
    axis = int(constant_input(node, 1, "axis").item()) % rank
    length = static_length(x, axis)

    def moved(y: Tensor, distance: int) -> Any:
        pads = [0] * 2 * rank
        pads[axis], pads[axis + rank] = (
            (-distance, distance) if node.attributes["reverse"] else (distance, -distance)
        )
        return graph.Pad(y, pads, np.ones((), y.dtype))

    x = graph.cast(x, FLOAT32) if given in LAYER_FLOATS else x
    x = moved(x, 1) if node.attributes["exclusive"] and length else x
    for power in range(max(length - 1, 0).bit_length()):
        x = graph.Mul(x, moved(x, 2**power))
    return graph.cast(x, given)
