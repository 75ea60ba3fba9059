from typing import NamedTuple

import pytest

from trt_converters._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return Result(main([*map(str, arguments)]), *capsys.readouterr())

    return run
