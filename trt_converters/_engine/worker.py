"""A child process for the builder, which may crash or never finish.

The parent sends a pickled function and its arguments, and reads back the result or the exception. It starts
a fresh interpreter, because CUDA does not survive a fork.
"""

import atexit
import contextlib
import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from .._backend import VARIABLE, load_tensorrt
from .._errors import BuildError, UnavailableError

T = TypeVar("T")

_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class BuilderCrash(BuildError):
    """The child process died."""


class BuilderStall(BuildError):
    """The child process was stopped at its time limit."""


class Worker:
    """Starts its process on first use, and again after a crash. `prepare` runs first in each new one."""

    def __init__(self, prepare: Callable[[], object]) -> None:
        self._prepare = prepare
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self.close)

    def call(self, function: Callable[[], T], seconds: float | None = None, quiet: bool = False) -> T:
        """`quiet` hides what the child prints, such as the last words of a crash."""
        if self._process is None or self._process.poll() is not None:
            self._start()
        return self._exchange(function, seconds, quiet)

    def close(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:  # leaving it closes the pipes and waits
                pass

    def _start(self) -> None:
        self.close()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, VARIABLE: load_tensorrt().__name__},
        )
        try:
            self._exchange(self._prepare, None, False)
        except BuilderCrash as crash:
            raise UnavailableError(f"The process for the builder did not start. {crash}") from None
        except BaseException:
            self.close()
            raise

    def _exchange(self, function: Callable[[], T], seconds: float | None, quiet: bool) -> T:
        process, expired = self._process, threading.Event()
        assert process and process.stdin and process.stdout

        def stop() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(min(seconds or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX), stop)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump((function, os.getcwd(), quiet), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = process.wait()
            self.close()
            if expired.is_set():
                raise BuilderStall(f"TensorRT's builder did not finish in {seconds:,.4g} s.") from None
            raise BuilderCrash(f"TensorRT's builder crashed: {_describe_exit(status)}.") from None
        except BaseException:  # its answer would be taken for that of the next call
            self.close()
            raise
        finally:
            timer.cancel()
        if error is not None:
            raise error
        return result


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"{(signal.strsignal(-status) or f'signal {-status}').lower()}{hint}"


def serve() -> None:
    """The child's side."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    answers, stderr, silence = os.fdopen(os.dup(1), "wb"), os.dup(2), os.open(os.devnull, os.O_WRONLY)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=functools.partial(_listen, sys.stdin.buffer, requests), daemon=True).start()
    while True:
        function, folder, quiet = requests.get()
        for descriptor in (1, 2):  # what TensorRT prints must not get among the answers
            os.dup2(silence if quiet else stderr, descriptor)
        os.chdir(folder)
        pickle.dump(_answer(function), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del function


def _listen(source: BinaryIO, requests: "queue.SimpleQueue[Any]") -> None:
    """Ends the process when the parent is gone, even in the middle of a build."""
    try:
        while True:
            requests.put(pickle.load(source))
    except EOFError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _answer(function: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        return function(), None
    except Exception as error:
        try:
            return None, pickle.loads(pickle.dumps(error))
        except Exception:  # an exception whose constructor takes other arguments than it keeps
            return None, RuntimeError(f"{type(error).__name__}: {error}")
