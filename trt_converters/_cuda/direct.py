"""A direct call: from arrays to a cached plan to a launch.

Only addresses and numbers are looked at anew on each call. Whatever follows from shapes, dtypes and devices
is checked once, when the plan is made.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._dtypes import DType, as_dtype
from .._errors import ConversionError, DTypeError
from . import arrays, device, launcher
from .arrays import LIBRARIES, Library, Place
from .emulator import Cpu
from .program import Plan, Settings, Shape, Spec, Tuning
from .scalars import encoder

_MAX_PLANS = 4096


class Request(NamedTuple):
    """A shape is None for a number, and a dtype is None for a Python number."""

    op: str
    shapes: list[Shape | None]
    dtypes: list[DType | None]
    multiprocessors: int
    tuning: Tuning


# Called as planner(request, *settings).
Planner: TypeAlias = Callable[..., Plan]


class _Prepared(NamedTuple):
    plan: Plan
    run: launcher.Run
    home: Library
    home_index: int  # of the argument that chose `home`
    place: Place
    numbers: list[tuple[int, Callable[[Any], int]]]
    alignments: list[tuple[int, int]]
    apart: list[tuple[int, int, int, int, bool]]  # two slots, their sizes, and whether they may be the same
    wants_handle: bool


_prepared: dict[Hashable, _Prepared] = {}


def call(
    op: str,
    planner: Planner,
    settings: tuple[Hashable, ...],
    operands: tuple[Any, ...],
    out: tuple[Any, ...],
    stream: Any,
    like: Any = None,
) -> tuple[Any, ...]:
    """Run an op. `out` has an array or None for each output; `like` may choose the library."""
    arguments = operands + out if like is None else (*operands, *out, like)
    key = [op, planner, settings, Settings.tuning, type(stream)]
    slots: list[int] = []
    try:
        for argument in arguments:
            kind = type(argument)
            key.append(kind)
            library = LIBRARIES[kind] if kind in LIBRARIES else _meet(argument)
            if library is None:
                slots.append(0)
            else:
                address, signature = library.view(argument)
                slots.append(address)
                key.append(signature)
    except ConversionError as error:
        raise type(error)(f"{op}: cannot use {_label(len(slots), operands, out)}: {error}.") from None

    lookup = tuple(key)
    prepared = _prepared.get(lookup)
    if prepared is None or prepared.home_index < 0:
        prepared = _prepare(op, planner, settings, operands, out, arguments, stream, lookup)
    plan, run, home, home_index, place, numbers, alignments, apart, wants_handle = prepared

    for index, encode in numbers:
        slots[index] = encode(arguments[index])
    for index, size in alignments:
        if slots[index] % size:
            raise ConversionError(f"{op}: {_label(index, operands, out)} is not aligned to its element size.")
    for a, b, a_size, b_size, may_coincide in apart:
        gap = slots[a] - slots[b]
        if -a_size < gap < b_size and (gap or not may_coincide):
            raise ConversionError(f"{op}: {_label(a, operands, out)} overlaps {_label(b, operands, out)}.")

    handle = None if stream is None else arrays.stream_handle(stream)
    if like is not None:
        del slots[-1]
    for array in out:
        if array is None:
            out = _allocate(prepared, out, slots, handle)
            break
    if plan.workspace is not None:
        slots.append(0)
    if wants_handle:
        stream = (home.current_stream(arguments[home_index], place) or 0) if handle is None else handle
    run(slots, stream)
    return out


def _meet(argument: Any) -> Library | None:
    return LIBRARIES.setdefault(type(None), None) if argument is None else arrays.library_of(argument)


def _label(index: int, operands: Sequence[Any], out: Sequence[Any]) -> str:
    if index < len(operands):
        return f"operand {index + 1}"
    index -= len(operands)
    return "like" if index == len(out) else "out" if len(out) == 1 else f"out[{index}]"


def _allocate(
    prepared: _Prepared, out: tuple[Any, ...], slots: list[int], handle: int | None
) -> tuple[Any, ...]:
    results = list(out)
    for index, spec in enumerate(prepared.plan.outputs):
        if spec is not None and results[index] is None:
            results[index] = prepared.home.empty(spec, prepared.place, handle)
            slots[len(prepared.plan.inputs) + index] = prepared.home.view(results[index])[0]
    return tuple(results)


def _describe(argument: Any) -> tuple[Shape | None, DType | None, Place]:
    library = LIBRARIES[type(argument)]
    if library is None:
        return None, as_dtype(argument.dtype) if isinstance(argument, np.generic) else None, None
    shape, dtype, place = library.view(argument)[1]
    return tuple(map(int, shape)), library.dtype(dtype), place


def _choose_home(op: str, arguments: Sequence[Any], places: Sequence[Place]) -> tuple[Library, int, Place]:
    found = list(dict.fromkeys(place for place in places if place is not None))
    if len(found) > 1:
        names = " and ".join("the CPU" if isinstance(place, Cpu) else f"GPU {place}" for place in found)
        raise ConversionError(f"{op}: the arrays are on different devices, {names}. Move them to one.")
    for index, argument in enumerate(arguments):
        if library := LIBRARIES[type(argument)]:
            return library, index, found[0] if found else device.get().ordinal
    library, place = arrays.default_home()
    return library, -1, place


def _check_outputs(op: str, plan: Plan, out: Sequence[Any], given: Sequence[tuple[Any, ...]]) -> None:
    for index, (spec, array) in enumerate(zip(plan.outputs, out, strict=True)):
        (shape, dtype, _), label = given[index], _label(index, (), out)
        if array is None:
            continue
        if spec is None:
            raise ConversionError(f"{op}: {label} must be None, since there is no such result.")
        if shape != spec.shape:
            came = f"is a {type(array).__name__}" if shape is None else f"has shape {shape}"
            raise ConversionError(f"{op}: {label} {came}, and the result has shape {spec.shape}.")
        if dtype != spec.dtype:
            raise DTypeError(f"{op}: {label} is {dtype.name}, and the result is {spec.dtype.name}.")


def _prepare(
    op: str,
    planner: Planner,
    settings: tuple[Hashable, ...],
    operands: Sequence[Any],
    out: Sequence[Any],
    arguments: Sequence[Any],
    stream: Any,
    key: tuple[Hashable, ...],
) -> _Prepared:
    described = []
    for index, argument in enumerate(arguments):
        try:
            if argument is None and index < len(operands):
                raise ConversionError("None is neither a device array nor a number")
            described.append(_describe(argument))
        except ConversionError as error:
            reason = str(error).rstrip(".")
            raise type(error)(f"{op}: cannot use {_label(index, operands, out)}: {reason}.") from None
    shapes, dtypes, places = (list(column) for column in zip(*described, strict=True))
    home, home_index, place = _choose_home(op, arguments, places)
    if home_index < 0 and (known := _prepared.get(key)) and known.place == place:
        return known  # no array fixed the place, so it had to be asked for again

    target = place if isinstance(place, Cpu) else device.get(place)
    count = len(operands)
    plan = planner(
        Request(op, shapes[:count], dtypes[:count], target.multiprocessors, Settings.tuning), *settings
    )
    for index, spec in enumerate(plan.inputs):
        if shapes[index] is not None and dtypes[index] != spec.dtype:
            raise DTypeError(
                f"{op}: operand {index + 1} is {dtypes[index].name}, and must be {spec.dtype.name}."
            )
    _check_outputs(op, plan, out, described[count:])

    wants_handle = False
    if isinstance(target, Cpu):
        run = target.prepare(plan)
    else:
        wants_handle = not (home is arrays.PYCUDA if stream is None else arrays.is_pycuda_stream(stream))
        run = launcher.prepare(target, plan, in_pycuda=not wants_handle, own_workspace=True)

    specs: list[Spec | None] = [*plan.inputs, *plan.outputs]
    held = [
        (index, spec) for index, spec in enumerate(specs) if spec and spec.size and shapes[index] is not None
    ]
    numbers = [
        (index, encoder(op, spec.dtype)) for index, spec in enumerate(plan.inputs) if spec.shape is None
    ]
    alignments = [(index, spec.dtype.itemsize) for index, spec in held if spec.dtype.itemsize > 1]
    apart = [
        (
            a,
            b,
            written.nbytes,
            other.nbytes,
            plan.in_place and (written.size, written.nbytes) == (other.size, other.nbytes),
        )
        for a, written in held
        for b, other in held
        if a >= count and b < a
    ]
    if len(_prepared) >= _MAX_PLANS:
        _prepared.clear()
    _prepared[key] = made = _Prepared(
        plan, run, home, home_index, place, numbers, alignments, apart, wants_handle
    )
    return made
