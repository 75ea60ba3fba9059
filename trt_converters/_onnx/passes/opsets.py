"""Raising a node to a later opset.

onnx.version_converter needs the whole model in one message, stops at local functions and unknown ops, and
wraps every Softmax of unknown rank in reshapes. Few ops ever changed their spelling, so this lists those.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._dtypes import Array
from ..._errors import ConversionError
from ..analysis.inference import infer, infer_outputs
from ..model import Model
from ..nodes import Node, schema_of
from ..report import Finding

Step = Callable[[Node], None]


def _set_input(node: Node, index: int, array: Array) -> None:
    node.set_input(index, node.model.constant(array))


def _to_inputs(dtype: Any, **indices: int) -> Step:
    """Attributes that became inputs. A dtype of None stands for the first input's."""

    def step(node: Node) -> None:
        for name in filter(node.gives, indices):
            wanted = dtype or node.inputs[0].dtype
            if wanted is None:
                raise ConversionError("the dtype of its input is not known")
            with np.errstate(over="ignore"):
                _set_input(node, indices[name], np.array(node.attributes[name]).astype(wanted))
        node.edit(remove=indices)

    return step


def _drop(*names: str) -> Step:
    return lambda node: node.edit(remove=names)


def _refuse(is_lost: Callable[[Node], Any], what: str) -> Step:
    def step(node: Node) -> None:
        if is_lost(node):
            raise ConversionError(f"later opsets have no {what}")

    return step


def _resize(node: Node) -> None:
    node.set_input(2, node.input(1))
    node.set_input(1, None)
    node.edit(coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _drop_empty_inputs(node: Node) -> None:
    for index, tensor in enumerate(node.inputs):
        if index and tensor is not None and tensor.size == 0:
            node.set_input(index, None)


def _softmax(node: Node) -> None:
    """Before opset 13 it ran over all axes from `axis` on."""
    (x,), (y,), axis = node.inputs, node.outputs, node.attributes["axis"]
    node.edit(axis=-1)
    if axis in (-1, (x.rank or 0) - 1):
        return
    rows, shape = node.add_before("Flatten", x, axis=axis), node.add_before("Shape", x)
    node.set_input(0, rows)
    y.pass_through(node.after().add_before("Reshape", y, shape))
    y.info = None
    for tensor in (rows, shape):
        assert tensor.producer is not None
        infer(tensor.producer)


def _split(node: Node) -> None:
    if node.input(1) is None:
        node.edit(num_outputs=len(node.outputs))


def _dft(node: Node) -> None:
    _set_input(node, 2, np.int64(node.attributes["axis"]))
    node.edit(remove=["axis"])


def _grid_sample(node: Node) -> None:
    node.edit(mode=node.attributes["mode"].removeprefix("bi"))


def _group_normalization(node: Node) -> None:
    channels = (node.inputs[0].shape or (None, None))[1]
    if channels is None or not all(tensor.is_constant for tensor in node.inputs[1:]):
        raise ConversionError("its channels, scale and bias are not all known")
    for index in (1, 2):
        _set_input(node, index, np.repeat(node.constant(index), channels // node.attributes["num_groups"]))


_AXES = _to_inputs(np.int64, axes=1)
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_BROADCASTING = ("Add", "And", "Div", "Equal", "Gemm", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
_OLD_BROADCAST = _refuse(lambda node: node.gives("axis"), "broadcasting from a given axis")

# For each op, the opsets at which its spelling changed, in order.
_STEPS: dict[str, list[tuple[int, Step]]] = {
    **{op_type: [(7, _OLD_BROADCAST), (7, _drop("broadcast"))] for op_type in _BROADCASTING},
    **{f"Reduce{kind}": [(18, _AXES)] for kind in _REDUCTIONS},
    **{op_type: [(13, _softmax)] for op_type in ("Softmax", "LogSoftmax", "Hardmax")},
    **{op_type: [(13, _AXES)] for op_type in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{op_type: [(7, _drop("output_sequence"))] for op_type in ("GRU", "LSTM", "RNN")},
    "BatchNormalization": [
        (9, _refuse(lambda node: not node.attributes.get("spatial", 1), "spatial=0")),
        (9, _drop("spatial", "is_test")),
        (14, _refuse(lambda node: len(node.outputs) > 1, "such training outputs")),
    ],
    "Clip": [(11, _to_inputs(None, min=1, max=2))],
    "DFT": [(20, _dft)],
    "Dropout": [(12, _drop("is_test", "ratio"))],
    "GridSample": [(20, _grid_sample)],
    "GroupNormalization": [(21, _group_normalization)],
    "Pad": [(11, _to_inputs(np.int64, pads=1, paddings=1)), (11, _to_inputs(None, value=2))],
    "Reshape": [(5, _to_inputs(np.int64, shape=1))],
    "Resize": [(11, _resize), (13, _drop_empty_inputs)],
    "RoiAlign": [(16, lambda node: node.edit(coordinate_transformation_mode="output_half_pixel"))],
    "Scan": [(9, _refuse(lambda node: True, "Scan with a batch axis"))],
    "Scatter": [(11, lambda node: node.edit(op_type="ScatterElements"))],
    "Slice": [(10, _to_inputs(np.int64, starts=1, ends=2, axes=3))],
    "Split": [(13, _to_inputs(np.int64, split=1)), (18, _split)],
    "TopK": [(10, lambda node: _set_input(node, 1, np.array([node.attributes["k"]]))), (10, _drop("k"))],
    "Upsample": [
        (9, _to_inputs(np.float32, scales=1)),
        (10, lambda node: node.edit(op_type="Resize")),
        (11, _resize),
    ],
}


def require_opset(node: Node) -> None:
    """Raise the model's opset, unless it has the node as it is spelled."""
    model, schema = node.model, node.schema
    if node.domain or schema is None or schema.since_version <= model.opset:
        return
    older = schema_of(node.op_type, model.opset)
    is_respelled = any(model.opset < opset <= node.opset for opset, _ in _STEPS.get(node.op_type, ()))
    if older is None or is_respelled or infer_outputs(node, older) is None:
        model.opset = schema.since_version


def upgrade(node: Node, target: int) -> None:
    """Respell a standard node for a later opset, in place."""
    if node.domain or node.opset >= target:
        return
    if node.opset < 6:
        node.edit(remove=["consumed_inputs"])
    for opset, step in _STEPS.get(node.op_type, ()):
        if node.opset < opset <= target:
            step(node)
    node.set_opset(target)


def unify_opset(model: Model) -> None:
    """Respell every node for the opset that the newest one needs."""
    for node in model.nodes():
        try:
            upgrade(node, model.opset)
        except ConversionError as error:
            reason = f"other nodes need opset {model.opset}, but {error}"
            model.report.stuck.append(Finding(node.name, node.op_type, reason, False, position=node.position))
