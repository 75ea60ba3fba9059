"""Memory for the pycuda arrays that direct calls return."""

import functools
import sys
from typing import Any

from .._errors import ExecutionError
from . import device


@functools.cache
def allocation_class() -> type:
    """pycuda frees its own allocations only on the thread that made their context, and else leaks them."""
    holder: Any = device.pycuda().PointerHolderBase

    class Allocation(holder):
        address = 0

        def __init__(self, gpu: device.Device, size: int) -> None:
            super().__init__()
            self.gpu = gpu
            with gpu.current():
                status, address = device.driver().cuMemAlloc(size)
            if status:
                raise ExecutionError(
                    f"Cannot allocate a result of {size} bytes: cuMemAlloc failed with {status.name}."
                )
            self.address = int(address)

        def get_pointer(self) -> int:
            return self.address

        __int__ = __index__ = get_pointer

        def free(self) -> None:
            address, self.address = self.address, 0
            if address:
                with self.gpu.current():
                    device.call("cuMemFree", address)

        def __del__(self) -> None:
            if not sys.is_finalizing():
                self.free()

    return Allocation
