"""The figures of docs/language-models.md: engine sizes, a layer's kernels, generated tokens, int8's noise.

    python -m benchmarks.language_models [sizes] [kernels] [tokens] [int8]

It downloads and makes the models, with the packages that examples/smollm2.py names.
"""

import argparse
import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import trt_converters as tc
from examples.smollm2 import empty_cache, export, generate, on_cpu
from trt_converters._engine.build import Built, build_network
from trt_converters._engine.kernel_kinds import kernels_by_kind
from trt_converters._onnx.parse import parse

from .real_models.catalog import FOLDER, Case
from .real_models.measure import relative_gap, run_onnxruntime
from .real_models.models import language, minilm

PROMPTS = "The capital of France is", "def fibonacci(n):", "Once upon a time, in a village by the sea, there"
TOKENS, INT8_BATCHES = 32, 20


def _build(case: Case) -> tuple[onnx.ModelProto, Built]:
    rewritten = tc.rewrite(onnx.load(case.path))
    return rewritten, build_network(parse(rewritten), tc.Profile(shapes=case.shapes), list_kernels=True)


def _bytes_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, Path(f"{path}.data")) if file.exists())


def sizes() -> None:
    makers = language.minilm_4bit, language.minilm_4bit_zero_points, language.minilm_4bit_qdq
    for case in (
        *(make() for make in makers),
        language.smollm2_4bit(),
        language.decoder_case(export(FOLDER)),
    ):
        (rewritten, built), file = _build(case), _bytes_of(case.path)
        print(
            f"{case.path.relative_to(FOLDER)}: "
            f"{file / 1e6:.1f} MB, rewritten {rewritten.ByteSize() / 1e6:.1f} MB, "
            f"engine {len(built.engine) / 1e6:.1f} MB, which is {len(built.engine) / file:.2f} times the file"
        )


def kernels() -> None:
    """From the difference between two depths, which leaves out the embedding and the last product."""
    paths = (export(FOLDER, "fp16", "NvTensorRtRtx", layers) for layers in (2, 4))
    few, more = (Counter(kernels_by_kind(_build(language.decoder_case(path))[1].kernels)) for path in paths)
    each = {kind: count / 2 for kind, count in (more - few).items()}
    print(f"A float16 layer has {sum(each.values()):g} kernels: {each}")


def tokens() -> None:
    from tokenizers import Tokenizer

    path = export(FOLDER, "fp32")
    tokenizer, original = Tokenizer.from_file(str(path.with_name("tokenizer.json"))), onnx.load(path)
    prompts, cache = [tokenizer.encode(text).ids for text in PROMPTS], empty_cache(original)
    expected, actual = (
        [list(itertools.islice(generate(run, cache, prompt), TOKENS)) for prompt in prompts]
        for run in map(on_cpu, (original, tc.rewrite(original)))
    )
    for text, wanted, got in zip(PROMPTS, expected, actual, strict=True):
        equal = sum(a == b for a, b in zip(wanted, got, strict=True))
        print(f"{equal} of {TOKENS} tokens are equal: {text + tokenizer.decode(got)!r}")
    if actual != expected:
        raise SystemExit("The rewritten model generates other tokens.")


def int8() -> None:
    """Whether a code rounds the other way is chance, so one batch says little."""
    case, random = minilm.minilm_optimised_int8(), np.random.default_rng(0)
    plain, optimised = onnx.load(minilm.minilm_int8().path), onnx.load(case.path)
    rewritten, own, ours = tc.rewrite(optimised), [], []
    for _ in range(INT8_BATCHES):
        feeds = case.feeds | {"input_ids": random.integers(1, 30000, case.feeds["input_ids"].shape)}
        own.append(relative_gap(run_onnxruntime(plain, feeds, optimise=True), run_onnxruntime(plain, feeds)))
        ours.append(relative_gap(run_onnxruntime(rewritten, feeds), run_onnxruntime(optimised, feeds)))
    for title, gaps in ("minilm_int8, optimisations on", own), ("minilm_optimised_int8, rewritten", ours):
        print(f"{title}: median gap {np.median(gaps):.2g}, largest {max(gaps):.2g}")


def main() -> None:
    parts = {part.__name__: part for part in (sizes, kernels, tokens, int8)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them by default")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"no such part: {min(unknown)}")
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
