"""What the plugin class needs to know of each kind of kernel.

A plugin's tensors are *ports*. They are carriers, except that bools and quantised bytes travel as int8,
since plugins may not have bool or uint8 tensors.

`enqueue` is not told the values of shape tensors. So a run-time length or width arrives in the shape of an
empty tensor, (0, value, ...).
"""

import abc
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np

from .._cuda.program import Plan, Program, Shape
from .._cuda.tuning import Gpu
from .._dtypes import BOOL, INT8, INT32, UINT8, Array, DType, carrier_of, reinterpret
from .lengths import Lengths

ANY_ARCH = ""  # for asking a kind for its programs only to check its fields
MESSENGER = INT32  # the dtype of those empty tensors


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
    def programs(self, arch: str) -> Iterable[Program]:
        """Each program that some shapes may need. Raises if the fields describe no kernel."""

    @abc.abstractmethod
    def plan(self, shapes: Sequence[Shape], gpu: Gpu) -> Plan:
        """Its inputs are the first ports; the messengers after them are left out."""

    @abc.abstractmethod
    def compute(self, *arrays: Array) -> Sequence[Array]:
        """The reference's results for the ports' arrays, in their true dtypes."""

    def workspace(self, largest: Sequence[Shape]) -> int:
        return 0

    def reference(self, *arrays: Array) -> list[Array]:
        results = self.compute(*map(np.asarray, arrays))
        return [reinterpret(np.asarray(x), port) for x, port in zip(results, self.ports()[1], strict=True)]
