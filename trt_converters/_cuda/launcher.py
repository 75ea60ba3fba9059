"""Loading a plan's program on a GPU, and launching it.

pycuda can launch only on streams that it made, so for all others the same cubin goes through cuda-bindings.
"""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from .._driver import call, driver, failure
from .._errors import ExecutionError
from . import nvrtc
from .device import Device, pycuda
from .program import Plan, Program

# Takes a plan's slots and a stream. It compiles nothing and waits for nothing.
Run: TypeAlias = Callable[[list[int], Any], None]

_MAX_ARGUMENT_BYTES = 4096


class _Arguments(threading.local):
    """A buffer for each thread, and the `extra` argument by which cuLaunchKernel finds it."""

    def __init__(self) -> None:
        buffer, size = ctypes.create_string_buffer(_MAX_ARGUMENT_BYTES), ctypes.c_size_t()
        pointer_tag, size_tag, end_tag = 1, 2, 0
        self.extra = (ctypes.c_size_t * 5)(
            pointer_tag, ctypes.addressof(buffer), size_tag, ctypes.addressof(size), end_tag
        )
        self.parts = buffer, size, ctypes.addressof(self.extra)


_arguments = _Arguments()


@functools.cache
def load(device: Device, program: Program) -> dict[str, Any]:
    """The program's functions by name. Asking for each makes a lazily loading driver load it now."""
    _, cubin = nvrtc.compile_program(program, device.arch)
    with device.current():
        module = call("cuModuleLoadData", cubin)
        return {entry: call("cuModuleGetFunction", module, entry.encode()) for entry in program.entries}


def _in_context(device: Device, run: Run) -> Run:
    current_context, wanted = driver().cuCtxGetCurrent, int(device.context)

    def run_in_context(slots: list[int], stream: Any) -> None:
        if int(current_context()[1]) == wanted:
            return run(slots, stream)
        with device.current():
            return run(slots, stream)

    return run_in_context


def _through_bindings(device: Device, plan: Plan) -> Run:
    functions = load(device, plan.program)
    steps = [
        (functions[each.entry], *each.grid, *each.block, each.constants, 8 * plan.slots + len(each.constants))
        for each in plan.launches
    ]
    pack_slots, launch = struct.Struct(f"{plan.slots}Q").pack, driver().cuLaunchKernel

    def run(slots: list[int], stream: int) -> None:
        buffer, size, extra = _arguments.parts
        for function, gx, gy, gz, bx, by, bz, constants, size.value in steps:
            buffer.raw = pack_slots(*slots) + constants
            (status,) = launch(function, gx, gy, gz, bx, by, bz, 0, stream, 0, extra)
            if status:
                raise failure(f"Launching {plan.program.name}", status)

    return run


@functools.cache
def _load_in_pycuda(device: Device, program: Program) -> Any:
    return pycuda().module_from_buffer(nvrtc.compile_program(program, device.arch)[1])


def _through_pycuda(device: Device, plan: Plan) -> Run:
    error_type, steps = pycuda().Error, []
    try:
        with device.current_in_pycuda():
            for each in plan.launches:
                function = _load_in_pycuda(device, plan.program).get_function(each.entry)
                function.prepare(["Q"] * plan.slots + [f"{len(each.constants)}s"])
                steps.append((function.prepared_async_call, each.grid, each.block, each.constants))
    except error_type as error:
        raise ExecutionError(f"Loading {plan.program.name} failed: {error}") from error

    def run(slots: list[int], stream: Any) -> None:
        try:
            for launch, grid, block, constants in steps:
                launch(grid, block, stream, *slots, constants)
        except error_type as error:
            raise ExecutionError(f"Launching {plan.program.name} failed: {error}") from error

    return run


def _with_workspace(device: Device, size: int, run: Run) -> Run:
    """Fill the last slot with memory that is ordered on the stream, so that a graph can capture it."""
    pool = device.scratch_pool

    def run_in_workspace(slots: list[int], stream: Any) -> None:
        handle = getattr(stream, "handle", stream) or 0
        workspace = call("cuMemAllocFromPoolAsync", size, pool, handle)
        try:
            slots[-1] = int(workspace)
            run(slots, stream)
        finally:
            call("cuMemFreeAsync", workspace, handle)

    return run_in_workspace


def prepare(device: Device, plan: Plan, *, in_pycuda: bool = False, own_workspace: bool = False) -> Run:
    """The stream is a handle; `in_pycuda`, it is a pycuda Stream or None.

    With `own_workspace`, the run fills the workspace's slot itself.
    """
    if not plan.launches:
        return lambda slots, stream: None
    run = (_through_pycuda if in_pycuda else _through_bindings)(device, plan)
    if own_workspace and plan.workspace:
        run = _with_workspace(device, plan.workspace, run)
    return _in_context(device, run)
