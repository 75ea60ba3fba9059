"""The table from a `LayerType`'s name to the rule that writes it."""

from collections.abc import Callable, Sequence

from ..._backend import ILayer, ITensor
from ..writer import Rule, Write, Writer

RULES: dict[str, Rule] = {}


def writes(
    *kinds: str, needs: Callable[[Writer, ILayer], Sequence[ITensor | None]] | None = None
) -> Callable[[Write], Write]:
    def register(write: Write) -> Write:
        RULES.update(dict.fromkeys(kinds, Rule(write, needs)))
        return write

    return register
