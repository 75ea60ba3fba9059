from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trt_converters as tc
from tests.ops.harness import Case, Input, check, name_of
from trt_converters._dtypes import INTEGERS, LAYER_FLOATS
from trt_converters._ops.registry import OPS


def ends_of(dtype):
    info = np.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    return dtype.type(info.min), dtype.type(info.max)


@pytest.mark.parametrize("dtype", OPS["linspace"].dtypes, ids=name_of)
def test_linspace_of_numbers_over_the_whole_range(dtype):
    low, high = ends_of(dtype)
    case = Case()
    for num in (0, 1, 2, 7, 24):
        case.add("linspace", low, high, num, dtype).add("linspace", 100, 7, num, dtype)
    case.verify()


@pytest.mark.parametrize("dtype", OPS["linspace"].layer_dtypes, ids=name_of)
@pytest.mark.parametrize("num", [0, 1, 12])
def test_linspace_of_tensors(dtype, num):
    low, high = ends_of(dtype)
    check("linspace", Input(high), Input(low), Input(np.int32(num)), dtype)


@given(st.floats(width=32), st.floats(width=32), st.integers(0, 300), st.sampled_from(LAYER_FLOATS))
def test_linspace_of_any_floats(start, stop, num, dtype):
    Case().add("linspace", Input(np.float32(start)), Input(np.float32(stop)), num, dtype).evaluate()


@given(st.data())
def test_linspace_of_any_integers(data):
    dtype = data.draw(st.sampled_from(INTEGERS))
    ends = [Input(dtype.type(data.draw(st.integers(*map(int, ends_of(dtype)))))) for _ in "ab"]
    Case().add("linspace", *ends, Input(np.int64(data.draw(st.integers(0, 300)))), dtype).evaluate()


@given(st.floats(-1e6, 1e6, width=32), st.floats(-1e6, 1e6, width=32), st.integers(2, 200))
def test_the_float_formula_stays_within_its_stated_bound(start, stop, num):
    values = tc.reference.linspace(start, stop, num)
    assert (values[0], values[-1]) == (start, stop)
    bound = 2.0**-21 * max(abs(start), abs(stop)) + num * 2.0**-149
    for i, value in enumerate(values):
        assert (
            abs(
                Fraction(float(value))
                - (Fraction(start) + (Fraction(stop) - Fraction(start)) * i / (num - 1))
            )
            <= bound
        )


def test_linspace_truncates_float_ends_for_integers():
    check("linspace", 0.9, 4.9, 4, np.int32)
    check("linspace", Input(np.float32([-5.9])[0]), Input(np.float32(5.9)), 5, np.int64)


def test_linspace_takes_tensors_of_shape_one():
    case = Case()
    arguments = case.tensor([Input(np.float32([-0.0])), Input(np.float32([1])), Input(np.int32([3]))])
    case.expect(tc.linspace(case.network, *arguments), np.float32([-0.0, 0.5, 1])).verify()


def test_linspace_with_more_values_than_float32_can_count():
    network, num = tc.create_network(), 2**24 + 4
    values = tc.linspace(network, 0, 3 * (num - 1), num, np.int32)
    tail = network.add_slice(values, (num - 4,), (4,), (1,)).get_output(0)
    tc.mark_output(network, tail, "tail")
    assert tc.evaluate(network, {})["tail"].tolist() == [3 * i for i in range(num - 4, num)]


@pytest.mark.parametrize("dtype", OPS["arange"].dtypes, ids=name_of)
def test_arange_of_numbers(dtype):
    case = (
        Case().add("arange", 1, 100, 7, dtype).add("arange", 100, 1, -9, dtype).add("arange", 5, 1, 1, dtype)
    )
    if dtype not in INTEGERS:
        case.add("arange", 1.2, 15, 2.2, dtype)
    case.verify()


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_arange_of_integer_tensors_over_the_whole_range(dtype):
    low, high = ends_of(dtype)
    step = np.int64(int(high) // 5)
    case = Case().add("arange", Input(low), Input(high), Input(step), dtype)
    case.add("arange", Input(high), Input(low), Input(-step), dtype).add(
        "arange", low, high, step, dtype
    ).evaluate()

    case = Case()
    arguments = case.tensor([Input(dtype.type(3)), Input(dtype.type(100)), Input(np.int32(7))])
    # TensorRT-RTX fails on any int8 output whose length depends on data.
    values = tc.cast(case.network, tc.arange(case.network, *arguments, dtype), np.int32)
    case.expect(values, np.arange(3, 100, 7, dtype=np.int32)).verify()


@pytest.mark.parametrize("dtype", LAYER_FLOATS, ids=name_of)
def test_arange_of_float_tensors(dtype):
    check("arange", *(Input(dtype.type(x)) for x in (1.2, 15, 2.2)), dtype)


def test_a_length_from_a_shape():
    case = Case()
    x = case.tensor(Input(np.zeros(5, np.float32), dynamic=True))
    length = tc.maximum(case.network, tc.add(case.network, case.network.add_shape(x).get_output(0), 2), 0)
    case.expect(tc.arange(case.network, 0, length, 2), np.arange(0, 7, 2))
    case.expect(tc.linspace(case.network, 0, 3, length), np.arange(7, dtype=np.float32) / 2).verify()


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("linspace", (0, 1, -1), "from 0 to 2147483647, not -1"),
        ("linspace", (0, 1, 2.5), "2.5 does not fit"),
        ("linspace", (0, 300, 5, np.uint8), "300 does not fit uint8"),
        ("linspace", ([0, 1], 1, 5), "start must have one element"),
        ("linspace", (0, 1, 5, bool), "bool is not supported"),
        ("arange", (0, 1, 0), "step is 0"),
        ("arange", (0, 1, -0.0, np.float64), "step is 0"),
        ("arange", (0, np.inf, 1, np.float32), "must be finite"),
        ("arange", (-(2**63), 2**63 - 1), "from 0 to 2147483647"),
    ],
)
def test_bad_arguments(op, arguments, message):
    with pytest.raises(tc.ConversionError, match=f"^{op}: .*{message}"):
        getattr(tc, op)(tc.create_network(), *arguments)
