import gc
import re
from importlib.metadata import version
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from packaging.version import Version

from trt_converters._cli import main

# The same examples in every run, however loaded the machine is. --hypothesis-profile=long searches further.
settings.register_profile(
    "quick", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile("quick")

# Python 3.10 gets older releases of these, which lack or miscompute what some tests take their values from.
OLD_ORACLES = [
    (
        "onnx",
        "1.24",
        "its reference has no negative pads, and crops in Resize by another rule",
        r"test_movement\[|wrap after a crop|negative pad|leaves_a_fraction\[options7",
    ),
    (
        "onnxruntime",
        "1.24",
        "it lacks int8 ConvInteger, Min and Max, and misrounds in int64 Min, Max and float16 QuantizeLinear",
        r"cnn-dynamic-signed|test_binary\[(MAX|MIN)-int(8|64)|rounds_to_even\[int8-expected0-float16",
    ),
    ("onnxruntime", "1.24", "it averages over a window's overhang", r"before_opset_22\[AveragePool"),
]


def pytest_collection_modifyitems(items):
    for package, first_good, flaw, pattern in OLD_ORACLES:
        if Version(version(package)) < Version(first_good):
            for item in (item for item in items if re.search(pattern, item.nodeid)):
                item.add_marker(pytest.mark.skip(f"{package} {version(package)} is the oracle, and {flaw}"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the modules and tests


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
