"""A process that runs tasks, so that a crash or a hang costs one task and not the run."""

import contextlib
import faulthandler
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from multiprocessing.connection import Connection

from tqdm import tqdm

from .._errors import UnavailableError
from .tasks import CRASHED, ERROR, HUNG, OK, SKIPPED, Row, Task

_GRACE_SECONDS = 1.0  # for a worker to print its stack and end by itself
_OUTPUT_KEPT = 4000


class Worker:
    """The supervisor's end."""

    task: Task

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        handle, self._log_path = tempfile.mkstemp(prefix="trt-converters-")
        self._log = os.fdopen(handle, "rb")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._log_path))
        self._process.start()
        theirs.close()

    def start(self, seconds: float) -> None:
        self._seconds, self._started = seconds, time.monotonic()
        self.deadline = self._started + seconds + _GRACE_SECONDS
        with contextlib.suppress(OSError):  # it has died, which `finish` will find
            self.connection.send((self.task, seconds))

    def finish(self) -> Row:
        """Call it once the connection is readable or the deadline has passed."""
        try:
            if not self.connection.poll():
                raise EOFError
            row = json.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            if time.monotonic() - self._started >= self._seconds:
                row = {"status": HUNG, "reason": f"it had not ended after {self._seconds:.0f} s"}
            else:
                row = {"status": CRASHED, "reason": f"its process {self._ending()}"}
        if text := self._log.read().decode(errors="replace").strip():
            half = _OUTPUT_KEPT // 2
            row["output"] = text if len(text) <= _OUTPUT_KEPT else f"{text[:half]}\n[...]\n{text[-half:]}"
        return row

    def _ending(self) -> str:
        self._process.join(_GRACE_SECONDS)
        if (code := self._process.exitcode) is None:
            return "stopped answering"
        return (
            f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        )

    def stop(self) -> None:
        if sys.platform != "win32" and self._process.pid:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join(_GRACE_SECONDS)  # one that is stuck in the driver cannot end
        self.connection.close()
        self._log.close()
        with contextlib.suppress(OSError):
            os.unlink(self._log_path)


def perform(task: Task) -> Row:
    try:
        return {"status": OK, **task.function(*task.arguments)}
    except UnavailableError as error:
        return {"status": SKIPPED, "reason": str(error)}
    except Exception as error:
        traceback.print_exc()
        return {"status": ERROR, "reason": f"{type(error).__name__}: {error}"[:_OUTPUT_KEPT]}


def _serve(connection: Connection, log_path: str) -> None:
    if sys.platform != "win32":
        os.setsid()  # so that its compilers end with it
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    faulthandler.enable()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    while True:
        try:
            task, seconds = connection.recv()
        except EOFError:
            os._exit(0)  # CUDA libraries can hang in their exit handlers
        faulthandler.dump_traceback_later(seconds, exit=True)  # works without the GIL, and without a parent
        row = perform(task)
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        connection.send_bytes(json.dumps(row, default=str).encode())
