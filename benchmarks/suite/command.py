"""A run, from the probes to the report. results.json is rewritten as the rows come."""

import datetime
import json
import shlex
import signal
import sys
import time
from collections.abc import Sequence

from trt_converters import Error
from trt_converters._cuda.cache import write_atomically
from trt_converters._selftest import probes
from trt_converters._selftest.supervisor import Supervisor
from trt_converters._selftest.tasks import FAILURES, Part, Row, Task, matching

from . import peers, plot, report, targets
from .options import Options

FORMAT_VERSION = 1
_SECONDS_BETWEEN_SAVES = 2


class _Results:
    def __init__(self, options: Options) -> None:
        self._path, self._started, self._saved = options.out / "results.json", time.monotonic(), 0.0
        self.document: Row = {
            "version": FORMAT_VERSION,
            "command": shlex.join(sys.orig_argv[1:]),
            "date": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            "dry_run": options.dry_run,
            "finished": False,
            "targets": [],
            "rows": [],
        }

    def add(self, row: Row) -> None:
        self.document["rows"].append(row)
        if row["status"] in FAILURES:
            print(f"{row['part']}/{row['name']}: {row['status']}: {row['reason'][:300]}", flush=True)
        if time.monotonic() > self._saved + _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        self._saved = time.monotonic()
        self.document["seconds"] = round(self._saved - self._started, 1)
        write_atomically(self._path, json.dumps(self.document, indent=1).encode())


def run(options: Options, parts: Sequence[Part]) -> tuple[bool, bool]:
    """Whether anything failed, and whether there was a GPU."""
    try:
        parts = matching(parts, options.only)
    except Error as error:
        raise SystemExit(str(error)) from None
    needed = {need for part in parts for task in part.tasks for need in task.needs}
    libraries = [Task(name, peers.probe, (name,), ("gpu",)) for name in peers.LIBRARIES if name in needed]
    results = _Results(options)
    document = results.document
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Supervisor(options.seconds, options.jobs, results.add) as supervisor:
            probes.examine(supervisor, *libraries)
            supervisor.run(parts)
        document.update(finished=True, targets=targets.verdicts(document["rows"]))
    except KeyboardInterrupt:
        results.add({"part": "report", "name": "run", "status": "error", "reason": "it was interrupted"})
    finally:
        signal.signal(signal.SIGTERM, before)
        results.save()
    text = report.render(document)
    (options.out / "report.md").write_text(text, encoding="utf-8")
    print(f"{text}\nAll of it is in {options.out}.", flush=True)
    plot.draw(document["rows"], options.out / "plot.png")
    return any(row["status"] in FAILURES for row in document["rows"]), supervisor.has("gpu")
