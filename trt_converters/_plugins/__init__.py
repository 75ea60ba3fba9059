"""The kernels as TensorRT plugins."""
