"""RoiAlign: bilinear samples of a feature map, pooled in the bins of each region."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from .._dtypes import FLOAT32, INT32
from . import floats, indexing, shapes
from .expr import Expr, floor, larger, smaller, where
from .indexing import new_axis
from .iteration import repeat_while

MAX_SAMPLES = 1024  # along one side of a bin
_MOST_UNROLLED = 2


@dataclass(frozen=True)
class Pooling:
    bins: tuple[int, int]
    samples: int  # along one side of a bin; 0 takes one for each pixel
    scale: float
    half_pixel: bool
    averages: bool


class _Side:
    """The regions along one axis of the map, in tensors of shape (n, bins, 1) or (n, 1, bins)."""

    def __init__(self, regions: Expr, axis: int, length: Expr, pooling: Pooling) -> None:
        start, end = (
            floats.rounded(new_axis(shapes.along(regions, 1, column, 1), 2) * pooling.scale)
            - 0.5 * pooling.half_pixel
            for column in (1 - axis, 3 - axis)
        )
        size = end - start if pooling.half_pixel else floats.maximum(end - start, end.like(1))
        self.length, self.bin_size = length.to(INT32), floats.divide(size, pooling.bins[axis])
        numbers = np.arange(pooling.bins[axis], dtype=FLOAT32).reshape((1, -1) if axis else (-1, 1))
        self.bin_starts = start + floats.rounded(self.bin_size * numbers)
        wanted = size.like(pooling.samples) if pooling.samples else -floor(-self.bin_size)
        self.is_valid = wanted < MAX_SAMPLES + 1
        self.samples = where(self.is_valid, larger(wanted, 0), 0)

    def taps(self, number: Expr) -> tuple[Expr, list[tuple[Expr, Expr]]]:
        """Whether each bin's sample of this number is on the map, and its two pixels with their weights."""
        at = self.bin_starts + floats.divide(self.bin_size * (number + 0.5), larger(self.samples, 1))
        length = self.length.to(FLOAT32)
        is_on_map = ~((at < -1) | (at > length))
        at = where(at > 0, smaller(at, length - 1), 0)
        low, weight = floor(at).to(INT32), at - floor(at)
        return is_on_map, [(low, 1 - weight), (smaller(low + 1, self.length - 1), weight)]


def roi_align(x: Expr, regions: Expr, images: Expr, pooling: Pooling) -> Expr:
    """From float32 x (batch, channels, height, width), regions (n, 4) and the int64 image of each."""
    batch, channels, height, width = shapes.lengths_of(x)
    pixels = shapes.reshape(shapes.transpose(x, [0, 2, 3, 1]), [batch * height * width, channels])
    down, across = _Side(regions, 0, height, pooling), _Side(regions, 1, width, pooling)
    images = new_axis(new_axis(images, 1), 2)
    is_image = (images > -1) & (images < batch)
    top_rows = where(is_image, images, 0).to(INT32) * down.length

    def pool(pooled: Expr, row: Expr, column: Expr) -> Expr:
        (is_row_on_map, rows), (is_column_on_map, columns) = down.taps(row), across.taps(column)
        terms = [
            shapes.gather(pixels, (top_rows + i) * across.length + j, 0) * new_axis(u * v, 3)
            for (i, u), (j, v) in itertools.product(rows, columns)
        ]
        combine = Expr.__add__ if pooling.averages else larger  # ONNX's max is over the weighted pixels
        sample = where(new_axis(is_row_on_map & is_column_on_map, 3), functools.reduce(combine, terms), 0)
        is_taken = ((row < down.samples) & (column < across.samples)).with_rank(3)
        return where(new_axis(is_taken, 3), combine(pooled, sample), pooled)

    pooled = x.like(0 if pooling.averages else -np.inf)
    if 0 < pooling.samples <= _MOST_UNROLLED:
        for row, column in np.ndindex(pooling.samples, pooling.samples):
            pooled = pool(pooled, x.like(row), x.like(column))
    else:
        most_rows, most_columns = (_greatest(side.samples) for side in (down, across))

        def step(pooled: Expr, row: Expr, column: Expr) -> list[Expr]:
            goes_on = column + 1 < most_columns
            return [pool(pooled, row, column), where(goes_on, row, row + 1), where(goes_on, column + 1, 0)]

        empty = shapes.full(pooled, [shapes.lengths_of(regions)[0], *pooling.bins, channels])
        pooled = repeat_while(lambda _, row, __: row < most_rows, step, empty, x.like(0), x.like(0))[0]

    count = new_axis((down.samples * across.samples).with_rank(3), 3)
    pooled = floats.divide(pooled, larger(count, 1)) if pooling.averages else where(count > 0, pooled, 0)
    is_valid = new_axis(is_image & down.is_valid & across.is_valid, 3)
    return shapes.transpose(where(is_valid, pooled, np.nan), [0, 3, 1, 2])


def _greatest(x: Expr) -> Expr:
    """A scalar, which is 0 if there are no regions."""
    if x.rank == 0:
        return x
    return shapes.reshape(shapes.reduce(indexing.append(indexing.flatten(x), 0), "MAX", [0]), [])
