"""The numpy references beside the systems that they follow.

    pip install MNN jax paddlepaddle
    python -m benchmarks.check_references

Each system runs in a process of its own, since their native libraries need not get along.
"""

import argparse
import importlib.metadata
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.inputs import extremes
from trt_converters import reference
from trt_converters._dtypes import FLOAT64
from trt_converters._ops.registry import OPS

# What was compared, the number of values, and how many of them break the rule that the docs state.
Row = tuple[str, int, int]

_STABLEHLO = {
    "abs": "abs",
    "add": "add",
    "bitwise_and": "and",
    "bitwise_not": "not",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "count_leading_zeros": "count_leading_zeros",
    "divide": "divide",
    "fmod": "remainder",
    "left_shift": "shift_left",
    "maximum": "maximum",
    "minimum": "minimum",
    "multiply": "multiply",
    "negative": "negate",
    "population_count": "popcnt",
    "right_shift_arithmetic": "shift_right_arithmetic",
    "right_shift_logical": "shift_right_logical",
    "subtract": "subtract",
}
_UNARY = ("abs", "bitwise_not", "count_leading_zeros", "negative", "population_count")


def _differences(ours: Any, theirs: Any) -> int:
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return max(ours.size, theirs.size)
    if ours.dtype.kind in "biu":
        return int(np.sum(ours != theirs))
    ours, theirs = ours.astype(FLOAT64), theirs.astype(FLOAT64)
    same = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs))
    return int(np.sum(~same & ~(np.isnan(ours) & np.isnan(theirs))))


def _tensor_type(x: np.ndarray) -> str:
    prefix = (
        "bf" if x.dtype == ml_dtypes.bfloat16 else {"i": "i", "u": "ui", "f": "f", "b": "i"}[x.dtype.kind]
    )
    return f"tensor<{''.join(f'{n}x' for n in x.shape)}{prefix}{1 if x.dtype == bool else 8 * x.itemsize}>"


def _interpret(op: str, operands: list[np.ndarray], like: np.ndarray, attributes: str = "") -> np.ndarray:
    from jax._src.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    def literal(x: np.ndarray) -> str:
        values = str(x.tolist()).lower() if x.dtype == bool else f'"0x{x.tobytes().hex()}"'
        return f"dense<{values}> : {_tensor_type(x)}"

    types, names = [_tensor_type(x) for x in operands], [f"%a{i}" for i in range(len(operands))]
    # Floats come back as their bits: the bindings have no buffer for bfloat16.
    bits = like if like.dtype.kind in "biu" else like.view(f"i{like.itemsize}")
    parameters = ", ".join(map(": ".join, zip(names, types, strict=True)))
    text = f"""func.func @main({parameters}) -> {_tensor_type(bits)} {{
      %y = "stablehlo.{op}"({", ".join(names)}) {attributes} : ({", ".join(types)}) -> {_tensor_type(like)}
      %bits = stablehlo.bitcast_convert %y : ({_tensor_type(like)}) -> {_tensor_type(bits)}
      func.return %bits : {_tensor_type(bits)} }}"""
    with mlir.make_ir_context(), ir.Location.unknown():
        (result,) = stablehlo.eval_module(
            ir.Module.parse(text), [ir.Attribute.parse(literal(x)) for x in operands]
        )
        array = np.array([bool(x) for x in result]) if like.dtype == bool else np.array(result)
        return np.ascontiguousarray(np.broadcast_to(array, like.shape)).view(like.dtype)


def stablehlo_rows() -> Iterator[Row]:
    for name, op in _STABLEHLO.items():
        count = wrong = 0
        for dtype in OPS[name].dtypes:
            if name == "abs" and dtype.kind == "u":  # StableHLO has none
                continue
            values = extremes(dtype)
            operands = [values] if name in _UNARY else [x.ravel() for x in np.meshgrid(values, values)]
            if name in ("divide", "fmod") and dtype.kind in "iu":  # it leaves x / 0 open
                operands = [x[operands[1] != 0] for x in operands]
            ours = getattr(reference, name)(*operands)
            count, wrong = count + ours.size, wrong + _differences(ours, _interpret(op, operands, ours))
        yield name, count, wrong

    x, count, wrong = np.arange(1, 5, dtype=np.int32), 0, 0
    for before, after, gap in np.ndindex(7, 7, 3):
        before, after = before - 3, after - 3
        if before + after + 4 + 3 * gap > 0:
            ours = reference.pad(x, (before, after), value=9, interior=gap)
            widths = {"edge_padding_low": before, "edge_padding_high": after, "interior_padding": gap}
            attributes = ", ".join(f"{key} = array<i64: {width}>" for key, width in widths.items())
            theirs = _interpret("pad", [x, np.array(9, np.int32)], ours, f"{{{attributes}}}")
            count, wrong = count + ours.size, wrong + _differences(ours, theirs)
    yield "pad, with cropping and interior padding", count, wrong


def mnn_rows() -> Iterator[Row]:
    import _tools
    import MNN
    import onnx

    size, rng = 4096, np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 13]>
        g (float[{size}] x) => (uint8[{size}] q, float scale, uint8 zero)
        {{ q, scale, zero = DynamicQuantizeLinear(x) }}"""
    )
    with tempfile.TemporaryDirectory() as folder:  # MNN's converter maps this node to its own DynamicQuant
        source, converted = str(Path(folder) / "m.onnx"), str(Path(folder) / "m.mnn")
        onnx.save(model, source)
        _tools.mnnconvert(
            ["mnnconvert", "-f", "ONNX", "--modelFile", source, "--MNNModel", converted, "--bizCode", "x"]
        )
        module = MNN.nn.load_module_from_file(converted, ["x"], ["q", "scale", "zero"])

    wrong, rounds = 0, 500
    for _ in range(rounds):
        x = (rng.normal(rng.normal() * 3, 1, size) * 10 ** rng.uniform(-6, 6)).astype(np.float32)
        outputs = module.forward([MNN.expr.const(x, [size], MNN.expr.NCHW)])
        q, scale, zero_point = (np.array(output.read_as_tuple()) for output in outputs)
        ours = reference.dynamic_quantize(x, "mnn")
        codes = q.astype(np.uint8).astype(int) - 128 if _is_x86() else q  # there it stores q + 128
        wrong += sum(map(_differences, ours, (codes, scale, zero_point)))
    yield 'dynamic_quantize, scheme="mnn"', rounds * (size + 2), wrong


def _is_x86() -> bool:
    return platform.machine() in ("x86_64", "AMD64")


def paddle_rows() -> Iterator[Row]:
    import paddle

    rng = np.random.default_rng(0)
    for dtype in ("float32", "float64", "int32", "int64"):
        count = wrong = excused = 0
        for _ in range(1000):
            start, stop = rng.uniform(-1000, 1000, 2).astype(np.float32).tolist()
            num = int(rng.integers(1, 60))
            ours, theirs = (
                reference.linspace(start, stop, num, dtype),
                paddle.linspace(start, stop, num, dtype).numpy(),
            )
            count += num
            if dtype.startswith("int"):  # where the true value is whole, Paddle's float64 may fall just short
                whole = (int(stop) - int(start)) * np.arange(num) % max(num - 1, 1) == 0
                short = whole & (np.abs(ours) - np.abs(theirs) == 1)
                excused, theirs = excused + short.sum(), np.where(short, ours, theirs)
            wrong += _differences(ours, theirs)
        note = f" ({excused} whole values that Paddle misses by one)" if excused else ""
        yield f"linspace, {dtype}{note}", count, wrong

    x, count, wrong = rng.standard_normal((1, 2, 3, 4, 5)).astype(np.float32), 0, 0
    for mode, theirs in {
        "constant": "constant",
        "edge": "replicate",
        "reflect": "reflect",
        "wrap": "circular",
    }.items():
        widths = rng.integers(0, 3, (3, 2))
        ours = reference.pad(x, widths, mode, axes=(4, 3, 2))
        padded = paddle.nn.functional.pad(
            paddle.to_tensor(x), widths.ravel().tolist(), theirs, data_format="NCDHW"
        )
        count, wrong = count + ours.size, wrong + _differences(ours, padded.numpy())
    yield "pad", count, wrong

    samples = [extremes(np.dtype(dtype)) for dtype in ("bool", "int8", "uint8", "int16", "int32", "int64")]
    wrong = sum(
        _differences(reference.bitwise_not(x), paddle.bitwise_not(paddle.to_tensor(x)).numpy())
        for x in samples
    )
    yield "bitwise_not", sum(x.size for x in samples), wrong


SYSTEMS: dict[str, Callable[[], Iterator[Row]]] = {
    "MNN": mnn_rows,
    "jaxlib": stablehlo_rows,
    "paddlepaddle": paddle_rows,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("system", nargs="?", choices=SYSTEMS, help="default: all")
    system = parser.parse_args().system
    if system is None:
        command = [sys.executable, "-m", "benchmarks.check_references"]
        failed = [name for name in SYSTEMS if subprocess.run([*command, name], check=False).returncode]
        print(f"Failed: {', '.join(failed)}" if failed else "All references agree.")
        return len(failed)
    try:
        version = importlib.metadata.version(system)
    except importlib.metadata.PackageNotFoundError:
        print(f"{system}: not checked, since it is not installed")
        return 1
    rows = list(SYSTEMS[system]())
    for what, count, wrong in rows:
        print(f"{system} {version}: {what}: {wrong} of {count} differ")
    return int(any(wrong for _, _, wrong in rows))


if __name__ == "__main__":
    sys.exit(main())
