"""A CUDA kernel of your own as a TensorRT plugin: unpacking 12-bit camera pixels, two in three bytes.

On any machine this compiles the kernel, and runs its source on the CPU against the numpy reference.
With a GPU and standard TensorRT it also builds an engine around the kernel and runs that.
"""

import numpy as np

import trt_converters as tc

SOURCE = r"""
extern "C" __global__ void unpack_raw12(const unsigned char* packed, float* pixels, long long count) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i >= count) return;
  const unsigned char* group = packed + i / 2 * 3;
  pixels[i] = (group[i % 2] << 4 | (group[2] >> 4 * (i % 2) & 15)) / 4095.f;
}
"""


def reference(packed):
    first, second, low = (packed[..., k::3].astype(np.int32) for k in range(3))
    pixels = np.stack([first << 4 | low & 15, second << 4 | low >> 4], axis=-1)
    return pixels.reshape(*packed.shape[:-1], 2 * first.shape[-1]).astype(np.float32) / np.float32(4095)


unpack_raw12 = tc.CustomKernel(
    "unpack_raw12",
    SOURCE,
    inputs=[np.uint8],
    outputs=[np.float32],
    shapes=lambda packed: [(*packed[:-1], packed[-1] // 3 * 2)],
    reference=reference,
)


def run_in_engine(frame):
    network = tc.create_network()
    packed = tc.add_input(network, "packed", np.uint8, (-1, frame.shape[1]))
    tc.mark_output(network, unpack_raw12.add_to(network, packed), "pixels")
    with tc.Runner(tc.build_engine(network, shapes={"packed": frame.shape})) as runner:
        return runner.run({"packed": frame})["pixels"]


def main():
    frame = np.random.default_rng(0).integers(0, 256, (48, 96), np.uint8)
    print(f"compiled for sm_90: {len(unpack_raw12.compile('sm_90'))} bytes")
    for where, run in [("on the CPU", unpack_raw12.check), ("in an engine", run_in_engine)]:
        try:
            pixels = run(frame)
        except tc.UnavailableError as error:
            print(f"not run {where}: {error}")
        else:
            np.testing.assert_array_equal(pixels, reference(frame))
            print(f"{where}: {pixels.shape} pixels equal the reference")


if __name__ == "__main__":
    main()
