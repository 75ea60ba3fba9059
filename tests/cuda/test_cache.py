import subprocess
import sys

import pytest

from trt_converters._cuda import cache, nvrtc
from trt_converters._cuda.program import Program

TINY = Program("tiny", 'extern "C" __global__ void tiny(int* x) { *x = 1; }', ("tiny",))


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TRT_CONVERTERS_CACHE", str(tmp_path))
    return cache.directory()


def test_keyed_on_source_options_compiler_and_architecture(monkeypatch, folder):
    path, cubin = nvrtc.compile_program(TINY, "sm_90")
    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "_compile", None)
        assert nvrtc.compile_program(TINY, "sm_90") == (path, cubin)
    assert nvrtc.compile_program(TINY, "sm_80")[1] != cubin
    assert (
        nvrtc.compile_program(Program("tiny", TINY.source.replace("1", "2"), ("tiny",)), "sm_90")[1] != cubin
    )
    changes = {"_OPTIONS": ("--fmad=true",), "version": lambda: (99, 0), "sources_digest": lambda: "edited"}
    for name, value in changes.items():
        monkeypatch.setattr(nvrtc, name, value)
        nvrtc.compile_program(TINY, "sm_90")
    assert len(list(folder.iterdir())) == 6


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:3], lambda b: b"X" + b[1:]])
def test_recovers_from_a_damaged_entry(damage):
    path, _ = cache.fetch("entry", ".bin", ["key"], lambda: b"payload")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch("entry", ".bin", ["key"], lambda: b"made again")[1] == b"made again"
    assert cache.fetch("entry", ".bin", ["key"], None)[1] == b"made again"


RACER = """
from trt_converters._cuda import cache
payload = bytes(range(256)) * 4000
for turn in range(60):
    path, found = cache.fetch("entry", ".bin", [str(turn)], lambda: payload)
    assert found == payload and path.read_bytes()[:-32] == payload
"""


def test_concurrent_processes(folder, pytestconfig):
    racers = [subprocess.Popen([sys.executable, "-c", RACER], cwd=pytestconfig.rootpath) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert len(list(folder.iterdir())) == 60


def test_a_folder_that_cannot_be_written(folder):
    folder.write_text("a file in the folder's place")
    with pytest.warns(UserWarning, match="TRT_CONVERTERS_CACHE"):
        path, payload = cache.fetch("entry", ".bin", ["key"], lambda: b"payload")
    assert payload == b"payload"
    assert path.read_bytes().startswith(payload)
