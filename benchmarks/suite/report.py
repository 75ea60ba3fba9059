"""The content of a results.json as Markdown tables."""

from collections import Counter
from collections.abc import Iterable, Sequence

from trt_converters._selftest.tasks import FAILURES, NO_TIME, OK, PROBES, SKIPPED, Row

from . import targets
from .options import size_name
from .workloads import CONTENDERS

DRY_RUN = "DRY RUN on the CPU. Nothing here ran on a GPU, and no kernel or engine was timed."
_NOT_FACTS = ("part", "name", "status", "output")


def _table(title: str, header: Sequence[str], lines: Iterable[Sequence[object]], note: str = "") -> str:
    cells = [[" ".join(str(cell).replace("|", "\\|").split()) for cell in line] for line in lines]
    body = "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *cells))
    return "\n\n".join(filter(None, [f"## {title}", note, body])) if cells else ""


def _of(rows: Sequence[Row], part: str, key: str = "status") -> list[Row]:
    return [row for row in rows if row["part"] == part and key in row]


def _microseconds(row: Row | None) -> str:
    if row is None:
        return "-"
    if "timing" not in row:
        return row["status"] if row["status"] in FAILURES else targets.NOT_RUN
    return f"{row['timing']['seconds'] * 1e6:.1f}{'*' * row['timing'].get('host_bound', False)}"


def _machine(rows: Sequence[Row]) -> str:
    def facts(row: Row) -> str:
        return ", ".join(f"{key} {value}" for key, value in row.items() if key not in _NOT_FACTS) or "works"

    return _table(
        "Machine", ["", "found"], [(x["name"], x.get("reason") or facts(x)) for x in _of(rows, PROBES)]
    )


def _speed(rows: Sequence[Row]) -> str:
    lines = []
    for (name, size), group in sorted(targets.side_by_side(rows).items()):
        if timed := [row["timing"] for row in group.values() if "timing" in row]:
            ours = group.get("kernel", {}).get("timing")
            share = f"{ours['rate'] / ours['copy_rate']:.0%} ± {ours['spread'] / 2:.0%}" if ours else "-"
            copy = f"{(ours or timed[0])['copy_rate'] / 1e9:.0f}"
            lines.append(
                (name, size_name(size), copy, share, *(_microseconds(group.get(c)) for c in CONTENDERS))
            )
    note = "Microseconds a call. With a *, the GPU may have waited for the host between launches."
    return _table("Speed", ["workload", "size", "copy, GB/s", "kernel's share", *CONTENDERS], lines, note)


def _tuning(rows: Sequence[Row]) -> str:
    def describe(candidate: Row) -> str:
        return (
            "{block} x {unroll} {variant}".format(**candidate).strip() + f": {candidate['seconds'] * 1e6:.1f}"
        )

    lines = []
    for row in _of(rows, "tuning", "candidates"):
        if timed := sorted((x for x in row["candidates"] if "seconds" in x), key=lambda x: x["seconds"]):
            before = next((describe(x) for x in timed if x["default"]), "-")
            lines.append((row["name"], before, describe(timed[0]), describe(timed[-1])))
    return _table(
        "Tuning", ["workload", "before", "best", "worst"], lines, "Block x unrolling, and microseconds."
    )


def _outcomes(rows: Sequence[Row]) -> list[str]:
    statuses, rows = (OK, *FAILURES, SKIPPED, NO_TIME), [row for row in rows if row["part"] != PROBES]
    counts = Counter((row["part"], row["status"]) for row in rows)
    totals = [
        (
            part,
            *(counts[part, status] for status in statuses),
            sum(x["values"] for x in _of(rows, part, "values")),
        )
        for part in dict.fromkeys(part for part, _ in counts)
    ]
    failures = [
        (x["part"], x["name"], x["status"], x["reason"][:200]) for x in rows if x["status"] in FAILURES
    ]
    left_out = Counter((x["part"], x["reason"][:300]) for x in rows if x["status"] in (SKIPPED, NO_TIME))
    return [
        _table("Failures", ["part", "task", "status", "reason"], failures),
        _table("Not run", ["part", "reason", "tasks"], [(*key, number) for key, number in left_out.items()]),
        _table("Tasks", ["part", *statuses, "values compared"], totals),
    ]


def _targets(document: Row) -> str:
    lines = [
        (
            row["target"],
            f"{'under' if row['at_most'] else 'at least'} {row['bar']:.3g}",
            f"{row['worst']:.3f} at {row['at']}" if "worst" in row else "-",
            row["verdict"],
        )
        for row in document["targets"]
    ]
    return _table("Targets", ["target", "bar", "worst figure", "verdict"], lines, "They are set for an H100.")


def render(document: Row) -> str:
    rows, warning = document["rows"], DRY_RUN * document["dry_run"]
    builds = [
        (x["name"], x["layers"], x["kernels"], f"{x['build_seconds']:.2f}")
        for x in _of(rows, "builds", "layers")
    ]
    liberties = [
        (x["tensorrt_may"], x["tensorrt_does"], x["status"])
        for x in _of(rows, "assumptions", "tensorrt_does")
    ]
    models = [
        (x["name"], _microseconds(x), f"{x['relative_error']:.2g}")
        for x in _of(rows, "minilm", "relative_error")
    ]
    calls = [(x["name"], _microseconds(x)) for x in _of(rows, "launch", "timing")]
    sections = [
        f"# `python {document['command']}`\n\n{document['date']}, {document['seconds']:.0f} s.",
        warning,
        _machine(rows),
        _table("Builds", ["op", "layers", "fused kernels", "seconds"], builds),
        _table("Assumptions", ["TensorRT may", "it does", "the lowerings"], liberties),
        _table("MiniLM", ["engine", "µs", "relative error against onnxruntime"], models),
        _tuning(rows),
        _speed(rows),
        _table("Host time", ["call, with out=", "µs"], calls),
        *_outcomes(rows),
        _targets(document),
        warning,
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
