"""Take uint8 camera frames of any size, and letterbox and normalise them inside the engine.

The host then uploads one byte a channel instead of four, and does no preprocessing.
"""

import numpy as np

import trt_converters as tc

SIDE, GREY = 640, 114
MEAN = np.float32([0.485, 0.456, 0.406]) * 255
GAIN = 1 / (np.float32([0.229, 0.224, 0.225]) * 255)


def preprocess(network, frames):
    """From (n, height, width, 3) uint8 to (n, 3, SIDE, SIDE) float32, with the frame in the middle."""
    shape = network.add_shape(frames.tensor).get_output(0)
    widths = []
    for axis in (1, 2):
        spare = tc.subtract(network, SIDE, network.add_slice(shape, (axis,), (1,), (1,)).get_output(0))
        before = tc.floor_divide(network, spare, 2)
        widths.append((before, tc.subtract(network, spare, before)))
    boxed = tc.pad(network, frames, widths, value=GREY, axes=(1, 2))
    normal = tc.multiply(network, tc.subtract(network, tc.cast(network, boxed, np.float32), MEAN), GAIN)
    to_planes = network.add_shuffle(normal)
    to_planes.first_transpose = (0, 3, 1, 2)
    return to_planes.get_output(0)


network = tc.create_network()
tc.mark_output(
    network, preprocess(network, tc.add_input(network, "frames", np.uint8, (-1, -1, -1, 3))), "image"
)
engine = tc.build_engine(network, {"frames": ((1, 32, 32, 3), (1, 480, 640, 3), (8, SIDE, SIDE, 3))})

frames = np.random.default_rng(0).integers(0, 256, (1, 361, 640, 3), np.uint8)
boxed = np.pad(frames, ((0, 0), (139, 140), (0, 0), (0, 0)), constant_values=GREY)
expected = ((boxed.astype(np.float32) - MEAN) * GAIN).transpose(0, 3, 1, 2)
np.testing.assert_array_equal(tc.evaluate(network, {"frames": frames})["image"], expected)
print(f"Built {len(engine):,} bytes. On the CPU, its network gives numpy's {expected.shape} image.")
