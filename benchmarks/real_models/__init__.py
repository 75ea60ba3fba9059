"""Real models through stock TensorRT and through trt-converters: `python -m benchmarks.real_models`."""
