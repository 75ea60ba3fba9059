"""Whatever a task does, the run goes on, and the results say what happened."""

from pathlib import Path

import pytest

from benchmarks.suite import command, probes
from benchmarks.suite.tasks import Options, Part, Task
from tests.benchmarks import misbehaving as does


@pytest.fixture
def run(tmp_path, results, monkeypatch):
    def run(*parts, found=(), **options):
        monkeypatch.setattr(probes, "stages", lambda needs: [list(found)])
        report = command.run(Options(out=tmp_path, **options), parts)
        document = results()
        return report, document, {row["name"]: row for row in document["rows"]}

    return run


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(")")[2].split()[0] != "Z"


def test_goes_on_past_every_kind_of_failure(run, tmp_path):
    tasks = [Task(f.__name__, f) for f in (does.fine, does.raises, does.skips)]
    tasks += [Task("warm", does.fine), Task("hangs", does.hangs_with_the_gil, seconds=1)]
    tasks += [Task("aborts", does.aborts), Task("exits", does.exits), Task("after", does.fine)]
    tasks += [Task("freezes", does.freezes, seconds=1)]
    report, document, rows = run(
        Part("first", tasks), Part("second", [Task("reads", does.reads_the_results)])
    )

    assert {
        name: (row["status"], row.get("reason")) for name, row in rows.items() if row["part"] == "first"
    } == {
        "fine": ("ok", None),
        "raises": ("error", "KeyError: 'a typo'"),
        "skips": ("skipped", "there is no such peer"),
        "warm": ("ok", None),
        "hangs": ("hung", "it had not ended after 1 s"),
        "aborts": ("crashed", "its process was ended by signal 6 (Aborted)"),
        "exits": ("crashed", "its process exited with 3"),
        "after": ("ok", None),
        "freezes": ("hung", "it had not ended after 1 s"),
    }
    assert "in raises" in rows["raises"]["output"]
    assert "in hangs_with_the_gil" in rows["hangs"]["output"]
    assert "last words" in rows["aborts"]["output"]
    assert rows["fine"]["pid"] == rows["warm"]["pid"] != rows["after"]["pid"]
    assert not any(map(is_running, [(tmp_path / "child").read_text(), rows["after"]["pid"]]))
    assert (rows["reads"]["seen"], rows["reads"]["finished"]) == ([task.name for task in tasks], False)
    assert report.failed and document["finished"]
    assert "| first/aborts " in (tmp_path / "report.md").read_text()


def test_a_probe_that_crashes_rules_out_only_what_needs_it(run):
    tasks = [Task("needy", does.fine, needs=("good", "bad")), Task("content", does.fine, needs=("good",))]
    tasks.append(Task("fresh", does.fine, fresh=True))
    _, _, rows = run(Part("part", tasks), found=[Task("bad", does.aborts), Task("good", does.fine)])
    assert rows["needy"]["status"] == "skipped"
    assert rows["needy"]["reason"] == "needs bad: its process was ended by signal 6 (Aborted)"
    assert rows["content"]["pid"] == rows["good"]["pid"] != rows["fresh"]["pid"]


def test_a_slow_part_leaves_the_later_ones_their_share_and_then_gets_the_rest(run):
    slow = Part("slow", [Task(f"slow {i}", does.slow, (0.5,)) for i in range(100)], share=1)
    report, document, rows = run(slow, Part("late", [Task("late", does.fine)], share=50), seconds=8)
    order = [row["name"] for row in document["rows"] if row["status"] == "ok"]
    assert order[:3] == ["slow 0", "late", "slow 1"]
    assert (rows["slow 99"]["status"], rows["slow 99"]["reason"]) == (
        "out of time",
        "the run's time was used up",
    )
    assert not report.failed


def test_the_deadline_cuts_a_task_short(run):
    _, _, rows = run(Part("part", [Task("long", does.slow, (600,), seconds=900)]), seconds=2)
    assert rows["long"]["status"] == "out of time"


def test_only_a_parallel_part_runs_in_parallel(run):
    parts = [
        Part(p, [Task(f"{p}{i}", does.fine) for i in range(4)], parallel=p == "wide") for p in ("wide", "one")
    ]
    _, _, rows = run(*parts, jobs=2)
    assert [len({rows[f"{p}{i}"]["pid"] for i in range(4)}) for p in ("wide", "one")] == [2, 1]


def test_a_stopped_run_keeps_its_results(run, tmp_path):
    tasks = [Task("before", does.fine), Task("stops", does.stops_the_run), Task("never", does.fine)]
    report, document, rows = run(Part("part", tasks))
    assert [rows[task.name]["status"] for task in tasks] == ["ok", "out of time", "out of time"]
    assert report.failed and not document["finished"]
    assert not is_running(rows["before"]["pid"])
    assert "interrupted" in (tmp_path / "report.md").read_text()
