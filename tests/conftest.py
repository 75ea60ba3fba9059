import re
from importlib.metadata import version

import pytest
from packaging.version import Version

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
