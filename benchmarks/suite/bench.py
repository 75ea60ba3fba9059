"""A workload's arrays in a machine's memory at one size, and the check of a result against its reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trt_converters import kernels
from trt_converters._dtypes import Array

from .compare import differing
from .machine import Buffer, Host
from .tasks import WRONG, Row
from .timing import sets_needed
from .workloads import Workload, full_shape

_CHUNK = 2**20
_FLOAT_TOLERANCE = 2.0**-20  # of the largest value: eight roundings of float32

Results = Sequence[Buffer | None]


class Bench:
    def __init__(self, machine: Host, workload: Workload, size: int, rotate: bool = True) -> None:
        self.machine, self.workload = machine, workload
        self.case, self._rows = workload.case(size)
        self._expected = self.case.expected()
        read, written = (sum(map(self._nbytes, x)) for x in (self.case.inputs.values(), self._expected))
        self.bytes_moved = workload.passes * read + written
        count = sets_needed(machine, read + written) if rotate else 1
        self.inputs = [{i: self._tiled(x) for i, x in self.case.inputs.items()} for _ in range(count)]

    def _nbytes(self, tile: Array | None) -> int:
        return 0 if tile is None else math.prod(full_shape(tile, self._rows)) * tile.itemsize

    def _tiled(self, tile: Array) -> Buffer:
        buffer = self.machine.allocate(self._nbytes(tile)).window(0, full_shape(tile, self._rows), tile.dtype)
        self.machine.write(buffer.address, np.ascontiguousarray(tile))
        filled = tile.nbytes
        while filled < buffer.nbytes:
            self.machine.copy(buffer.address + filled, buffer.address, min(filled, buffer.nbytes - filled))
            filled *= 2
        self.machine.synchronize()
        return buffer

    def outputs(self) -> list[Buffer | None]:
        """Poisoned, so that an element that is not written shows."""
        return [
            x if x is None else self.machine.empty(full_shape(x, self._rows), x.dtype) for x in self._expected
        ]

    def kernel(self, inputs: dict[int, Any], out: Sequence[Any] | None, **extra: Any) -> Any:
        """The direct call, with nothing left to do but to make it."""
        function, arguments = getattr(kernels, self.case.op), self.case.with_inputs(inputs)
        keywords = {**self.case.options, **extra}
        if out is not None:
            keywords["out"] = tuple(out) if len(out) > 1 else out[0]
        return lambda: function(*arguments, **keywords)

    def check(self, results: Results, exact: bool = True) -> Row:
        """Every element. Unless `exact`, a quantised value may be off by one, a float in its last bits."""
        self.machine.synchronize()
        row: Row = {"values": 0, "inexact": 0}
        for position, (buffer, tile) in enumerate(zip(results, self._expected, strict=True)):
            if tile is None:
                continue
            label = self.case.output_label(position)
            if buffer is None or (buffer.dtype, buffer.nbytes) != (tile.dtype, self._nbytes(tile)):
                came = buffer and f"{buffer.dtype} {buffer.shape}"
                wanted = f"{tile.dtype} {full_shape(tile, self._rows)}"
                return {"status": WRONG, "reason": f"{label}: {came} should be {wanted}"}
            if problem := self._scan(buffer, tile.reshape(-1), exact, row):
                return {"status": WRONG, "reason": f"{label}: {problem}"}
        return row

    def _scan(self, buffer: Buffer, period: Array, exact: bool, counts: Row) -> str | None:
        total, start = buffer.nbytes // period.itemsize, 0
        space = np.empty(min(period.size, _CHUNK), period.dtype)
        while start < total:
            wanted = period[start % period.size :][: min(_CHUNK, total - start)]
            got = space[: wanted.size]
            self.machine.read(buffer.address + start * period.itemsize, got)
            wrong = differing(got, wanted)
            if wrong.any():
                counts["inexact"] += int(np.count_nonzero(wrong))
                beyond = wrong if exact else wrong & ~self._close(got, wanted)
                if beyond.any():
                    index = int(beyond.argmax())
                    return f"element {start + index} is {got[index]!s}, and should be {wanted[index]!s}"
            start += wanted.size
        counts["values"] += total
        return None

    def _close(self, got: Array, wanted: Array) -> Array:
        if self.case.op == "linspace":
            return np.abs(got - wanted) <= _FLOAT_TOLERANCE * max(map(abs, self.case.inputs.values()))
        if self.case.op != "dynamic_quantize":
            return np.zeros(got.shape, bool)
        if wanted.dtype == np.float32:
            return np.abs(got - wanted) <= _FLOAT_TOLERANCE * np.abs(wanted)
        return np.abs(got.astype(np.int16) - wanted) <= 1
