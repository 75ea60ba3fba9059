import json

import pytest

from benchmarks.suite.tasks import Options
from trt_converters._cuda import emulator


@pytest.fixture
def dry(tmp_path):
    if reason := emulator.unavailable_reason():
        pytest.skip(reason)
    return Options(out=tmp_path, dry_run=True)


@pytest.fixture
def results(tmp_path):
    """Reads the results.json of a run into `tmp_path`, and adds "by_name"."""

    def read():
        document = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
        return {**document, "by_name": {f"{row['part']}/{row['name']}": row for row in document["rows"]}}

    return read
