"""Device memory for an engine's inputs and outputs. Each method needs the context current in pycuda."""

import functools
from typing import Any

from .._backend import trt
from .device import pycuda

_DRIVER_ALIGNMENT = 256


class Buffer:
    """Memory that only grows. It is never empty, since TensorRT takes no null address."""

    def __init__(self) -> None:
        self._allocation: Any = None
        self._size = self.address = 0

    def reserve(self, size: int, alignment: int = 1) -> int:
        size = max(size, 1)
        if size > self._size or self.address % alignment:
            self.free()
            self._allocation = pycuda().mem_alloc(size + (alignment if alignment > _DRIVER_ALIGNMENT else 0))
            start = int(self._allocation)
            self._size, self.address = size, start + -start % alignment
        return self.address

    def free(self) -> None:
        allocation, self._allocation, self._size, self.address = self._allocation, None, 0, 0
        if allocation is not None:
            allocation.free()


@functools.cache
def _allocator_class() -> type:
    class Allocator(trt.IOutputAllocator):
        def __init__(self, buffer: Buffer) -> None:
            trt.IOutputAllocator.__init__(self)
            self.buffer = buffer
            self.shape: tuple[int, ...] | None = None
            self.error: Exception | None = None

        def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
            try:
                return self.buffer.reserve(size, max(alignment, 1))
            except pycuda().Error as error:  # TensorRT would only print it
                self.error = error
                return 0

        def reallocate_output_async(
            self, name: str, memory: int, size: int, alignment: int, stream: int
        ) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator


def output_allocator(buffer: Buffer) -> Any:
    """For an output whose shape depends on data. After a run it has the `shape`, or an `error`."""
    return _allocator_class()(buffer)
