"""The calls that each op is checked on, as a kernel, as layers in an engine, and as a plugin."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from trt_converters import reference
from trt_converters._dtypes import ALL, BOOL, FLOAT8, FLOAT64, FLOATS, INTEGERS, Array, DType
from trt_converters._ops.registry import OPS

from ..inputs import QUANTIZATION_CORNERS, extremes, random_values, subnormals, uniform
from .compare import compare
from .tasks import Row

SCHEMES = ("mnn", "onnx", "symmetric", "asymmetric", "fp8")
_MAIN_OPS = ("dynamic_quantize", "matmul_integer", "dequantize", "quantize", "pad", "linspace", "bitwise_and")
_RANDOM_VALUES = 5003  # several blocks, and a tail
_EXACT_QUOTIENT = 2.0**40  # in layers, float remainders are NaN from here on


@dataclass(frozen=True)
class Case:
    """The arguments that are numpy arrays are run-time inputs, but for those listed in `constants`."""

    label: str
    op: str
    arguments: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)
    constants: tuple[int, ...] = ()
    dynamic: bool = False  # whether an engine learns the first input's first length only at run time

    @property
    def inputs(self) -> dict[int, Array]:
        arrays = {i: x for i, x in enumerate(self.arguments) if isinstance(x, np.ndarray)}
        return {i: x for i, x in arrays.items() if i not in self.constants}

    def with_inputs(self, replacements: dict[int, Any]) -> list[Any]:
        return [replacements.get(index, argument) for index, argument in enumerate(self.arguments)]

    def expected(self, in_layers: bool = False) -> tuple[Array | None, ...]:
        with np.errstate(all="ignore"):
            results = getattr(reference, self.op)(*self.arguments, **self.options)
            if in_layers and self.op in ("fmod", "remainder") and results.dtype in FLOATS:
                a, b = (np.abs(np.asarray(x).astype(np.float64)) for x in self.arguments)
                results = np.where(a >= b * _EXACT_QUOTIENT, results.dtype.type(np.nan), results)
        return as_tuple(results)

    def output_label(self, position: int) -> str:
        return self.label + ("", ", scale", ", zero point")[position]

    def compare(self, position: int, actual: Array, expected: Array) -> Row:
        quantized = self.op in ("quantize", "dynamic_quantize") and position == 0
        return compare(actual, expected, [] if self.op == "pad" else list(self.inputs.values()), quantized)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def matrix(dtypes_of: Callable[[Any], tuple[DType, ...]]) -> list[tuple[str, DType]]:
    """Each op with each dtype that it declares. If time runs out, every op has had its commonest ones."""
    common = ("float32", "int32", "int64", "uint8", "float16")

    def rank(cell: tuple[str, DType]) -> tuple[bool, bool]:
        return cell[1].name not in common, cell[0] not in _MAIN_OPS

    return sorted(((op.name, dtype) for op in OPS.values() for dtype in dtypes_of(op)), key=rank)


def cases(op: str, dtype: DType, in_layers: bool = False) -> list[Case]:
    """The first is the op at its most general: every operand is an input, of a static shape."""
    if op == "cast":
        return list(_cast(dtype, in_layers))
    parameters = list(inspect.signature(OPS[op].function).parameters)[1:-2]
    maker = _SPECIAL.get(op) or {("x",): _unary, ("a", "b"): _binary}[tuple(parameters)]
    return list(maker(op, dtype))


def _mixed(dtype: DType, head: Array, seed: int = 0) -> Array:
    tiny = [subnormals(dtype, 256, seed)] if dtype in FLOATS else []
    return np.concatenate([head.ravel(), *tiny, random_values(dtype, _RANDOM_VALUES, seed)])


def _unary(op: str, dtype: DType) -> Iterator[Case]:
    yield Case("extremes", op, (_mixed(dtype, extremes(dtype)),))


def _binary(op: str, dtype: DType) -> Iterator[Case]:
    grid = np.meshgrid(extremes(dtype), extremes(dtype))
    a, b = (_mixed(dtype, side, seed) for seed, side in enumerate(grid))
    if "shift" in op:
        b[-_RANDOM_VALUES:] = np.arange(_RANDOM_VALUES) % (8 * dtype.itemsize + 2)
    yield Case("extremes", op, (a, b))
    for constant in (False, True) if dtype == BOOL else (7,):
        yield Case(f"constant {constant}", op, (_mixed(dtype, extremes(dtype)), constant))
    if dtype in FLOATS and op in ("divide", "floor_divide", "remainder", "fmod"):
        # A compiler is tempted to take the reciprocal of a divisor that is broadcast.
        yield Case("broadcast", op, (random_values(dtype, (64, 67)), random_values(dtype, (64, 1), 1)))


def _where(op: str, dtype: DType) -> Iterator[Case]:
    values = _mixed(dtype, extremes(dtype))
    yield Case("extremes", op, (np.array([[True], [False]]), values, values[::-1].copy()))


def _clip(op: str, dtype: DType) -> Iterator[Case]:
    values = extremes(dtype)
    bounds = values[:: max(len(values) // 12, 1)].copy()
    yield Case("extremes", op, (values, bounds[:, None], bounds[:, None, None]))


def _cast(dtype: DType, in_layers: bool) -> Iterator[Case]:
    values = extremes(dtype)
    if dtype in FLOATS:
        edges = np.array(
            [sign * 2.0**p for sign in (1, -1) for p in (7, 8, 15, 16, 31, 32, 63, 64)], np.float32
        )
        with np.errstate(over="ignore"):
            values = np.concatenate([values, np.append(edges, np.nextafter(edges, 0)).astype(dtype)])
    for target in sorted(ALL, key=lambda each: each.name != "int64"):
        if target != dtype and not (in_layers and target == FLOAT64):
            yield Case(f"to {target}", "cast", (_mixed(dtype, values), target))


def _pad(op: str, dtype: DType) -> Iterator[Case]:
    x = np.resize(_mixed(dtype, extremes(dtype)), (3, 37, 41))
    widths, fill = ((0, 0), (2, -1), (45, 3)), {"value": extremes(dtype)[1]}
    yield Case("constant", op, (x, widths), fill)
    for mode in ("edge", "reflect", "wrap", "symmetric"):
        yield Case(mode, op, (x, widths, mode), dynamic=mode == "reflect")
    yield Case("interior", op, (x, widths), {**fill, "interior": (0, 1, 2)})
    yield Case("channels last", op, (x, ((1, 2), (3, 0), (0, 0)), "edge"))


def _linspace(op: str, dtype: DType) -> Iterator[Case]:
    info = np.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    yield Case("whole range", op, (np.array(info.max, dtype), np.array(info.min, dtype), 4099, dtype))
    if dtype in FLOATS:
        yield Case("ordinary", op, (np.array(-1.7, dtype), np.array(9.3, dtype), 70001, dtype))
        yield Case("subnormal", op, (np.array(0, dtype), np.array(info.tiny, dtype), 100, dtype))
    for num in (1, 24):
        yield Case(f"{num} of numbers", op, (0, 7, num, dtype))


def _arange(op: str, dtype: DType) -> Iterator[Case]:
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        yield Case("whole range", op, (info.min, info.max, max(info.max // 3001, 1), dtype))
    else:
        yield Case("fractions", op, (1.2, 900, 0.3, dtype))
    yield Case("downwards", op, (100, 1, -9, dtype))


def _ties(dtype: DType, scheme: str, per_row: bool) -> Array:
    """Random values, and those within a step of float32 from half-way between two codes."""
    rows = random_values(dtype, (64, 1001))
    scale = reference.dynamic_quantize(rows, scheme, per_row=per_row)[1]
    ties = np.broadcast_to((np.arange(-40, 40, dtype=np.float32) + 0.5) * scale, (64, 80))
    near = [np.nextafter(ties, np.float32(side)) for side in (np.inf, -np.inf)]
    return np.hstack([rows, *(x.astype(dtype) for x in (ties, *near))])


def _dynamic_quantize(op: str, dtype: DType) -> Iterator[Case]:
    with np.errstate(over="ignore"):
        corners = QUANTIZATION_CORNERS.astype(dtype)
    for scheme in SCHEMES:
        yield Case(f"{scheme} at ties", op, (_ties(dtype, scheme, False), scheme))
        yield Case(f"{scheme} at ties, per row", op, (_ties(dtype, scheme, True), scheme), {"per_row": True})
        yield Case(f"{scheme} random", op, (random_values(dtype, (3, 211, 384), 1), scheme), dynamic=True)
        yield Case(f"{scheme} corners, per row", op, (corners, scheme), {"per_row": True})
        yield Case(f"{scheme} subnormal", op, (subnormals(dtype, 300), scheme))


def _quantize(op: str, dtype: DType) -> Iterator[Case]:
    x = _mixed(dtype, np.append(extremes(dtype), ((np.arange(-300, 300) + 0.5) * 0.3).astype(dtype)))
    scale = np.array(0.3, np.float32)
    for target in (np.int8, np.uint8, np.int16, FLOAT8):
        arguments = (x, scale, None if target == FLOAT8 else np.array(100, target), target)
        yield Case(f"to {np.dtype(target)}", op, arguments)
        yield Case(f"to {np.dtype(target)}, constant scale", op, arguments, constants=(1, 2))
    scales = np.abs(random_values(np.float32, (8, 4))) / 50
    yield Case("by block", op, (random_values(dtype, (8, 128)), scales), {"axis": 1, "block_size": 32})


def _dequantize(op: str, dtype: DType) -> Iterator[Case]:
    q = np.arange(256, dtype=np.uint8).view(FLOAT8) if dtype == FLOAT8 else _mixed(dtype, extremes(dtype))
    zero_point = None if dtype == FLOAT8 else np.array(100, dtype)
    yield Case("extremes", op, (q, np.array(0.3, np.float32), zero_point))
    yield Case("to float16", op, (q, np.array(0.3, np.float16), zero_point), constants=(1, 2))
    yield Case("subnormal scale", op, (q, np.array(1e-42, np.float32), zero_point))


def _matmul_integer(op: str, dtype: DType) -> Iterator[Case]:
    a, b = uniform(dtype, (2, 48, 384)), uniform(np.int8, (384, 96), 1)
    yield Case("two inputs", op, (a, b, np.array(3, dtype), np.array(-128, np.int8)))
    yield Case(
        "weights", op, (a, b, np.array(3, dtype), uniform(np.int8, 96)), constants=(1, 3), dynamic=True
    )
    a, b = np.full((16, 3001), np.iinfo(dtype).min, dtype), np.full((3001, 16), -128, np.int8)
    a[1, 0], b[0, 1] = 127, 127
    yield Case("sums beyond float32", op, (a, b, np.array(127, dtype)), constants=(1,))


def shape_cases() -> list[Case]:
    """For engines alone: lengths that are known only at run time, and ranks and lengths at their limits."""
    x, one = random_values(np.float32, (5, 7)), np.array(1.5, np.float32)
    ids, widths = uniform(np.int32, (2, 1, 1, 2, 1, 1, 2, 3)), np.array([[2, -1], [9, 3]])
    return [
        Case("pad by a tensor", "pad", (x, widths), dynamic=True),
        Case("reflect by a tensor", "pad", (x, widths, "reflect"), dynamic=True),
        Case("linspace of a tensor's length", "linspace", (one, 9.0, np.array(1001))),
        Case("linspace of one value", "linspace", (one, 9.0, np.array(1))),
        Case("arange of integer tensors", "arange", (np.array(-4), np.array(2**40), np.array(2**33 + 1))),
        Case("arange of float tensors", "arange", (one, np.array(15, np.float32), 0.7, np.float32)),
        Case("rank 0", "dynamic_quantize", (one, "onnx")),
        Case("rank 8", "bitwise_and", (ids, uniform(np.int32, (2, 3), 1)), dynamic=True),
        Case("empty", "dynamic_quantize", (x[:0], "mnn")),
    ]


_SPECIAL = {
    "where": _where,
    "clip": _clip,
    "pad": _pad,
    "linspace": _linspace,
    "arange": _arange,
    "dynamic_quantize": _dynamic_quantize,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "matmul_integer": _matmul_integer,
}
