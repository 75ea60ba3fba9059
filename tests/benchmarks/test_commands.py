"""The two commands from end to end: on this machine as it is, dry, and on the stand-in driver."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from benchmarks import __main__ as harness
from benchmarks import gpu
from benchmarks.suite import minilm, tables
from benchmarks.suite.tasks import Options, Skip
from tests.cuda.test_subprocesses import ROOT, environment, prepared
from trt_converters._cuda import device

HERE = Path(__file__).parent
without_a_gpu = pytest.mark.skipif(not device.driver_problem(), reason="this machine has a GPU")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """An embedding and a product, with MiniLM's inputs and file names."""
    from onnxruntime.quantization import quantize_dynamic

    folder, rng = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    weights = {"table": (30000, 16), "weights": (16, 32)}
    graph = helper.make_graph(
        [
            helper.make_node("Add", ["input_ids", "token_type_ids"], ["sum"]),
            helper.make_node("Mul", ["sum", "attention_mask"], ["ids"]),
            helper.make_node("Gather", ["table", "ids"], ["rows"]),
            helper.make_node("MatMul", ["rows", "weights"], ["y"]),
        ],
        "small",
        [helper.make_tensor_value_info(name, TensorProto.INT64, ["b", "n"]) for name in minilm._INPUTS],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["b", "n", 32])],
        [
            numpy_helper.from_array(rng.standard_normal(shape, np.float32), name)
            for name, shape in weights.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    # As MiniLM was. With the full range, onnxruntime's products saturate on processors that lack VNNI.
    quantize_dynamic(folder / "model.onnx", folder / "model_quantized.onnx", reduce_range=True)
    return folder


def test_the_gpu_command_plans_every_part_within_eight_minutes():
    parts = gpu.parts(Options())
    assert [part.name for part in parts[:3]] == ["kernels", "engines", "speed"]
    assert gpu.SECONDS <= 8 * 60 - 30
    assert not any(part.parallel for part in parts if part.name in ("speed", "launch", "minilm", "tuning"))


@without_a_gpu
def test_the_gpu_command_says_why_it_cannot_run(tmp_path, results):
    assert gpu.main(["--out", str(tmp_path), "--minilm", str(tmp_path)]) == 1
    document = results()
    rows = [row for row in document["rows"] if row["part"] not in ("machine", "report")]
    assert {(row["status"], row["reason"]) for row in rows} == {
        ("skipped", f"needs gpu: {device.driver_problem()}")
    }
    assert [row["verdict"] for row in document["targets"]] == ["not run"] * 11
    assert document["by_name"]["machine/minilm int8"]["reason"] == f"{tmp_path} has no model_quantized.onnx"


def test_the_harness_measures_builds(tmp_path, results, models, capsys):
    pytest.importorskip("matplotlib")
    arguments = ["--only", "^models|^builds/(bitwise_not/int32|pad/float32)", "--repeats", "2"]
    assert harness.main(["--out", str(tmp_path), "--minilm", str(models), *arguments]) == 0
    rows = results()["by_name"]
    assert (rows["builds/bitwise_not/int32"]["layers"], rows["builds/bitwise_not/int32"]["kernels"]) == (2, 1)
    assert (rows["models/int8"]["int8_gemms"], rows["models/float"]["int8_gemms"]) == (1, 0)
    assert rows["models/int8"]["peak_bytes"] > 2**24
    assert "| bitwise_not " in capsys.readouterr().out
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_a_dry_run_on_the_stand_in_driver_runs_each_part_and_keeps_no_timing(dry, results, models):
    chosen = [
        "^(kernels|engines|plugins)/(pad/float32|overflow/int8|shift scalar)",
        "^speed/and int32/32KB/(kernel|layers|cupy)$",
        "^(launch|libraries)/pycuda/quantize mnn",
        "^(variants|tuning)/and int32.*128 unroll 2",
        "^minilm/int8",
    ]
    command = ["-m", "benchmarks.gpu", "--dry-run", "--out", dry.out, "--minilm", models, "--jobs", "1"]
    done = on_the_stand_in(*command, "--only", "|".join(chosen))
    document = results()
    assert done.returncode == 0, done.stdout + done.stderr
    assert document["by_name"]["machine/gpu"]["device"] == "stand-in"
    rows = [row for row in document["rows"] if row["part"] != "report"]
    assert [row for row in rows if row["status"] != "ok"] == []
    assert {row["part"] for row in rows} == {"machine", *(part.name for part in gpu.parts(dry))}

    assert document["dry_run"] and not any("timing" in row for row in rows)
    assert {row["verdict"] for row in document["targets"]} == {"not run"}
    assert tables.DRY_RUN in done.stdout and tables.DRY_RUN in (dry.out / "report.md").read_text()
    assert not (dry.out / "plot.png").exists()


def on_the_stand_in(*arguments):
    env = environment(prepared("pycuda"), HERE / "site")
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=env, capture_output=True, text=True, check=False
    )


def test_what_a_dry_run_leaves_out(dry):
    done = on_the_stand_in("-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "on_the_stand_in.py")
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout[-6000:] + done.stderr[-3000:]


def test_minilm_is_skipped_by_name_when_it_is_not_at_hand(monkeypatch):
    pytest.importorskip("huggingface_hub")
    monkeypatch.setitem(minilm.FILES, "int8", "never_downloaded.onnx")
    with pytest.raises(Skip, match=r"all-MiniLM-L6-v2's never_downloaded\.onnx is not at hand"):
        minilm.locate(Options(download=False), "int8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sizes", "12"], "not a size"),
        (["--only", "("], "not a regular expression"),
        (["--only", "nothing like it"], "The parts are speed, launch"),
        (["--jobs", "0"], "less than 1"),
        (["--out", __file__], "cannot be made a folder"),
    ],
)
def test_bad_arguments(tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit) as stopped:
        harness.main(["--out", str(tmp_path), *arguments])
    assert message in capsys.readouterr().err + str(stopped.value)
