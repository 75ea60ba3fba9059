"""Comparing a rewritten model with its original, on the CPU."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, external_data_helper

from .._dtypes import FLOAT64, Array, DType, edge_of, limits_of, reinterpret
from .._errors import EvaluationError
from .._export.cpu_ops import open_session
from .._export.evaluation import evaluate
from .._export.feeds import as_array, fits
from .metadata import true_dtypes
from .parse import parse
from .structure import all_nodes
from .tensors import dtype_of, shape_of

Feeds = dict[str, Array]

# Of an output's largest magnitude. A changed layout or formula rounds in another order.
_RELATIVE_TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-4}


@dataclass(frozen=True)
class Comparison:
    output: str
    agrees: bool
    detail: str


def inputs_of(model: ModelProto) -> list[ValueInfoProto]:
    initialized = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in initialized]


def input_shapes(model: ModelProto) -> dict[str, tuple[int, ...] | None]:
    """With -1 for a dynamic axis, and None for an unknown rank."""
    shapes = {value.name: shape_of(value.type) for value in inputs_of(model)}
    return {
        name: None if x is None else tuple(-1 if n is None else n for n in x) for name, x in shapes.items()
    }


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
    feeds = _read_feeds(original, feeds)
    _require_shape_values(original, rewritten, base_dir, feeds)
    run_original, failure = _Runner(original, base_dir, is_rewritten=False), None
    for attempt in _attempts(original, feeds, shapes):
        try:
            expected = run_original(attempt)
        except EvaluationError as error:
            failure = error
            continue
        actual = _Runner(rewritten, base_dir, is_rewritten=True)(attempt)
        return [_compare(name, actual[name], value, tolerance) for name, value in expected.items()]
    advice = (
        "" if len(feeds) == len(inputs_of(original)) else "\nIf random inputs do not suit it, give --inputs."
    )
    raise EvaluationError(f"{failure}{advice}")


def _true_dtype(model: ModelProto, value: ValueInfoProto) -> DType:
    dtype = true_dtypes(model).get(value.name, dtype_of(value.type.tensor_type.elem_type))
    if dtype is None or dtype.kind == "O":
        raise EvaluationError(f'"{value.name}" is not a tensor of numbers, so the model cannot be verified.')
    return dtype


def _read_feeds(model: ModelProto, feeds: Mapping[str, Array]) -> Feeds:
    inputs, shapes, arrays = {value.name: value for value in inputs_of(model)}, input_shapes(model), {}
    for name, given in feeds.items():
        if name not in inputs:
            raise EvaluationError(f'There is no input named "{name}". The inputs are {list(inputs)}.')
        dtype, shape = _true_dtype(model, inputs[name]), shapes[name]
        # numpy saves bfloat16 as bare bytes.
        is_bare = getattr(given, "dtype", None) == np.dtype(f"V{dtype.itemsize}")
        arrays[name] = as_array(name, given.view(dtype) if is_bare else given, dtype)
        if shape is not None and not fits(arrays[name].shape, shape):
            raise EvaluationError(
                f'Input "{name}" has shape {shape}, but the one given has {arrays[name].shape}.'
            )
    return arrays


def _require_shape_values(original: ModelProto, rewritten: ModelProto, base_dir: Path, feeds: Feeds) -> None:
    """A random length could ask for any amount of memory."""
    random = [value for value in inputs_of(original) if value.name not in feeds]
    small = {
        x.name for x in random if _true_dtype(original, x).kind == "i" and len(shape_of(x.type) or ()) < 2
    }
    if small:
        network = parse(rewritten, base_dir)
        for tensor in map(network.get_input, range(network.num_inputs)):
            if tensor.name in small and tensor.is_shape_tensor:
                raise EvaluationError(
                    f'The values of input "{tensor.name}" set a shape, so they cannot be random. '
                    f"Give --shape-input {tensor.name}=VALUES, or --inputs."
                )


def _attempts(model: ModelProto, feeds: Feeds, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[Feeds]:
    """From the most searching inputs to the tamest, since indices and lengths must suit the model."""
    declared, rng, tried = input_shapes(model), np.random.default_rng(0), set()
    loops = any(node.op_type == "Loop" for node in all_nodes(model.graph.node))
    lengths = {  # of named axes
        dim.dim_param: length
        for value in inputs_of(model)
        for given in [feeds[value.name].shape if value.name in feeds else shapes.get(value.name, ())]
        for dim, length in zip(value.type.tensor_type.shape.dim, given, strict=False)
        if dim.dim_param
    }
    for first, other in ((2, 32), (32, 32), (1, 1)):
        for bound in (100, 2) if loops else (None, 100, 2):
            attempt = dict(feeds)
            for value in (value for value in inputs_of(model) if value.name not in feeds):
                if value.name not in shapes and declared[value.name] is None:
                    raise EvaluationError(f'Input "{value.name}" has no rank. Give --shape or --inputs.')
                shape = shapes.get(value.name) or tuple(
                    n if n >= 0 else lengths.get(dim.dim_param, other if axis else first)
                    for axis, (n, dim) in enumerate(
                        zip(declared[value.name] or (), value.type.tensor_type.shape.dim, strict=True)
                    )
                )
                attempt[value.name] = _random(rng, _true_dtype(model, value), shape, bound)
            key = tuple(
                (x.shape, x.dtype.kind in "iu" and name not in feeds and bound) for name, x in attempt.items()
            )
            if key not in tried:
                tried.add(key)
                yield attempt


def _random(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], bound: int | None) -> Array:
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind not in "iu":
        return np.asarray(rng.standard_normal(shape), dtype)
    if bound is not None:
        return np.asarray(rng.integers(int(bound > 2), bound, shape), dtype)
    low, high = limits_of(dtype)
    # Of every magnitude. Never the lowest value: dividing it by -1 kills onnxruntime.
    values = np.asarray(rng.integers(low + (low < 0), high, shape, dtype, endpoint=True))
    shifts = np.asarray(rng.integers(0, 8 * dtype.itemsize - 1, shape) * (rng.random(shape) < 0.5), dtype)
    return np.asarray(np.where(values >> shifts == 0, values, values >> shifts))


class _Runner:
    """onnxruntime runs both models where it can, so that nodes which we left give the same bits."""

    def __init__(self, model: ModelProto, base_dir: Path, is_rewritten: bool) -> None:
        self._model, self._base_dir, self._is_rewritten = model, base_dir, is_rewritten
        self._session, self._refusal = None, ""
        edges = [dtype_of(x.type.tensor_type.elem_type) for x in (*inputs_of(model), *model.graph.output)]
        if all(dtype is None or dtype.isbuiltin == 1 for dtype in edges):
            try:
                self._session = open_session(model.SerializeToString(), base_dir)
            except Exception as error:  # onnxruntime's exceptions share no narrower base
                self._refusal = f" onnxruntime said: {error}"

    def __call__(self, feeds: Feeds) -> Feeds:
        model, which = self._model, "rewritten" if self._is_rewritten else "original"
        recorded, names = true_dtypes(model), [value.name for value in model.graph.output]
        feeds = {x.name: feeds[x.name].astype(_true_dtype(model, x), copy=False) for x in inputs_of(model)}
        stored = {
            name: reinterpret(x, edge_of(x.dtype)) if name in recorded else x for name, x in feeds.items()
        }
        try:
            if self._session is not None:
                results = self._session.run(names, stored)
            elif self._is_rewritten:
                network = parse(model, self._base_dir)
                used = {network.get_input(index).name for index in range(network.num_inputs)}
                return evaluate(network, {name: x for name, x in feeds.items() if name in used})
            else:
                results = self._run_reference(names, stored)
        except Exception as error:
            raise EvaluationError(
                f"The {which} model does not run on the CPU: {error}{self._refusal}"
            ) from error
        outputs = dict(zip(names, map(np.asarray, results), strict=True))
        return {name: reinterpret(y, recorded.get(name, y.dtype)) for name, y in outputs.items()}

    def _run_reference(self, names: list[str], feeds: Feeds) -> list[Array]:
        from onnx.reference import ReferenceEvaluator  # slow to import

        model = copy.deepcopy(self._model)
        external_data_helper.load_external_data_for_model(model, str(self._base_dir))
        with np.errstate(all="ignore"):
            return list(ReferenceEvaluator(model).run(names, feeds))


def _compare(name: str, actual: Array, expected: Array, tolerance: float | None) -> Comparison:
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
