"""Turning a network into ONNX nodes, and running those on the CPU."""
