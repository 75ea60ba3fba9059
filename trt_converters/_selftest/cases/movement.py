"""Cases of pad and the ranges, and of lengths that are known only at run time."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from ..._dtypes import FLOATS, INTEGERS, DType
from ..inputs import extremes, mixed, random_values, uniform
from .case import Case


def _pad(op: str, dtype: DType) -> Iterator[Case]:
    x = np.resize(mixed(dtype, extremes(dtype)), (3, 37, 41))
    widths, fill = ((0, 0), (2, -1), (45, 3)), {"value": extremes(dtype)[1]}
    yield Case("constant", op, (x, widths), fill)
    for mode in ("edge", "reflect", "wrap", "symmetric"):
        yield Case(mode, op, (x, widths, mode), dynamic=mode == "reflect")
    yield Case("interior", op, (x, widths), {**fill, "interior": (0, 1, 2)})
    yield Case("channels last", op, (x, ((1, 2), (3, 0), (0, 0)), "edge"))


def _linspace(op: str, dtype: DType) -> Iterator[Case]:
    info = np.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    yield Case("whole range", op, (np.array(info.max, dtype), np.array(info.min, dtype), 4099, dtype))
    if dtype in FLOATS:
        yield Case("ordinary", op, (np.array(-1.7, dtype), np.array(9.3, dtype), 70001, dtype))
        yield Case(
            "subnormal", op, (np.array(0, dtype), np.array(ml_dtypes.finfo(dtype).tiny, dtype), 100, dtype)
        )
    for num in (1, 24):
        yield Case(f"{num} of numbers", op, (0, 7, num, dtype))


def _arange(op: str, dtype: DType) -> Iterator[Case]:
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        yield Case("whole range", op, (info.min, info.max, max(info.max // 3001, 1), dtype))
    else:
        yield Case("fractions", op, (1.2, 900, 0.3, dtype))
    yield Case("downwards", op, (100, 1, -9, dtype))


def shape_cases() -> list[Case]:
    """For engines alone: lengths that are known only at run time, and ranks and lengths at their limits."""
    x, one = random_values(np.float32, (5, 7)), np.array(1.5, np.float32)
    ids, widths = uniform(np.int32, (2, 1, 1, 2, 1, 1, 2, 3)), np.array([[2, -1], [9, 3]])
    return [
        Case("pad by a tensor", "pad", (x, widths), dynamic=True),
        Case("reflect by a tensor", "pad", (x, widths, "reflect"), dynamic=True),
        Case("linspace of a tensor's length", "linspace", (one, 9.0, np.array(1001))),
        Case("linspace of one value", "linspace", (one, 9.0, np.array(1))),
        # Before TensorRT 10.11, a profile holds the values of a shape input in int32.
        Case("arange of integer tensors", "arange", tuple(map(np.array, (-(2**31), 2**31 - 1, 2**25 + 1)))),
        Case("arange of float tensors", "arange", (one, np.array(15, np.float32), 0.7, np.float32)),
        Case("rank 0", "dynamic_quantize", (one, "onnx")),
        Case("rank 8", "bitwise_and", (ids, uniform(np.int32, (2, 3), 1)), dynamic=True),
        Case("empty", "dynamic_quantize", (x[:0], "mnn")),
    ]


MAKERS = {"pad": _pad, "linspace": _linspace, "arange": _arange}
