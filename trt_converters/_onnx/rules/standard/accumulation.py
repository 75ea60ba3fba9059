"""Ops that add many values into one place. No layer does that, so each place collects its own."""

import math
from typing import Any

import numpy as np

from ...._dtypes import FLOAT32, INT32, INT64, limits_of
from ...._errors import ConversionError
from ...expansion import Graph
from ...nodes import Node
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..common import constant_input, is_integer, is_refused, rank_of, static_length

_MAX_COMPARISONS = 2**28  # every place looks at every update


def _reduces(node: Node) -> str | None:
    return is_refused(node) if node.attributes.get("reduction", "none") != "none" else None


def _static_shape(x: Tensor) -> list[int]:
    return [static_length(x, axis) for axis in range(rank_of(x))]


def _collect(graph: Graph, node: Node, data: Tensor, places: Tensor, updates: Tensor, axis: int) -> Any:
    """Reduce into `data` along an axis. `places` broadcasts to `updates`, and -1 in it goes nowhere."""
    length, kind = static_length(data, axis), node.attributes["reduction"]
    if length * math.prod(_static_shape(updates)) > _MAX_COMPARISONS:
        raise ConversionError(f"it would take more than {_MAX_COMPARISONS:,} comparisons")
    own = np.arange(length).reshape(-1, *[1] * (rank_of(data) - axis))
    hits = graph.Equal(graph.Unsqueeze(places, [axis]), own)
    low, high = limits_of(data.dtype) if is_integer(data) else (-np.inf, np.inf)
    neutral = {"mul": 1, "max": low, "min": high}.get(kind, 0)
    picked = graph.Where(hits, graph.Unsqueeze(updates, [axis]), neutral)
    if kind in ("mul", "max", "min"):
        reduce, combine = {"mul": ("ReduceProd", "Mul")}.get(kind, (f"Reduce{kind.title()}", kind.title()))
        return graph.op(combine, data, graph.op(reduce, picked, axes=[axis + 1], keepdims=0))

    wide = FLOAT32 if not is_integer(data) else INT64 if kind == "mean" else data.dtype
    total = graph.Add(
        graph.cast(data, wide), graph.ReduceSum(graph.cast(picked, wide), [axis + 1], keepdims=0)
    )
    if kind == "mean":
        if is_integer(data) and data.dtype.itemsize == 8:
            raise ConversionError("the sum for a mean of 64-bit integers may overflow")
        count = graph.Add(graph.ReduceSum(graph.cast(hits, wide), [axis + 1], keepdims=0), 1)
        total = graph.Div(graph.Sub(total, graph.Mod(total, count)) if is_integer(data) else total, count)
    return graph.cast(total, data.dtype)


def _from_start(graph: Graph, indices: Tensor, lengths: Any) -> Any:
    indices = graph.cast(indices, INT64)
    return graph.Where(graph.Less(indices, 0), graph.Add(indices, lengths), indices)


@onnx_expansion("ScatterElements", when=_reduces)
def scatter_elements(graph: Graph, node: Node, data: Tensor, indices: Tensor, updates: Tensor) -> Any:
    axis = node.attributes["axis"] % rank_of(data)
    spare = np.subtract(_static_shape(data), _static_shape(indices))
    spare[axis] = 0
    places = _from_start(graph, indices, static_length(data, axis))
    if spare.any():
        pads = [*np.zeros_like(spare), *spare]
        places, updates = graph.Pad(places, pads, -1), graph.Pad(updates, pads)
    return _collect(graph, node, data, places, updates, axis)


@onnx_expansion("ScatterND", when=_reduces)
def scatter_rows(graph: Graph, node: Node, data: Tensor, indices: Tensor, updates: Tensor) -> Any:
    shape, (*batch, depth) = _static_shape(data), _static_shape(indices)
    count, width = math.prod(batch), math.prod(shape[depth:])
    places: Any = np.zeros((count, 1), INT64)
    if depth:
        strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
        offsets = graph.Mul(_from_start(graph, indices, shape[:depth]), strides)
        places = graph.Reshape(graph.ReduceSum(offsets, [-1]), [-1, 1])
    rows = graph.Reshape(data, [math.prod(shape[:depth]), width])
    updates = graph.Reshape(updates, [-1, width])
    return graph.Reshape(_collect(graph, node, rows, places, updates, 0), shape)


@onnx_expansion("Col2Im")
def fold_columns(graph: Graph, node: Node, x: Tensor, *_: Tensor) -> Any:
    """For each tap of the block and each pixel, a table says which column holds a share of it."""
    image, block = (constant_input(node, index, "image and block shapes").tolist() for index in (1, 2))
    rank = len(image)
    dilations, strides = (
        np.array(node.attributes.get(name, [1] * rank)) for name in ("dilations", "strides")
    )
    before, after = np.reshape(node.attributes.get("pads", [0] * 2 * rank), (2, rank))
    counts = (image + before + after - dilations * (np.array(block) - 1) - 1) // strides + 1
    taps, pixels = (np.indices(shape).reshape(rank, -1).T for shape in (block, image))
    at, rest = np.divmod(pixels + before - taps[:, None] * dilations, strides)
    is_covered = ((rest == 0) & (at >= 0) & (at < counts)).all(axis=-1)
    columns = math.prod(counts)
    table = (
        np.ravel_multi_index(tuple(np.moveaxis(at, -1, 0)), counts, "clip")
        + columns * np.arange(len(taps))[:, None]
    )

    flat = graph.Pad(graph.Reshape(x, [0, -1, len(taps) * columns]), [0, 0, 0, 0, 0, 1])
    shares = graph.Gather(flat, np.where(is_covered, table, len(taps) * columns).astype(INT32), axis=2)
    return graph.Reshape(graph.ReduceSum(shares, [2], keepdims=0), [0, 0, *image])
