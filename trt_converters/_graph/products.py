"""What exact integer matrix products and convolutions share.

TensorRT's int8 kernels return float32, which holds integers up to 2**24. A sum that might be larger is cut
into pieces that cannot be, and those are added in int32.
"""

import math

import numpy as np

from .._dtypes import UINT8, Array, DType
from .expr import Expr

EXACT_SUM = 2**24
EXACT_TERMS = EXACT_SUM // 128**2


def centred(x: Expr, dtype: DType) -> Expr:
    """Move uint8 values, or their zero point, into int8's range."""
    return x - 128 if dtype == UINT8 else x


def is_zero(x: Expr) -> bool:
    return x.array is not None and not x.array.any()


def exact_pieces(length: int, magnitudes: Array | None, terms_each: int = 1) -> list[tuple[int, int]]:
    """The fewest even (start, length) pieces of a summed axis whose sums float32 holds; none if it can't be.

    `magnitudes`, of shape (length, outputs), has the weights' magnitudes where those are constants.
    """
    for count in range(1, max(length, 1) + 1):
        size = max(math.ceil(length / count), 1)
        size = size if count == 1 or size < 16 else size + -size % 16  # int8 kernels want multiples of 16
        starts = range(0, max(length, 1), size)
        if magnitudes is None or length == 0:
            largest = 128 * size * terms_each
        else:
            largest = np.add.reduceat(magnitudes, starts, dtype=np.int64).max(initial=0)
        if 128 * largest <= EXACT_SUM:
            return [(start, min(size, length - start)) for start in starts]
    return []
