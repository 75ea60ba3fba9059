"""What the plugin class needs to know of each kind of kernel.

A plugin's tensors are *ports*. They are carriers, except that bools and quantised bytes travel as int8,
since plugins may not have bool or uint8 tensors.

`enqueue` is not told the values of shape tensors. So a run-time length or width arrives in the shape of an
empty tensor, (0, value, ...).
"""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .. import reference
from .._cuda.plans import elementwise, pad, quantize, ranges
from .._cuda.program import Plan, Program, Shape, Spec, Tuning
from .._dtypes import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, Array, DType, carrier_of, reinterpret
from .._errors import ConversionError
from .lengths import Length, Lengths, broadcast, combine

MESSENGER = INT32  # the dtype of those empty tensors
_TUNING = Tuning()


def port_of(dtype: DType) -> DType:
    return INT8 if dtype == BOOL else carrier_of(dtype)


def byte_port_of(dtype: DType) -> DType:
    """For kernels that take one-byte dtypes as they are, not in a carrier."""
    return INT8 if dtype in (BOOL, INT8, UINT8) else carrier_of(dtype)


class Kind(abc.ABC):
    """The fields of a subclass, which is a frozen dataclass, are what an engine stores."""

    tag: ClassVar[str]

    @abc.abstractmethod
    def ports(self) -> tuple[list[DType], list[DType]]:
        """The dtypes of the inputs and of the outputs."""

    @abc.abstractmethod
    def shapes(self, inputs: Sequence[Lengths]) -> Sequence[Lengths]: ...

    @abc.abstractmethod
    def program(self) -> Program: ...

    @abc.abstractmethod
    def plan(self, shapes: Sequence[Shape], multiprocessors: int) -> Plan:
        """Its inputs are the first ports; the messengers after them are left out."""

    @abc.abstractmethod
    def compute(self, *arrays: Array) -> Sequence[Array]:
        """The reference's results for the ports' arrays, in their true dtypes."""

    def workspace(self, largest: Sequence[Shape]) -> int:
        return 0

    def reference(self, *arrays: Array) -> list[Array]:
        results = self.compute(*map(np.asarray, arrays))
        return [reinterpret(np.asarray(x), port) for x, port in zip(results, self.ports()[1], strict=True)]


@dataclass(frozen=True)
class Elementwise(Kind):
    tag = "elementwise"
    op: str
    dtype: DType
    out_dtype: DType

    def ports(self) -> tuple[list[DType], list[DType]]:
        return [*map(port_of, elementwise.operand_dtypes(self.op, self.dtype))], [port_of(self.out_dtype)]

    def shapes(self, inputs: Sequence[Lengths]) -> Sequence[Lengths]:
        return [[broadcast(lengths) for lengths in zip(*inputs, strict=True)]]

    def program(self) -> Program:
        return elementwise.program(self.op, self.dtype, self.out_dtype, True, _TUNING)

    def plan(self, shapes: Sequence[Shape], multiprocessors: int) -> Plan:
        return elementwise.plan(self.op, self.dtype, self.out_dtype, shapes, _TUNING, carried=True)

    def compute(self, *arrays: Array) -> Sequence[Array]:
        operands = list(map(reinterpret, arrays, elementwise.operand_dtypes(self.op, self.dtype)))
        return [getattr(reference, self.op)(*operands, *[self.out_dtype] * (self.op == "cast"))]


@dataclass(frozen=True)
class Pad(Kind):
    """The inputs are x and the value. Without `widths`, a messenger for each axis follows, of shape
    (0, before, -before, after, -after, interior) with what is negative raised to 0.
    """

    tag = "pad"
    dtype: DType
    mode: str
    rank: int
    widths: tuple[tuple[int, ...], ...] | None

    def ports(self) -> tuple[list[DType], list[DType]]:
        port = port_of(self.dtype)
        return [port, port, *[MESSENGER] * (self.rank if self.widths is None else 0)], [port]

    def _widths(self, inputs: Sequence[Lengths]) -> Sequence[Lengths]:
        if self.widths is not None:
            return self.widths
        return [(shape[1] - shape[2], shape[3] - shape[4], shape[5]) for shape in inputs[2:]]

    def shapes(self, inputs: Sequence[Lengths]) -> Sequence[Lengths]:
        def padded(length: Length, before: Length, after: Length, interior: Length) -> Length:
            plain = length + (before + after)
            return plain if isinstance(interior, int) and not interior else plain + _gaps(length) * interior

        return [[padded(n, *widths) for n, widths in zip(inputs[0], self._widths(inputs), strict=True)]]

    def program(self) -> Program:
        return pad.program(port_of(self.dtype), _TUNING)

    def plan(self, shapes: Sequence[Shape], multiprocessors: int) -> Plan:
        x, value = (Spec(shape, port_of(self.dtype)) for shape in shapes[:2])
        return pad.plan(x, value, self._widths(shapes), self.mode, _TUNING)

    def compute(self, *arrays: Array) -> Sequence[Array]:
        table = np.array(self._widths([x.shape for x in arrays]), INT64).reshape(-1, 3)
        return [reference.pad(arrays[0], table[:, :2], self.mode, value=arrays[1], interior=table[:, 2])]


def _gaps(length: Length) -> Length:
    return combine("MAX", length - 1, 0)


@dataclass(frozen=True)
class Range(Kind):
    """The inputs are start, and stop or step. Without `num`, a messenger of shape (0, num) follows."""

    tag = "range"
    op: str
    dtype: DType
    num: int | None

    def ports(self) -> tuple[list[DType], list[DType]]:
        port = port_of(self.dtype)
        return [port, port, *[MESSENGER] * (self.num is None)], [port]

    def shapes(self, inputs: Sequence[Lengths]) -> Sequence[Lengths]:
        return [[inputs[2][1] if self.num is None else self.num]]

    def program(self) -> Program:
        if self.op not in ranges.OPS:
            raise ConversionError(f"{self.op!r} is not one of {ranges.OPS}.")
        return ranges.program(self.dtype, True, _TUNING)

    def plan(self, shapes: Sequence[Shape], multiprocessors: int) -> Plan:
        return ranges.plan(self.op, self.dtype, shapes[:2], self.shapes(shapes)[0][0], _TUNING, carried=True)

    def compute(self, *arrays: Array) -> Sequence[Array]:
        first, second = (reinterpret(x, self.dtype)[()] for x in arrays[:2])
        num = self.shapes([x.shape for x in arrays])[0][0]
        if self.op == "linspace":
            return [reference.linspace(first, second, num, self.dtype)]
        # The reference takes a stop, and here the length is already known.
        work: Any = self.dtype if self.dtype.kind in "iu" or self.dtype.itemsize == 8 else FLOAT32
        with np.errstate(all="ignore"):
            return [
                (first.astype(work) + np.arange(num).astype(work) * second.astype(work)).astype(self.dtype)
            ]


@dataclass(frozen=True)
class Quantize(Kind):
    tag = "dynamic_quantize"
    dtype: DType
    scheme: str
    per_row: bool

    def results(self) -> list[DType]:
        q, zero_point = quantize.SCHEMES[self.scheme]
        return [q, FLOAT32] if zero_point is None else [q, FLOAT32, zero_point]

    def ports(self) -> tuple[list[DType], list[DType]]:
        return [self.dtype], [*map(byte_port_of, self.results())]

    def shapes(self, inputs: Sequence[Lengths]) -> Sequence[Lengths]:
        return [
            inputs[0],
            *[quantize.scale_shape(inputs[0], self.scheme, self.per_row)] * (len(self.results()) - 1),
        ]

    def program(self) -> Program:
        return quantize.program(self.dtype, self.scheme, self.per_row, _TUNING)

    def plan(self, shapes: Sequence[Shape], multiprocessors: int) -> Plan:
        return quantize.plan(Spec(shapes[0], self.dtype), self.scheme, self.per_row, multiprocessors, _TUNING)

    def workspace(self, largest: Sequence[Shape]) -> int:
        return quantize.workspace_bound(largest[0], self.dtype, self.per_row)

    def compute(self, *arrays: Array) -> Sequence[Array]:
        results = reference.dynamic_quantize(arrays[0], self.scheme, per_row=self.per_row)
        return results[: len(self.results())]


# By name. Creating a CustomKernel enters it here, and an engine that is loaded looks for it here.
CUSTOM_KERNELS: dict[str, Any] = {}


@dataclass(frozen=True)
class Custom(Kind):
    tag = "custom"
    name: str
    digest: str

    @property
    def _kernel(self) -> Any:
        kernel = CUSTOM_KERNELS.get(self.name)
        if kernel is None:
            raise ConversionError(
                f'The CustomKernel "{self.name}" is not defined. Create it before this call.'
            )
        if kernel._digest != self.digest:
            raise ConversionError(
                f'The CustomKernel "{self.name}" has another source or other dtypes than when the engine or '
                "model was made. Make that again."
            )
        return kernel

    def ports(self) -> tuple[list[DType], list[DType]]:
        return [*map(byte_port_of, self._kernel.inputs)], [*map(byte_port_of, self._kernel.outputs)]

    def shapes(self, inputs: Sequence[Lengths]) -> Sequence[Lengths]:
        return self._kernel._output_shapes(inputs)

    def program(self) -> Program:
        return self._kernel._program

    def plan(self, shapes: Sequence[Shape], multiprocessors: int) -> Plan:
        return self._kernel._plan(shapes)

    def compute(self, *arrays: Array) -> Sequence[Array]:
        return self._kernel._expected(list(map(reinterpret, arrays, self._kernel.inputs)))


KINDS: dict[str, type[Kind]] = {kind.tag: kind for kind in (Elementwise, Pad, Range, Quantize, Custom)}
