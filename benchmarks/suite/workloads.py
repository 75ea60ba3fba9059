"""What is timed: an op, its arrays at any size, and the same computation as a peer's user would write it."""

import argparse
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trt_converters._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8, Array, DType

from ..inputs import random_values, uniform
from .cases import Case

KB, MB, GB = 2**10, 2**20, 2**30
SWEEP = [KB * 4**step for step in range(11)]
CONTENDERS = ("kernel", "layers", "torch", "torch.compile", "cupy")
_UNITS = {"GB": GB, "MB": MB, "KB": KB}
_COLUMNS = 4096
_TILE_ROWS = 251  # prime, so that no mistake in indexing by a power of two lands on equal values


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*) ?([KMG]B)", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1KB, 256MB or 1GB")
    return int(match[1]) * _UNITS[match[2]]


def size_name(size: int) -> str:
    return next(f"{size // unit}{name}" for name, unit in _UNITS.items() if size % unit == 0)


@dataclass(frozen=True)
class Workload:
    """`arguments(tile, elements)` are the op's, given the first rows of its main input and that input's size.

    An input or result of two or more axes repeats along the first, so its reference is cheap at any size.
    `peer(xp, *arguments)` is written in the ops of `libraries.Library`.
    """

    family: str
    op: str
    dtype: DType
    arguments: Callable[[Array, int], tuple[Any, ...]]
    peer: Callable[..., Any]
    options: dict[str, Any] = field(default_factory=dict)
    passes: int = 1  # over the input, that no implementation can avoid

    @property
    def contenders(self) -> tuple[str, ...]:
        """Layers cannot compute in float64, and most releases of CuPy have no bfloat16."""
        unable = {FLOAT64: "layers", BFLOAT16: "cupy"}.get(self.dtype)
        return tuple(name for name in CONTENDERS if name != unable)

    def case(self, size: int) -> tuple[Case, int]:
        """The call on one tile, and the number of rows at which the main array has about `size` bytes."""
        elements = size // self.dtype.itemsize
        columns = min(elements, _COLUMNS)
        row = (math.isqrt(columns),) * 2 if self.op == "pad" else (columns,)
        rows = elements // math.prod(row)
        make = uniform if self.dtype.kind in "iu" else random_values
        tile = make(self.dtype, (min(rows, _TILE_ROWS), *row))
        return Case(self.op, self.op, self.arguments(tile, elements), self.options), rows


def full_shape(tile: Array, rows: int) -> tuple[int, ...]:
    return (rows, *tile.shape[1:]) if tile.ndim > 1 else tile.shape


def _pair(tile: Array, elements: int) -> tuple[Any, ...]:
    other = random_values(tile.dtype, tile.shape, 1)
    return tile, np.where(other == 0, tile.dtype.type(1), other)  # the peers disagree about x // 0


def _with_row(tile: Array, elements: int) -> tuple[Any, ...]:
    return tile, random_values(tile.dtype, tile.shape[1:], 1)


def _with(*rest: Any) -> Callable[[Array, int], tuple[Any, ...]]:
    return lambda tile, elements: (tile, *rest)


def _ends(tile: Array, elements: int) -> tuple[Any, ...]:
    """As arrays, so that no builder folds the result into a constant. The peers take them as numbers."""
    return np.array(-1.5, tile.dtype), np.array(9.25, tile.dtype), elements, tile.dtype


def _mnn(xp: Any, x: Any, scheme: str) -> tuple[Any, ...]:
    low, high = xp.range(x)
    span = high - low
    zero_point = xp.round(-low * 255 / span) - 128
    q = xp.round(xp.cast(x, "float32") * (255 / span) + zero_point)
    return xp.cast(xp.clip(q, -128, 127), "int8"), span / 255, zero_point


def _onnx(xp: Any, x: Any, scheme: str) -> tuple[Any, ...]:
    low, high = xp.range(x)
    low, high = xp.clip(low, None, 0), xp.clip(high, 0, None)
    scale = (high - low) / 255
    zero_point = xp.round(-low / scale)
    q = xp.round(xp.cast(x, "float32") / scale) + zero_point
    return xp.cast(xp.clip(q, 0, 255), "uint8"), scale, xp.cast(zero_point, "uint8")


def _symmetric_rows(xp: Any, x: Any, scheme: str) -> tuple[Any, ...]:
    peak = xp.row_peaks(x)
    return xp.cast(xp.round(x * (127 / peak)), "int8"), peak / 127, None


def _elementwise(op: str, dtype: DType, peer: Callable[..., Any], arguments: Any = _pair) -> Workload:
    return Workload("elementwise", op, dtype, arguments, lambda xp, *operands: peer(*operands))


def _pad(dtype: DType, mode: str, width: int) -> Workload:
    widths = ((0, 0), (width, width), (width, width))
    return Workload("pad", "pad", dtype, _with(widths, mode), lambda xp, *arguments: xp.pad(*arguments))


def _quantize(dtype: DType, scheme: str, peer: Callable[..., Any], per_row: bool = False) -> Workload:
    options = {"per_row": per_row}
    return Workload("dynamic_quant", "dynamic_quantize", dtype, _with(scheme), peer, options, 2 - per_row)


# One of each family comes first.
WORKLOADS = {
    "quantize mnn float32": _quantize(FLOAT32, "mnn", _mnn),
    "and int32": _elementwise("bitwise_and", INT32, lambda a, b: a & b),
    "pad constant float32": _pad(FLOAT32, "constant", 1),
    "linspace float32": Workload(
        "linspace", "linspace", FLOAT32, _ends, lambda xp, *given: xp.linspace(*given)
    ),
    "quantize rows float16": _quantize(FLOAT16, "symmetric", _symmetric_rows, per_row=True),
    "quantize onnx float32": _quantize(FLOAT32, "onnx", _onnx),
    "quantize onnx float16": _quantize(FLOAT16, "onnx", _onnx),
    "quantize mnn bfloat16": _quantize(BFLOAT16, "mnn", _mnn),
    "pad reflect float32": _pad(FLOAT32, "reflect", 3),
    "add row float16": _elementwise("add", FLOAT16, lambda a, b: a + b, _with_row),
    "shift scalar uint8": _elementwise("right_shift", UINT8, lambda a, b: a >> b, _with(4)),
    "floor_divide int64": _elementwise("floor_divide", INT64, lambda a, b: a // b),
    "multiply float64": _elementwise("multiply", FLOAT64, lambda a, b: a * b),
}
REPRESENTATIVES = list(WORKLOADS)[:5]
# Narrow, so that more than 2^31 elements fit in memory.
HUGE = {
    "shift scalar uint8": WORKLOADS["shift scalar uint8"],
    "pad reflect uint8": _pad(UINT8, "reflect", 3),
    "quantize onnx float16": WORKLOADS["quantize onnx float16"],
}
