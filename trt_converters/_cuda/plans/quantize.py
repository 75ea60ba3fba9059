"""Plans for dynamic_quant.cu."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from ..._dtypes import FLOAT8, FLOAT32, INT8, INT32, LAYER_FLOATS, UINT8, DType
from ..._errors import ConversionError
from ..program import (
    MAX_BLOCK,
    VECTOR_BYTES,
    Plan,
    Program,
    Shape,
    Spec,
    Tuning,
    c_type,
    ceil_div,
    family_program,
    linear_launch,
    require_dtype,
)

# The dtypes of q and of the zero point.
SCHEMES: dict[str, tuple[DType, DType | None]] = {
    "mnn": (INT8, FLOAT32),
    "onnx": (UINT8, UINT8),
    "symmetric": (INT8, None),
    "asymmetric": (INT8, INT32),
    "fp8": (FLOAT8, None),
}
_ENTRIES = ("quantize_rows", "find_ranges", "quantize_parts")
HELD_ROW_BYTES = MAX_BLOCK * 8 * VECTOR_BYTES  # the longest row that is read once
_MIN_TEAM_LOG2 = 3  # a thread for each element of a row's head and tail
_RANGE_BYTES = 8
_MAX_PARTS = 4096
_THREADS_PER_MULTIPROCESSOR = 1024  # all resident at once, at up to 64 registers each


def program(dtype: DType, scheme: str, per_row: bool, tuning: Tuning) -> Program:
    require_dtype("dynamic_quantize", dtype, LAYER_FLOATS)
    if scheme not in SCHEMES:
        raise ConversionError(
            f"dynamic_quantize: {scheme!r} is not a scheme. Use one of {', '.join(SCHEMES)}."
        )
    name = scheme.title() + ("" if scheme != "fp8" else "PerRow" if per_row else "PerTensor")
    element = c_type(dtype)
    return family_program(
        "dynamic_quant", f"{name} {element}", _ENTRIES, tuning, ELEMENT=element, SCHEME=name
    )


def programs(tuning: Tuning) -> Iterator[Program]:
    for dtype in LAYER_FLOATS:
        for scheme in SCHEMES:
            yield from (program(dtype, scheme, per_row, tuning) for per_row in (False, True))


def scale_shape(shape: Sequence[Any], scheme: str, per_row: bool) -> tuple[Any, ...]:
    if per_row:
        return (*shape[:-1], 1)
    return (1,) if scheme == "mnn" else ()


def workspace_bound(shape: Shape, dtype: DType, per_row: bool) -> int:
    """Enough for this shape and any smaller one, on any GPU."""
    rows, columns = _as_matrix(shape, per_row)
    return 0 if columns * dtype.itemsize <= HELD_ROW_BYTES else _RANGE_BYTES * max(rows, _MAX_PARTS)


def _as_matrix(shape: Shape, per_row: bool) -> tuple[int, int]:
    if not per_row:
        return 1, math.prod(shape)
    if not shape:
        raise ConversionError("dynamic_quantize: per_row needs an input with at least one axis.")
    return math.prod(shape[:-1]), shape[-1]


def plan(x: Spec, scheme: str, per_row: bool, multiprocessors: int, tuning: Tuning) -> Plan:
    code = program(x.dtype, scheme, per_row, tuning)
    rows, columns = _as_matrix(x.dims, per_row)
    q, zero_point = SCHEMES[scheme]
    shape = scale_shape(x.dims, scheme, per_row)
    outputs = (Spec(x.dims, q), Spec(shape, FLOAT32), None if zero_point is None else Spec(shape, zero_point))
    row_bytes = columns * x.dtype.itemsize
    threads = max(ceil_div(row_bytes // VECTOR_BYTES, min(tuning.unroll, 8)), 1)

    if row_bytes <= HELD_ROW_BYTES or rows == 0:
        team_log2 = max((min(threads, MAX_BLOCK) - 1).bit_length(), _MIN_TEAM_LOG2)
        block = max(1 << team_log2, tuning.block)
        constants = struct.pack("3Q", rows, columns, team_log2)
        launches = linear_launch("quantize_rows", ceil_div(rows << team_log2, block), block, constants)
        return Plan(code, (x,), outputs, launches, workspace=0)

    resident = min(multiprocessors * _THREADS_PER_MULTIPROCESSOR // tuning.block, _MAX_PARTS)
    parts = max(min(resident // rows, ceil_div(threads, tuning.block)), 1)
    constants = struct.pack("3Q", rows, columns, parts)
    find, apply = (linear_launch(entry, rows * parts, tuning.block, constants) for entry in _ENTRIES[1:])
    return Plan(code, (x,), outputs, find + apply, workspace=rows * parts * _RANGE_BYTES)
