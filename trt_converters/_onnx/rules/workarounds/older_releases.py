"""Nodes that TensorRT-RTX takes and that standard releases, or the older ones, refuse."""

import string

import numpy as np

from ...._dtypes import BFLOAT16, FLOAT32, INT32, INT64
from ...._errors import ConversionError
from ...expansion import Graph, Results
from ...nodes import Node
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..common import constant_input, einsum_terms, iota, is_integer, rank_of, static_length, target_refusal

_END = 2**31 - 1


@onnx_expansion("Pad", when=target_refusal, priority=1)
def pad_by_gather(
    graph: Graph, node: Node, x: Tensor, pads: Tensor, fill: Tensor | None, axes: Tensor | None
) -> Results:
    """bfloat16 fits in float32. For int64, the places of the elements are padded, and then looked up."""
    fill = None if fill is None or fill.size == 0 or node.attributes["mode"] != "constant" else fill
    if x.dtype == BFLOAT16:
        return graph.cast(
            graph.again(graph.cast(x, FLOAT32), pads, fill and graph.cast(fill, FLOAT32), axes)[0], x.dtype
        )
    size = graph.cast(graph.Size(x), INT32)
    places = graph.Reshape(graph.Range(0, size, 1), graph.Shape(x))
    values = graph.Concat(graph.Reshape(x, [-1]), [0] if fill is None else graph.Reshape(fill, [1]), axis=0)
    return graph.Gather(values, graph.again(places, pads, size, axes)[0])


@onnx_expansion(
    "ScatterND", when=lambda node: node.attributes.get("reduction") == "none" and target_refusal(node)
)
def scatter_without_attribute(graph: Graph, node: Node, *inputs: Tensor) -> Results:
    return graph.again(*inputs, reduction=None)


@onnx_expansion("TensorScatter", when=target_refusal, priority=1)
def cache_update_by_scatter(
    graph: Graph, node: Node, cache: Tensor, update: Tensor, starts: Tensor | None
) -> Results:
    rank = rank_of(cache)
    axis = node.attributes["axis"] % rank
    places = graph.Reshape(iota(graph, graph.length(update, axis)), [-1, *[1] * (rank - axis - 1)])
    if starts is not None:
        places = graph.Add(places, graph.Unsqueeze(starts, list(range(1, rank))))
    if node.attributes["mode"] == "circular":
        places = graph.Mod(places, graph.length(cache, axis))
    return graph.ScatterElements(cache, graph.Expand(places, graph.Shape(update)), update, axis=axis)


@onnx_expansion(["RandomNormalLike", "RandomUniformLike"], when=target_refusal)
def random_of_fixed_shape(graph: Graph, node: Node, like: Tensor) -> Results:
    attributes = {"dtype": like.elem_type, **node.attributes, "shape": list(like.constant.shape)}
    return graph.op(node.op_type.removesuffix("Like"), **attributes)


@onnx_expansion("Pow", when=lambda node: node.outputs[0].sets_shape and target_refusal(node), priority=1)
def power_of_a_length(graph: Graph, node: Node, x: Tensor, _: Tensor) -> Results:
    """By products, which TensorRT can compute on the host."""
    exponent = constant_input(node, 1, "exponent")
    if exponent.size != 1 or exponent.item() not in range(1, 64) or exponent.ndim > (x.rank or 0):
        raise ConversionError("its exponent is not one whole number from 1 to 63")
    result = x
    for _trip in range(int(exponent.item()) - 1):
        result = graph.Mul(result, x)
    return result


@onnx_expansion("Einsum", when=lambda node: not is_integer(node.inputs[0]) and target_refusal(node))
def plain_einsum(graph: Graph, node: Node, *operands: Tensor) -> Results:
    """The same with letters for the ellipsis, its diagonals taken first, and no axis that broadcasts."""
    terms, kept = einsum_terms(node)
    lengths = [dict(zip(term, x.shape or (), strict=True)) for term, x in zip(terms, operands, strict=True)]
    plain = []
    for index, (term, x) in enumerate(zip(terms, operands, strict=True)):
        while repeated := next((label for label in term if term.count(label) > 1), None):
            x, term = _diagonal(graph, x, term, repeated)
        spread = [
            a for a in term if lengths[index][a] == 1 and any(other.get(a, 1) != 1 for other in lengths)
        ]
        plain.append(graph.Squeeze(x, [term.index(label) for label in spread]) if spread else x)
        terms[index] = "".join(label for label in term if label not in spread)
    letters = dict(zip(dict.fromkeys("".join(terms)), string.ascii_lowercase, strict=False))
    return graph.Einsum(*plain, equation=f"{','.join(terms)}->{kept}".translate(str.maketrans(letters)))


def _diagonal(graph: Graph, x: Tensor, term: str, label: str) -> tuple[Tensor, str]:
    """Merge the first two axes of a label into one, the last."""
    first = term.index(label)
    pair = [first, term.index(label, first + 1)]
    others, length = [axis for axis in range(len(term)) if axis not in pair], static_length(x, first)
    flat = graph.Reshape(
        graph.Transpose(x, perm=others + pair), np.array([0] * len(others) + [length**2], INT64)
    )
    return graph.Slice(flat, [0], [_END], [-1], [length + 1]), "".join(term[axis] for axis in others) + label
