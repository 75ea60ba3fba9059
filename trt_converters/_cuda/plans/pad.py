"""Plans for pad.cu."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._dtypes import UNSIGNED, DType
from ..._errors import ConversionError
from ..program import (
    MAX_ELEMENTS,
    VECTOR_BYTES,
    Plan,
    Program,
    Shape,
    Spec,
    Tuning,
    ceil_div,
    divider,
    family_program,
    linear_launch,
)

_CONSTANT, _EDGE, _PERIODIC = range(3)
MODES = {
    "constant": _CONSTANT,
    "edge": _EDGE,
    "wrap": _PERIODIC,
    "reflect": _PERIODIC,
    "symmetric": _PERIODIC,
}
_MAX_AXES = 8
_AXIS_WORDS = 11


class _Axis(NamedTuple):
    """After cropping: of the input's `source` elements, `skipped` are left out and then `kept` are used."""

    source: int
    length: int
    before: int
    skipped: int
    kept: int
    step: int

    @property
    def untouched(self) -> bool:
        return self.source == self.length == self.kept


def _plain(length: int) -> _Axis:
    return _Axis(length, length, 0, 0, length, 1)


def program(dtype: DType, tuning: Tuning) -> Program:
    element = f"u{8 * dtype.itemsize}"
    return family_program("pad", element, ("pad32", "pad64"), tuning, ELEMENT=element)


def programs(tuning: Tuning) -> Iterator[Program]:
    return (program(dtype, tuning) for dtype in UNSIGNED)


def _crop(shape: Shape, index: int, before: int, after: int, interior: int, mode: str) -> _Axis:
    source, step = shape[index], interior + 1
    where = f"axis {index} of an input of shape {shape}"
    if interior < 0 or (interior and mode != "constant"):
        raise ConversionError(
            f'pad: interior padding must be 0, or positive with mode="constant", on {where}.'
        )
    length = before + source + max(source - 1, 0) * interior + after
    if length < 0:
        raise ConversionError(f"pad: the widths ({before}, {after}) leave a length of {length} on {where}.")
    skipped = ceil_div(max(-before, 0), step)
    before += skipped * step
    kept = min(source - skipped, ceil_div(length - before, step))
    if kept > 0:
        return _Axis(source, length, before, skipped, kept, step if kept > 1 else 1)
    if length and mode != "constant":
        raise ConversionError(
            f'pad: mode "{mode}" needs at least one element, after cropping, on {where}. '
            'Use mode="constant", or leave that axis unpadded.'
        )
    return _Axis(source, length, 0, 0, 0, 1)


def _merge(axes: Sequence[_Axis]) -> tuple[list[_Axis], int]:
    """The axes from the last padded one outwards, and the number of elements in those after it."""
    merged: list[_Axis] = []
    for axis in reversed(axes):
        if axis.untouched and merged and merged[-1].untouched:
            merged[-1] = _plain(merged[-1].length * axis.length)
        elif not (axis.untouched and axis.length == 1):
            merged.append(axis)
    group = merged.pop(0).length if merged and merged[0].untouched else 1
    return merged or [_plain(1)], group


def _axis_words(axis: _Axis, stride: int, mode: str, bits: int) -> list[int]:
    periods = {"wrap": axis.kept, "reflect": 2 * axis.kept - 2, "symmetric": 2 * axis.kept}
    cycle = max(periods.get(mode, axis.step), 1)
    mirror = cycle - 1 if mode == "symmetric" else cycle
    dividers = [*divider(axis.length, bits), *divider(cycle, bits)]
    return [*dividers, axis.before, axis.kept, stride, -axis.before % cycle, mirror]


def plan(x: Spec, fill: Spec, widths: Sequence[Sequence[int]], mode: str, tuning: Tuning) -> Plan:
    """`widths` has (before, after, interior) for each axis."""
    if mode not in MODES:
        raise ConversionError(f"pad: {mode!r} is not a mode. Use one of {', '.join(MODES)}.")
    if fill.size != 1:
        raise ConversionError(f"pad: the value must be one element, and has shape {fill.dims}.")
    axes = [_crop(x.dims, index, low, high, gap, mode) for index, (low, high, gap) in enumerate(widths)]
    result = Spec(tuple(axis.length for axis in axes), x.dtype)
    code = program(x.dtype, tuning)
    if result.size == 0:
        return Plan(code, (x, fill), (result,), ())
    if result.size > MAX_ELEMENTS:
        raise ConversionError(f"pad: a result of shape {result.dims} is too large.")
    if any(axis.kept == 0 for axis in axes):
        axes = [_Axis(0, result.size, 0, 0, 0, 1)]
    axes, group = _merge(axes)
    if len(axes) > _MAX_AXES:
        raise ConversionError(
            f"pad: an input of shape {x.dims} has more than {_MAX_AXES} axes after merging."
        )

    # An index plus a phase, or plus a tile, must leave the top bit clear.
    bits = 32 if max(x.size, result.size) + 2 * max(axis.kept for axis in axes) < 2**31 - 2**20 else 64
    strides = [group * math.prod(axis.source for axis in axes[:index]) for index in range(len(axes))]
    last = axes[0]
    copied = last.kept if last.step == 1 else 0
    words = [
        result.size,
        MODES[mode],
        len(axes) - 1,
        *divider(last.length * group, bits),
        *divider(group, bits),
    ]
    words += [last.before * group, (last.before + copied) * group]
    for axis, stride in zip(axes, strides, strict=True):
        words += _axis_words(axis, stride, mode, bits)
    words += [0] * (_AXIS_WORDS * (_MAX_AXES - len(axes)))
    cropped = sum(axis.skipped * stride for axis, stride in zip(axes, strides, strict=True))
    layout = f"3Q{len(words)}{'I' if bits == 32 else 'Q'}0Q"
    constants = struct.pack(layout, fill.shape is None, x.size, cropped, *words)
    blocks = ceil_div(result.nbytes, tuning.block * tuning.unroll * VECTOR_BYTES)
    return Plan(code, (x, fill), (result,), linear_launch(f"pad{bits}", blocks, tuning.block, constants))
