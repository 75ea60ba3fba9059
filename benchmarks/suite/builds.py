"""What needs no GPU: each op's layers, the kernels that they fuse into, and the builder's time."""

import timeit

from trt_converters._dtypes import DType
from trt_converters._engine.build import build_engine, fused_kernels
from trt_converters._selftest.cases import cases, matrix
from trt_converters._selftest.tasks import Row, Task
from trt_converters._selftest.trial import Trial


def tasks(repeats: int) -> list[Task]:
    return [
        Task(
            f"{op}/{x}",
            measure,
            (op, x, repeats),
            ("tensorrt",),
            60 * (repeats + 1),
            {"op": op, "dtype": x.name},
        )
        for cells in matrix("layers")
        for op, x in cells
    ]


def measure(op: str, dtype: DType, repeats: int) -> Row:
    network = Trial().add(cases(op, dtype, "layers")[0]).network
    row = {"layers": network.num_layers, "kernels": len(fused_kernels(network))}  # this also warms up
    seconds = timeit.repeat(lambda: build_engine(network, progress=False), number=1, repeat=repeats)
    return {**row, "build_seconds": min(seconds)}
