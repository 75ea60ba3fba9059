"""What the two commands share: their options, and a run from the probes to the report."""

import argparse
import dataclasses
import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from . import plot, probes, tables
from .report import PROBES, Report
from .supervisor import Supervisor
from .tasks import ERROR, Options, Part, Task
from .worker import perform

_MOST_JOBS = 16


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def parser(name: str, description: str | None, seconds: float) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(name, description=description)
    add = made.add_argument
    add("--out", type=Path, default=Options.out, help="the folder for results (default: %(default)s)")
    add(
        "--only",
        type=_pattern,
        default="",
        help="run the tasks whose PART/NAME holds this regular expression",
    )
    add("--seconds", type=count, default=seconds, help="end within this time (default: %(default)s)")
    add("--jobs", type=count, default=min(os.cpu_count() or 1, _MOST_JOBS), help="processes for the checks")
    add("--minilm", type=Path, help="a folder with MiniLM's model_quantized.onnx and model.onnx")
    add("--dry-run", action="store_true", help="rehearse on the CPU, at small sizes; no timing is kept")
    return made


def parse(made: argparse.ArgumentParser, arguments: Sequence[str] | None) -> Options:
    given = vars(made.parse_args(arguments))
    options = Options(**{f.name: given[f.name] for f in dataclasses.fields(Options) if f.name in given})
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        made.error(f"--out {options.out} cannot be made a folder: {error.strerror}")
    return options


def _chosen(options: Options, parts: Sequence[Part]) -> list[Part]:
    """A task that is listed twice, as happens at a dry run's sizes, runs once."""
    seen: set[str] = set()
    chosen = []
    for part in parts:
        named = {f"{part.name}/{task.name}": task for task in part.tasks}
        tasks = [task for name, task in named.items() if name not in seen and re.search(options.only, name)]
        seen.update(named)
        chosen.append(dataclasses.replace(part, tasks=tasks))
    if not any(part.tasks for part in chosen):
        names = ", ".join(dict.fromkeys(part.name for part in parts))
        raise SystemExit(f"--only {options.only!r} matches no PART/NAME. The parts are {names}.")
    return chosen


def run(options: Options, parts: Sequence[Part]) -> Report:
    parts = _chosen(options, parts)
    needs = {need for part in parts for task in part.tasks for need in task.needs}
    report = Report(options)
    supervisor = Supervisor(options, report)
    (options.out / plot.FILE).unlink(missing_ok=True)
    (options.out / tables.FILE).unlink(missing_ok=True)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    finished = False
    try:
        for stage in probes.stages(needs):
            supervisor.run([Part(PROBES, stage, parallel=True)])
        supervisor.run(parts)
        finished = True
    except KeyboardInterrupt:
        report.add(Part("report", []), Task("run", dict), {"status": ERROR, "reason": "it was interrupted"})
    finally:
        signal.signal(signal.SIGTERM, before)
        supervisor.close()
        report.save()
    _write(report, finished)
    return report


def _write(report: Report, finished: bool) -> None:
    drawing = Task(plot.FILE, plot.draw, (report.rows,))
    report.add(Part("report", []), drawing, perform(drawing, report.options))
    report.save(finished)
    document = report.document(finished)
    (report.options.out / tables.FILE).write_text(tables.render(document), encoding="utf-8")
    print(f"\n{tables.render(document, brief=True)}\nAll of it is in {report.options.out}.", flush=True)
