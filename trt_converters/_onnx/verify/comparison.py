"""Whether two arrays agree, and by how much they differ."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, TypeProto

from ..._dtypes import FLOAT64, Array

# Of an output's largest magnitude. A changed layout or formula rounds in another order.
_RELATIVE_TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-4}
_HALF_EPSILONS = {TensorProto.FLOAT16: 2**-10, TensorProto.BFLOAT16: 2**-7}
_FEWEST_STEPS, _MOST_STEPS = 4**2, 25**2


@dataclass(frozen=True)
class Comparison:
    output: str
    agrees: bool
    detail: str


def half_rounding(types: Iterable[TypeProto]) -> float:
    """What a model's 16-bit tensors may add up to, whatever its outputs' dtype: the root of their number."""
    counts = Counter(kind.tensor_type.elem_type for kind in types)
    steps = {dtype: min(max(counts[dtype], _FEWEST_STEPS), _MOST_STEPS) for dtype in _HALF_EPSILONS}
    return max((x * steps[dtype] ** 0.5 for dtype, x in _HALF_EPSILONS.items() if counts[dtype]), default=0)


def compare(
    name: str, actual: Array, expected: Array, tolerance: float | None, rounding: float = 0.0
) -> Comparison:
    """`tolerance` is absolute. Without one, floats may differ by `rounding`, or as their dtype allows."""
    if expected.dtype == FLOAT64 and actual.dtype.name == "float32":
        actual = actual.astype(FLOAT64)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return Comparison(name, False, f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    if expected.size and (expected != expected).all() and (actual != actual).all():
        return Comparison(name, True, "all values are NaN in both, which proves little; give --inputs")
    if actual.tobytes() == expected.tobytes():
        return Comparison(name, True, f"all {expected.size:,} values are bit-identical")
    if expected.dtype.kind in "iub":
        high, low = (pick(actual, expected).astype(np.uint64) for pick in (np.maximum, np.minimum))
        gaps, allowed = np.subtract(high, low), 0.0
    else:
        relative = max(_RELATIVE_TOLERANCE.get(expected.dtype.name, 0), rounding)
        actual, expected = actual.astype(FLOAT64), expected.astype(FLOAT64)
        with np.errstate(all="ignore"):
            same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
            gaps = np.where(same, 0, np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf))
        allowed = relative * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if not gaps.any():
        return Comparison(name, True, f"all {expected.size:,} values are equal")
    allowed = allowed if tolerance is None else tolerance
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    detail = (
        f"{np.count_nonzero(gaps):,} of {expected.size:,} values differ, by up to {gaps.max():.3g} where "
        f"{allowed:.3g} is allowed: at {list(worst)}, {actual[worst]} for {expected[worst]}"
    )
    return Comparison(name, bool(gaps.max() <= allowed), detail)
