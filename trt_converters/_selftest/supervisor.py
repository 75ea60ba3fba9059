"""Running parts in worker processes, against the clock."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait

from .tasks import CRASHED, ERROR, HUNG, NO_TIME, OK, PROBES, SKIPPED, Part, Row, Task
from .worker import Worker

JOBS = min(os.cpu_count() or 1, 16)
_BYTES_PER_WORKER = 2**31  # of GPU memory: a context, TensorRT, and a check's arrays
_LEAST_SECONDS = 1.0  # with less left, a task is not started


class Supervisor:
    """Use it in a `with` block, at whose end no worker is left."""

    def __init__(self, seconds: float, jobs: int, on_row: Callable[[Row], object]) -> None:
        self.rows: list[Row] = []
        self.found: dict[str, Row] = {}  # the probes' rows, by name
        self._deadline, self._jobs, self._on_row = time.monotonic() + seconds, jobs, on_row
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_workers()

    def has(self, probe: str) -> bool:
        return self.found.get(probe, {}).get("status") == OK

    def run(self, parts: Sequence[Part]) -> None:
        """Each part starts tasks for its share of the time left. What remains then goes to them in order."""
        queues = [(part, queue) for part in parts if (queue := self._runnable(part))]
        try:
            for index, (part, queue) in enumerate(queues):
                share = part.share / sum(later.share for later, _ in queues[index:])
                self._drain(part, queue, time.monotonic() + share * self._left())
            for part, queue in queues:
                self._drain(part, queue, self._deadline)
        finally:
            reason = "the run was stopped" if self._left() > _LEAST_SECONDS else "the run's time was used up"
            for part, queue in queues:
                for task in queue:
                    self._add(part, task, {"status": NO_TIME, "reason": reason})

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _add(self, part: Part, task: Task, result: Row) -> None:
        row = {"part": part.name, "name": task.name, **task.labels, **result}
        self.rows.append(row)
        if part.name == PROBES:
            self.found[task.name] = row
        self._on_row(row)

    def _runnable(self, part: Part) -> deque[Task]:
        queue: deque[Task] = deque()
        for task in part.tasks:
            if lacking := next((need for need in task.needs if not self.has(need)), None):
                reason = self.found[lacking]["reason"]
                reason = reason if reason.startswith("needs ") else f"needs {lacking}: {reason}"
                self._add(part, task, {"status": SKIPPED, "reason": reason})
            else:
                queue.append(task)
        return queue

    def _drain(self, part: Part, queue: deque[Task], until: float) -> None:
        if not queue:
            return
        room = self.found.get("gpu", {}).get("free_bytes", self._jobs * _BYTES_PER_WORKER)
        width = max(min(self._jobs, room // _BYTES_PER_WORKER), 1) if part.parallel else 1
        self._stop_workers(keep=width)
        try:
            while True:
                in_time = time.monotonic() < until and self._left() > _LEAST_SECONDS
                if queue and in_time and len(self._busy) < width:
                    worker = self._idle.pop(0) if self._idle else Worker()
                    worker.task = queue.popleft()
                    self._busy.append(worker)  # first, so that an interrupt cannot leave it running
                    worker.start(min(worker.task.seconds, self._left()))
                elif self._busy:
                    self._collect(part)
                else:
                    break
        finally:
            queue.extendleft(worker.task for worker in self._busy)
        if part.afterwards:
            part.afterwards([row for row in self.rows if row["part"] == part.name])
            self._stop_workers()

    def _collect(self, part: Part) -> None:
        first = min(worker.deadline for worker in self._busy)
        ready = wait([worker.connection for worker in self._busy], max(first - time.monotonic(), 0))
        for worker in list(self._busy):
            if worker.connection not in ready and time.monotonic() < worker.deadline:
                continue
            row = worker.finish()
            if row["status"] in (ERROR, CRASHED, HUNG):  # after a kernel's fault, every CUDA call fails
                worker.stop()
            else:
                self._idle.append(worker)
            self._busy.remove(worker)
            if row["status"] == HUNG and self._left() <= 0:
                row = {"status": NO_TIME, "reason": "the run's time was used up"}
            self._add(part, worker.task, row)

    def _stop_workers(self, keep: int = 0) -> None:
        for worker in (*self._busy, *self._idle[keep:]):
            worker.stop()
        self._busy, self._idle = [], self._idle[:keep]
