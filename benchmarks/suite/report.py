"""The rows of a run, and results.json, which is rewritten as they come."""

import datetime
import json
import math
import shlex
import sys
import time
from collections import Counter
from typing import Any

from trt_converters._cuda.cache import write_atomically

from . import targets
from .tasks import FAILURES, NO_TIME, OK, SKIPPED, Options, Part, Row, Task

FORMAT_VERSION = 1
PROBES = "machine"  # the part whose rows say what the other tasks may count on
_FAILURES_PRINTED = 20


class Report:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.rows: list[Row] = []
        self._date = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        self._started, self._failures = time.monotonic(), 0
        self._next_save = 0.0

    @property
    def failed(self) -> bool:
        return self._failures > 0

    def found(self, probe: str) -> bool:
        return self.options.found.get(probe, {}).get("status") == OK

    def add(self, part: Part, task: Task, result: Row) -> None:
        row = {"part": part.name, "name": task.name, **task.labels, **result}
        if part.name == PROBES:
            self.options.found[task.name] = row
        if self.options.dry_run:
            row.pop("timing", None)
        self.rows.append(row)
        if row["status"] in FAILURES:
            self._failures += 1
            if self._failures <= _FAILURES_PRINTED:
                print(f"  {part.name}/{task.name}: {row['status']}: {row['reason'][:300]}", flush=True)
        if row["status"] not in (SKIPPED, NO_TIME) and time.monotonic() >= self._next_save:
            self.save()

    def part_ended(self, part: Part, count: int, seconds: float) -> None:
        counts = Counter(row["status"] for row in self.rows[-count:])
        listed = ", ".join(f"{number} {status}" for status, number in counts.items())
        print(f"{part.name}: {listed} in {seconds:.0f} s", flush=True)
        self.save()

    def document(self, finished: bool) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "command": shlex.join(getattr(sys, "orig_argv", sys.argv)[1:]),
            "date": self._date,
            "dry_run": self.options.dry_run,
            "finished": finished,
            "seconds": round(time.monotonic() - self._started, 1),
            "targets": targets.verdicts(self.rows) if finished else [],
            "rows": self.rows,
        }

    def save(self, finished: bool = False) -> None:
        started = time.monotonic()
        text = json.dumps(_finite(self.document(finished)), indent=1)
        write_atomically(self.options.out / "results.json", text.encode())
        self._next_save = started + 20 * (time.monotonic() - started)  # a twentieth of the time, at most


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
