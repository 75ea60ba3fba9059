"""Quantisation and integer products. Float arithmetic is float32, with one rounding for each operation."""

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._dtypes import Array

__all__ = ["dequantize", "dynamic_quantize", "matmul_integer", "quantize"]

_F = np.float32
_FP8 = ml_dtypes.float8_e4m3fn


def dynamic_quantize(
    x: ArrayLike, scheme: str = "mnn", *, per_row: bool = False
) -> tuple[Array, Array, Array | None]:
    """Return (q, scale, zero_point), with x close to (q - zero_point) * scale.

    The range leaves NaN out, and is [0, 0] where no number is left. With `per_row`, each row of the last
    axis has its own scale and zero point, of shape (..., 1). "symmetric" and "fp8" have no zero point.
    """
    x = np.asarray(x).astype(_F)
    axis = -1 if per_row else None
    low = np.fmin.reduce(x, axis, initial=np.inf, keepdims=True)
    high = np.fmax.reduce(x, axis, initial=-np.inf, keepdims=True)
    low, high = np.where(low > high, _F(0), low), np.where(low > high, _F(0), high)
    schemes = {
        "mnn": _mnn,
        "onnx": _onnx,
        "symmetric": _symmetric,
        "asymmetric": _asymmetric,
        "fp8": _fp8_per_row if per_row else _fp8_per_tensor,
    }
    with np.errstate(all="ignore"):
        q, scale, zero_point = schemes[scheme](x, low, high)
    shape = low.shape if per_row else (1,) if scheme == "mnn" else ()
    zero_point = None if zero_point is None else np.asarray(zero_point).reshape(shape)
    return np.asarray(q), np.asarray(scale).reshape(shape), zero_point


def _saturate(x: Array, low: int, high: int, nan: int) -> Array:
    return np.where(np.isnan(x), _F(nan), np.clip(x, _F(low), _F(high)))


def _round_half_away(x: Array) -> Array:
    return np.copysign(np.floor(np.abs(x).astype(np.float64) + 0.5), x).astype(_F)


def _peak(low: Array, high: Array) -> Array:
    return np.maximum(np.abs(low), np.abs(high))


def _signs_where_flat(flat: Array, x: Array, peak: Array, *usual: Array) -> tuple[Array, ...]:
    """A range too narrow to divide by: q is the sign, and the scale is the magnitude."""
    fallback: tuple[ArrayLike, ...] = (np.sign(x), np.where(peak == 0, _F(1), peak), _F(0))
    return tuple(np.where(flat, a, b) for a, b in zip(fallback, usual, strict=True))


def _mnn(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array | None]:
    span = np.abs(high - low)
    gain = _F(255) / span
    zero_point = _round_half_away(-(low * _F(255)) / span) - _F(128)
    q = _round_half_away(x * gain + zero_point)
    q, scale, zero_point = _signs_where_flat(
        np.isinf(gain), x, _peak(low, high), q, span / _F(255), zero_point
    )
    return _saturate(q, -128, 127, nan=127).astype(np.int8), scale, zero_point


def _onnx(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array | None]:
    low, high = np.minimum(low, _F(0)), np.maximum(high, _F(0))
    scale = np.where(high == low, _F(1), (high - low) / _F(255))
    zero_point = np.rint(_saturate(_F(0) - low / scale, 0, 255, nan=255))
    q = _saturate(np.rint(x / scale) + zero_point, 0, 255, nan=0)
    return q.astype(np.uint8), scale, zero_point.astype(np.uint8)


def _symmetric(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array | None]:
    peak = _peak(low, high)
    gain = np.where(peak == 0, _F(0), _F(127) / peak)
    return _saturate(np.rint(x * gain), -128, 127, nan=0).astype(np.int8), peak / _F(127), None


def _asymmetric(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array | None]:
    scale = np.abs(high - low) / _F(255)
    gain = _F(1) / scale
    zero_point = np.rint(_F(-128) - low / scale)
    flat = np.isinf(gain) | (np.abs(zero_point) >= _F(2**31))
    q = np.rint(x * gain) + zero_point
    q, scale, zero_point = _signs_where_flat(flat, x, _peak(low, high), q, scale, zero_point)
    zero_point = np.where(np.isnan(zero_point), _F(0), zero_point)
    q = _saturate(np.where(np.isnan(q), zero_point, q), -128, 127, nan=0)
    return q.astype(np.int8), scale, zero_point.astype(np.int32)


def _fp8_per_row(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array | None]:
    scale = np.maximum(_peak(low, high) / _F(448), _F(1) / _F(448 * 512))
    return _saturate(x / scale, -448, 448, nan=448).astype(_FP8), scale, None


def _fp8_per_tensor(x: Array, low: Array, high: Array) -> tuple[Array, Array, Array | None]:
    scale = _peak(low, high) / _F(448)
    gain = _F(1) / scale
    gain = np.where(np.isinf(gain), _F(0), gain)
    return _saturate(x * gain, -448, 448, nan=448).astype(_FP8), scale, None


def _spread(parameter: ArrayLike, x: Array, axis: int | None, block_size: int | None) -> Array:
    parameter = np.asarray(parameter)
    if axis is None or parameter.ndim == 0:
        return parameter
    if block_size:
        return np.repeat(parameter, block_size, axis).take(np.arange(x.shape[axis]), axis)
    return parameter.reshape(len(parameter), *[1] * (x.ndim - 1 - axis % x.ndim))


def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    axis: int | None = None,
    block_size: int | None = None,
) -> Array:
    """saturate(round(x / scale) + zero_point), with ties to even, as ONNX's QuantizeLinear.

    The dtype defaults to the zero point's, else int8. NaN becomes the lowest integer, and stays NaN in fp8.
    """
    x = np.asarray(x).astype(_F)
    dtype = np.dtype(getattr(zero_point, "dtype", np.int8) if dtype is None else dtype)
    with np.errstate(all="ignore"):
        ratio = x / _spread(scale, x, axis, block_size).astype(_F)
        if dtype == _FP8:
            return np.asarray(np.clip(ratio, -448, 448)).astype(_FP8)
        offset = _spread(0 if zero_point is None else zero_point, x, axis, block_size).astype(_F)
        limits = np.iinfo(dtype.name)
        return _saturate(np.rint(ratio) + offset, limits.min, limits.max, nan=limits.min).astype(dtype)


def dequantize(
    q: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    axis: int | None = None,
    block_size: int | None = None,
) -> Array:
    """(q - zero_point) * scale, as ONNX's DequantizeLinear. The dtype defaults to the scale's."""
    q = np.asarray(q)
    dtype = np.dtype(getattr(scale, "dtype", _F) if dtype is None else dtype)
    offset = _spread(0 if zero_point is None else zero_point, q, axis, block_size)
    with np.errstate(all="ignore"):
        exact = np.int64 if q.dtype.kind in "iu" and offset.dtype.kind in "iu" else _F
        centred = (q.astype(exact) - offset.astype(exact)).astype(_F)
        return np.asarray(centred * _spread(scale, q, axis, block_size).astype(_F)).astype(dtype)


def matmul_integer(
    a: ArrayLike, b: ArrayLike, a_zero_point: ArrayLike = 0, b_zero_point: ArrayLike = 0
) -> Array:
    """(a - a_zero_point) @ (b - b_zero_point) in int32, which wraps around.

    A 1-D zero point has one entry for each row of a, or each column of b.
    """
    a, b, a_offset, b_offset = (
        np.asarray(0 if x is None else x).astype(np.int64) for x in (a, b, a_zero_point, b_zero_point)
    )
    if a_offset.ndim == 1 and a.ndim > 1:
        a_offset = a_offset[:, None]
    return np.asarray((a - a_offset) @ (b - b_offset)).astype(np.int32)
