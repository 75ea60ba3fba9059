"""Bitwise ops. They act on the bit pattern, whatever the signedness."""

import numpy as np

from .._dtypes import Array
from ._common import elementwise

__all__ = [
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "count_leading_zeros",
    "left_shift",
    "population_count",
    "right_shift",
    "right_shift_arithmetic",
    "right_shift_logical",
]

bitwise_and = elementwise(np.bitwise_and)
bitwise_or = elementwise(np.bitwise_or)
bitwise_xor = elementwise(np.bitwise_xor)
bitwise_not = elementwise(np.invert)


def _unsigned(x: Array) -> Array:
    return x.astype(f"u{x.itemsize}")


def _in_range(count: Array) -> Array:
    return _unsigned(count) < 8 * count.itemsize


@elementwise
def left_shift(x: Array, count: Array) -> Array:
    """0 where the count is negative or at least the width."""
    return np.where(_in_range(count), _unsigned(x) << _unsigned(count), 0).astype(x.dtype)


@elementwise
def right_shift_logical(x: Array, count: Array) -> Array:
    """Shifts in zeros. 0 where the count is negative or at least the width."""
    return np.where(_in_range(count), _unsigned(x) >> _unsigned(count), 0).astype(x.dtype)


@elementwise
def right_shift_arithmetic(x: Array, count: Array) -> Array:
    """Shifts in the top bit, which fills the result where the count is negative or at least the width."""
    signed = f"i{x.itemsize}"
    count = np.where(_in_range(count), count, 8 * x.itemsize - 1)
    return (x.astype(signed) >> count.astype(signed)).astype(x.dtype)


@elementwise
def right_shift(x: Array, count: Array) -> Array:
    """numpy's `>>`: arithmetic for signed dtypes, logical for unsigned ones."""
    return right_shift_arithmetic(x, count) if x.dtype.kind == "i" else right_shift_logical(x, count)


@elementwise
def population_count(x: Array) -> Array:
    """The number of set bits, in x's dtype."""
    bits = _unsigned(x)
    return np.sum([(bits >> k) % 2 == 1 for k in range(8 * x.itemsize)], axis=0).astype(x.dtype)


@elementwise
def count_leading_zeros(x: Array) -> Array:
    """The number of zeros above the highest set bit, in x's dtype."""
    bits = _unsigned(x)
    return np.sum([bits >> k == 0 for k in range(8 * x.itemsize)], axis=0).astype(x.dtype)
