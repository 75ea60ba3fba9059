"""linspace and arange."""

import math
from typing import Any

import numpy as np

from .._backend import Network
from .._dtypes import FLOAT32, FLOAT64, INT32, INT64, INTEGERS, NUMBERS, UINT32, UINT64, DType, carrier_of
from .._errors import DTypeError
from .._graph import casts, floats, integers, shapes
from .._graph.call import Call
from .._graph.expr import Expr, floor, is_inf, larger, where
from .._graph.values import Operand, Result, describe, dtype_of, read, write
from .._plugins import layers as kernel_layers
from .arguments import dtype_argument, integer_argument, is_host_readable, single
from .registry import Impl, check_dtype, converter, wants_kernel

__all__ = ["arange", "linspace"]

_MAX_LENGTH = 2**31 - 1  # of TensorRT's fill layer


@converter(NUMBERS)
def linspace(
    network: Network,
    start: Operand,
    stop: Operand,
    num: Operand,
    dtype: Any = np.float32,
    *,
    impl: Impl = None,
    name: str | None = None,
) -> Result:
    """`num` evenly spaced values from start to stop, both exact. Each argument may be a run-time tensor.

    The ends are first cast to the dtype. Floats follow Paddle's two-sided formula in float32. Integers are
    the exact rational values, truncated towards zero. A tensor `num` is a shape tensor: give its range to
    the builder.
    """
    call = Call(network, "linspace", name)
    dtype = dtype_argument(call, dtype)
    check_dtype(call, dtype)
    first, last = _end(call, start, dtype, "start"), _end(call, stop, dtype, "stop")
    length = _checked_length(single(call, integer_argument(call, num, "num"), "num"))
    if _is_constant_float64(dtype, impl, first, last, length):
        return _write_float64(_spaced_floats(_float64(first), _float64(last), length, _constant_iota(length)))
    if wants_kernel(call, dtype, impl):
        given = length.tensor() if length.scalar is None else length.scalar
        values = kernel_layers.linspace(network, call.label, dtype, first.tensor(), last.tensor(), given)
        return write(Expr.of(call, values), dtype)
    if dtype in INTEGERS:
        return write(_spaced_integers(dtype, first, last, length), dtype)
    index = shapes.iota(length)
    return write(_spaced_floats(first.to(FLOAT32), last.to(FLOAT32), length, index).to(dtype), dtype)


@converter(NUMBERS)
def arange(
    network: Network,
    start: Operand,
    stop: Operand,
    step: Operand = 1,
    dtype: Any = np.int64,
    *,
    impl: Impl = None,
    name: str | None = None,
) -> Result:
    """start, start + step, ... short of stop, as ONNX's Range. Each argument may be a run-time tensor.

    Integers are exact, and take a signed step. Floats are start + i * step in float32. Integer tensors are
    shape tensors: give their ranges to the builder. A step that turns out to be 0 fails at run time.
    """
    call = Call(network, "arange", name)
    dtype = dtype_argument(call, dtype)
    check_dtype(call, dtype)
    whole = dtype in INTEGERS
    first, last = _end(call, start, dtype, "start"), _end(call, stop, dtype, "stop")
    stride = (
        single(call, integer_argument(call, step, "step"), "step")
        if whole
        else _end(call, step, dtype, "step")
    )
    if (_float64(stride) if dtype == FLOAT64 and stride.array is not None else stride).scalar == 0:
        raise call.error("step is 0.")

    if whole:
        ends = [_ordered_int64(dtype, x) for x in (first, last)]
        for side, operand in enumerate((start, stop)):
            if not is_host_readable(call, operand):  # then it is of 8 bits or a float, so float32 holds it
                ends[side] = shapes.measured_on_device(ends[side])
        length = _checked_length(_integer_length(ends[0], ends[1], stride))
    elif dtype != FLOAT64:
        length = _checked_length(_float_length(*(x.to(FLOAT32) for x in (first, last, stride))))
    elif all(x.array is not None for x in (first, last, stride)):
        length = _checked_length(_float_length(*map(_float64, (first, last, stride))))
    else:
        raise call.error(
            "a length cannot be computed from float64 tensors. Use numbers, or linspace.", DTypeError
        )

    if _is_constant_float64(dtype, impl):
        return _write_float64(_float64(first) + _constant_iota(length).to(FLOAT64) * _float64(stride))
    if wants_kernel(call, dtype, impl):
        stride = casts.cast(stride, INT64, dtype) if whole else stride
        given = length.tensor() if length.scalar is None else length.scalar
        values = kernel_layers.arange(network, call.label, dtype, first.tensor(), stride.tensor(), given)
        return write(Expr.of(call, values), dtype)
    index = shapes.iota(length)
    if whole:
        wide = casts.cast(first, dtype, INT64) + index * stride
        return write(_narrowed(wide, dtype), dtype, may_have_wrapped=dtype.itemsize == 8)
    return write(
        (first.to(FLOAT32) + floats.rounded(index.to(FLOAT32) * stride.to(FLOAT32))).to(dtype), dtype
    )


def _end(call: Call, operand: Operand, dtype: DType, what: str) -> Expr:
    if isinstance(operand, np.ndarray | np.generic) and operand.size == 1 and operand.dtype != dtype:
        operand = operand.item()
    source = dtype_of(call, operand)
    if source is None:
        truncate = dtype in INTEGERS and isinstance(operand, float) and math.isfinite(operand)
        return single(call, read(call, int(operand) if truncate else operand, dtype), what)
    if source not in NUMBERS or (source != dtype and FLOAT64 in (source, dtype)):
        raise call.error(f"{what} cannot be cast to {dtype} here: {describe(operand)}.", DTypeError)
    return casts.cast(single(call, read(call, operand, source), what), source, dtype)


def _checked_length(length: Expr) -> Expr:
    if length.scalar is not None and not 0 <= length.scalar <= _MAX_LENGTH:
        raise length.call.error(
            f"the number of values must be finite and from 0 to {_MAX_LENGTH}, not {length.scalar}."
        )
    return length


def _is_constant_float64(dtype: DType, impl: Impl, *arguments: Expr) -> bool:
    """Layers can't compute in float64, but known values are folded into a constant, which they can hold."""
    return dtype == FLOAT64 and impl in (None, "layers") and all(x.array is not None for x in arguments)


def _float64(constant: Expr) -> Expr:
    return Expr.constant(constant.call, np.asarray(constant.array).view(FLOAT64))


def _write_float64(constant: Expr) -> Result:
    return write(Expr.constant(constant.call, np.asarray(constant.array).view(INT64)), FLOAT64)


def _constant_iota(length: Expr) -> Expr:
    return length.like(np.arange(length.scalar))


def _ordered_int64(dtype: DType, x: Expr) -> Expr:
    """int64 values with the same order and differences."""
    return integers.flip_sign_bit(x) if dtype == UINT64 else casts.cast(x, dtype, INT64)


def _narrowed(x: Expr, dtype: DType) -> Expr:
    """From int64 values that the dtype holds."""
    return integers.as_signed(x, 32).to(INT32) if dtype == UINT32 else x.to(carrier_of(dtype))


def _spaced_floats(first: Expr, last: Expr, length: Expr, index: Expr) -> Expr:
    work = first.dtype
    gaps = larger(length - 1, 1)
    halve = is_inf(last - first)
    low, high = (where(halve, end * 0.5, end) for end in (first, last))
    step = floats.divide(high - low, gaps.to(work))
    up = low + floats.rounded(step * index.to(work))
    down = high - floats.rounded(step * (gaps - index).to(work))
    values = where(index * 2 < gaps, up, down)
    values = where(halve, values * 2, values)
    return where(index.equals(0), first, where(index.equals(gaps), last, values))


def _spaced_integers(dtype: DType, first: Expr, last: Expr, length: Expr) -> Expr:
    """(first * (gaps - i) + last * i) / gaps. The ends are divided first, so that no product overflows."""
    index, gaps = shapes.iota(length), larger(length - 1, 1)
    ends = [_ordered_int64(dtype, x) for x in (first, last)]
    (first_whole, first_rest), (last_whole, last_rest) = (
        integers.divmod_truncated(INT64, x, gaps) for x in ends
    )
    carry, rest = integers.divmod_floored(INT64, first_rest * (gaps - index) + last_rest * index, gaps)
    floored = first_whole * (gaps - index) + last_whole * index + carry
    if dtype == UINT64:
        return integers.flip_sign_bit(floored)
    return _narrowed(floored + ((floored < 0) & (rest > 0)).to(INT64), dtype)


def _integer_length(first: Expr, last: Expr, stride: Expr) -> Expr:
    if None not in (known := [x.scalar for x in (first, last, stride)]):  # Python's ints can't overflow
        return Expr.constant(stride.call, min(max(-((known[0] - known[1]) // known[2]), 0), 2**63 - 1), INT64)
    # The ends are divided one by one, since their difference may overflow.
    low, high = where(stride < 0, ~first, first), where(stride < 0, ~last, last)
    size = larger(abs(stride), 1)
    low_whole, low_rest = integers.divmod_floored(INT64, low, size)
    high_whole, high_rest = integers.divmod_floored(INT64, high, size)
    length = where(high > low, high_whole - low_whole + (high_rest > low_rest).to(INT64), 0)
    return where(stride.equals(0), -1, length)


def _float_length(first: Expr, last: Expr, stride: Expr) -> Expr:
    count = -floor(-floats.divide(last - first, stride))
    return shapes.measured_on_device(
        where(abs(count) < np.inf, floats.saturate(count, 0, 2.0**62, nan=0), -1)
    )
