import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trt_converters import ConversionError
from trt_converters._dtypes import FLOATS, INT8, INT64, INTEGERS, UINT8, limits_of

LENGTHS = (0, 1, 2, 3, 16, 37)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(target, dtype):
    low, high = limits_of(dtype)
    for start, stop, num in itertools.product({low, 0, 5, high}, {low, max(low, -7), high}, LENGTHS):
        target.check("linspace", start, stop, num, dtype)
    target.check("linspace", high, low, 70_001 // dtype.itemsize, dtype, out_skew=1)
    target.check("linspace", 0.9, 4.9, 4, dtype)
    target.check("arange", low, high + 1, (high - low) // 100, dtype)
    target.check("arange", high, low - 1, low - high, dtype)
    target.check("arange", 5, 5, 1, dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats(target, dtype):
    info = ml_dtypes.finfo(dtype)
    ends = (-0.0, 0.1, -7.3, float(info.max), float(info.min), float(info.smallest_subnormal), np.inf, np.nan)
    for start, stop, num in itertools.product(ends, ends, (1, 2, 37)):
        target.check("linspace", start, stop, num, dtype)
    target.check("linspace", -1, 3, 70_001, dtype, out_skew=1)
    for start, stop, step in [(0.1, 900, 0.03), (5, -5, -0.7), (1, 0, 1), (-0.0, 1, 1)]:
        target.check("arange", start, stop, step, dtype)


@settings(max_examples=100, deadline=None)
@given(*[st.integers(*limits_of(INT64))] * 2, st.integers(0, 300))
def test_any_int64(target, start, stop, num):
    target.check("linspace", start, stop, num, INT64)


def test_ends_on_the_device(target):
    target.check("linspace", np.array(-100, INT8), np.array(27, INT8), 50, INT8)
    target.check("linspace", 2.5, np.array(-1, np.float32), 50)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("linspace", (0, 1, -1), "length is -1"),
        ("linspace", (0, 1, 2.0), "integers"),
        ("linspace", (0, 256, 2, UINT8), "256 does not fit uint8"),
        ("linspace", (0, np.nan, 2, UINT8), "nan does not fit uint8"),
        ("linspace", (0, 1, 2, bool), "bool is not supported"),
        ("linspace", (np.zeros(2, UINT8), 1, 2, UINT8), "one element"),
        ("arange", (0, 5, 0), "no finite length"),
        ("arange", (0, 5, 0, np.float32), "no finite length"),
        ("arange", (250, 260, 1, UINT8), "259 does not fit uint8"),
        ("arange", (np.zeros((), UINT8), 5), "on the host"),
    ],
)
def test_bad_arguments(target, op, arguments, message):
    with pytest.raises(ConversionError, match=message):
        target.call(op, *arguments, like=np.zeros(2, UINT8))
