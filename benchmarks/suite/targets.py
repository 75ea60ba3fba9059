"""The speed targets, and whether a run met them."""

from collections.abc import Iterator, Sequence

from .tasks import Row
from .workloads import MB, WORKLOADS

GPU = "H100"
PEERS = ("torch", "torch.compile", "cupy")
MET, MISSED, INCOMPLETE, NOT_RUN = "met", "missed", "incomplete", "not run"
_LEAST_SIZE = 256 * MB
_SHARE_OF_COPY = 0.9
_TIMES_EAGER = {"pad": 1.3, "dynamic_quant": 2.0}
_LAUNCH_MICROSECONDS = 10


def side_by_side(rows: Sequence[Row]) -> dict[tuple[str, int], dict[str, Row]]:
    """The speed rows by workload and size, and then by contender."""
    groups: dict[tuple[str, int], dict[str, Row]] = {}
    for row in rows:
        if row["part"] == "speed":
            groups.setdefault((row["workload"], row["size"]), {})[row["contender"]] = row
    return groups


def _speed_figures(group: dict[str, Row]) -> Iterator[tuple[str, float, float | None, bool]]:
    """Each target, its bar, the figure, and whether everything that the figure rests on was timed."""
    first = next(iter(group.values()))
    family = first["family"]
    times = {name: row["timing"]["seconds"] for name, row in group.items() if "timing" in row}
    ours = group.get("kernel", {}).get("timing")
    share = ours and ours["rate"] / ours["copy_rate"]
    yield f"{family}: share of the copy rate", _SHARE_OF_COPY, share, True
    peers = [times[name] for name in PEERS if name in times]
    lead = min(peers) / ours["seconds"] if ours and peers else None
    applicable = [name for name in PEERS if name in WORKLOADS[first["workload"]].contenders]
    yield f"{family}: times the best peer", 1.0, lead, all(name in times for name in applicable)
    if family in _TIMES_EAGER:
        lead = times["torch"] / ours["seconds"] if ours and "torch" in times else None
        yield f"{family}: times PyTorch eager", _TIMES_EAGER[family], lead, True


def _judge(target: str, bar: float, figures: list[tuple[float | None, bool, str]], most: bool = False) -> Row:
    """The worst figure decides. A target is met only if nothing that it covers is missing."""
    row: Row = {"target": target, "bar": bar, "at_most": most, "verdict": NOT_RUN}
    taken = [(figure, where) for figure, _, where in figures if figure is not None]
    if taken:
        worst, where = max(taken) if most else min(taken)
        whole = all(figure is not None and complete for figure, complete, _ in figures)
        passed = worst < bar if most else worst >= bar
        row.update(worst=worst, at=where, verdict=MISSED if not passed else MET if whole else INCOMPLETE)
    return row


def verdicts(rows: Sequence[Row]) -> list[Row]:
    found: dict[tuple[str, float], list[tuple[float | None, bool, str]]] = {}
    for (_, size), group in side_by_side(rows).items():
        if size >= _LEAST_SIZE:
            where = next(iter(group.values()))["name"].rpartition("/")[0]
            for target, bar, figure, complete in _speed_figures(group):
                found.setdefault((target, bar), []).append((figure, complete, where))
    judged = [_judge(target, bar, figures) for (target, bar), figures in found.items()]
    launches = [
        (row["timing"]["seconds"] * 1e6 / row["launches"] if "timing" in row else None, True, row["name"])
        for row in rows
        if row["part"] == "launch"
    ]
    if launches:
        judged.append(_judge("host time a launch, µs", _LAUNCH_MICROSECONDS, launches, most=True))
    return judged
