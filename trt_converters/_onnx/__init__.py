"""ONNX models: reading, checking, rewriting and parsing."""
