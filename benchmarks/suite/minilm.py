"""int8 MiniLM, which TensorRT's parser refuses until it is rewritten, beside the float model."""

import functools
import resource
from pathlib import Path
from typing import Any

import numpy as np

import trt_converters as tc
from trt_converters._engine.build import fused_kernels

from . import engines
from . import machine as machines
from .builds import best_of
from .libraries import require
from .tasks import WRONG, Options, Row, Skip, Task
from .timing import device_time

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = {"int8": "model_quantized.onnx", "float": "model.onnx"}
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_PROFILE = dict.fromkeys(_INPUTS, ((1, 1), (8, 128), (64, 256)))
_SHAPES = ((8, 128), (1, 17), (64, 256))
# One rounding that differs moves int8 codes in every later layer: with and without its graph optimisations,
# onnxruntime differs from itself by up to 0.16 of the norm. The output for other tokens differs by 1.3.
_TOLERANCE = {"int8": 0.3, "float": 0.01}


def locate(options: Options, kind: str) -> Row:
    name = FILES[kind]
    if options.minilm is not None:
        for path in (options.minilm / name, options.minilm / "onnx" / name):
            if path.is_file():
                return {"path": str(path)}
        raise Skip(f"{options.minilm} has no {name}")
    hub = require("huggingface_hub")
    try:
        return {
            "path": hub.hf_hub_download(REPOSITORY, f"onnx/{name}", local_files_only=not options.download)
        }
    except Exception as error:  # its HTTP library, and so its errors, differ between releases
        remedy = "give its folder with --minilm"
        raise Skip(f"{REPOSITORY}'s {name} is not at hand ({type(error).__name__}); {remedy}") from error


def _path(options: Options, kind: str) -> str:
    return options.found[f"minilm {kind}"]["path"]


def _parse(model: Any) -> Any:
    return require("trt_converters._onnx.parse").parse(model)


def build_tasks(repeats: int) -> list[Task]:
    return [
        Task(kind, measure_build, (kind, repeats), ("tensorrt", f"minilm {kind}"), 180 * repeats, fresh=True)
        for kind in FILES
    ]


def is_int8_gemm(kernel: str) -> bool:
    """From the builder's line for a kernel: its type, then its inputs with their dtypes, then its outputs."""
    kind, _, inputs = kernel.partition("Outputs")[0].partition("Inputs")
    return "gemm" in kind.lower() and "Int8" in inputs


def measure_build(options: Options, kind: str, repeats: int) -> Row:
    path = _path(options, kind)
    model = require("onnx").load(path)
    rewritten = tc.rewrite(model)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    network = _parse(rewritten)
    kernels = fused_kernels(network, _PROFILE)
    return {
        "rewrite_seconds": best_of(repeats, lambda: tc.rewrite(model)),
        "peak_bytes": peak,
        "file_bytes": Path(path).stat().st_size,
        "rewritten_bytes": rewritten.ByteSize(),
        "kernels": len(kernels),
        "int8_gemms": sum(map(is_int8_gemm, kernels)),
        "build_seconds": best_of(repeats, lambda: tc.build_engine(network, _PROFILE, progress=False)),
    }


def speed_tasks(options: Options) -> list[Task]:
    """An engine of fixed shape is timed: for dynamic ones, TensorRT-RTX starts out on slower kernels."""
    first, *rest = _SHAPES[1:2] if options.dry_run else _SHAPES
    runs = [(kind, first, False) for kind in FILES] + [("int8", (3, 17), True)]
    runs += [(kind, shape, False) for shape in rest for kind in FILES]
    made = []
    for kind, (batch, length), dynamic in runs:
        labels = {"model": kind, "shape": f"{batch}x{length}{', dynamic' * dynamic}"}
        arguments, needs = (kind, (batch, length), dynamic), ("engines", f"minilm {kind}")
        made.append(Task(f"{kind}/{labels['shape']}", measure_speed, arguments, needs, 120, labels=labels))
    return made


@functools.cache
def _reference(path: str) -> Any:
    runtime = require("onnxruntime")
    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return runtime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def measure_speed(options: Options, kind: str, shape: tuple[int, int], dynamic: bool) -> Row:
    path = _path(options, kind)
    network, session = _parse(tc.rewrite(require("onnx").load(path))), _reference(path)
    engine = engines.load(options, network, shapes=_PROFILE if dynamic else dict.fromkeys(_INPUTS, shape))
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    feeds = dict(zip(_INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))
    name = session.get_outputs()[0].name
    actual, expected = engine.run(feeds)[name], session.run([name], feeds)[0]
    error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    row: Row = {"relative_error": error, "equal_share": float(np.mean(actual == expected))}
    if not error <= _TOLERANCE[kind]:
        return {**row, "status": WRONG, "reason": f"it differs from onnxruntime by {error:.3g} of the norm"}
    if dynamic:
        return row
    return {**row, "timing": device_time(machines.get(options), [engine.launcher({})], engine.stream)}
