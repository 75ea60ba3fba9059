"""Cases of the elementwise ops."""

from collections.abc import Iterator

import numpy as np

from ..._dtypes import ALL, BOOL, FLOATS, DType
from ..inputs import RANDOM_VALUES, extremes, mixed, pairs, random_values
from .case import Case


def unary(op: str, dtype: DType) -> Iterator[Case]:
    yield Case("extremes", op, (mixed(dtype, extremes(dtype)),))


def binary(op: str, dtype: DType) -> Iterator[Case]:
    a, b = (mixed(dtype, side, seed) for seed, side in enumerate(pairs(extremes(dtype))))
    if "shift" in op:
        b[-RANDOM_VALUES:] = np.arange(RANDOM_VALUES) % (8 * dtype.itemsize + 2)
    yield Case("extremes", op, (a, b))
    for constant in (False, True) if dtype == BOOL else (7,):
        yield Case(f"constant {constant}", op, (mixed(dtype, extremes(dtype)), constant))
    if dtype in FLOATS and op in ("divide", "floor_divide", "remainder", "fmod"):
        # A compiler is tempted to take the reciprocal of a divisor that is broadcast.
        yield Case("broadcast", op, (random_values(dtype, (64, 67)), random_values(dtype, (64, 1), 1)))


def _where(op: str, dtype: DType) -> Iterator[Case]:
    values = mixed(dtype, extremes(dtype))
    yield Case("extremes", op, (np.array([[True], [False]]), values, values[::-1].copy()))


def _clip(op: str, dtype: DType) -> Iterator[Case]:
    values = extremes(dtype)
    bounds = values[:: max(len(values) // 12, 1)].copy()
    yield Case("extremes", op, (values, bounds[:, None], bounds[:, None, None]))


def _cast(op: str, dtype: DType) -> Iterator[Case]:
    values = extremes(dtype)
    if dtype in FLOATS:
        edges = np.array(
            [sign * 2.0**p for sign in (1, -1) for p in (7, 8, 15, 16, 31, 32, 63, 64)], np.float32
        )
        with np.errstate(over="ignore"):
            values = np.concatenate([values, np.append(edges, np.nextafter(edges, 0)).astype(dtype)])
    for target in sorted(ALL, key=lambda each: each.name != "int64"):
        if target != dtype:
            yield Case(f"to {target}", op, (mixed(dtype, values), target))


MAKERS = {"where": _where, "clip": _clip, "cast": _cast}
