"""Running parts in worker processes, against the clock."""

import time
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import wait

from .report import Report
from .tasks import HUNG, NO_TIME, OK, SKIPPED, Options, Part, Task
from .worker import Worker

_BYTES_PER_WORKER = 2**31  # of GPU memory: a context, TensorRT, and a check's arrays
_LEAST_SECONDS = 1.0  # with less left, a task is not started


class Supervisor:
    def __init__(self, options: Options, report: Report) -> None:
        self._options, self._report = options, report
        self._deadline = time.monotonic() + options.seconds
        self._idle: list[Worker] = []
        self._busy: list[Worker] = []

    def run(self, parts: Sequence[Part]) -> None:
        """Each part starts tasks for its share of the time left. What remains then goes to them in order."""
        queues = [(part, self._runnable(part)) for part in parts]
        queues = [(part, queue) for part, queue in queues if queue]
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
                    self._report.add(part, task, {"status": NO_TIME, "reason": reason})

    def close(self) -> None:
        self._stop([*self._idle, *self._busy])
        self._idle, self._busy = [], []

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _runnable(self, part: Part) -> deque[Task]:
        queue: deque[Task] = deque()
        for task in part.tasks:
            found = self._options.found
            lacking = next((need for need in task.needs if found[need]["status"] != OK), None)
            if lacking is None:
                queue.append(task)
            else:
                reason = found[lacking]["reason"]
                reason = reason if reason.startswith("needs ") else f"needs {lacking}: {reason}"
                self._report.add(part, task, {"status": SKIPPED, "reason": reason})
        return queue

    def _width(self, part: Part) -> int:
        free = self._options.found.get("gpu", {}).get("free_bytes")
        most = max(free // _BYTES_PER_WORKER, 1) if free else self._options.jobs
        return min(self._options.jobs, most) if part.parallel else 1

    def _drain(self, part: Part, queue: deque[Task], until: float) -> None:
        if not queue:
            return
        started, width, count = time.monotonic(), self._width(part), len(queue)
        self._stop(self._idle[width:])
        del self._idle[width:]
        try:
            while True:
                in_time = time.monotonic() < until and self._left() > _LEAST_SECONDS
                if queue and in_time and len(self._busy) < width:
                    self._start(queue.popleft())
                elif self._busy:
                    self._collect(part)
                else:
                    break
        finally:
            queue.extendleft(worker.task for worker in self._busy)
        if count > len(queue):
            self._report.part_ended(part, count - len(queue), time.monotonic() - started)

    def _start(self, task: Task) -> None:
        worker = self._idle.pop(0) if self._idle else Worker()
        if task.fresh and worker.used:
            worker.stop()
            worker = Worker()
        worker.task = task
        self._busy.append(worker)  # first, so that an interrupt cannot leave it running
        worker.start(self._options, min(task.seconds, self._left()))

    def _collect(self, part: Part) -> None:
        first = min(worker.deadline for worker in self._busy)
        ready = wait([worker.connection for worker in self._busy], max(first - time.monotonic(), 0))
        for worker in list(self._busy):
            if worker.connection not in ready and time.monotonic() < worker.deadline:
                continue
            row, usable = worker.finish()
            if row["status"] == HUNG and self._left() <= 0:
                row.update(status=NO_TIME, reason="the run's time was used up while it ran")
            self._busy.remove(worker)
            self._report.add(part, worker.task, row)
            if usable:
                self._idle.append(worker)
            else:
                worker.stop(min(max(self._left(), 0.1), 2))

    @staticmethod
    def _stop(workers: Sequence[Worker]) -> None:
        for worker in workers:
            worker.kill()
        until = time.monotonic() + 5
        for worker in workers:
            worker.stop(max(until - time.monotonic(), 0))
