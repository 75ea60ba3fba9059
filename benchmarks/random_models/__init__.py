"""Random ONNX graphs, to check that a rewritten model is right and never worse than the original."""
