"""Hash 64-bit ids into the rows of an embedding table, inside the engine and with one fused kernel."""

import shutil
import sys

import numpy as np

import trt_converters as tc

ROWS = 10_007
FACTORS = (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53)  # of MurmurHash3's 64-bit finaliser


def row_of(network, ids):
    def fold(x):
        return tc.bitwise_xor(network, x, tc.right_shift(network, x, 33))

    for factor in FACTORS:
        ids = tc.multiply(network, fold(ids), factor)
    return tc.cast(network, tc.remainder(network, fold(ids), ROWS), np.int32)


def row_of_array(ids):
    """The same with operators, which numpy's arrays and `fuse` both take."""
    for factor in FACTORS:
        ids = (ids ^ ids >> 33) * factor
    return ((ids ^ ids >> 33) % ROWS).astype(np.int32)


def row_in_python(value):
    for factor in FACTORS:
        value = (value ^ value >> 33) * factor % 2**64
    return (value ^ value >> 33) % ROWS


table = np.random.default_rng(0).standard_normal((ROWS, 16)).astype(np.float32)
network = tc.create_network()
rows = row_of(network, tc.add_input(network, "ids", np.uint64, (-1,)))
tc.mark_output(network, network.add_gather(tc.constant(network, table), rows, 0).get_output(0), "vectors")
engine = tc.build_engine(network, {"ids": ((1,), (256,), (65536,))})

ids = [0, 1, 2**53 + 1, 2**63, 2**64 - 1]
vectors = tc.evaluate(network, {"ids": np.array(ids, np.uint64)})["vectors"]
np.testing.assert_array_equal(vectors, table[[row_in_python(value) for value in ids]])
print(f"Built {len(engine):,} bytes. On the CPU, its network picks the rows that Python's integers do.")

row_kernel = tc.kernels.fuse(row_of_array)
many = np.append(np.array(ids, np.uint64), np.random.default_rng(1).integers(0, 2**64, 100_000, np.uint64))
if tc.kernels.has_gpu():
    import pycuda.autoprimaryctx  # noqa: F401
    from pycuda import gpuarray

    place, found = "the GPU", row_kernel(gpuarray.to_gpu(many)).get()
elif sys.platform == "linux" and shutil.which("g++"):
    with tc.kernels.on_cpu():
        place, found = "its CPU build", row_kernel(many)
else:
    place, found = "its reference, for want of a GPU or g++", row_kernel.reference(many)
np.testing.assert_array_equal(found, row_of_array(many))
print(f"One fused kernel hashes {many.size:,} ids as numpy does, on {place}.")
