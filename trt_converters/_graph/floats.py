"""Float arithmetic that gives IEEE's results whatever the compiler does to plain layers."""

import math

import numpy as np

from .._dtypes import FLOAT32
from .expr import Expr, ExprLike, floor, is_inf, is_nan, larger, log, look_up, round_half_even, smaller, where

# Every float16 quotient is below 2**40.
QUOTIENT_BITS = 40
_EXPONENTS = np.arange(-85, 129)  # of a divisor, once the tiny ones are multiplied by 2**64


def _is_power_of_two(x: Expr) -> bool:
    """Whether x is a constant power of two whose reciprocal is exact too."""
    limit = 2.0**14 if x.dtype.itemsize == 2 else 2.0**100
    return bool(x.scalar) and 1 / limit <= abs(x.scalar) <= limit and abs(math.frexp(x.scalar)[0]) == 0.5


def divide(a: Expr, b: ExprLike) -> Expr:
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
    return magnitude * where(sign_bit(x), magnitude.like(-1), 1)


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


def saturate(x: Expr, low: float, high: float, nan: float) -> Expr:
    if nan == low:
        return where(x > low, smaller(x, high), low)
    if nan == high:
        return where(x < high, larger(x, low), high)
    return where(is_nan(x), nan, smaller(larger(x, low), high))


def round_half_away(x: Expr) -> Expr:
    whole = floor(abs(x))
    # Adding 0.5 first would round 0.49999997 up.
    magnitude = where(abs(x) - whole < 0.5, whole, whole + 1)
    return where(x < 0, -magnitude, magnitude)


def _long_division_remainder(a: Expr, b: Expr) -> Expr:
    """|a| mod |b|, for a quotient from 1 to 2**QUOTIENT_BITS.

    Both are scaled to whole numbers, the divisor to about 2**24. Each step takes ten bits of the quotient,
    whose products with the divisor's two halves are exact (Cody and Waite's reduction).
    """
    is_tiny = abs(b) < 2.0**-64  # its scale would overflow, so it takes two factors
    boost = where(is_tiny, b.like(2.0**64), 1)
    exponent = round_half_even(log(abs(b * boost)) * (1 / math.log(2)))
    index = saturate(exponent, _EXPONENTS[0], _EXPONENTS[-1], nan=0) - _EXPONENTS[0]
    scale = look_up(np.ldexp(np.float32(1), 24 - _EXPONENTS), index)
    rest, divisor = abs(a * boost) * scale, abs(b * boost) * scale

    high = floor(divisor * 2.0**-12) * 2.0**12
    low = divisor - high
    inverse = (1 - 2.0**-20) / divisor  # a tie must round towards 0, or the difference may not fit
    for shift in reversed(range(0, QUOTIENT_BITS, 10)):
        digit = round_half_even(rest * (inverse * 2.0**-shift))
        # The floor changes no value. It keeps a compiler from joining the two products.
        rest = floor(rest - digit * (high * 2.0**shift)) - digit * (low * 2.0**shift)
    rest = rest + where(rest < 0, divisor, 0)
    unscaled = rest * look_up(np.ldexp(np.float32(1), _EXPONENTS - 24), index)
    return abs(unscaled) * where(is_tiny, b.like(2.0**-64), 1)


def _remainder_of_magnitudes(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """|a| mod |b|, and where that result is valid."""
    dividend, divisor = abs(a), abs(b)
    if _is_power_of_two(b):
        rest = smaller(dividend, divisor * 2.0**24)  # any larger float is a multiple
        return rest - floor(rest * (1 / divisor)) * divisor, dividend < np.inf
    rest = where(dividend < divisor, dividend, _long_division_remainder(a, b))
    return rest, dividend < divisor * 2.0**QUOTIENT_BITS


def _rounds_down(rest: Expr, a: Expr, b: Expr) -> Expr:
    """Whether the floored quotient is one less than the truncated one."""
    return (rest > 0) & ((a < 0) ^ (b < 0))


def fmod(a: Expr, b: Expr) -> Expr:
    dtype, a, b = a.dtype, a.to(FLOAT32), b.to(FLOAT32)
    rest, is_valid = _remainder_of_magnitudes(a, b)
    return where(is_valid, with_sign_of(rest, a), np.nan).to(dtype)


def remainder(a: Expr, b: Expr) -> Expr:
    dtype, a, b = a.dtype, a.to(FLOAT32), b.to(FLOAT32)
    rest, is_valid = _remainder_of_magnitudes(a, b)
    rest = abs(rest - where(_rounds_down(rest, a, b), abs(b), 0))
    return where(is_valid, with_sign_of(rest, b), np.nan).to(dtype)


def floor_divide(a: Expr, b: Expr) -> Expr:
    """numpy's steps. Where the remainder is out of reach it is too small to change them."""
    dtype, a, b = a.dtype, a.to(FLOAT32), b.to(FLOAT32)
    rest, is_valid = _remainder_of_magnitudes(a, b)
    rest = where(is_valid, rest, 0)
    quotient = divide(a - with_sign_of(rest, a), b) - _rounds_down(rest, a, b).to(FLOAT32)
    whole = floor(quotient)
    whole = whole + (quotient - whole > 0.5).to(FLOAT32)
    whole = abs(whole) * where(sign_bit(a) ^ sign_bit(b), a.like(-1), 1)
    return where(is_inf(a) & ~b.equals(0), np.nan, whole).to(dtype)
