"""The forms that onnxruntime's quantiser writes, and how a rewritten model compares with its original."""

import copy
import itertools
import logging
import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

import trt_converters as tc
from trt_converters._export.cpu_ops import open_session

Feeds = dict[str, np.ndarray]

# onnxruntime's kernels for these use a table or a rearranged formula, which can round the other way.
INEXACT_OPS = {"QLinearAdd", "QLinearMul", "QLinearSoftmax", "QLinearSigmoid", "QLinearAveragePool"}


@dataclass(frozen=True)
class Form:
    method: str
    signed: bool
    per_channel: bool
    symmetric: bool = False

    def __str__(self) -> str:
        kind = "symmetric" if self.symmetric else "signed" if self.signed else "unsigned"
        return f"{self.method}-{kind}-per-{'channel' if self.per_channel else 'tensor'}"


FORMS = [
    Form(*choice)
    for choice in itertools.product(("dynamic", "qdq", "qoperator"), (True, False), (False, True))
]
FORMS += [Form(method, True, True, symmetric=True) for method in ("qdq", "qoperator")]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[Feeds]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Any:
        return next(self._batches, None)


def quantize(path: Path, form: Form, calibration: Iterable[Feeds]) -> onnx.ModelProto:
    kind = quantization.QuantType.QInt8 if form.signed else quantization.QuantType.QUInt8
    options: dict[str, Any] = {"per_channel": form.per_channel, "weight_type": kind}
    logging.disable(logging.WARNING)  # advice on speed, for each model
    try:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "quantized.onnx"
            if form.method == "dynamic":
                quantization.quantize_dynamic(path, output, **options)
            else:
                formats = quantization.QuantFormat
                options["quant_format"] = formats.QDQ if form.method == "qdq" else formats.QOperator
                options["extra_options"] = {"ActivationSymmetric": form.symmetric}
                quantization.quantize_static(
                    path, output, _Reader(calibration), activation_type=kind, **options
                )
            return onnx.load(output)
    finally:
        logging.disable(logging.NOTSET)


def run(model: onnx.ModelProto, feeds: Feeds) -> Feeds:
    session = open_session(model.SerializeToString(), threads=1)
    return dict(zip((output.name for output in model.graph.output), session.run(None, feeds), strict=True))


def without_saturation(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model with unsigned weights wherever the activations are unsigned.

    On x86 without VNNI, onnxruntime adds pairs of uint8 x int8 products in 16 bits, which saturate.
    """
    model = copy.deepcopy(model)
    unsigned_names = {t.name for t in model.graph.initializer if t.data_type == onnx.TensorProto.UINT8}
    names = set()
    for node in model.graph.node:
        if node.op_type == "MatMulInteger":
            names.update(node.input[1::2])
        elif node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm") and node.input[2] in unsigned_names:
            names.update(node.input[3:6:2])
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.data_type == onnx.TensorProto.INT8:
            unsigned = (numpy_helper.to_array(tensor).astype(np.int16) + 128).astype(np.uint8)
            tensor.CopyFrom(numpy_helper.from_array(unsigned, tensor.name))
    del model.graph.value_info[:]
    return model


def equal_share(original: onnx.ModelProto, rewritten: onnx.ModelProto, feeds: Feeds) -> float:
    """The share of the first output that is bit-identical."""
    name = original.graph.output[0].name
    return float(np.mean(run(without_saturation(original), feeds)[name] == run(rewritten, feeds)[name]))


def steps_off(model: onnx.ModelProto, feeds: Feeds) -> dict[str, int]:
    """For each QLinear op and QGemm, the most that a code differs from onnxruntime's on the same inputs.

    Whole models can't show this: one step in an early layer changes most of what follows.
    """
    nodes = [node for node in model.graph.node if node.op_type.startswith(("QLinear", "QGemm"))]
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    exposed = without_saturation(model)
    names = {name for node in nodes for name in (*node.input, *node.output)} - {"", *constants, *feeds}
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = {**feeds, **run(exposed, feeds)} if nodes else {}

    def described(name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(values[name].dtype), values[name].shape
        )

    worst: dict[str, int] = {}
    for node in nodes:
        inputs = {name: values[name] for name in node.input if name in values}
        weights = [constants[name] for name in set(node.input) if name in constants]
        graph = helper.make_graph(
            [node], "one", [*map(described, inputs)], [described(node.output[0])], weights
        )
        alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
        ours = run(tc.rewrite(alone), inputs)[node.output[0]]
        steps = np.abs(ours.astype(np.float64) - values[node.output[0]]).max()
        worst[node.op_type] = max(worst.get(node.op_type, 0), math.ceil(steps))
    return worst
