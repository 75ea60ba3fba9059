"""Converters and CUDA kernels for what TensorRT refuses."""
