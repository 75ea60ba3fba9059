"""Each kernel against its reference, bit for bit: aligned and not, with guards around its outputs."""

from dataclasses import replace

import numpy as np

from trt_converters import kernels
from trt_converters._dtypes import DType

from ..inputs import QUANTIZATION_CORNERS, random_values
from . import machine as machines
from . import speed
from .cases import SCHEMES, Case, cases, matrix
from .compare import compare, verdict
from .machine import ALIGNMENT, POISON, Host
from .tasks import Options, Row, Task
from .workloads import HUGE

_NEEDS = ("gpu", "nvrtc")


def tasks(options: Options) -> list[Task]:
    cells = matrix(lambda op: op.kernel_dtypes)
    made = [Task(f"{op}/{dtype}", check, (op, dtype), _NEEDS, seconds=90) for op, dtype in cells]
    for name, workload in HUGE.items():
        size = speed.size_for(options, (2**31 + 2**20) * workload.dtype.itemsize)
        made.append(Task(f"{name}/over 2^31 elements", speed.check, (name, size), _NEEDS))
    return made


def check(options: Options, op: str, dtype: DType) -> Row:
    machine = machines.get(options)
    chosen = cases(op, dtype) + (_long_rows(dtype, machine.real) if op == "dynamic_quantize" else [])
    comparisons: dict[str, Row] = {}
    for case in chosen:
        comparisons |= _check_case(machine, case, skew=0)
        comparisons |= _check_case(machine, replace(case, label=f"{case.label}, unaligned"), skew=1)
    return verdict(comparisons)


def _long_rows(dtype: DType, full_size: bool) -> list[Case]:
    """Enough blocks at once for a race to show, which it cannot on the CPU; and each corner on its own."""
    x = random_values(dtype, (64 if full_size else 2, 70001))
    made = []
    for scheme in SCHEMES:
        for per_row in (False, True):
            label = f"{scheme} long{', per row' * per_row}"
            made.append(Case(label, "dynamic_quantize", (x, scheme), {"per_row": per_row}))
        with np.errstate(over="ignore"):
            for index, row in enumerate(QUANTIZATION_CORNERS.astype(dtype)):
                made.append(Case(f"{scheme} corner {index}", "dynamic_quantize", (row, scheme)))
    return made


def _check_case(machine: Host, case: Case, skew: int) -> dict[str, Row]:
    expected = case.expected()
    inputs = {index: machine.upload(array, skew) for index, array in case.inputs.items()}
    out = []
    for array in expected:
        if array is None:
            out.append(None)
            continue
        before = ALIGNMENT + 3 * skew * array.itemsize
        whole = machine.empty((before + array.nbytes + ALIGNMENT,), np.dtype(np.uint8))
        out.append(replace(whole.window(before, array.shape, array.dtype), owner=whole))
    getattr(kernels, case.op)(*case.with_inputs(inputs), **case.options, out=out if len(out) > 1 else out[0])

    comparisons = {}
    for position, (buffer, array) in enumerate(zip(out, expected, strict=True)):
        if buffer is not None:
            label, before = case.output_label(position), buffer.address - buffer.owner.address
            comparisons[label] = case.compare(position, machine.download(buffer), array)
            raw = machine.download(buffer.owner)
            guards = np.append(raw[:before], raw[before + buffer.nbytes :])
            if (guards != POISON).any():
                comparisons[f"{label}, bytes outside it"] = compare(guards, np.full_like(guards, POISON))
    return comparisons
