"""A process that runs tasks, so that a crash or a hang costs one task and not the run."""

import contextlib
import faulthandler
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from trt_converters import UnavailableError

from . import machine
from .tasks import CRASHED, ERROR, HUNG, OK, SKIPPED, Options, Row, Skip, Task

_CHECKOUT = Path(__file__).parents[2]
_GRACE_SECONDS = 1.0  # for a worker to print its stack and end by itself
_OUTPUT_KEPT = 4000


class Worker:
    """The supervisor's end."""

    task: Task

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115  (closed by stop)
        self._read = 0
        self.used = False
        path = os.pathsep.join(filter(None, [str(_CHECKOUT), os.environ.get("PYTHONPATH")]))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": path},
                start_new_session=True,  # so that its compilers end with it
            )

    def start(self, options: Options, seconds: float) -> None:
        self.used, self._seconds = True, seconds
        self._started = time.monotonic()
        self.deadline = self._started + seconds + _GRACE_SECONDS
        with contextlib.suppress(OSError):  # it has died, which `finish` will find
            self.connection.send((self.task, options, seconds))

    def finish(self) -> tuple[Row, bool]:
        """Once the connection is readable or the deadline has passed: the row, and whether it can go on."""
        elapsed = time.monotonic() - self._started
        try:
            if not self.connection.poll():
                raise EOFError
            row, usable = json.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            usable = False
            if elapsed >= self._seconds:
                row = {"status": HUNG, "reason": f"it had not ended after {self._seconds:.0f} s"}
            else:
                row = {"status": CRASHED, "reason": f"its process {self._ending()}"}
        if output := self._new_output():
            row["output"] = output
        return row, usable

    def _ending(self) -> str:
        try:
            code = self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        return (
            f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        )

    def _new_output(self) -> str:
        self._log.seek(self._read)
        data = self._log.read()
        self._read += len(data)
        text, half = data.decode(errors="replace").strip(), _OUTPUT_KEPT // 2
        return text if len(text) <= _OUTPUT_KEPT else f"{text[:half]}\n[...]\n{text[-half:]}"

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self, patience: float = 2) -> None:
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver cannot end
            self._process.wait(patience)
        self.connection.close()
        self._log.close()


def perform(task: Task, options: Options) -> Row:
    try:
        return {"status": OK, **task.function(options, *task.arguments)}
    except (Skip, UnavailableError) as error:
        return {"status": SKIPPED, "reason": str(error)}
    except Exception as error:
        traceback.print_exc()
        return {"status": ERROR, "reason": f"{type(error).__name__}: {error}"[:_OUTPUT_KEPT]}


def _serve(connection: Connection) -> None:
    faulthandler.enable()
    while True:
        try:
            task, options, seconds = connection.recv()
        except EOFError:
            os._exit(0)  # CUDA libraries can hang in their exit handlers
        faulthandler.dump_traceback_later(seconds, exit=True)  # works without the GIL, and without a parent
        row = perform(task, options)
        usable = row["status"] == OK or machine.still_works()
        faulthandler.cancel_dump_traceback_later()
        connection.send_bytes(json.dumps([row, usable], default=str).encode())


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
