"""The self-test's extreme and random values, for the benchmarks and the tests."""

from trt_converters._selftest.inputs import (
    INF,
    NAN,
    QUANTIZATION_CORNERS,
    extremes,
    random_values,
    subnormals,
    uniform,
)

__all__ = ["INF", "NAN", "QUANTIZATION_CORNERS", "extremes", "random_values", "subnormals", "uniform"]
