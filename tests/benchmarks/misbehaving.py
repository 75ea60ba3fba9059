"""Tasks for the supervisor's tests. Its workers import them."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time

from benchmarks.suite.tasks import Skip


def fine(options):
    return {"pid": os.getpid(), "ratio": float("nan")}


def slow(options, seconds):
    time.sleep(seconds)
    return fine(options)


def raises(options):
    raise KeyError("a typo")


def skips(options):
    raise Skip("there is no such peer")


def aborts(options):
    print("last words", file=sys.stderr)
    os.abort()


def exits(options):
    os._exit(3)


def hangs_with_the_gil(options):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    (options.out / "child").write_text(str(child.pid))
    ctypes.PyDLL(None).sleep(600)


def freezes(options):
    """Not even its own watchdog runs, as when it is stuck in the driver."""
    os.kill(os.getpid(), signal.SIGSTOP)


def reads_the_results(options):
    document = json.loads((options.out / "results.json").read_text())
    return {"seen": [row["name"] for row in document["rows"]], "finished": document["finished"]}


def stops_the_run(options):
    os.kill(os.getppid(), signal.SIGTERM)
    time.sleep(600)
