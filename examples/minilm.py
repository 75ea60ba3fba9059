"""Turn an int8 MiniLM that TensorRT's parser refuses into an engine.

python examples/minilm.py [OUT.engine]
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import trt_converters as tc

original = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
rewritten = tc.rewrite(original)

# onnxruntime's graph optimisations change this model's results, so compare without them.
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
sessions = [
    onnxruntime.InferenceSession(model.SerializeToString(), options) for model in (original, rewritten)
]
for shape in ((1, 1), (3, 17), (8, 128)):
    ids = np.random.default_rng(0).integers(0, 30522, shape)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    before, after = (session.run(None, feeds)[0] for session in sessions)
    if before.tobytes() != after.tobytes():
        sys.exit(f"At {shape} the rewritten model differs by up to {np.abs(before - after).max()}.")
    print(f"At {shape} the rewritten model is bit-identical, in onnxruntime on the CPU.")

engine = tc.build_onnx(rewritten, dict.fromkeys(feeds, ((1, 1), (8, 128), (32, 512))))
path = Path(sys.argv[1] if len(sys.argv) > 1 else "minilm.engine")
path.write_bytes(engine)
print(f"Wrote {path}: {len(engine) / 1e6:.0f} MB, for up to 32 sentences of 512 tokens.")
