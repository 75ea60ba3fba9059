"""Float arithmetic that gives IEEE's results whatever the compiler does to plain layers."""

import math
from typing import Any

import numpy as np

from .._dtypes import FLOAT32
from .expr import Expr, floor, is_inf, is_nan, larger, smaller, where

# Every float16 quotient is below 2**40.
QUOTIENT_BITS = 40


def _is_power_of_two(x: Expr) -> bool:
    """Whether x is a constant power of two whose reciprocal is exact too."""
    limit = 2.0**14 if x.dtype.itemsize == 2 else 2.0**100
    return bool(x.scalar) and 1 / limit <= abs(x.scalar) <= limit and abs(math.frexp(x.scalar)[0]) == 0.5


def divide(a: Expr, b: Any) -> Expr:
    """A true division. TensorRT turns one by a broadcast value into a product with the reciprocal."""
    b = a.like(b)
    if _is_power_of_two(b):
        return a * (1 / b)
    if b.array is None and a.shape == b.shape and -1 not in b.shape:
        return a / b
    return a / where(is_nan(a), a, b)  # now the divisor varies with a


def rounded(product: Expr) -> Expr:
    """Keep a product from fusing with the sum that follows it into one rounding."""
    return where(is_nan(product), np.nan, product)


def sign_bit(x: Expr) -> Expr:
    return (x < 0) | (1 / x < 0)


def with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    return where(sign_bit(x), -magnitude, magnitude)


def maximum(a: Expr, b: Expr) -> Expr:
    return _extreme(a, b, greatest=True)


def minimum(a: Expr, b: Expr) -> Expr:
    return _extreme(a, b, greatest=False)


def _extreme(a: Expr, b: Expr, greatest: bool) -> Expr:
    if a.array is not None:
        a, b = b, a
    beats = Expr.__gt__ if greatest else Expr.__lt__
    a_wins = beats(a, b) | is_nan(a)
    if b.array is None or (b.array == 0).any():
        a_wins = a_wins | (a.equals(b) & beats(1 / a, 1 / b))  # the reciprocals tell -0 from +0
    return where(a_wins, a, b)


def saturate(x: Expr, low: float, high: float, nan: Any) -> Expr:
    return where(is_nan(x), nan, smaller(larger(x, low), high))


def round_half_away(x: Expr) -> Expr:
    whole = floor(abs(x))
    # Adding 0.5 first would round 0.49999997 up.
    magnitude = where(abs(x) - whole < 0.5, whole, whole + 1)
    return where(x < 0, -magnitude, magnitude)


def _truncated_remainder(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """C's fmod by long division, whose every step is exact, and where that result holds."""
    rest, divisor = abs(a), abs(b)
    if _is_power_of_two(b):
        holds = rest < np.inf
        rest = smaller(rest, divisor * 2.0**24)  # any larger float is a multiple
        return with_sign_of(rest - floor(rest * (1 / divisor)) * divisor, a), holds
    holds = rest < divisor * 2.0**QUOTIENT_BITS
    for bit in reversed(range(QUOTIENT_BITS)):
        step = divisor * 2.0**bit
        rest = where(rest < step, rest, rest - step)
    return with_sign_of(rest, a), holds


def _opposes(remainder: Expr, b: Expr) -> Expr:
    return where(b < 0, -remainder, remainder) < 0


def fmod(a: Expr, b: Expr) -> Expr:
    rest, holds = _truncated_remainder(a.to(FLOAT32), b.to(FLOAT32))
    return where(holds, rest, np.nan).to(a.dtype)


def remainder(a: Expr, b: Expr) -> Expr:
    dtype, b = a.dtype, b.to(FLOAT32)
    rest = fmod(a.to(FLOAT32), b)
    rest = where(_opposes(rest, b), rest + b, rest)
    return with_sign_of(abs(rest), b).to(dtype)


def floor_divide(a: Expr, b: Expr) -> Expr:
    """numpy's steps. Where the remainder is out of reach it is too small to change them."""
    dtype, a, b = a.dtype, a.to(FLOAT32), b.to(FLOAT32)
    rest, holds = _truncated_remainder(a, b)
    rest = where(holds, rest, 0)
    quotient = divide(a - rest, b)
    quotient = where(_opposes(rest, b), quotient - 1, quotient)
    whole = floor(quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    whole = where(sign_bit(a) ^ sign_bit(b), -abs(whole), abs(whole))
    return where(is_inf(a) & ~b.equals(0), np.nan, whole).to(dtype)
