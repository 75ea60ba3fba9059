"""The workloads, the peers' expressions, and the timer. No test looks at how long anything really took."""

import dataclasses
import math

import numpy as np
import pytest

from benchmarks.suite import kernel_checks, library_checks, machine, speed, timing
from benchmarks.suite.bench import Bench
from benchmarks.suite.tasks import Skip
from benchmarks.suite.workloads import GB, HUGE, KB, MB, SWEEP, WORKLOADS, full_shape, parse_size, size_name
from trt_converters._cuda.program import Settings, Tuning


@pytest.mark.parametrize("contender", ["kernel", "layers", "torch", "cupy"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_contender_computes_the_reference(dry, name, contender):
    if contender == "torch":
        pytest.importorskip("torch")
    if contender not in WORKLOADS[name].contenders:
        assert not [task for task in speed.tasks(dry, [KB], [contender]) if task.labels["workload"] == name]
        return
    row = speed.measure(dry, name, KB, contender, {})
    assert "status" not in row, row
    assert row["values"] >= 128 and row["sets"] > 1 and row["timing"]["rate"] > 0


@pytest.mark.parametrize("name", ["quantize mnn float32", "linspace float32"])
def test_torch_compile_computes_the_reference(dry, name):
    pytest.importorskip("torch")
    assert "timing" in speed.measure(dry, name, KB, "torch.compile", {})


@pytest.mark.parametrize("peer", ["torch", "cupy"])
@pytest.mark.parametrize("name", [name for name in WORKLOADS if "quantize" in name])
def test_no_size_has_a_zero_point_that_a_peer_rounds_the_other_way(dry, name, peer):
    """From 16 MB on, the tile and so the range stay the same."""
    if peer == "torch":
        pytest.importorskip("torch")
    for size in (size for size in SWEEP if size <= 4 * MB):
        bench = Bench(machine.get(dry), WORKLOADS[name], size, rotate=False)
        entry = speed._peer(dry, bench, peer)
        entry.calls[0]()
        assert "status" not in bench.check(entry.results(), exact=False)


def test_sizes_are_what_they_say():
    assert [size_name(size) for size in (SWEEP[0], SWEEP[-1])] == ["1KB", "1GB"]
    assert [parse_size(size_name(size)) for size in SWEEP] == SWEEP
    for workload in WORKLOADS.values():
        for size in (KB, GB):
            case, rows = workload.case(size)
            x = case.arguments[0]
            elements = case.arguments[2] if case.op == "linspace" else math.prod(full_shape(x, rows))
            assert elements * workload.dtype.itemsize == size


def test_the_huge_checks_are_huge(dry):
    tasks = kernel_checks.tasks(dataclasses.replace(dry, dry_run=False))[-len(HUGE) :]
    for name, size in (task.arguments for task in tasks):
        case, rows = HUGE[name].case(size)
        assert math.prod(full_shape(case.arguments[0], rows)) > 2**31


@pytest.mark.parametrize(
    ("name", "bytes_an_element", "extra"),
    [("quantize mnn float32", 9, 8), ("and int32", 12, 0), ("linspace float32", 4, 8)],
)
def test_bytes_moved(dry, name, bytes_an_element, extra):
    assert Bench(machine.get(dry), WORKLOADS[name], 64 * KB).bytes_moved == 16 * KB * bytes_an_element + extra


def test_the_check_reads_every_repeat_of_the_tile(dry):
    bench = Bench(machine.get(dry), WORKLOADS["and int32"], 10 * MB, rotate=False)
    a, b = (buffer.on_host() for buffer in bench.inputs[0].values())
    (out,) = outputs = bench.outputs()
    assert len(a) > 2 * len(bench.case.arguments[0])
    out.on_host()[...] = a & b
    assert bench.check(outputs) == {"values": a.size, "inexact": 0}
    out.on_host()[-1, -1] += 1
    assert f"element {a.size - 1} is" in bench.check(outputs, exact=False)["reason"]


def test_a_peer_may_be_off_by_one_and_the_kernel_may_not(dry):
    bench = Bench(machine.get(dry), WORKLOADS["quantize mnn float32"], KB, rotate=False)
    outputs = bench.outputs()
    bench.kernel(bench.inputs[0], outputs)()
    outputs[0].on_host()[0, 0] += 1
    assert (bench.check(outputs)["status"], bench.check(outputs, exact=False)["inexact"]) == ("wrong", 1)
    outputs[0].on_host()[0, 0] += 1
    assert bench.check(outputs, exact=False)["status"] == "wrong"


@pytest.mark.parametrize("peer", [lambda xp, a, b: a | b, lambda xp, a, b: xp.cast(a & b, "int64")])
def test_a_wrong_result_is_not_timed(dry, monkeypatch, peer):
    monkeypatch.setitem(WORKLOADS, "wrong", dataclasses.replace(WORKLOADS["and int32"], peer=peer))
    row = speed.measure(dry, "wrong", KB, "cupy", {})
    assert row["status"] == "wrong" and "timing" not in row


def test_a_tuning_reaches_the_kernel(dry, monkeypatch):
    launched, execute = set(), type(machine.Host.place).execute

    def record(cpu, program, launch, slots):
        launched.add((launch.block[0], "#define UNROLL 2" in program.source))
        execute(cpu, program, launch, slots)

    monkeypatch.setattr(type(machine.Host.place), "execute", record)
    for part in speed.tuning_parts(dry, 1):
        task = next(task for task in part.tasks if "and int32" in task.name and "128 unroll 2" in task.name)
        assert "status" not in task.function(dry, *task.arguments)
    assert launched == {(128, True)} and Settings.tuning == Tuning()


class Clocked(machine.Host):
    """A GPU on which a copy takes 100 µs."""

    l2_bytes = 50 * KB

    def __init__(self):
        self.now, self.log = 0.0, []

    def work(self, what, seconds):
        self.now += seconds
        self.log.append(what)

    def copy(self, *arguments):
        self.work("ballast", 1e-4)

    def record(self, stream):
        self.log.append("event")
        return self.now

    def has_passed(self, event):
        return False


def test_the_timer_rotates_and_leaves_the_ballast_out():
    gpu = Clocked()
    found = timing.device_time(gpu, [lambda i=i: gpu.work(i, 7e-6) for i in range(3)])
    assert found["seconds"] == pytest.approx(7e-6) and not found["host_bound"]
    assert gpu.log[-9:] == ["ballast", "event", 0, 1, 2, 0, 1, 2, "event"]


@pytest.mark.parametrize("nbytes", [8 * KB, 50 * KB, 200 * KB, MB])
def test_three_caches_of_other_data_pass_before_an_array_comes_again(nbytes):
    assert (timing.sets_needed(Clocked(), nbytes) - 1) * nbytes >= 3 * Clocked.l2_bytes


def test_a_clock_that_stands_still_gives_no_figure():
    with pytest.raises(ValueError, match="The clock gave"):
        timing.device_time(Clocked(), [lambda: None])


@pytest.mark.parametrize("way", ["allocating", "on a stream", "from a thread"])
def test_library_checks_pass_on_numpy(dry, way):
    assert library_checks.check(dry, "cupy", "quantize mnn float32", way)["values"] == 64 * KB + 2


@pytest.mark.parametrize("way", library_checks._WAYS)
def test_library_checks_skip_pytorch_on_the_cpu(dry, way):
    pytest.importorskip("torch")
    with pytest.raises(Skip, match=r"only on a GPU|no CUDA graphs"):
        library_checks.check(dry, "torch", "and int32", way)


def test_uniform_inputs_are_not_zeros():
    for workload in WORKLOADS.values():
        assert all(np.count_nonzero(x) > 0.9 * x.size for x in workload.case(64 * KB)[0].inputs.values())
