"""Comparing a rewritten model with its original, on the CPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto

from ..._dtypes import FLOAT64, Array
from ..._errors import EvaluationError
from .inputs import attempts, axis_names, input_shapes, inputs_of, read_feeds
from .running import CpuModel, has_kernels

__all__ = ["Comparison", "axis_names", "has_kernels", "input_shapes", "verify"]

# Of an output's largest magnitude. A changed layout or formula rounds in another order.
_RELATIVE_TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-4}


@dataclass(frozen=True)
class Comparison:
    output: str
    agrees: bool
    detail: str


def verify(
    original: ModelProto,
    rewritten: ModelProto,
    base_dir: Path,
    *,
    feeds: Mapping[str, Array],
    shapes: Mapping[str, tuple[int, ...]],
    tolerance: float | None = None,
) -> list[Comparison]:
    """Inputs that are not in `feeds` are random, and have the given `shapes` if there are any."""
    feeds = read_feeds(original, feeds)
    kernels, failure = has_kernels(rewritten), None
    reference = CpuModel(original, base_dir, is_rewritten=False, kernels=kernels)
    for attempt in attempts(original, rewritten, base_dir, feeds, shapes):
        try:
            expected = reference.run(attempt)
        except EvaluationError as error:
            failure = error
            continue
        actual = CpuModel(rewritten, base_dir, is_rewritten=True, kernels=kernels).run(attempt)
        return [compare(name, actual[name], value, tolerance) for name, value in expected.items()]
    advice = (
        "" if len(feeds) == len(inputs_of(original)) else "\nIf random inputs do not suit it, give --inputs."
    )
    raise EvaluationError(f"{failure}{advice}")


def compare(name: str, actual: Array, expected: Array, tolerance: float | None) -> Comparison:
    if expected.dtype == FLOAT64 and actual.dtype.name == "float32":
        actual = actual.astype(FLOAT64)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return Comparison(name, False, f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    if actual.tobytes() == expected.tobytes():
        return Comparison(name, True, f"all {expected.size:,} values are bit-identical")
    if expected.dtype.kind in "iub":
        high, low = (pick(actual, expected).astype(np.uint64) for pick in (np.maximum, np.minimum))
        gaps, allowed = np.subtract(high, low), 0.0
    else:
        relative = _RELATIVE_TOLERANCE.get(expected.dtype.name, 0)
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
