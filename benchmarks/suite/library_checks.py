"""The direct calls on pycuda, PyTorch and CuPy arrays: allocation, streams, threads, graphs and host time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from trt_converters._cuda import arrays, device
from trt_converters._cuda.device import call

from . import libraries
from .bench import Bench, Results
from .cases import as_tuple
from .libraries import LIBRARIES, Library
from .machine import Gpu
from .tasks import Options, Row, Skip, Task
from .timing import host_time
from .workloads import KB, REPRESENTATIVES, WORKLOADS, size_name

_TWO_LAUNCHES = 256 * KB  # per-tensor quantisation then needs its workspace


def _wrapped(library: Library, bench: Bench) -> tuple[dict[int, Any], list[Any], Results]:
    outputs = bench.outputs()
    inputs = {index: library.wrap(buffer) for index, buffer in bench.inputs[0].items()}
    return inputs, [buffer and library.wrap(buffer) for buffer in outputs], outputs


def _allocating(library: Library, bench: Bench, **extra: Any) -> Results:
    with library.launching():
        results = bench.kernel(_wrapped(library, bench)[0], None, **extra)()
    bench.machine.synchronize()
    return [x if x is None else library.unwrap(x) for x in as_tuple(results)]


def _on_a_stream(library: Library, bench: Bench) -> Results:
    return _allocating(library, bench, stream=library.new_stream())


def _from_a_thread(library: Library, bench: Bench) -> Results:
    inputs, out, outputs = _wrapped(library, bench)

    def launch() -> None:
        with library.launching():
            bench.kernel(inputs, out)()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch).result()
    return outputs


def _in_a_graph(library: Library, bench: Bench) -> Results:
    """The outputs are poisoned after the capture, so only a replay can make them right."""
    machine = bench.machine
    if not isinstance(machine, Gpu) or (not machine.real and not isinstance(library, libraries.Pycuda)):
        raise Skip("the CPU build has no CUDA graphs")
    inputs, out, outputs = _wrapped(library, bench)
    stream = library.new_stream()
    launch, handle = bench.kernel(inputs, out, stream=stream), arrays.stream_handle(stream)
    launch()
    machine.synchronize()
    call("cuStreamBeginCapture", handle, device.driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        launch()
    finally:
        graph = call("cuStreamEndCapture", handle)
    for buffer in filter(None, outputs):
        machine.poison(buffer)
    executable = call("cuGraphInstantiate", graph, 0)
    call("cuGraphLaunch", executable, handle)
    machine.synchronize()
    call("cuGraphExecDestroy", executable)
    call("cuGraphDestroy", graph)
    return outputs


_WAYS: dict[str, Callable[[Library, Bench], Results]] = {
    "allocating": _allocating,
    "on a stream": _on_a_stream,
    "from a thread": _from_a_thread,
    "in a graph": _in_a_graph,
}


def tasks() -> list[Task]:
    return [
        Task(f"{library}/{name}/{way}", check, (library, name, way), ("nvrtc", library), seconds=30)
        for way in _WAYS
        for library in LIBRARIES
        for name in REPRESENTATIVES
    ]


def check(options: Options, library_name: str, name: str, way: str) -> Row:
    library = libraries.get(options, library_name)
    bench = Bench(library.machine, WORKLOADS[name], _TWO_LAUNCHES, rotate=False)
    return bench.check(_WAYS[way](library, bench))


def launch_tasks() -> list[Task]:
    calls = [(name, KB, 1) for name in REPRESENTATIVES] + [(REPRESENTATIVES[0], _TWO_LAUNCHES, 2)]
    return [
        Task(
            f"{library}/{name}/{size_name(size)}",
            launch_time,
            (library, name, size),
            ("nvrtc", library),
            labels={"library": library, "workload": name, "size": size, "launches": launches},
        )
        for library in LIBRARIES
        for name, size, launches in calls
    ]


def launch_time(options: Options, library_name: str, name: str, size: int) -> Row:
    library = libraries.get(options, library_name)
    bench = Bench(library.machine, WORKLOADS[name], size, rotate=False)
    inputs, out, outputs = _wrapped(library, bench)
    with library.launching():
        launch = bench.kernel(inputs, out)
        launch()
        row = bench.check(outputs)
        return row if "status" in row else {**row, "timing": host_time(library.machine, launch)}
