"""Reading shapes as people type them: for us, for trtexec and for Polygraphy."""

import argparse
import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from .._errors import BuildError

Shape: TypeAlias = tuple[int, ...]
Declared: TypeAlias = Mapping[str, Shape | None]

_SHAPE = r"(?:scalar|-?\d+(?:[xX]-?\d+)*|[\[(]\s*(?:-?\d+\s*,\s*)*(?:-?\d+\s*)?[\])])"
# The name ends at the first : or = that is followed by nothing but shapes, so it may hold either.
_ENTRY = re.compile(rf"(?P<name>.+?)[=:](?P<shapes>{_SHAPE}(?:,\s*{_SHAPE})*)(?:[,\s]+|$)")
_BOUNDS = ("min", "opt", "max")


def read_shape_options(
    arguments: argparse.Namespace, declared: Declared
) -> tuple[dict[str, list[Shape]], dict[str, list[Shape]]]:
    """The ranges of shapes, and of the values of shape inputs, each as min, opt and max."""
    shapes = _read(arguments.shape, "--shape", declared)
    bounds = {bound: _read(getattr(arguments, bound), f"--{bound}Shapes", declared) for bound in _BOUNDS}
    for name in dict.fromkeys(name for given in bounds.values() for name in given):
        present = [bound for bound in _BOUNDS if name in bounds[bound]]
        if name in shapes or any(len(bounds[bound][name]) > 1 for bound in present):
            raise BuildError(f'Input "{name}" is given more than one range of shapes.')
        if present not in (["opt"], list(_BOUNDS)):
            raise BuildError(
                f'Input "{name}" has only its {" and ".join(present)} shape. Give all three, or opt alone.'
            )
        shapes[name] = [bounds[bound][name][0] for bound in present]
    values = _read(arguments.shape_input, "--shape-input", declared, are_values=True)
    return _as_ranges(shapes), _as_ranges(values)


def _as_ranges(given: Mapping[str, list[Shape]]) -> dict[str, list[Shape]]:
    for name, shapes in given.items():
        if len(shapes) not in (1, 3):
            raise BuildError(
                f'Input "{name}" is given {len(shapes)} shapes. Give one, as {name}=8x128, '
                f"or min, opt and max, as {name}=1x1,8x128,32x512."
            )
    return {name: shapes * (3 // len(shapes)) for name, shapes in given.items()}


def _read(
    texts: Sequence[str], option: str, declared: Declared, are_values: bool = False
) -> dict[str, list[Shape]]:
    given: dict[str, list[Shape]] = {}
    for name, shapes in (entry for text in texts for entry in _entries(text, option)):
        if name not in declared and len(name) > 2 and name[0] == name[-1] and name[0] in "'\"":
            name = name[1:-1]  # trtexec wants quotes round a name with a colon
        if name in given:
            raise BuildError(f'{option} names input "{name}" twice.')
        given[name] = shapes
    for pattern in [name for name in given if "*" in name and name not in declared]:
        dynamic = [name for name, shape in declared.items() if are_values or shape is None or -1 in shape]
        if matches := fnmatch.filter(dynamic, pattern):
            given = {**dict.fromkeys(matches, given.pop(pattern)), **given}
    for name, shapes in given.items():
        # x=1,3,224,224 is one shape, if that is the rank of x.
        shape = declared.get(name) or ()
        count = shape[0] if are_values and shape else len(shape)
        if len(shapes) == count and all(len(single) == 1 for single in shapes):
            given[name] = [tuple(length for (length,) in shapes)]
    return given


def _entries(text: str, option: str) -> Iterator[tuple[str, list[Shape]]]:
    position, text = 0, text.strip()
    while True:
        if (match := _ENTRY.match(text, position)) is None:
            raise BuildError(
                f"{option} cannot read {text[position:]!r}. Write NAME=8x128, or NAME=1x1,8x128,32x512 "
                "for min, opt and max."
            )
        shapes = re.findall(_SHAPE, match["shapes"])
        yield match["name"], [tuple(map(int, re.findall(r"-?\d+", shape))) for shape in shapes]
        if (position := match.end()) == len(text):
            return
