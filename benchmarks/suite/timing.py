"""Timing work on the GPU with events, and timing the host's part of it."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence

from .machine import Buffer, Host
from .tasks import Row

MOST_SETS = 32  # times a dozen kernels each, this still fits the driver's queue of launches
_CACHES_APART = 3
_LEAST_CALLS = 4
_LEAST_SAMPLES, _MOST_SAMPLES, _ENOUGH_SECONDS = 5, 21, 0.3
_MOST_BALLAST = 200
_WARM_UP_COPIES = 100

Call = Callable[[], object]


def sets_needed(machine: Host, nbytes: int) -> int:
    """How many copies of the arrays to rotate through, so that none is still in the L2 when its turn comes.

    Smaller arrays are each used once in a sample, and the ballast evicts them between samples.
    """
    return min(math.ceil(_CACHES_APART * machine.l2_bytes / max(nbytes, 1)) + 1, MOST_SETS)


class _Ballast:
    """Copies that keep the GPU busy while the host queues the calls behind them, and that flush the L2."""

    def __init__(self, machine: Host) -> None:
        self._machine = machine
        self._buffers: list[Buffer] = [machine.allocate(_CACHES_APART * machine.l2_bytes) for _ in range(2)]
        machine.poison(self._buffers[1])
        self.queue(0, _WARM_UP_COPIES)  # an idle GPU has lowered its clocks
        start = machine.record(0)
        self.queue(0, _LEAST_CALLS)
        self.seconds = machine.seconds_between(start, machine.record(0)) / _LEAST_CALLS

    def queue(self, stream: int, count: int) -> None:
        target, source = self._buffers
        for _ in range(count):
            self._machine.copy(target.address, source.address, source.nbytes, stream)


_ballast = functools.cache(_Ballast)


def device_time(machine: Host, calls: Sequence[Call], stream: int = 0) -> Row:
    """The median time of one call. `calls` has one for each set of arrays, and they run on `stream`.

    "host_bound" says that the GPU caught up with the host, so that the time may hold gaps between launches.
    """
    batch = list(calls) * math.ceil(_LEAST_CALLS / len(calls))
    ballast = _ballast(machine)
    _queue(machine, batch)
    lead = min(math.ceil(2 * _queue(machine, batch) / max(ballast.seconds, 1e-9)) + 1, _MOST_BALLAST)
    samples, caught_up = [], 0
    for taken in itertools.count(1):
        ballast.queue(stream, lead)
        start = machine.record(stream)
        for call in batch:
            call()
        end = machine.record(stream)
        caught_up += machine.has_passed(start)
        samples.append(machine.seconds_between(start, end) / len(batch))
        if taken == _MOST_SAMPLES or (
            taken >= _LEAST_SAMPLES and sum(samples) * len(batch) > _ENOUGH_SECONDS
        ):
            break
    return {**_summary(samples), "host_bound": 2 * caught_up > len(samples)}


def host_time(machine: Host, call: Call) -> Row:
    """The median time that a call takes to return. The batches are too short to fill the driver's queue."""
    count, samples = (200, _MOST_SAMPLES) if machine.real else (1, 2)
    batch = [call] * count
    _queue(machine, batch)
    return _summary([_queue(machine, batch) / len(batch) for _ in range(samples)])


def _queue(machine: Host, batch: Sequence[Call]) -> float:
    started = time.perf_counter()
    for call in batch:
        call()
    seconds = time.perf_counter() - started
    machine.synchronize()
    return seconds


def _summary(samples: list[float]) -> Row:
    low, median, high = statistics.quantiles(samples, n=4)
    if not median > 0:
        raise ValueError(f"The clock gave a time of {median} s.")
    return {"seconds": median, "spread": (high - low) / median, "samples": len(samples)}
