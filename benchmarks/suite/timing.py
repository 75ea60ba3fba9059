"""Timing work on the GPU with events, and timing the host's part of it."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Sequence

from trt_converters._driver import call, driver
from trt_converters._selftest import machine
from trt_converters._selftest.probes import l2_bytes
from trt_converters._selftest.tasks import Row

_MOST_SETS = 32  # times a dozen kernels each, this still fits the driver's queue of launches
_CACHES_APART = 3
_LEAST_CALLS = 4
_LEAST_SAMPLES, _MOST_SAMPLES, _ENOUGH_SECONDS = 5, 21, 0.3
_MOST_BALLAST, _WARM_UP_COPIES = 200, 100
_HOST_CALLS = 200  # too few to fill the driver's queue

Call = Callable[[], object]


def sets_needed(nbytes: int) -> int:
    """How many copies of the arrays to rotate through, so that none is still in the L2 when its turn comes.

    Smaller arrays are each used once in a sample, and the ballast evicts them between samples.
    """
    return min(math.ceil(_CACHES_APART * l2_bytes() / nbytes) + 1, _MOST_SETS)


def _copier(nbytes: int) -> Callable[..., object]:
    target, source = (machine.get(on_cpu=False).allocate(nbytes) for _ in range(2))
    machine.get(on_cpu=False).poison(source)
    return lambda stream=0: call("cuMemcpyDtoDAsync", target.address, source.address, nbytes, stream)


@functools.cache
def copy_rate(size: int) -> float:
    """Bytes read and written in a second, by a device-to-device copy of `size` bytes."""
    return 2 * size / device_time([_copier(size) for _ in range(sets_needed(2 * size))])["seconds"]


@functools.cache
def _ballast() -> tuple[Callable[..., object], float]:
    """A copy that flushes the L2 and keeps the GPU busy while the host queues calls; and its time."""
    copy = _copier(_CACHES_APART * l2_bytes())
    _queue([copy] * _WARM_UP_COPIES)  # an idle GPU has lowered its clocks
    return copy, _sample([copy] * _LEAST_CALLS, 0)[0]


def _sample(batch: Sequence[Call], stream: int) -> tuple[float, bool]:
    """The time of one call, and whether the GPU began the batch before the host had queued all of it."""
    start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
    call("cuEventRecord", start, stream)
    for function in batch:
        function()
    call("cuEventRecord", end, stream)
    caught_up = not driver().cuEventQuery(start)[0]
    call("cuEventSynchronize", end)
    milliseconds = call("cuEventElapsedTime", start, end)
    call("cuEventDestroy", start)
    call("cuEventDestroy", end)
    return milliseconds / 1000 / len(batch), caught_up


def device_time(calls: Sequence[Call], stream: int = 0) -> Row:
    """The median time of one call. `calls` has one for each set of arrays, and they run on `stream`."""
    batch = list(calls) * math.ceil(_LEAST_CALLS / len(calls))
    copy, copy_seconds = _ballast()
    _queue(batch)
    lead = min(math.ceil(2 * _queue(batch) / max(copy_seconds, 1e-9)) + 1, _MOST_BALLAST)
    samples: list[float] = []
    caught_up = 0
    while len(samples) < (_MOST_SAMPLES if sum(samples) * len(batch) < _ENOUGH_SECONDS else _LEAST_SAMPLES):
        for _ in range(lead):
            copy(stream)
        seconds, early = _sample(batch, stream)
        samples.append(seconds)
        caught_up += early
    return {**_summary(samples), "host_bound": 2 * caught_up > len(samples)}


def host_time(function: Call) -> Row:
    """The median time that a call takes to return."""
    batch = [function] * _HOST_CALLS
    _queue(batch)
    return _summary([_queue(batch) / len(batch) for _ in range(_MOST_SAMPLES)])


def _queue(batch: Sequence[Call]) -> float:
    started = time.perf_counter()
    for function in batch:
        function()
    seconds = time.perf_counter() - started
    call("cuCtxSynchronize")
    return seconds


def _summary(samples: list[float]) -> Row:
    low, median, high = statistics.quantiles(samples, n=4)
    if not median > 0:
        raise ValueError(f"The clock gave a time of {median} s.")
    return {"seconds": median, "spread": (high - low) / median, "samples": len(samples)}
