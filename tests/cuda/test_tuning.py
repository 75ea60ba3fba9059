"""What the planners choose for an H100, and how stored winners change that."""

import itertools
import json

import numpy as np
import pytest

from trt_converters import ConversionError, kernels
from trt_converters._cuda import tuning
from trt_converters._cuda.arrays import on_cpu
from trt_converters._cuda.emulator import Cpu
from trt_converters._cuda.tuning import Tuning
from trt_converters._dtypes import FLOAT16, FLOAT32, INT32, INT64, UINT8
from trt_converters._plugins import kinds

H100 = Cpu(multiprocessors=132, arch="sm_90")
KB, MB = 2**10, 2**20
# A kind, and its inputs' shapes where the largest has n bytes.
WORK = {
    "and": (kinds.Elementwise("bitwise_and", INT32, INT32), lambda n: [(n // 4,)] * 2),
    "shift": (kinds.Elementwise("left_shift", UINT8, UINT8), lambda n: [(n // 4,), (1,)]),
    "divide": (kinds.Elementwise("floor_divide", INT64, INT64), lambda n: [(n // 8,)] * 2),
    "pad": (kinds.Pad(FLOAT16, "edge", 2, ((0, 0, 0), (1, 1, 0))), lambda n: [(n // 128, 62), ()]),
    "audio": (kinds.Pad(FLOAT32, "reflect", 1, ((200, 200, 0),)), lambda n: [(n // 4,), ()]),
    "linspace": (kinds.Range("linspace", FLOAT32, None), lambda n: [(), (), (0, n // 4)]),
    "rows": (kinds.Quantize(FLOAT16, "symmetric", True), lambda n: [(n // 1024, 512)]),
    "scatter": (kinds.Scatter(FLOAT32, "add"), lambda n: [(9, 64), (n // 256,), (n // 256, 64)]),
}


@pytest.fixture(autouse=True)
def no_winners(tmp_path, monkeypatch):
    monkeypatch.setenv("TRT_CONVERTERS_TUNING", str(tmp_path / "tuning.json"))
    monkeypatch.setattr(tuning, "SHIPPED", tmp_path / "shipped.json")


def plan(name, size, gpu=H100):
    kind, shapes = WORK[name]
    return kind.plan(shapes(size), gpu)


@pytest.mark.parametrize("name", WORK)
def test_a_small_array_reaches_nearly_every_multiprocessor(name):
    assert plan(name, 256 * KB).launches[0].grid[0] >= 128


def test_a_plugin_has_loaded_whatever_a_shape_needs():
    tuning.store(
        H100, {("pad_short_rows", 4 * MB): Tuning(256, 4, "elements"), ("one_stream", MB): Tuning(64, 3)}
    )
    for name, power in itertools.product(WORK, range(12, 34)):
        assert plan(name, 2**power).program in WORK[name][0].programs("sm_90")


def test_large_arrays_get_what_was_measured():
    with tuning.observed() as choices:
        for name in ("and", "shift", "linspace", "rows"):
            plan(name, 256 * MB)
    assert [choice.tuning[:2] for choice in choices] == [(512, 1), (256, 4), (512, 4), (256, 4)]
    maps = kinds.Pad(FLOAT32, "constant", 3, ((0, 0, 0), (1, 1, 0), (1, 1, 0)))
    (launch,) = maps.plan([(16384, 64, 64), ()], H100).launches
    assert (launch.entry, launch.block[0]) == ("pad32", 128)


def test_a_small_tensor_is_quantised_in_one_launch_without_a_workspace():
    for size in (16 * KB, 256 * KB):
        made = kinds.Quantize(FLOAT32, "onnx", False).plan([(size // 4,)], H100)
        assert (len(made.launches), made.workspace) == (1, 0)


def test_winners_serve_their_architecture_near_their_size():
    path = tuning.store(H100, {("many_streams", 4 * MB): Tuning(64, 2)}, tuning.SHIPPED)
    assert json.loads(path.read_text())["version"] == 1
    assert [plan("and", size).launches[0].block[0] for size in (16 * KB, MB, 256 * MB)] == [128, 64, 512]
    assert plan("and", MB, Cpu(multiprocessors=132, arch="sm_80")).launches[0].block[0] == 128
    tuning.store(H100, {("many_streams", 4 * MB): Tuning(32, 1)})
    tuning.store(H100, {("pad_short_rows", MB): Tuning(256, 1, "list")})
    assert plan("and", MB).launches[0].block[0] == 32
    assert plan("pad", MB).launches[0].entry == "pad32"


def test_a_winner_is_for_calls_that_its_kernel_suits():
    tuning.store(H100, {("quantize_tensor", 4 * MB): Tuning(128, 1, "cooperative")})
    kind = kinds.Quantize(FLOAT32, "onnx", False)
    first = [kind.plan([(size // 4,)], H100).launches[0] for size in (4 * MB, 24 * MB)]
    assert [(x.entry, x.block[0]) for x in first] == [("quantize_cooperatively", 512), ("find_ranges", 256)]


def test_a_direct_call_follows_a_new_winner(cpu):
    x = np.ones(999, FLOAT32)
    with on_cpu(), tuning.observed() as choices:
        kernels.subtract(x, 1)
        tuning.store(Cpu(), {(choices[0].family, choices[0].size): Tuning(64, 1)})
        assert not kernels.subtract(x, 1).any()
    assert [choice.tuning.block for choice in choices] == [128, 64]
    assert choices[0].tuning in choices[0].candidates


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"version": 2, "winners": []}',
        '{"version": 1, "winners": [{"arch": "sm_90", "family": "pad", "size": 9, "block": 100}]}',
        '{"version": 1, "winners": [{"arch": "sm_90", "family": "pad", "size": 0}]}',
    ],
)
def test_a_file_that_cannot_be_used_is_ignored_with_a_warning(text):
    tuning.user_file().write_text(text)
    with pytest.warns(UserWarning, match="tuning.json is ignored"):
        assert plan("and", 256 * MB).launches[0].block[0] == 512


def test_bad_settings_are_refused():
    with pytest.raises(ConversionError, match="power of two"):
        tuning.tuned(block=100)
    with pytest.raises(ConversionError, match="not a family"):
        tuning.store(H100, {("gemm", 1): Tuning()})
