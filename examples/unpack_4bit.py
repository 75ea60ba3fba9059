"""Unpack 4-bit weights, eight to an int32 as GPTQ stores them, with shifts and masks.

The packed weights are an input here, so one engine serves every layer of this shape.
"""

import numpy as np

import trt_converters as tc

ROWS, COLUMNS, GROUP = 256, 64, 128


def unpack(network, packed, scales, zero_points):
    """From (ROWS / 8, 1, COLUMNS) int32, lowest nibble first, to (ROWS, COLUMNS) float16."""
    shifts = np.arange(0, 32, 4, dtype=np.int32)[:, None]
    nibbles = tc.bitwise_and(network, tc.right_shift(network, packed, shifts), 0xF)
    matrix = network.add_shuffle(nibbles)
    matrix.reshape_dims = (ROWS, COLUMNS)
    codes = tc.Value(matrix.get_output(0), np.uint8)  # values below 16 are valid uint8 as they are
    return tc.dequantize(network, codes, scales, zero_points, axis=0, block_size=GROUP)


rng = np.random.default_rng(0)
codes = rng.integers(0, 16, (ROWS, COLUMNS), np.uint32)
words = np.bitwise_or.reduce(
    codes.reshape(-1, 8, COLUMNS) << np.uint32(range(0, 32, 4))[:, None], 1, keepdims=True
)
feeds = {
    "packed": words.view(np.int32),
    "scales": rng.uniform(0.001, 0.1, (ROWS // GROUP, COLUMNS)).astype(np.float16),
    "zero_points": rng.integers(0, 16, (ROWS // GROUP, COLUMNS), np.uint8),
}

network = tc.create_network()
inputs = [tc.add_input(network, name, array.dtype, array.shape) for name, array in feeds.items()]
tc.mark_output(network, unpack(network, *inputs), "weights")
engine = tc.build_engine(network)

scales, zero_points = (feeds[name].repeat(GROUP, 0).astype(np.float32) for name in ("scales", "zero_points"))
expected = ((codes.astype(np.float32) - zero_points) * scales).astype(np.float16)
np.testing.assert_array_equal(tc.evaluate(network, feeds)["weights"], expected)
print(f"Built {len(engine):,} bytes. On the CPU, its network gives numpy's {expected.shape} weights.")
