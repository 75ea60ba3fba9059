"""Sorts, and the ops whose result has a length that depends on the data."""

import numpy as np
from numpy.typing import ArrayLike

from .._dtypes import Array
from ._common import is_float, same_dtype

__all__ = ["argsort", "compress", "non_max_suppression", "nonzero", "sort", "top_k", "unique"]


def _comparable(x: Array) -> Array:
    """numpy sorts NaN last only in its own float types."""
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64) if is_float(x) else x


def nonzero(x: ArrayLike) -> tuple[Array, ...]:
    return np.nonzero(_comparable(np.asarray(x)))


def compress(condition: ArrayLike, x: ArrayLike, axis: int | None = None) -> Array:
    (data,) = same_dtype(x)
    length = data.size if axis is None else data.shape[axis]
    return np.compress(np.asarray(condition)[:length] != 0, data, axis)


def argsort(x: ArrayLike, axis: int | None = -1, *, descending: bool = False) -> Array:
    keys = _comparable(same_dtype(x)[0])
    keys, axis = (keys.ravel(), 0) if axis is None else (keys, axis)
    if not descending:
        return np.argsort(keys, axis, kind="stable")
    return keys.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)


def sort(x: ArrayLike, axis: int | None = -1, *, descending: bool = False) -> Array:
    return np.take_along_axis(same_dtype(x)[0], argsort(x, axis, descending=descending), axis)


def top_k(x: ArrayLike, k: ArrayLike, axis: int = -1, *, largest: bool = True) -> tuple[Array, Array]:
    order = argsort(x, axis, descending=largest).take(np.arange(np.asarray(k).item()), axis)
    return np.take_along_axis(same_dtype(x)[0], order, axis), order


def unique(
    x: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    sorted: bool = True,
) -> Array | tuple[Array, ...]:
    (data,) = same_dtype(x)
    along = None if data.ndim == 1 else axis
    _, first, inverse, counts = np.unique(_comparable(data), True, True, True, along)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    vectors = first[order], np.argsort(order)[inverse.ravel()], counts[order]
    flags = return_index, return_inverse, return_counts
    extras = [vector for vector, is_wanted in zip(vectors, flags, strict=True) if is_wanted]
    values = data.take(first[order], axis)
    return (values, *extras) if extras else values


def non_max_suppression(
    boxes: ArrayLike,
    scores: ArrayLike,
    max_per_class: ArrayLike | None = None,
    iou_threshold: ArrayLike = 0.5,
    score_threshold: ArrayLike | None = None,
    *,
    centered: bool = False,
) -> Array:
    ratings = np.asarray(scores, np.float32)
    most = np.inf if max_per_class is None else np.asarray(max_per_class).item()
    rows = []
    with np.errstate(all="ignore"):
        a, b = np.split(np.asarray(boxes, np.float32), 2, axis=-1)
        low, high = (a - b / 2, a + b / 2) if centered else (np.minimum(a, b), np.maximum(a, b))
        for batch, label in np.ndindex(ratings.shape[:2]):
            score = ratings[batch, label]
            counts = (
                ~np.isnan(score)
                if score_threshold is None
                else score > np.asarray(score_threshold, np.float32)
            )
            kept: list[int] = []
            for box in np.argsort(-score, kind="stable"):
                if counts.ravel()[box] and len(kept) < most:
                    overlaps = _intersection_over_union(low[batch], high[batch], box, kept)
                    if not (overlaps > np.asarray(iou_threshold, np.float32)).any():
                        kept.append(box)
            rows += [(batch, label, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def _intersection_over_union(low: Array, high: Array, box: int, others: list[int]) -> Array:
    sides = np.minimum(high[box], high[others]) - np.maximum(low[box], low[others])
    shared = np.maximum(sides, 0).prod(-1)
    return shared / ((high[box] - low[box]).prod() + (high[others] - low[others]).prod(-1) - shared)
