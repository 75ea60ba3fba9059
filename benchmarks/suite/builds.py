"""What needs no GPU: each op's layers, the kernels that they fuse into, and the builder's time."""

import functools
import time
from collections.abc import Callable
from typing import Any

import trt_converters as tc
from trt_converters._dtypes import FLOAT32, DType
from trt_converters._engine.build import fused_kernels

from .cases import cases, matrix
from .engines import Trial
from .tasks import Options, Row, Task


def tasks(repeats: int) -> list[Task]:
    return [
        Task(
            f"{op}/{dtype}",
            measure,
            (op, dtype, repeats),
            ("tensorrt",),
            seconds=60 * (repeats + 1),
            labels={"op": op, "dtype": dtype.name},
        )
        for op, dtype in matrix(lambda op: op.layer_dtypes)
    ]


def best_of(repeats: int, function: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


@functools.cache
def _warm_up() -> None:
    """A process's first build also loads the builder."""
    tc.build_engine(Trial().add(cases("negative", FLOAT32)[0]).network, progress=False)


def measure(options: Options, op: str, dtype: DType, repeats: int) -> Row:
    _warm_up()
    network = Trial().add(cases(op, dtype, in_layers=True)[0]).network
    return {
        "layers": network.num_layers,
        "kernels": len(fused_kernels(network)),
        "build_seconds": best_of(repeats, lambda: tc.build_engine(network, progress=False)),
    }
