"""A run is a list of parts, a part is a list of tasks, and a task gives one row of the report."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
"""JSON values. Whatever was timed on or against a GPU is under "timing", which a dry run drops."""

OK, WRONG, ERROR, CRASHED, HUNG = "ok", "wrong", "error", "crashed", "hung"
SKIPPED, NO_TIME = "skipped", "out of time"
FAILURES = (WRONG, ERROR, CRASHED, HUNG)


class Skip(Exception):
    """This machine lacks what the task needs. The message says what."""


@dataclass
class Options:
    out: Path = Path("build/benchmarks")
    seconds: float = math.inf
    only: str = ""
    jobs: int = 1
    dry_run: bool = False
    minilm: Path | None = None
    download: bool = False
    found: dict[str, Row] = field(default_factory=dict)  # the probes' rows, by name


@dataclass(frozen=True)
class Task:
    """`function(options, *arguments)` runs in a worker process, and returns a row."""

    name: str
    function: Callable[..., Row]
    arguments: tuple[Any, ...] = ()
    needs: tuple[str, ...] = ()  # names of probes
    seconds: float = 45  # after which it counts as hung
    fresh: bool = False  # whether it needs a process that has run nothing else
    labels: Row = field(default_factory=dict)  # go into the row, whatever becomes of the task


@dataclass(frozen=True)
class Part:
    name: str
    tasks: list[Task]
    share: float = 1  # of the time, beside the other parts' shares
    parallel: bool = False  # never for a part that times anything
