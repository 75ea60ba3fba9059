"""The options that give shapes: ours, trtexec's and Polygraphy's."""

import argparse
import re
from collections.abc import Iterable, Iterator
from typing import Any

_BOUNDS = ("min", "opt", "max")
_LISTS = ("dim", "shape", "shape_input", *_BOUNDS)
_POLYGRAPHY = {"--input-shapes": "shape", **{f"--trt-{bound}-shapes": bound for bound in _BOUNDS}}
_LOOKS_LIKE_A_SHAPE = re.compile(r"[^-].*[:=](?:scalar|[-\dxX,\s\[\]()]+)")


class ShapeAwareParser(argparse.ArgumentParser):
    """Polygraphy's options take several words. They end at the first that is no shape, such as the model."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        return super().parse_known_args(list(_one_shape_each(args)), namespace)


def _one_shape_each(words: Iterable[str]) -> Iterator[str]:
    option = previous = ""
    for word in words:
        if word in _POLYGRAPHY:
            option = word
        elif option and previous != option:
            if _LOOKS_LIKE_A_SHAPE.fullmatch(word):
                yield option
            else:
                option = ""
        yield (previous := word)


class _AddToProfile(argparse.Action):
    """Appends to the options of the latest --profile, or before any to the shared ones."""

    def __call__(self, _: object, namespace: argparse.Namespace, value: object, __: object = None) -> None:
        section = namespace.profiles[-1] if namespace.profiles else namespace
        setattr(section, self.dest, [*getattr(section, self.dest), value])


def _new_profile(name: str) -> argparse.Namespace:
    return argparse.Namespace(name=name, **{option: [] for option in _LISTS})


def add_shape_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "shapes", "A shape is 8x128 or [8,128]. The name * is every other input."
    )

    def add(*flags: str, dest: str, metavar: str = "NAME=MIN,OPT,MAX", help: str) -> None:
        group.add_argument(*flags, dest=dest, action=_AddToProfile, default=[], metavar=metavar, help=help)

    add("--dim", dest="dim", help="the range of every axis of that name, or one length")
    add("--shape", "--shapes", dest="shape", help="the range of a dynamic input, or one shape")
    add("--shape-input", dest="shape_input", help="the range of the values of an input that sets a shape")
    group.add_argument(
        "--profile",
        dest="profiles",
        type=_new_profile,
        action="append",
        default=[],
        metavar="NAME",
        help="start an optimisation profile; shapes given before the first apply to all",
    )
    for bound in _BOUNDS:
        add(f"--{bound}Shapes", dest=bound, metavar="NAME:SHAPE", help="as in trtexec")
    for flag, dest in _POLYGRAPHY.items():
        add(flag, dest=dest, metavar="NAME:[..] ...", help="as in Polygraphy")
