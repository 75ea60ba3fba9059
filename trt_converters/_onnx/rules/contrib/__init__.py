"""Rules for onnxruntime's ops, of the domain com.microsoft."""
