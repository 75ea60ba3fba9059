"""A user's program, written against 0.1.0 (524ef22). Never edit it to suit a later release.

It writes into the current folder. What it wrote under 0.1.0 is in stored/.
"""

import contextlib
import io
import json
import warnings
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import onnx

import trt_converters as tc

MODEL = """
<ir_version: 9, opset_import: ["": 18]>
model (uint32[n, 4] ids, float[n, 4] x) => (uint32[n, 4] bucket, float[n, 4] restored)
<uint32 prime = {2654435761}, uint32 shift = {15}, uint32 size = {1000}> {
    [multiply] mixed = Mul(ids, prime)
    [shift] high = BitShift<direction = "RIGHT">(mixed, shift)
    [fold] folded = BitwiseXor(mixed, high)
    [modulo] bucket = Mod(folded, size)
    [quantize] q, scale, zero = DynamicQuantizeLinear(x)
    [dequantize] restored = DequantizeLinear(q, scale, zero)
}"""
CUSTOM_MODEL = """
<ir_version: 9, opset_import: ["": 18, "com.example": 1]>
custom (uint32[n, 4] ids) => (uint32[n, 4] low) { [keep] low = com.example.OldLowBits<bits = 5>(ids) }
"""
FEEDS = {
    "ids": np.uint32([[0, 1, 2**31, 2**32 - 1], [7, 18542495, 2**24 + 1, 3_000_000_000]]),
    "x": np.float32([[-1.5, 0, 0.3, 2.5], [7, -0.0, 1e-3, 100]]),
}
BATCHES = ((1, 4), (2, 4), (8, 4))

twice = tc.CustomKernel(
    "old_twice",
    """extern "C" __global__ void old_twice(const float* x, float* y, int n) {
      if (threadIdx.x < n) y[threadIdx.x] = 2 * x[threadIdx.x];
    }""",
    inputs=[np.float32],
    outputs=[np.float32],
    shapes=lambda x: [x],
    reference=lambda x: 2 * x,
    launch=lambda x: (1, 32, [np.int32(np.prod(x))]),
)


@tc.onnx_converter("OldLowBits", domain="com.example", when=lambda node: f"{node.name} is ours")
def old_low_bits(network, node, ids):
    (given,), (result,) = node.inputs, node.outputs
    assert (node.op_type, node.opset, result.name) == ("OldLowBits", 1, "low")
    assert (given.name, given.dtype, given.shape[1], given.constant) == ("ids", np.uint32, 4, None)
    assert isinstance(ids, tc.Value)
    return tc.bitwise_and(network, ids, 2 ** node.attributes["bits"] - 1)


def builder_script():
    network = tc.create_network()
    ids = tc.add_input(network, "ids", np.uint32, (-1, 4))
    x = tc.add_input(network, "x", "float32", (-1, 4))
    flip = network.add_shuffle(tc.add(network, ids, 4_000_000_000, impl="layers", name="offset").tensor)
    flip.first_transpose = (1, 0)
    q, scale, zero_point = tc.dynamic_quantize(network, x, scheme="onnx")
    weights = np.arange(-4, 4, dtype=np.int8).reshape(4, 2)
    outputs = {
        "flipped": tc.Value(flip.get_output(0), ids.dtype),
        "bits": tc.population_count(network, tc.bitwise_not(network, tc.right_shift(network, ids, 3))),
        "narrow": tc.cast(network, tc.remainder(network, ids, 70000), np.int16),
        "padded": tc.pad(network, x, ((0, 0), (1, 2)), mode="reflect"),
        "ramp": tc.clip(network, tc.add(network, x, tc.linspace(network, -1.0, 1.0, 4)), -2.0, 3.0),
        "chosen": tc.where(network, tc.less(network, x, 1.0), tc.arange(network, 0, 4), -1),
        "product": tc.matmul_integer(network, q, tc.constant(network, weights), zero_point),
        "restored": tc.dequantize(network, q, scale, zero_point),
    }
    for name, value in outputs.items():
        tc.mark_output(network, value, name)
    configured = []
    engine = tc.build_engine(
        network, shapes={"ids": BATCHES, "x": BATCHES}, progress=False, configure=configured.append
    )
    assert isinstance(engine, bytes) and len(configured) == 1
    onnx.checker.check_model(tc.export(network))
    np.savez("script.npz", **tc.evaluate(network, FEEDS))
    try:
        tc.add(network, ids, x)
    except tc.DTypeError as error:
        assert isinstance(error, tc.ConversionError) and isinstance(error, TypeError)
    else:
        raise AssertionError("mixed dtypes were accepted")


def models():
    model = onnx.parser.parse_model(MODEL)
    onnx.save(model, "original.onnx")
    onnx.save(tc.rewrite(model, layout=True, kernels=False, base_dir=None), "rewritten.onnx")
    onnx.save(tc.rewrite(model, kernels=True), "with_kernels.onnx")
    onnx.save(tc.rewrite(onnx.parser.parse_model(CUSTOM_MODEL)), "converted.onnx")
    engine = tc.build_onnx("original.onnx", {"ids": BATCHES, "x": BATCHES}, layout=False, progress=False)
    Path("model.plan").write_bytes(engine)


def commands():
    (script,) = entry_points(group="console_scripts", name="trt-converters")
    lines = {
        "check": "original.onnx",
        "rewrite": "original.onnx -o out.onnx --verify --tolerance 0 --no-layout",
        "build": "original.onnx -o out.engine --minShapes=ids:1x4 --optShapes=ids:2x4 --maxShapes=ids:8x4 "
        "--shape x=1x4,2x4,8x4",
        "ops": "",
        "doctor": "",
    }
    printed = {}
    for command, arguments in lines.items():
        with contextlib.redirect_stdout(io.StringIO()) as out:
            assert script.load()([command, *arguments.split(), "--json"]) == 0
        printed[command] = json.loads(out.getvalue())
    Path("commands.json").write_text(json.dumps(printed))


def main():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="trt_converters|.*program")
        builder_script()
        models()
        commands()
    assert twice.compile("sm_90")[:4] == b"\x7fELF"


if __name__ == "__main__":
    main()
