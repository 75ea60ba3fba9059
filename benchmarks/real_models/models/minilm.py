"""all-MiniLM-L6-v2, as it is published and as onnxruntime's optimiser and quantiser leave it."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from ..catalog import Case, download, made, random_tokens, real_model

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def plain_minilm() -> Path:
    return download(REPOSITORY, "onnx/model.onnx")


def encoder_case(path: Path, tolerance: float = 1e-3, note: str = "") -> Case:
    """Two sentences, of which the second is padded."""
    mask = (np.arange(24) < [[24], [15]]).astype(np.int64)
    feeds = {
        "input_ids": random_tokens(mask.shape, 30000),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    shapes = dict.fromkeys(feeds, ((1, 1), (8, 128), (32, 256)))
    return Case(path, feeds, shapes, tolerance=tolerance, note=note)


def _optimise(path: str, float16: bool = False) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(plain_minilm()), "bert", num_heads=12, hidden_size=384, opt_level=0)
    if float16:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(path)


@real_model
def minilm() -> Case:
    """MiniLM as published"""
    return encoder_case(plain_minilm())


@real_model
def minilm_float16() -> Case:
    """MiniLM in float16, with its layer norms spelled out"""

    def halve(path: str) -> None:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(convert_float_to_float16(onnx.load(plain_minilm()), keep_io_types=True), path)

    return encoder_case(made("minilm-float16", halve), 2e-2)


@real_model
def minilm_int8() -> Case:
    """MiniLM as published, dynamically quantised"""
    return encoder_case(download(REPOSITORY, "onnx/model_quantized.onnx"))


@real_model
def minilm_saved() -> Case:
    """MiniLM as an onnxruntime session optimises and saves it"""

    def save(path: str) -> None:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = path
        onnxruntime.InferenceSession(plain_minilm(), options, providers=["CPUExecutionProvider"])

    return encoder_case(made("minilm-saved", save))


@real_model
def minilm_optimised() -> Case:
    """MiniLM from onnxruntime's transformer optimiser"""
    return encoder_case(made("minilm-optimised", _optimise))


@real_model
def minilm_optimised_float16() -> Case:
    """The optimised MiniLM in float16"""
    return encoder_case(made("minilm-optimised-float16", lambda path: _optimise(path, float16=True)), 2e-2)


@real_model
def minilm_optimised_int8() -> Case:
    """The optimised MiniLM, dynamically quantised"""

    def quantise(path: str) -> None:
        from onnxruntime.quantization import quantize_dynamic

        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(minilm_optimised().path, path, extra_options=options)

    note = (
        "onnxruntime finds nothing more to fuse in it, so its own gap says nothing. "
        "One int8 code that rounds the other way moves the codes of every later layer."
    )
    return encoder_case(made("minilm-optimised-int8", quantise), 0.15, note)
