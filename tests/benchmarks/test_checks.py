"""The checks pass on what is right, and fail on each way of being wrong that they are there to find."""

import ctypes

import numpy as np
import pytest

import trt_converters as tc
from benchmarks import inputs
from benchmarks.suite import engine_checks, engines, kernel_checks, probes
from benchmarks.suite.cases import cases, matrix
from benchmarks.suite.compare import compare
from trt_converters import kernels
from trt_converters._backend import is_rtx
from trt_converters._dtypes import BFLOAT16, FLOAT8, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8, UINT64
from trt_converters._ops.registry import OPS


def test_every_declared_op_and_dtype_has_a_task(dry):
    for tasks, column in [
        (kernel_checks.tasks(dry), "kernel_dtypes"),
        (engine_checks.tasks("layers"), "layer_dtypes"),
        (engine_checks.tasks("kernel"), "kernel_dtypes"),
    ]:
        declared = {(op.name, dtype.name) for op in OPS.values() for dtype in getattr(op, column)}
        assert declared <= {tuple(task.name.split("/")[:2]) for task in tasks}
        assert len({task.name for task in tasks}) == len(tasks)


def test_every_case_has_a_reference():
    for op, dtype in matrix(lambda op: op.dtypes):
        made = cases(op, dtype)
        assert len({case.label for case in made}) == len(made) > 0
        assert all(case.expected()[0].size for case in made)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32, FLOAT64], ids=str)
def test_subnormals_are_on_both_sides_of_the_smallest_normal(dtype):
    x = inputs.subnormals(dtype, 256)
    found = compare(np.zeros_like(x), x)
    assert 128 < found["at_subnormals"] < found["wrong"] == 256
    assert (x < 0).any() and (x > 0).any()


@pytest.mark.parametrize("impl", ["layers", "kernel"])
@pytest.mark.parametrize("op", OPS.values(), ids=lambda op: op.name)
def test_engine_checks_pass(dry, op, impl):
    dtypes = op.layer_dtypes if impl == "layers" else op.kernel_dtypes
    dtype = next((each for each in (FLOAT16, UINT8) if each in dtypes), None)
    if not dtypes:
        assert not any(task.name.startswith(f"{op.name}/") for task in engine_checks.tasks(impl))
        return
    row = engine_checks.check_op(dry, op.name, dtype, impl, "onnx" if op.name == "dynamic_quantize" else "")
    assert row["values"] > 0 == row["wrong"], row


@pytest.mark.parametrize("impl", ["layers", "kernel"])
def test_the_checks_of_shapes_and_convolutions_pass(dry, impl):
    tasks = [task for task in engine_checks.tasks(impl) if task.name.startswith(("shapes/", "conv_integer/"))]
    rows = [task.function(dry, *task.arguments) for task in tasks]
    assert len(rows) >= 9 and all(row["values"] > 0 == row["wrong"] for row in rows), rows


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("fmod", FLOAT32),
        ("where", UINT8),
        ("pad", FLOAT32),
        ("arange", UINT64),
        ("dynamic_quantize", FLOAT32),
    ],
    ids=str,
)
def test_kernel_checks_pass(dry, op, dtype):
    row = kernel_checks.check(dry, op, dtype)
    assert row["values"] > 0 == row["wrong"], row


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (lambda run, x, out: None, "should be"),
        (lambda run, x, out: (run(x, out=out), ctypes.memset(out.address + out.nbytes, 0, 1)), "outside it"),
        (lambda run, x, out: x.address % 16 or run(x, out=out), "unaligned"),
    ],
    ids=["writes nothing", "writes past the end", "needs alignment"],
)
def test_a_faulty_kernel_is_found(dry, monkeypatch, fault, finding):
    right = kernels.negative
    monkeypatch.setattr(kernels, "negative", lambda x, out: fault(right, x, out))
    row = kernel_checks.check(dry, "negative", INT32)
    assert row["status"] == "wrong" and finding in row["reason"]


@pytest.fixture
def engine_does(monkeypatch):
    """Replaces running an engine with `fault(evaluate, feeds)`."""

    def install(fault):
        def run(engine, feeds):
            return fault(lambda given: tc.evaluate(engine._network, given), feeds)

        monkeypatch.setattr(engines.EvaluatedEngine, "run", run)

    return install


def test_an_engine_that_flushes_subnormals_is_found(dry, engine_does):
    def flush(arrays):
        return {name: np.where(np.abs(x) < np.finfo(x.dtype).tiny, x * 0, x) for name, x in arrays.items()}

    engine_does(lambda evaluate, feeds: flush(evaluate(flush(feeds))))
    row = engine_checks.check_op(dry, "multiply", FLOAT32, "layers")
    assert row["status"] == "wrong" and row["at_subnormals"] == row["wrong"] > 100


def test_an_engine_that_multiplies_by_the_reciprocal_is_counted_as_off_by_one(dry, engine_does):
    def by_reciprocal(evaluate, feeds):
        results = evaluate(feeds)
        codes = np.rint(feeds["x0"] * (1 / results["y1"])) + results["y2"]
        return {**results, "y0": np.clip(codes, 0, 255).astype(np.uint8)}

    engine_does(by_reciprocal)
    row = engine_checks.check_op(dry, "dynamic_quantize", FLOAT32, "layers", "onnx")
    assert row["status"] == "wrong" and row["quantized"] > row["off_by_one"] == row["wrong"] > 0
    assert list(row["failures"]) == ["onnx at ties"]


def test_an_engine_that_ignores_overflow_is_found(dry, engine_does):
    engine_does(lambda evaluate, feeds: {**evaluate(feeds), "y0": feeds["x0"] < 0})
    assert list(engine_checks.check_chain(dry, "overflow", INT32, "layers")["failures"]) == ["3 x < 0"]


def test_the_hash_is_splitmix64(dry, engine_does):
    def in_python(evaluate, feeds):
        z = (feeds["x0"].astype(object) + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = ((z ^ z >> 27) * 0x94D049BB133111EB % 2**64).astype(np.uint64).view(INT64)
        return {**evaluate(feeds), "y0": z}

    engine_does(in_python)
    row = engine_checks.check_chain(dry, "hash", INT64, "layers")
    assert row["values"] > 15000 and row["wrong"] == 0


def test_compare_tells_zeros_apart_but_not_nans():
    found = compare(np.float32([0, np.nan, 1]), np.float32([-0.0, -np.nan, 1]), [np.float32([5, 6, 7])])
    assert (found["wrong"], found["examples"]) == (1, ["at [0], 0.0 should be -0.0 for 5.0"])
    assert compare(np.int32([1]), np.int64([1]))["wrong"] == compare(np.int32([1]), np.int32(1))["wrong"] == 1
    assert compare(np.int32(2), np.int32(1))["wrong"] == 1


def test_off_by_one_means_the_neighbouring_code():
    assert compare(np.int8([127, 5, 9]), np.int8([-128, 4, 7]), quantized=True)["off_by_one"] == 1
    actual, expected = np.array([[448, -16, 1], [416, -15, -1]]).astype(FLOAT8)
    assert compare(actual, expected, quantized=True)["off_by_one"] == 2


@pytest.mark.skipif(not is_rtx(), reason="this is about TensorRT-RTX")
@pytest.mark.parametrize("second_try_works", [False, True])
def test_a_refusal_of_the_gpu_is_recorded_in_its_own_words(dry, monkeypatch, second_try_works):
    def smallest(options):
        if second_try_works and options.found:
            return {}
        raise tc.ExecutionError("Unsupported SM: 0x900")

    monkeypatch.setattr(engine_checks, "smallest", smallest)
    if second_try_works:
        assert probes._engines(dry) == {
            "for_this_gpu": True,
            "by_default": "TensorRT-RTX refuses this GPU: Unsupported SM: 0x900",
        }
    else:
        with pytest.raises(tc.UnavailableError, match="refuses this GPU: Unsupported SM: 0x900"):
            probes._engines(dry)


@pytest.mark.skipif(not is_rtx(), reason="this is about TensorRT-RTX")
def test_the_real_builder_takes_the_setting_for_this_gpu():
    config = tc.create_network().builder.create_builder_config()
    engines._for_this_gpu(config)
    assert config.get_compute_capability(0).name == "CURRENT"
