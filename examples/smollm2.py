"""SmolLM2-135M-Instruct with 4-bit weights, from its download to an engine and an answer.

pip install huggingface_hub onnxruntime-genai torch transformers
python examples/smollm2.py ["A question"] [FOLDER]
"""

import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import trt_converters as tc

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)
HEAD_SIZE, LONGEST_PROMPT, LONGEST_ANSWER = 64, 512, 64

Arrays = Mapping[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


def export(folder: Path, precision: str = "int4", provider: str = "cpu", layers: int = 30) -> Path:
    """Download the weights, and have onnxruntime-genai's builder write them as ONNX."""
    from huggingface_hub import hf_hub_download

    target, source = folder / f"smollm2-{precision}-{provider}-{layers}", folder / "smollm2"
    if not (target / "tokenizer.json").exists():  # which the builder writes last
        for file in FILES:
            hf_hub_download(REPOSITORY, file, local_dir=source)
        options = ["-i", source, "-o", target, "-c", folder / "cache", "-p", precision, "-e", provider]
        options += ["--extra_options", f"num_hidden_layers={layers}", "hf_token=false"]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *map(str, options)]
        builder = subprocess.run(command, capture_output=True, text=True)  # it prints a line for each node
        if builder.returncode:
            raise RuntimeError(f"onnxruntime-genai's builder failed:\n{builder.stderr[-2000:]}")
    return target / "model.onnx"


def build(model: onnx.ModelProto) -> bytes:
    """One profile reads a prompt into an empty cache, and one adds a token."""
    lengths, longest = (1, 64, LONGEST_PROMPT), LONGEST_PROMPT + LONGEST_ANSWER
    prompt = {"sequence_length": lengths, "past_sequence_length": 0, "total_sequence_length": lengths}
    step = {
        "sequence_length": 1,
        "past_sequence_length": (1, 127, longest - 1),
        "total_sequence_length": (2, 128, longest),
    }
    profiles = [tc.Profile(dims=prompt), tc.Profile(dims=step)]
    return tc.build_onnx(model, dims={"batch_size": 1, "kv_cache_dim": HEAD_SIZE}, profiles=profiles)


def on_cpu(model: onnx.ModelProto) -> Run:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def empty_cache(model: onnx.ModelProto) -> Arrays:
    cache = {}
    for value in model.graph.input:
        if value.name.startswith("past_key_values"):
            declared = value.type.tensor_type
            shape = 1, declared.shape.dim[1].dim_value, 0, HEAD_SIZE
            cache[value.name] = np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
    return cache


def generate(run: Run, cache: Arrays, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, for as long as the caller asks."""
    new, total = list(prompt), len(prompt)
    while True:
        outputs = run(
            {"input_ids": np.array([new]), "attention_mask": np.ones((1, total), np.int64), **cache}
        )
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        new, total = [int(outputs["logits"][0, -1].argmax())], total + 1
        yield new[0]


def main(question: str = "What is the capital of France?", folder: str = "smollm2") -> None:
    from transformers import AutoTokenizer

    path = export(Path(folder))
    tokenizer = AutoTokenizer.from_pretrained(path.parent)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
    if len(prompt) > LONGEST_PROMPT:
        sys.exit(f"The prompt has {len(prompt)} tokens, and the engine is built for {LONGEST_PROMPT}.")

    model = tc.rewrite(onnx.load(path))
    engine = path.with_suffix(".engine")
    engine.write_bytes(build(model))
    print(f"Wrote {engine}: {engine.stat().st_size / 1e6:.0f} MB.")
    run: Run
    try:
        run = tc.Runner(engine).run
        print("Generating with the engine, on the GPU.")
    except tc.Error as error:
        run = on_cpu(model)
        print(f"{error}\nGenerating with the rewritten model, in onnxruntime.")

    answer = []
    for token in generate(run, empty_cache(model), prompt):
        answer.append(token)
        if token == tokenizer.eos_token_id or len(answer) == LONGEST_ANSWER:
            break
    print(tokenizer.decode(answer, skip_special_tokens=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
