"""onnxruntime's attention ops and rotary embeddings."""
