"""Rules for the ops of the ONNX standard."""
