"""Resize in the forms that TensorRT lacks or gets wrong, as weighted gathers along each axis."""

import functools
import math
from typing import Any

import numpy as np

from ...._dtypes import FLOAT32, INT32, Array
from ...._errors import ConversionError
from ...expansion import Graph
from ...nodes import Node
from ...probe import refusal
from ...registry import onnx_expansion
from ...tensors import Tensor
from ..common import constant_input, is_integer, rank_of, static_length


def _axes(node: Node) -> list[int]:
    rank = rank_of(node.inputs[0])
    return [axis % rank for axis in node.attributes.get("axes", range(rank))]


def _needs_gathers(node: Node) -> str | None:
    x, scales, given = node.inputs[0], node.constant(2), node.attributes
    if is_integer(x) or x.shape is None:
        return None
    if scales is not None and scales.size and given["coordinate_transformation_mode"] != "align_corners":
        for axis, scale in zip(_axes(node), scales.tolist(), strict=False):
            if x.shape[axis] is not None and not np.float32(x.shape[axis] * scale).is_integer():
                return "TensorRT samples by the ratio of the lengths, not by the scale, and they differ here"
    return refusal(node)


def _targets(node: Node) -> dict[int, tuple[float, int]]:
    """The scale and the new length of each axis that may change."""
    x, axes = node.inputs[0], _axes(node)
    scales, sizes = constant_input(node, 2, "scales"), constant_input(node, 3, "sizes")
    crops = node.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    if sizes is None or not sizes.size:
        if scales is None or scales.size != len(axes):
            raise ConversionError("it needs one scale or size for each axis")
        changed = [
            (axis, scale) for axis, scale in zip(axes, scales.tolist(), strict=True) if scale != 1 or crops
        ]
        return {axis: (scale, int(np.float32(scale) * static_length(x, axis))) for axis, scale in changed}
    ratios = {axis: size / static_length(x, axis) for axis, size in zip(axes, sizes.tolist(), strict=True)}
    policy = node.attributes.get("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch":
        ratios = dict.fromkeys(axes, (min if policy == "not_larger" else max)(ratios.values()))
    return {axis: (ratio, int(ratio * static_length(x, axis) + 0.5)) for axis, ratio in ratios.items()}


def _sources(mode: str, old: int, new: int, scale: float, region: Array) -> Array:
    """Where each output element lies in the input."""
    index = np.arange(new, dtype=np.float64)
    if mode == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    if mode == "tf_crop_and_resize":
        start, end = region.tolist()
        span = (end - start) * (old - 1)
        return start * (old - 1) + (index * span / (new - 1) if new > 1 else index + span / 2)
    if mode == "pytorch_half_pixel" and new == 1:
        return index
    if mode == "asymmetric":
        return index / scale
    offsets = {"tf_half_pixel_for_nn": 0, "half_pixel_symmetric": old / 2 * (1 - new / (scale * old)) - 0.5}
    return (index + 0.5) / scale + offsets.get(mode, -0.5)


def _nearest(mode: str, sources: Array) -> Array:
    if mode.startswith("round"):
        return np.ceil(sources - 0.5) if mode == "round_prefer_floor" else np.floor(sources + 0.5)
    return np.floor(sources) if mode == "floor" else np.ceil(sources)


def _filter(node: Node, sources: Array, old: int, scale: float) -> tuple[Array, Array]:
    """The indices and weights of each tap, of shape (taps, new)."""
    given = node.attributes
    is_cubic, stretch = given["mode"] == "cubic", min(scale, 1) if given.get("antialias") else 1
    radius = math.ceil((2 if is_cubic else 1) / stretch)
    indices = np.floor(sources) + np.arange(1 - radius, radius + 1)[:, None]
    distance = np.abs(indices - sources) * stretch
    if is_cubic:
        a = given["cubic_coeff_a"]
        near, far = np.polyval([a + 2, -(a + 3), 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
        weights = np.select([distance <= 1, distance < 2], [near, far])
    else:
        weights = np.maximum(1 - distance, 0)
    if given["exclude_outside"]:
        weights = np.where((indices >= 0) & (indices < old), weights, 0)
    total = weights.sum(axis=0)
    return indices, weights / np.where(total == 0, 1, total)


@onnx_expansion("Resize", when=_needs_gathers)
def resize(graph: Graph, node: Node, given: Tensor, *_: Any) -> Any:
    mode, axes = node.attributes["coordinate_transformation_mode"], _axes(node)
    crops = mode == "tf_crop_and_resize"
    regions = constant_input(node, 1, "roi") if crops else np.repeat([0, 1], len(axes))
    if regions is None or regions.size != 2 * len(axes):
        raise ConversionError("its roi needs a start and an end for each axis")
    x, outside = graph.cast(given, FLOAT32), np.zeros((), bool)
    for axis, (scale, new) in _targets(node).items():
        old, along_axis = static_length(given, axis), (-1, *[1] * (rank_of(given) - 1 - axis))
        sources = _sources(mode, old, new, scale, regions.reshape(2, -1)[:, axes.index(axis)])
        if np.array_equal(sources, np.arange(old)):
            continue

        def pick(indices: Array, x: Tensor = x, axis: int = axis, old: int = old) -> Any:
            return graph.Gather(x, np.clip(indices, 0, old - 1).astype(INT32), axis=axis)

        if node.attributes["mode"] == "nearest":
            x = pick(_nearest(node.attributes["nearest_mode"], sources))
        else:
            taps = zip(*_filter(node, sources, old, scale), strict=True)
            terms = [graph.Mul(pick(at), weight.reshape(along_axis).astype(FLOAT32)) for at, weight in taps]
            x = functools.reduce(graph.Add, terms)
        outside = outside | ((sources < 0) | (sources > old - 1)).reshape(along_axis)
    if crops and outside.any():
        x = graph.Where(outside, node.attributes["extrapolation_value"], x)
    return graph.cast(x, given.dtype)
