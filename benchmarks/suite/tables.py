"""A run's results as Markdown tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trt_converters._cuda.program import Tuning

from . import targets
from .tasks import FAILURES, NO_TIME, OK, SKIPPED, Row
from .workloads import CONTENDERS, MB, size_name

FILE = "report.md"
DRY_RUN = "DRY RUN on the CPU. Nothing here ran on a GPU, and no timing of a kernel or an engine was kept."
_BRIEF_FAILURES = 12
_BUILD_COLUMNS = ("uint8", "int32", "int64", "float32")


def _table(
    title: str, header: Sequence[str], lines: Iterable[Sequence[Any]], note: str = ""
) -> Iterator[str]:
    cells = [[" ".join(str(cell).replace("|", "\\|").split()) for cell in line] for line in lines]
    if not cells:
        return
    widths = [max(min(len(cell), 40) for cell in column) for column in zip(header, *cells, strict=True)]
    rule = ["-" * max(width, 3) for width in widths]
    body = [f"| {' | '.join(map(str.ljust, line, map(len, rule)))} |" for line in (header, rule, *cells)]
    yield "\n\n".join(filter(None, [f"## {title}", note, "\n".join(body)]))


def _of(rows: Sequence[Row], part: str) -> list[Row]:
    return [row for row in rows if row["part"] == part]


def _microseconds(row: Row | None) -> str:
    if row is None:
        return "-"
    if "timing" not in row:
        return row["status"] if row["status"] in FAILURES else targets.NOT_RUN
    return f"{row['timing']['seconds'] * 1e6:.1f}{'*' * row['timing'].get('host_bound', False)}"


def _machine(rows: Sequence[Row]) -> Iterator[str]:
    def found(row: Row) -> str:
        hidden = (
            "part",
            "name",
            "status",
            "output",
            "values",
            "wrong",
            "off_by_one",
            "at_subnormals",
            "quantized",
        )
        facts = ", ".join(f"{key} {value}" for key, value in row.items() if key not in hidden)
        return (facts or "works") if row["status"] == OK else f"{row['status']}: {row['reason']}"

    return _table("Machine", ["", "found"], [(row["name"], found(row)) for row in _of(rows, "machine")])


def _outcomes(rows: Sequence[Row]) -> Iterator[str]:
    statuses = (OK, *FAILURES, SKIPPED, NO_TIME)
    counts = Counter((row["part"], row["status"]) for row in rows if row["part"] not in ("machine", "report"))
    parts = dict.fromkeys(part for part, _ in counts)
    yield from _table("Tasks", ["part", *statuses], [(p, *(counts[p, s] for s in statuses)) for p in parts])
    keys = ("values", "wrong", "at_subnormals", "quantized", "off_by_one")
    sums = [
        (p, *(sum(row.get(key, 0) for row in _of(rows, p)) for key in keys))
        for p in ("kernels", "engines", "plugins")
    ]
    header = ["part", "values", "wrong", "of them at subnormals", "quantised values", "of them off by one"]
    yield from _table("Values compared", header, [line for line in sums if line[1]])


def _problems(rows: Sequence[Row], brief: bool) -> Iterator[str]:
    rows = [row for row in rows if row["part"] != "machine"]
    failures = [row for row in rows if row["status"] in FAILURES]
    shown = failures[:_BRIEF_FAILURES] if brief else failures
    lines = [(f"{row['part']}/{row['name']}", row["status"], row["reason"][:200]) for row in shown]
    note = f"The first {len(shown)} of {len(failures)}." * (len(shown) < len(failures))
    yield from _table("Failures", ["task", "status", "reason"], lines, note)
    left_out: dict[str, Counter[str]] = {}
    for row in rows:
        if row["status"] in (SKIPPED, NO_TIME):
            left_out.setdefault(row["reason"][:200], Counter())[row["part"]] += 1
    lines = [(", ".join(f"{p} {n}" for p, n in parts.items()), why) for why, parts in left_out.items()]
    yield from _table("Not run", ["tasks", "reason"], lines)


def _speed(rows: Sequence[Row], brief: bool) -> Iterator[str]:
    lines = []
    for (name, size), group in sorted(targets.side_by_side(rows).items()):
        timed = [row["timing"] for row in group.values() if "timing" in row]
        if timed and (size == 256 * MB or not brief):
            ours = group.get("kernel", {}).get("timing")
            share = f"{ours['rate'] / ours['copy_rate']:.0%} ± {ours['spread'] / 2:.0%}" if ours else "-"
            copy = f"{(ours or timed[0])['copy_rate'] / 1e9:.0f}"
            lines.append(
                (name, size_name(size), copy, share, *(_microseconds(group.get(c)) for c in CONTENDERS))
            )
    note = "Microseconds a call. With a *, the GPU may have waited for the host between launches."
    return _table("Speed", ["workload", "size", "copy, GB/s", "kernel's share", *CONTENDERS], lines, note)


def _launch(rows: Sequence[Row]) -> Iterator[str]:
    calls: dict[tuple[Any, ...], dict[str, Row]] = {}
    for row in _of(rows, "launch"):
        calls.setdefault((row["workload"], size_name(row["size"]), row["launches"]), {})[row["library"]] = row
    names = list(dict.fromkeys(name for group in calls.values() for name in group))
    lines = [
        (*call, *(_microseconds(group.get(name)) for name in names))
        for call, group in calls.items()
        if any("timing" in row for row in group.values())
    ]
    return _table(
        "Host time", ["workload", "size", "launches", *names], lines, "Microseconds a call, with out=."
    )


def _tuning(rows: Sequence[Row]) -> Iterator[str]:
    def describe(row: Row | None) -> str:
        if row is None:
            return targets.NOT_RUN
        return f"{row['block']} x {row['unroll']}: {row['timing']['rate'] / row['timing']['copy_rate']:.1%}"

    groups: dict[str, dict[Tuning, Row]] = {}
    for row in _of(rows, "tuning"):
        if "timing" in row:
            groups.setdefault(row["workload"], {})[Tuning(row["block"], row["unroll"])] = row
    lines = []
    for name, group in groups.items():
        ranked = sorted(group.values(), key=lambda row: row["timing"]["seconds"])
        lines.append((name, describe(group.get(Tuning())), describe(ranked[0]), describe(ranked[-1])))
    note = "Block size x unrolling, and the share of the copy rate."
    return _table("Tuning", ["workload", "default", "best", "worst"], lines, note)


def _minilm(rows: Sequence[Row]) -> Iterator[str]:
    ran = [row for row in _of(rows, "minilm") if "relative_error" in row]
    lines = [(row["shape"], row["model"], _microseconds(row), f"{row['relative_error']:.2g}") for row in ran]
    yield from _table("MiniLM engines", ["shape", "model", "µs", "relative error against onnxruntime"], lines)
    header = ["model", "rewrite, s", "peak memory, MB", "file growth", "kernels", "int8 GEMMs", "build, s"]
    built = [
        (
            row["name"],
            f"{row['rewrite_seconds']:.2f}",
            row["peak_bytes"] // MB,
            f"{row['rewritten_bytes'] / row['file_bytes'] - 1:.1%}",
            row["kernels"],
            row["int8_gemms"],
            f"{row['build_seconds']:.1f}",
        )
        for row in _of(rows, "models")
        if row["status"] == OK
    ]
    yield from _table("MiniLM builds", header, built)


def _builds(rows: Sequence[Row], brief: bool) -> Iterator[str]:
    built = [row for row in _of(rows, "builds") if row["status"] == OK]
    cells = {
        (r["op"], r["dtype"]): f"{r['layers']} / {r['kernels']} / {r['build_seconds']:.2f}" for r in built
    }
    dtypes = list(dict.fromkeys(dtype for _, dtype in cells))
    if brief and len(dtypes) > len(_BUILD_COLUMNS):
        dtypes = [dtype for dtype in _BUILD_COLUMNS if dtype in dtypes]
    lines = [(op, *(cells.get((op, d), "-") for d in dtypes)) for op in sorted({op for op, _ in cells})]
    return _table("Builds", ["op", *dtypes], lines, "Layers / fused kernels / seconds to build.")


def _targets(document: dict[str, Any]) -> Iterator[str]:
    gpu = next((row["device"] for row in _of(document["rows"], "machine") if "device" in row), None)
    elsewhere = gpu and targets.GPU not in gpu and not document["dry_run"]
    lines = [
        (
            row["target"],
            f"{'under' if row['at_most'] else 'at least'} {row['bar']:g}",
            f"{row['worst']:.3f} at {row['at']}" if "worst" in row else "-",
            row["verdict"],
        )
        for row in document["targets"]
    ]
    note = f"The targets are set for an {targets.GPU}, and this is {gpu}." if elsewhere else ""
    return _table("Targets", ["target", "bar", "worst figure", "verdict"], lines, note)


def render(document: dict[str, Any], brief: bool = False) -> str:
    """`brief` is for a terminal: it keeps one size, four dtypes and the first failures."""
    rows, warning = document["rows"], [DRY_RUN] * document["dry_run"]
    sections = [
        f"# `python {document['command']}`\n\n{document['date']}, {document['seconds']:.0f} s.",
        *warning,
        *_machine(rows),
        *_builds(rows, brief),
        *_minilm(rows),
        *_speed(rows, brief),
        *_launch(rows),
        *_tuning(rows),
        *_problems(rows, brief),
        *_outcomes(rows),
        *_targets(document),
        *warning,
    ]
    return "\n\n".join(sections) + "\n"
