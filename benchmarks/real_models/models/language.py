"""Models with 4-bit weights, and SmolLM2 as onnxruntime-genai's builder writes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter

from examples.smollm2 import HEAD_SIZE, export

from ..catalog import FOLDER, Case, made, random_tokens, real_model
from .minilm import encoder_case, plain_minilm


def _quantised_minilm(name: str, opset: int | None = None, **options: Any) -> Case:
    def write(path: str) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        model = onnx.load(plain_minilm())
        model = onnx.version_converter.convert_version(model, opset) if opset else model
        quantizer = MatMulNBitsQuantizer(model, block_size=32, **options)
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return encoder_case(made(name, write))


@real_model
def minilm_4bit() -> Case:
    """MiniLM with 4-bit products"""
    return _quantised_minilm("minilm-4bit", is_symmetric=True)


@real_model
def minilm_4bit_zero_points() -> Case:
    """MiniLM with 4-bit products and tables, with zero points"""
    kinds = "MatMul", "Gather"
    return _quantised_minilm("minilm-4bit-zero-points", 21, is_symmetric=False, op_types_to_quantize=kinds)


@real_model
def minilm_4bit_qdq() -> Case:
    """MiniLM with 4-bit products in QDQ form, with zero points"""
    from onnxruntime.quantization import QuantFormat

    return _quantised_minilm("minilm-4bit-qdq", 21, is_symmetric=False, quant_format=QuantFormat.QDQ)


def decoder_case(path: Path, tolerance: float = 1e-3) -> Case:
    """Five new tokens after seven."""
    feeds = {"input_ids": random_tokens((1, 5), 40000), "attention_mask": np.ones((1, 12), np.int64)}
    shapes: dict[str, Any] = {
        "input_ids": ((1, 1), (1, 1), (4, 256)),
        "attention_mask": ((1, 1), (1, 129), (4, 1280)),
    }
    for seed, value in enumerate(onnx.load(path, load_external_data=False).graph.input[2:]):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        feeds[value.name] = np.random.default_rng(seed).standard_normal((1, 3, 7, HEAD_SIZE)).astype(dtype)
        shapes[value.name] = tuple(
            (batch, 3, past, HEAD_SIZE) for batch, past in ((1, 0), (1, 128), (4, 1024))
        )
    return Case(path, feeds, shapes, tolerance=tolerance)


@real_model
def smollm2_float16() -> Case:
    """SmolLM2-135M in float16, 4 layers"""
    return decoder_case(export(FOLDER, "fp16", "NvTensorRtRtx", layers=4), 2e-2)


@real_model
def smollm2_4bit() -> Case:
    """SmolLM2-135M with 4-bit weights, 4 layers"""
    note = "With `accuracy_level=4` onnxruntime rounds the activations to int8, and we do not."
    return replace(decoder_case(export(FOLDER, layers=4), 0.15), note=note)


@real_model
def smollm2_4bit_float_activations() -> Case:
    """The same with `accuracy_level=0`"""

    def write(path: str) -> None:
        model = onnx.load(smollm2_4bit().path)
        for node in model.graph.node:
            for attribute in node.attribute:
                if attribute.name == "accuracy_level":
                    attribute.i = 0
        onnx.save(model, path)

    return decoder_case(made("smollm2-4bit-float-activations", write))
