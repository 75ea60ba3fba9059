"""Verdicts, tables and the plot, on made-up figures."""

import itertools

import pytest

from benchmarks.suite import library_checks, plot, speed, tables, targets
from benchmarks.suite.tasks import Options
from benchmarks.suite.workloads import CONTENDERS, GB, KB, MB

SECONDS = {"kernel": 1e-4, "layers": 3e-4, "torch": 2.5e-4, "torch.compile": 1.1e-4, "cupy": 4e-4}


def made_up(part, task, seconds):
    timing = {
        "seconds": seconds,
        "spread": 0.02,
        "rate": 0.95e8 / seconds,
        "copy_rate": 1e12,
        "host_bound": False,
    }
    return {"part": part, "name": task.name, **task.labels, "status": "ok", "timing": timing}


@pytest.fixture
def rows():
    timed = speed.tasks(Options(), [KB, 256 * MB, GB], CONTENDERS)
    tuned = speed.tuning_parts(Options(), 1)[1].tasks
    made = [{"part": "machine", "name": "gpu", "status": "ok", "device": "made-up"}]
    made += [made_up("speed", task, SECONDS[task.labels["contender"]]) for task in timed]
    made += [
        made_up("launch", task, 6e-6 * task.labels["launches"]) for task in library_checks.launch_tasks()
    ]
    made += [
        made_up("tuning", task, 1e-4 + 1e-9 * task.labels["block"] * task.labels["unroll"]) for task in tuned
    ]
    return {row["name"]: row for row in made}


def verdicts(rows):
    return {row["target"]: row["verdict"] for row in targets.verdicts(list(rows.values()))}


def other_than_met(rows):
    return {target: verdict for target, verdict in verdicts(rows).items() if verdict != "met"}


def test_all_eleven_targets_can_be_met(rows):
    rows["and int32/1KB/kernel"]["timing"].update(seconds=1, rate=1)  # below 256 MB nothing is asked
    assert list(verdicts(rows).values()) == ["met"] * 11


@pytest.mark.parametrize(
    ("name", "change", "target"),
    [
        ("add row float16/1GB/kernel", {"rate": 0.899e12}, "elementwise: share of the copy rate"),
        ("linspace float32/256MB/cupy", {"seconds": 0.99e-4}, "linspace: times the best peer"),
        ("pad reflect float32/1GB/torch", {"seconds": 1.29e-4}, "pad: times PyTorch eager"),
        ("quantize rows float16/256MB/torch", {"seconds": 1.99e-4}, "dynamic_quant: times PyTorch eager"),
        ("torch/and int32/1KB", {"seconds": 10.1e-6}, "host time a launch, µs"),
    ],
)
def test_one_figure_short_misses_its_target(rows, name, change, target):
    rows[name]["timing"].update(change)
    assert other_than_met(rows) == {target: "missed"}


def test_a_target_is_not_met_without_one_of_its_peers(rows):
    del rows["pad constant float32/1GB/torch.compile"]["timing"]
    del rows["linspace float32/1GB/cupy"]
    assert other_than_met(rows) == {
        f"{family}: times the best peer": "incomplete" for family in ("pad", "linspace")
    }


def test_nothing_timed_is_not_run(rows):
    for row in rows.values():
        row.pop("timing", None)
    assert set(verdicts(rows).values()) == {"not run"}


def cells(text, *start):
    lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return next(line[len(start) :] for line in lines if tuple(line[: len(start)]) == start)


def test_tables(rows):
    rows["and int32/1GB/torch"]["timing"]["host_bound"] = True
    for name, status in [("and int32/1GB/layers", "wrong"), ("and int32/1GB/cupy", "skipped")]:
        rows[name].update(status=status, reason="a | b\nc")
        del rows[name]["timing"]
    listed = list(rows.values())
    listed.append({"part": "minilm", "name": "n", "status": "ok", "model": "int8", "shape": "8x128"})
    listed[-1].update(relative_error=0.031, timing={"seconds": 5e-4})
    document = {"command": "c", "date": "d", "seconds": 1, "dry_run": False, "rows": listed}
    text = tables.render({**document, "targets": targets.verdicts(listed)})
    assert cells(text, "and int32", "1GB") == [
        "1000",
        "95% ± 1%",
        "100.0",
        "wrong",
        "250.0*",
        "110.0",
        "not run",
    ]
    assert cells(text, "quantize mnn float32", "256KB", "2") == ["12.0"] * 3
    assert cells(text, "8x128", "int8") == ["500.0", "0.031"]
    assert cells(text.partition("## Tuning")[2], "and int32") == [
        "256 x 4: 94.0%",
        "128 x 1: 94.9%",
        "1024 x 8: 87.8%",
    ]
    assert "a \\| b c" in text and "set for an H100, and this is made-up" in text
    brief = tables.render({**document, "targets": []}, brief=True)
    assert "| 256MB" in brief and "| 1GB" not in brief


def test_the_plot_has_a_line_for_each_contender(rows, tmp_path, monkeypatch):
    figures = pytest.importorskip("matplotlib.figure")
    drawn, save = [], figures.Figure.savefig
    monkeypatch.setattr(figures.Figure, "savefig", lambda f, *a, **k: (drawn.append(f), save(f, *a, **k)))
    plot.draw(Options(out=tmp_path, found={"gpu": rows["gpu"]}), list(rows.values()))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    lines = {axes.get_title(): axes.lines for axes in drawn[0].axes}
    assert (len(lines["and int32"]), len(lines["multiply float64"])) == (6, 5)
    copy, kernel = itertools.islice(lines["and int32"], 2)
    assert list(kernel.get_xdata()) == [KB, 256 * MB, GB]
    assert (copy.get_ydata()[0], kernel.get_ydata()[0]) == pytest.approx((1000, 950))
