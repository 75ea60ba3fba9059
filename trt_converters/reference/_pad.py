"""Padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._dtypes import Array

__all__ = ["pad"]


def pad(
    x: ArrayLike,
    widths: ArrayLike,
    mode: str = "constant",
    *,
    value: ArrayLike = 0,
    axes: Sequence[int] | None = None,
    interior: ArrayLike = 0,
    permutation: Sequence[int] | None = None,
) -> Array:
    """numpy's pad, with negative widths and interior padding.

    Negative widths crop before the other side is padded. In constant mode they may crop past the data,
    and they crop after `interior` has put that many fill values between neighbours.
    With `permutation`, x and the result are stored as `logical.transpose(permutation)`, and `widths`,
    `interior` and `axes` speak of the logical axes.
    """
    x = np.asarray(x)
    if permutation is not None:
        logical = x.transpose(np.argsort(permutation))
        return pad(logical, widths, mode, value=value, axes=axes, interior=interior).transpose(permutation)
    axes = range(x.ndim) if axes is None else axes
    if len(axes) == 0:
        return x.copy()
    pairs = np.broadcast_to(widths, (len(axes), 2)).tolist()
    gaps = np.broadcast_to(interior, len(axes)).tolist()
    for axis, (before, after), gap in zip(axes, pairs, gaps, strict=True):
        x = np.moveaxis(_pad_first_axis(np.moveaxis(x, axis, 0), before, after, gap, mode, value), 0, axis)
    return x


def _pad_first_axis(x: Array, before: int, after: int, gap: int, mode: Any, value: ArrayLike) -> Array:
    length = before + len(x) + max(len(x) - 1, 0) * gap + after
    if length < 0:
        raise ValueError(f"widths ({before}, {after}) leave an axis of length {length}")
    if mode == "constant":
        result = np.full((length, *x.shape[1:]), value, x.dtype)
        places = before + np.arange(len(x)) * (gap + 1)
        inside = (places >= 0) & (places < length)
        result[places[inside]] = x[inside]
        return result
    if gap:
        raise ValueError('interior padding needs mode="constant"')
    if length == 0:
        return x[:0]
    kept = np.arange(max(-before, 0), len(x) - max(-after, 0))
    return x[np.pad(kept, (max(before, 0), max(after, 0)), mode)]
