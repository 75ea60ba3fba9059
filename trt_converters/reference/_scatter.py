"""Scatters. Float sums and products are taken in float64 and rounded once, which a converter's are not."""

import numpy as np
from numpy.typing import ArrayLike

from .._dtypes import Array
from ._common import is_float, same_dtype

__all__ = ["scatter", "scatter_nd"]

_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def scatter(
    x: ArrayLike, indices: ArrayLike, updates: ArrayLike, axis: int = 0, reduction: str = "none"
) -> Array:
    data, values = same_dtype(x, updates)
    index = _signed(indices)
    if index.ndim == 1:
        slices = np.moveaxis(values, axis, 0) if values.ndim else values
        return np.moveaxis(scatter_nd(np.moveaxis(data, axis, 0), index[:, None], slices, reduction), 0, axis)
    coordinates = np.indices(index.shape)
    coordinates[axis] = index
    return scatter_nd(data, np.moveaxis(coordinates, 0, -1), values, reduction)


def scatter_nd(x: ArrayLike, indices: ArrayLike, updates: ArrayLike, reduction: str = "none") -> Array:
    data, values = same_dtype(x, updates)
    index = _signed(indices)
    depth = index.shape[-1]
    lengths = np.array(data.shape[:depth], np.int64)
    inside = ((-lengths <= index) & (index < lengths)).all(-1)
    values = np.broadcast_to(values, index.shape[:-1] + data.shape[depth:])[inside]
    at = (np.zeros(len(values), np.int64), *index[inside].T)  # a new first axis, so that depth may be 0
    with np.errstate(all="ignore"):
        return _reduce_at(data[None], at, values, reduction)[0].astype(data.dtype)


def _signed(indices: ArrayLike) -> Array:
    index = np.asarray(indices)
    return (np.minimum(index, 2**63 - 1) if index.dtype == np.uint64 else index).astype(np.int64)


def _reduce_at(data: Array, at: tuple[Array, ...], values: Array, reduction: str) -> Array:
    wide = np.float64 if is_float(data) else object if reduction == "mean" else data.dtype
    result, values = data.astype(wide), values.astype(wide)
    if reduction == "none":
        result[at] = values
    elif reduction == "mean":
        counts = np.ones(data.shape, wide)
        np.add.at(result, at, values)
        np.add.at(counts, at, 1)
        return result / counts if is_float(data) else result // counts
    else:
        signs = np.copysign(1, result) if is_float(data) else None
        _UFUNCS[reduction].at(result, at, values)
        if signs is not None and reduction in ("min", "max"):  # -0 is less than +0
            _UFUNCS[reduction].at(signs, at, np.copysign(1, values))
            return np.copysign(result, signs)
    return result
