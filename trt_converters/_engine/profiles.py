"""Checking the ranges given for a network's inputs, and turning them into an optimisation profile."""

import difflib
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from .._backend import ITensor, Network
from .._errors import BuildError

Ranges: TypeAlias = Mapping[str, Any]  # by input name: (min, opt, max), or one value for all three


class Range(NamedTuple):
    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]


@dataclass(frozen=True)
class Profile:
    shapes: dict[str, Range]
    shape_inputs: dict[str, Range]

    def add_to(self, builder: Any, config: Any) -> None:
        if not self.shapes and not self.shape_inputs:
            return
        profile = builder.create_optimization_profile()
        for name, bounds in self.shapes.items():
            profile.set_shape(name, *bounds)
        for name, bounds in self.shape_inputs.items():
            profile.set_shape_input(name, *map(list, bounds))
        config.add_optimization_profile(profile)


def plan_profile(network: Network, shapes: Ranges | None, shape_inputs: Ranges | None) -> Profile:
    inputs = {tensor.name: tensor for tensor in map(network.get_input, range(network.num_inputs))}
    declared = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
    ranges = check_shapes(shapes, declared)
    _check_named_axes(inputs, ranges)
    values = {
        name: _read_values(inputs[name], x) for name, x in _entries(shape_inputs, inputs, "shape_inputs")
    }
    if lacking := [name for name, tensor in inputs.items() if tensor.is_shape_tensor and name not in values]:
        raise BuildError("\n".join(map(_explain_missing_values, lacking)))
    return Profile({name: bounds for name, bounds in ranges.items() if -1 in declared[name]}, values)


def check_shapes(
    shapes: Ranges | None, declared: Mapping[str, tuple[int, ...] | None], complete: bool = True
) -> dict[str, Range]:
    """In `declared`, -1 is a dynamic axis, which needs a range if `complete`. None is an unknown rank."""
    ranges = read_ranges(shapes, declared, "shapes")
    for name, bounds in ranges.items():
        expected = declared[name]
        for shape in bounds:
            if any(length < 0 for length in shape):
                raise BuildError(f'The shape {shape} given for input "{name}" has a negative length.')
            if expected is not None:
                _check_fits(name, shape, expected)
    lacking = [
        (name, shape) for name, shape in declared.items() if shape and -1 in shape and name not in ranges
    ]
    if complete and lacking:
        raise BuildError("\n".join(_explain_missing_shape(*entry) for entry in lacking))
    return ranges


def read_ranges(given: Ranges | None, names: Iterable[str], argument: str) -> dict[str, Range]:
    return {name: _read_range(name, spec) for name, spec in _entries(given, names, argument)}


def _read_range(name: str, spec: Any) -> Range:
    try:
        if _is_integer(spec):
            spec = (spec,)
        rows = [spec] * 3 if all(map(_is_integer, spec)) else spec
        bounds = Range(*(tuple(map(operator.index, row)) for row in rows))
    except TypeError:
        raise BuildError(
            f'The range of input "{name}" must be one tuple of integers or three (min, opt, max), '
            f"but is {spec!r}."
        ) from None
    if len(set(map(len, bounds))) > 1:
        raise BuildError(f'The min, opt and max of input "{name}" differ in rank: {tuple(bounds)}.')
    for axis, (low, usual, high) in enumerate(zip(*bounds, strict=True)):
        if not low <= usual <= high:
            raise BuildError(
                f'Input "{name}" needs min <= opt <= max, but axis {axis} has min {low}, opt {usual} '
                f"and max {high}."
            )
        if low < -(2**63) or high >= 2**63:
            raise BuildError(f'The range of input "{name}" does not fit int64 on axis {axis}.')
    return bounds


def _is_integer(value: Any) -> bool:
    return hasattr(value, "__index__") and getattr(value, "ndim", 0) == 0


def _entries(ranges: Ranges | None, names: Iterable[str], argument: str) -> list[tuple[str, Any]]:
    if ranges is None:
        return []
    if not isinstance(ranges, Mapping):
        raise BuildError(f"{argument} must map input names to ranges, but is {ranges!r}.")
    known = list(names)
    for name in ranges:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            listed = ", ".join(f'"{other}"' for other in known) or "none"
            hint = f' Did you mean "{close[0]}"?' if close else ""
            raise BuildError(f'There is no input named "{name}". The inputs are: {listed}.{hint}')
    return list(ranges.items())


def _check_fits(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if len(shape) != len(expected):
        raise BuildError(
            f'Input "{name}" has rank {len(expected)}, shape {expected}, but the shape given for it, '
            f"{shape}, has rank {len(shape)}."
        )
    for axis, (length, fixed) in enumerate(zip(shape, expected, strict=True)):
        if fixed not in (-1, length):
            raise BuildError(
                f'Axis {axis} of input "{name}" is fixed at {fixed}, but the shape given for it is {shape}.'
            )


def _read_values(tensor: ITensor, spec: Any) -> Range:
    name, shape = tensor.name, tuple(tensor.shape)
    if not tensor.is_shape_tensor:
        raise BuildError(
            f'The values of input "{name}" set no shape, so it takes no range of values. '
            "For the range of its shape, use shapes= or --shape."
        )
    count = math.prod(shape)
    if count == 1 and isinstance(spec, Sequence) and len(spec) == 3 and all(map(_is_integer, spec)):
        spec = [(value,) for value in spec]
    bounds = _read_range(name, spec)
    if len(bounds.min) != count:
        raise BuildError(
            f'Input "{name}" has shape {shape}, so {count} values, but its range has {len(bounds.min)}.'
        )
    return bounds


def _explain_missing_values(name: str) -> str:
    return (
        f'The values of input "{name}" set a shape, so the engine needs their range. Give '
        f'shape_inputs={{"{name}": (min, opt, max)}}, or --shape-input {name}=MIN,OPT,MAX.'
    )


def _explain_missing_shape(name: str, shape: tuple[int, ...]) -> str:
    example = ",".join("x".join(str(guess if n == -1 else n) for n in shape) for guess in (1, 8, 32))
    return (
        f'Input "{name}" has the dynamic shape {shape} and no range. '
        f'Give shapes={{"{name}": (min, opt, max)}}, or for example --shape {name}={example}.'
    )


def _check_named_axes(inputs: Mapping[str, ITensor], shapes: Mapping[str, Range]) -> None:
    """Axes of one name are equal at run time, so they must agree at opt and overlap in range."""
    seen: dict[str, tuple[str, int]] = {}
    for name, bounds in shapes.items():
        for axis, length in enumerate(tuple(inputs[name].shape)):
            if length == -1 and (label := inputs[name].get_dimension_name(axis)):
                other, usual = seen.setdefault(label, (name, bounds.opt[axis]))
                if usual != bounds.opt[axis]:
                    raise BuildError(
                        f'Inputs "{other}" and "{name}" share the axis "{label}", but their opt shapes '
                        f"give it the lengths {usual} and {bounds.opt[axis]}."
                    )
