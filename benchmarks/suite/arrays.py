"""A workload's arrays in a machine's memory at one size, and the check of a result against its reference."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from trt_converters._dtypes import FLOATS, Array
from trt_converters._selftest import machine as machines
from trt_converters._selftest.compare import differing
from trt_converters._selftest.machine import Buffer
from trt_converters._selftest.tasks import WRONG, Row

from .timing import sets_needed
from .workloads import HUGE, WORKLOADS

_CHUNK = 2**22
_FLOAT_TOLERANCE = 2.0**-20  # of the largest value: eight roundings of float32

Results = Sequence[Buffer | None]


class Arrays:
    """An array of two or more axes repeats a tile along the first, so its reference is cheap at any size."""

    def __init__(self, name: str, size: int, on_cpu: bool, rotate: bool) -> None:
        self.machine, self.workload = machines.get(on_cpu), (WORKLOADS | HUGE)[name]
        self.case, self._rows = self.workload.case(size)
        self._expected = self.case.expected()
        read, written = (sum(map(self._nbytes, x)) for x in (self.case.inputs.values(), self._expected))
        self.bytes_moved = self.workload.passes * read + written
        sets = sets_needed(read + written) if rotate else 1
        self.inputs = [{i: self._tiled(x) for i, x in self.case.inputs.items()} for _ in range(sets)]

    def _shape(self, tile: Array) -> tuple[int, ...]:
        return (self._rows, *tile.shape[1:]) if tile.ndim > 1 else tile.shape

    def _nbytes(self, tile: Array | None) -> int:
        return 0 if tile is None else math.prod(self._shape(tile)) * tile.itemsize

    def _tiled(self, tile: Array) -> Buffer:
        buffer, filled = self.machine.empty(self._shape(tile), tile.dtype), tile.nbytes
        self.machine.copy(buffer.address, tile.ctypes.data, filled)
        while filled < buffer.nbytes:
            self.machine.copy(buffer.address + filled, buffer.address, min(filled, buffer.nbytes - filled))
            filled *= 2
        return buffer

    def outputs(self) -> list[Buffer | None]:
        return [x if x is None else self.machine.empty(self._shape(x), x.dtype) for x in self._expected]

    def check(self, results: Results, exact: bool = True) -> Row:
        """Every element. Unless `exact`, a quantised value may be off by one, a float in its last bits."""
        values = 0
        for position, (buffer, tile) in enumerate(zip(results, self._expected, strict=True)):
            if tile is not None:
                if problem := self._problem(buffer, tile, exact):
                    return {"status": WRONG, "reason": f"{self.case.output_label(position)}: {problem}"}
                values += self._nbytes(tile) // tile.itemsize
        return {"values": values}

    def _problem(self, buffer: Buffer | None, tile: Array, exact: bool) -> str | None:
        if buffer is None or (buffer.dtype, buffer.nbytes) != (tile.dtype, self._nbytes(tile)):
            return (
                f"{buffer and (buffer.dtype.name, buffer.shape)} should be {tile.dtype} {self._shape(tile)}"
            )
        total = buffer.nbytes // tile.itemsize
        period = np.tile(tile.ravel(), math.ceil(min(_CHUNK, total) / tile.size))
        for start in range(0, total, period.size):
            wanted = period[: total - start]
            got = self.machine.download(buffer.window(start * tile.itemsize, wanted.shape, tile.dtype))
            wrong = differing(got, wanted)
            if not exact and wrong.any():
                if tile.dtype in FLOATS:
                    wrong = differing(got, wanted, _FLOAT_TOLERANCE)
                elif self.case.op == "dynamic_quantize":
                    wrong = np.abs(got.astype(np.int16) - wanted) > 1
            if wrong.any():
                index = int(wrong.argmax())
                return f"element {start + index} is {got[index]!s}, and should be {wanted[index]!s}"
        return None


shared_arrays = functools.lru_cache(1)(Arrays)  # the contenders come one after another
