"""Timing a workload as a kernel, as layers in an engine, and in each peer. Nothing wrong is timed."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import trt_converters as tc
from trt_converters._cuda.program import tuned

from . import engines, libraries
from . import machine as machines
from .bench import Bench, Results
from .cases import as_tuple
from .machine import Host
from .tasks import Options, Part, Row, Task
from .timing import Call, device_time, sets_needed
from .workloads import HUGE, KB, MB, REPRESENTATIVES, WORKLOADS, size_name

_NEEDS = {"kernel": ("gpu", "nvrtc"), "layers": ("engines",), "torch.compile": ("torch",)}
_BLOCKS, _UNROLLS = (256, 128, 512, 1024), (4, 2, 8, 1)
_DRY_RUN_SIZE = 32 * KB


def size_for(options: Options, size: int) -> int:
    return min(size, _DRY_RUN_SIZE) if options.dry_run else size


def _task(name: str, size: int, contender: str, tuning: dict[str, int] | None = None) -> Task:
    labels = {"workload": name, "family": WORKLOADS[name].family, "size": size, "contender": contender}
    last = "block {block} unroll {unroll}".format(**tuning) if tuning else contender
    return Task(
        f"{name}/{size_name(size)}/{last}",
        measure,
        (name, size, contender, tuning or {}),
        _NEEDS.get(contender, (contender,)),
        seconds=90 if contender in ("layers", "torch.compile") else 45,
        labels={**labels, **(tuning or {})},
    )


def tasks(options: Options, sizes: Sequence[int], contenders: Sequence[str]) -> list[Task]:
    sizes = sorted((size_for(options, size) for size in sizes), reverse=True)
    return [
        _task(name, size, contender)
        for size in sizes
        for name, workload in WORKLOADS.items()
        for contender in contenders
        if contender in workload.contenders
    ]


def tuning_parts(options: Options, share: float) -> list[Part]:
    """The first part compiles and checks the variants in parallel, and the second has only to time them."""
    tunings = [{"block": block, "unroll": unroll} for block, unroll in itertools.product(_BLOCKS, _UNROLLS)]
    small, large = size_for(options, 4 * MB), size_for(options, 256 * MB)
    checks = [
        Task(_task(name, small, "kernel", tuning).name, check, (name, small, tuning), _NEEDS["kernel"])
        for name in REPRESENTATIVES
        for tuning in tunings
    ]
    timed = [_task(name, large, "kernel", tuning) for name in REPRESENTATIVES for tuning in tunings]
    return [Part("variants", checks, share / 2, parallel=True), Part("tuning", timed, share)]


class _Entry(NamedTuple):
    """A call for each set of arrays, and a way to the results of the last one."""

    calls: list[Call]
    results: Callable[[], Results]
    stream: int = 0


def _kernel(options: Options, bench: Bench) -> _Entry:
    outputs = [bench.outputs() for _ in bench.inputs]
    return _Entry(list(map(bench.kernel, bench.inputs, outputs)), lambda: outputs[-1])


def _layers(options: Options, bench: Bench) -> _Entry:
    case, network = bench.case, tc.create_network()
    tensors = {i: tc.add_input(network, f"x{i}", x.dtype, x.shape) for i, x in bench.inputs[0].items()}
    results = getattr(tc, case.op)(network, *case.with_inputs(tensors), **case.options, impl="layers")
    for position, result in enumerate(as_tuple(results)):
        if result is not None:
            tc.mark_output(network, result, f"y{position}")
    engine = engines.load(options, network)
    outputs = [bench.outputs() for _ in bench.inputs]
    calls = [
        engine.launcher({f"x{i}": x for i, x in ins.items()} | {f"y{i}": y for i, y in enumerate(outs) if y})
        for ins, outs in zip(bench.inputs, outputs, strict=True)
    ]
    return _Entry(calls, lambda: outputs[-1], engine.stream)


def _plain(argument: Any) -> Any:
    """The peers take linspace's ends as numbers, and dtypes by name."""
    if isinstance(argument, np.dtype):
        return argument.name
    return argument.item() if isinstance(argument, np.ndarray) and argument.ndim == 0 else argument


def _peer(options: Options, bench: Bench, contender: str) -> _Entry:
    library = libraries.get(options, contender.removesuffix(".compile"))
    peer = bench.workload.peer

    def compute(*arguments: Any) -> Any:
        return peer(library, *arguments)

    function = library.compile(compute) if contender.endswith(".compile") else compute
    # Results stay alive until their set's next turn, or the allocator would reuse memory that is in the L2.
    held: list[Any] = [None] * len(bench.inputs)

    def call(index: int, arguments: list[Any]) -> None:
        held[index] = None
        held[index] = function(*arguments)

    calls: list[Call] = []
    for index, inputs in enumerate(bench.inputs):
        arrays = {i: library.wrap(x) for i, x in inputs.items() if x.shape}
        calls.append(functools.partial(call, index, list(map(_plain, bench.case.with_inputs(arrays)))))
    return _Entry(calls, lambda: [x if x is None else library.unwrap(x) for x in as_tuple(held[-1])])


_benches: dict[Any, Bench] = {}


def _bench(machine: Host, name: str, size: int) -> Bench:
    """The contenders come one after another, and share the inputs."""
    if (machine, name, size) not in _benches:
        _benches.clear()
        _benches[machine, name, size] = Bench(machine, WORKLOADS[name], size)
    return _benches[machine, name, size]


@functools.cache
def _copy_rate(machine: Host, size: int) -> float:
    """Bytes read and written in a second, by a device-to-device copy of `size` bytes."""
    pairs = [[machine.allocate(size) for _ in range(2)] for _ in range(sets_needed(machine, 2 * size))]
    for _, source in pairs:
        machine.poison(source)
    calls = [functools.partial(machine.copy, a.address, b.address, size) for a, b in pairs]
    return 2 * size / device_time(machine, calls)["seconds"]


def measure(options: Options, name: str, size: int, contender: str, tuning: dict[str, int]) -> Row:
    machine = machines.get(options)
    try:
        with tuned(**tuning):
            return _measure(options, _bench(machine, name, size), size, contender)
    finally:
        if contender not in ("kernel", "layers"):
            libraries.get(options, contender.removesuffix(".compile")).release()


def _measure(options: Options, bench: Bench, size: int, contender: str) -> Row:
    copy_rate = _copy_rate(bench.machine, size)
    ours = {"kernel": _kernel, "layers": _layers}.get(contender)
    entry = ours(options, bench) if ours else _peer(options, bench, contender)
    entry.calls[-1]()
    row = bench.check(entry.results(), exact=contender == "kernel")
    if "status" in row:
        return row
    timing = device_time(bench.machine, entry.calls, entry.stream)
    timing.update(rate=bench.bytes_moved / timing["seconds"], copy_rate=copy_rate)
    return {**row, "bytes_moved": bench.bytes_moved, "sets": len(entry.calls), "timing": timing}


def check(options: Options, name: str, size: int, tuning: dict[str, int] | None = None) -> Row:
    """The kernel at a size that is too large for `cases`."""
    bench = Bench(machines.get(options), (WORKLOADS | HUGE)[name], size, rotate=False)
    with tuned(**(tuning or {})):
        entry = _kernel(options, bench)
        entry.calls[0]()
    return bench.check(entry.results())
