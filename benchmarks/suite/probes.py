"""What this machine can do. A probe is a task, so one that crashes or hangs rules out only what needs it."""

import dataclasses
import os
import platform
import re
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

import trt_converters as tc
from trt_converters._backend import is_rtx, load_tensorrt
from trt_converters._cuda import nvrtc
from trt_converters._plugins.layers import require_plugins

from . import engine_checks, libraries, minilm
from . import machine as machines
from .tasks import Options, Row, Task

_PACKAGES = ("numpy", "ml_dtypes", "onnx", "onnxruntime", "tqdm", "cuda-bindings", "triton", "matplotlib")


def _host(options: Options) -> Row:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    row: Row = {"cpu": model[1] if model else platform.machine(), "cores": os.cpu_count()}
    row |= {"python": platform.python_version(), "trt-converters": tc.__version__}
    for package in _PACKAGES:
        row[package] = next((each.version for each in metadata.distributions(name=package)), "missing")
    return row


def _gpu(options: Options) -> Row:
    return machines.get(options).describe()


def _nvrtc(options: Options) -> Row:
    return {"version": ".".join(map(str, nvrtc.version()))}


def _tensorrt(options: Options) -> Row:
    module = load_tensorrt()
    return {"module": module.__name__, "version": module.__version__}


def _plugins(options: Options) -> Row:
    if options.dry_run:
        return {"in_their_place": "drafts, which evaluate as their references"}
    require_plugins("impl=kernel")
    return {}


def _library(options: Options, name: str) -> Row:
    return {"version": libraries.get(options, name).version}


def _engines(options: Options) -> Row:
    """Whether this TensorRT runs anything on this GPU. If it does not, its own words are the reason."""
    try:
        return engine_checks.smallest(options)
    except (tc.BuildError, tc.ExecutionError) as error:
        if not is_rtx():
            raise
        refusal = f"TensorRT-RTX refuses this GPU: {error}"
    try:
        retried = dataclasses.replace(options, found={"engines": {"for_this_gpu": True}})
        return {**engine_checks.smallest(retried), "for_this_gpu": True, "by_default": refusal}
    except (tc.BuildError, tc.ExecutionError) as error:
        raise tc.UnavailableError(f"{refusal} Built for this GPU alone: {error}") from error


def stages(needs: Collection[str]) -> list[list[Task]]:
    """The probes that `needs` names and those that they need, in stages that can each run in parallel."""
    first = [
        Task("host", _host),
        Task("gpu", _gpu, seconds=30),
        Task("nvrtc", _nvrtc),
        Task("tensorrt", _tensorrt, seconds=30),
    ]
    second = [
        Task("engines", _engines, needs=("gpu", "tensorrt")),
        Task("plugins", _plugins, needs=("tensorrt",)),
        *(Task(name, _library, (name,), ("gpu",), seconds=60) for name in libraries.LIBRARIES),
        *(Task(f"minilm {kind}", minilm.locate, (kind,), seconds=120) for kind in minilm.FILES),
    ]
    return [first, [task for task in second if task.name in needs]]
