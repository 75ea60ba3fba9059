"""The lines that only a run on a GPU reaches. test_commands.py runs these on the stand-in driver."""

import pytest

import trt_converters as tc
from benchmarks.suite import engine_checks, engines, machine, probes, speed, timing, worker
from benchmarks.suite.tasks import Options, Skip, Task
from benchmarks.suite.workloads import KB
from tests.benchmarks.stand_in import ImitatedEngine, base
from trt_converters._backend import trt
from trt_converters._dtypes import FLOAT32, UINT32
from trt_converters._engine import runner


@pytest.fixture
def options(monkeypatch):
    """As in a real run, but the stand-in is let in, and engines are imitated once they are built."""
    build = tc.build_engine

    def build_and_imitate(network, shapes=None, **keywords):
        monkeypatch.setattr(runner, "_deserialize", lambda data: (None, ImitatedEngine(network, shapes)))
        return build(network, shapes, **keywords)

    monkeypatch.setattr(tc, "build_engine", build_and_imitate)
    monkeypatch.setitem(machine._machines, False, machine.get(Options(dry_run=True)))
    return Options()


def test_a_stand_in_is_not_taken_for_a_gpu():
    with pytest.raises(Skip, match="'stand-in', is not an NVIDIA GPU"):
        machine.get(Options())


def test_a_real_gpu_is_asked_for_its_cache_and_left_out_of_a_dry_run(monkeypatch):
    monkeypatch.setattr(machine, "_VENDORS_WORDS", ["stand-in"])
    monkeypatch.setattr(machine, "_machines", {})
    monkeypatch.setitem(base.DEVICES[0], 38, 12345)
    assert machine.get(Options()).describe()["l2_bytes"] == 12345
    assert type(machine.get(Options(dry_run=True))) is machine.Host


def test_the_imitation_has_only_real_names():
    names = {name for name in vars(ImitatedEngine) if name[0] != "_"}
    assert names <= {*dir(trt.ICudaEngine), *dir(trt.IExecutionContext)}


def test_engine_checks_go_through_the_runner(options):
    assert probes._engines(options)["values"] == 8
    row = engine_checks.check_op(options, "pad", UINT32, "layers")
    assert row["values"] > 0 == row["wrong"]


@pytest.mark.parametrize("name", ["quantize rows float16", "linspace float32"])
def test_an_engine_is_timed_on_its_own_stream(options, name, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_SAMPLES", 2)
    row = speed.measure(options, name, 4 * KB, "layers", {})
    assert row["timing"]["samples"] == 2 and not row["timing"]["host_bound"]


def test_an_engine_runs_again_on_what_the_runner_gave_it(options):
    trial = engines.Trial()
    tc.mark_output(trial.network, tc.negative(trial.network, trial.input(FLOAT32.type([1, 2]))), "y")
    engine = engines.load(options, trial.network)
    with pytest.raises(tc.ExecutionError, match="did not run"):
        engine.launcher({})()
    engine.run(trial.feeds)
    engine.launcher({})()
    assert len(base.DRIVER.objects[engine.stream].queue) == 1


def test_memory_is_returned_and_a_lack_of_it_is_a_skip(options):
    gpu = machine.get(options)
    for _ in range(3):
        gpu.allocate(base.MEMORY_BYTES // 2)
    row = worker.perform(Task("", lambda options: gpu.allocate(2 * base.MEMORY_BYTES)), options)
    assert row == {"status": "skipped", "reason": "the GPU has no room for another 512 MB"}


def test_a_broken_context_ends_the_worker(options, monkeypatch):
    assert machine.still_works()
    with monkeypatch.context() as patch:
        patch.setattr(base.Driver, "cuCtxSynchronize", lambda self: base.require(False, 700))
        assert not machine.still_works()
