"""Plans for scatter.cu."""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..._dtypes import ALL, BOOL, INT32, INT64, INTEGERS, DType
from ..._errors import ConversionError, DTypeError
from ..program import (
    MAX_BLOCK,
    Plan,
    Program,
    Shape,
    Spec,
    c_type,
    ceil_div,
    divider,
    family_program,
    linear_launch,
    require_dtype,
)
from ..tuning import Gpu, Tuning, choose

REDUCTIONS = {"none": "", "add": "Add", "mul": "Multiply", "min": "Minimum", "max": "Maximum"}
_ON_BOOLS = {"add": "max", "mul": "min"}
_X, _OUT, _WORKSPACE = 0, 3, 4
_MAX_AXES = 8
_TILE_BYTES, _TILE_UPDATES_AT_ONCE = 32 * 1024, 4  # as in `scatter_tiles`
_TILE_IMBALANCE = 4  # the most that the updates may outnumber x's elements, or the other way round


class _Axis(NamedTuple):
    """An axis of the updates, and its strides in the three arrays."""

    length: int
    place: int
    of_indices: int
    of_updates: int


def program(dtype: DType, reduction: str) -> Program:
    require_dtype("scatter", dtype, ALL)
    if reduction not in REDUCTIONS:
        raise ConversionError(
            f"scatter: the kernel has no reduction {reduction!r}. Use one of {', '.join(REDUCTIONS)}."
        )
    functor = REDUCTIONS[_ON_BOOLS.get(reduction, reduction) if dtype == BOOL else reduction]
    is_signless = not functor or (dtype in INTEGERS and reduction in ("add", "mul"))
    element = f"u{8 * dtype.itemsize}" if is_signless else c_type(dtype)
    if not functor:
        return family_program("scatter.cu", element, ("claim", "assign"), None, ELEMENT=element)
    entries = ("scatter", "scatter_tiles", "widen", "narrow")
    return family_program(
        "scatter.cu", f"{functor} {element}", entries, None, ELEMENT=element, REDUCTION=functor
    )


def programs(arch: str) -> Iterator[Program]:
    return (program(dtype, reduction) for dtype in ALL for reduction in REDUCTIONS)


def workspace_bytes(x: Spec, reduction: str) -> int:
    return x.size * (8 if reduction == "none" else 4 if x.dtype.itemsize < 4 else 0)


def _strides(shape: Shape) -> list[int]:
    """An axis of length 1 has the stride 0, so that it broadcasts."""
    return [math.prod(shape[axis + 1 :]) if length > 1 else 0 for axis, length in enumerate(shape)]


def _axes(x: Shape, indices: Shape, updates: Shape, axis: int) -> list[_Axis]:
    """Merged, and innermost first."""
    if len(indices) == 1:  # whole slices
        indices = tuple(indices[0] if k == axis else 1 for k in range(len(x)))
        domain = (*x[:axis], indices[axis], *x[axis + 1 :])
    elif len(indices) == len(x) and all(n <= x[k] for k, n in enumerate(indices) if k != axis):
        domain = indices
    else:
        raise ConversionError(
            f"scatter: the indices have shape {indices}. They must have one axis, or the rank of x, "
            f"which has shape {x}, and be no longer than x on any axis but {axis}."
        )
    if updates and (
        len(updates) != len(x) or any(n not in (1, m) for n, m in zip(updates, domain, strict=True))
    ):
        raise ConversionError(
            f"scatter: the updates have shape {updates}, and must have shape {domain} or ()."
        )
    places = [0 if k == axis else stride for k, stride in enumerate(_strides(x))]
    merged: list[_Axis] = []
    for each in reversed(
        [*map(_Axis, domain, places, _strides(indices), _strides(updates or (1,) * len(x)))]
    ):
        if merged and all(b == a * merged[-1].length for a, b in zip(merged[-1][1:], each[1:], strict=True)):
            merged[-1] = merged[-1]._replace(length=merged[-1].length * each.length)
        elif each.length != 1:
            merged.append(each)
    if len(merged) > _MAX_AXES:
        raise ConversionError(
            f"scatter: updates of shape {domain} have more than {_MAX_AXES} axes after merging."
        )
    return merged


def _suits_tiles(x: Spec, indices: Shape, axis: int, count: int) -> bool:
    """Whether each slice of x from the axis inwards fits in a tile, and has its fair share of the updates."""
    return (
        math.prod(x.dims[axis:]) * max(x.dtype.itemsize, 4) <= _TILE_BYTES
        and (len(indices) == 1 or indices[:axis] == x.dims[:axis])
        and max(count, x.size) <= _TILE_IMBALANCE * min(count, x.size)
    )


def _tiles(x: Spec, axis: int, count: int, tuning: Tuning) -> tuple[int, int, int]:
    """A block's elements of x, its updates and its threads."""
    size, slices = math.prod(x.dims[axis:]), math.prod(x.dims[:axis])
    at_once = tuning.unroll * _TILE_UPDATES_AT_ONCE
    together = max(min(tuning.block * at_once, _TILE_BYTES // max(x.dtype.itemsize, 4)) // size, 1)
    threads = 32 * ceil_div(together * size, 32 * at_once)
    return together * size, together * count // slices, min(max(threads, tuning.block), MAX_BLOCK)


def plan(
    x: Spec, indices: Spec, updates: Spec, axis: int, reduction: str, gpu: Gpu, wraps: bool = True
) -> Plan:
    """`wraps` says whether a negative index counts from the end. If not, it is dropped."""
    code, inputs = program(x.dtype, reduction), (x, indices, updates)
    if indices.dtype not in (INT32, INT64):
        raise DTypeError(f"scatter: the indices are {indices.dtype.name}, and must be int32 or int64.")
    if not -len(x.dims) <= axis < len(x.dims):
        raise ConversionError(f"scatter: x has shape {x.dims}, and no axis {axis}.")
    axis %= len(x.dims)
    axes = _axes(x.dims, indices.dims, updates.dims, axis)
    count, copy = math.prod(each.length for each in axes), ((_OUT, _X, x.nbytes),)
    if not count or not x.size:
        return Plan(code, inputs, (x,), (), workspace=0, in_place=(_X,), copied=copy if x.size else ())

    has_tiles = reduction != "none" and _suits_tiles(x, indices.dims, axis, count)
    tuning = choose(gpu, "scatter", count * x.dtype.itemsize, ("global", "tiles")[: 1 + has_tiles])
    length = x.dims[axis]
    tile_size, tile_count, tile_threads = _tiles(x, axis, count, tuning) if has_tiles else (0, 0, 0)
    words = [x.size, count, tuning.unroll, indices.dtype == INT64, updates.shape is None]
    words += [length, math.prod(x.dims[axis + 1 :]), length * wraps, tile_size, tile_count, len(axes)]
    words += [word for each in axes for word in (*divider(each.length), *each[1:])]
    words += [0] * (6 * (_MAX_AXES - len(axes)))
    constants, workspace = struct.pack(f"{len(words)}Q", *words), workspace_bytes(x, reduction)
    if tuning.variant == "tiles":
        launch = linear_launch("scatter_tiles", ceil_div(x.size, tile_size), tile_threads, constants)
        return Plan(code, inputs, (x,), launch, workspace=0, in_place=(_X,))
    zeroed: tuple[tuple[int, int], ...] = ()
    if reduction == "none":
        steps, zeroed = {"claim": count, "assign": count}, ((_WORKSPACE, workspace),)
    elif workspace:
        steps = {"widen": x.size, "scatter": count, "narrow": x.size}
    else:
        steps = {"scatter": count}
    launches = tuple(
        launch
        for entry, threads in steps.items()
        for launch in linear_launch(
            entry, ceil_div(threads, tuning.block * tuning.unroll), tuning.block, constants
        )
    )
    return Plan(code, inputs, (x,), launches, workspace, (_X,), zeroed, () if "widen" in steps else copy)
