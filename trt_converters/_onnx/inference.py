"""Dtypes, shapes and small constants, one node at a time.

ONNX's inference of a whole model loses the rank at the first Reshape to a computed shape. A rank needs only
the length of that shape, so this follows shape vectors itself and asks ONNX about single nodes.
"""

import math

import numpy as np
from onnx import NodeProto, TypeProto, checker, defs, helper, numpy_helper, shape_inference

from .folding import can_fold, fold
from .magnitudes import follow_magnitudes
from .nodes import Node, schema_of
from .parse import has_importer
from .tensors import Shape, Tensor, shape_of

LONGEST_SHAPE = 64  # the most elements that TensorRT allows in a shape tensor

_KEEP_RANK = {"Pad", "Resize", "Slice", "Split", "Tile", "TopK", "CenterCropPad", "DFT"}
_POOLS = {"AveragePool", "LpPool", "MaxPool"}
_KEEP_ENTRIES = {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def infer(node: Node) -> None:
    outputs = [tensor for tensor in node.outputs if tensor is not None]
    schema = node.schema
    if schema is None and has_importer(node.op_type) and node.domain in ("", "com.microsoft"):
        schema = schema_of(node.op_type, defs.onnx_opset_version())  # onnxruntime had it before ONNX did
    if node.op_type in _POOLS and not node.domain and node.attributes.get("ceil_mode"):
        # Until opset 22, ONNX inferred a last window that runtimes and PyTorch drop.
        schema = schema_of(node.op_type, max(node.opset, 22))
    if schema is not None and not _ask_onnx(node, schema) and node.is_derived:
        _try_later_opsets(node)
    if not node.domain and node.inputs and node.inputs[0] is not None:
        _complete_shapes(node, outputs)
    for tensor in outputs:
        trust_declared(tensor)
    if can_fold(node) and all(tensor.is_small for tensor in node.tensors):
        for tensor, array in zip(node.outputs, fold(node) or (), strict=False):
            if tensor is not None:
                tensor.set_constant(array)

    reads_shapes = node.op_type in ("Shape", "Size") or all(
        tensor is None or tensor.from_shapes or tensor.is_constant for tensor in node.inputs
    )
    for tensor in outputs:
        tensor.from_shapes = reads_shapes and tensor.size is not None and tensor.size <= LONGEST_SHAPE
    follow_magnitudes(node)


def trust_declared(tensor: Tensor) -> None:
    """Lengths in a model go stale when someone makes its inputs dynamic, so only the rank is believed."""
    if tensor.declared is not None:
        tensor.elem_type = tensor.elem_type or tensor.declared.tensor_type.elem_type
        shape = shape_of(tensor.declared)
        if tensor.shape is None and shape is not None:
            tensor.shape = (None,) * len(shape)


def with_plain_names(node: Node) -> NodeProto:
    """A copy of the node whose inputs are in0, in1... and whose outputs are out0, out1..."""
    return NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        attribute=node.proto.attribute,
        input=["" if tensor is None else f"in{index}" for index, tensor in enumerate(node.inputs)],
        output=["" if tensor is None else f"out{index}" for index, tensor in enumerate(node.outputs)],
    )


def infer_outputs(node: Node, schema: defs.OpSchema) -> list[TypeProto | None] | None:
    """ONNX's type for each output, or None if the node does not fit the schema."""
    proto = with_plain_names(node)
    proto.domain = schema.domain
    inputs = {name: tensor for name, tensor in zip(proto.input, node.inputs, strict=True) if name}
    types = {name: tensor.type_proto() for name, tensor in inputs.items()}
    data = {
        name: numpy_helper.from_array(tensor.constant)
        for name, tensor in inputs.items()
        if tensor.is_constant and (tensor.size or 0) <= LONGEST_SHAPE
    }
    opsets = [helper.make_opsetid(schema.domain, max(node.opset, schema.since_version))]
    try:
        inferred = shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError):
        return None
    return [inferred.get(name) if name else None for name in proto.output]


def _ask_onnx(node: Node, schema: defs.OpSchema) -> bool:
    types = infer_outputs(node, schema)
    for tensor, inferred in zip(node.outputs, types or (), strict=False):
        if inferred is not None and inferred.HasField("tensor_type"):
            tensor.elem_type, tensor.shape = inferred.tensor_type.elem_type, shape_of(inferred)
        elif inferred is not None and inferred.WhichOneof("value"):
            tensor.declared = inferred
    return types is not None


def _try_later_opsets(node: Node) -> None:
    """An expansion may use an op with a dtype or an attribute that came later."""
    for opset in range(node.opset + 1, defs.onnx_opset_version() + 1):
        schema = schema_of(node.op_type, opset, node.domain)
        if schema is not None and schema.since_version == opset and _ask_onnx(node, schema):
            node.opset = opset
            return


def _entries(tensor: Tensor | None) -> Shape | None:
    """The elements of a shape vector, with None for each that is not known."""
    if tensor is None or tensor.size is None or tensor.size > LONGEST_SHAPE or len(tensor.shape or ()) > 1:
        return None
    if tensor.is_constant and tensor.dtype.kind in "iu":
        return tuple(np.ravel(tensor.constant).tolist())
    return tensor.entries or (None,) * tensor.size


def _complete_shapes(node: Node, outputs: list[Tensor]) -> None:
    op_type, x, y = node.op_type, node.inputs[0], outputs[0]
    if op_type in ("Reshape", "Expand", "ConstantOfShape") and y.size is None:
        target = _entries(node.inputs[-1])
        if target is not None:
            y.elem_type = y.elem_type or (x.elem_type if op_type != "ConstantOfShape" else 0)
            y.shape = (
                _shape_from_target(node, x, target) if x.shape is not None or op_type != "Expand" else None
            )
    elif op_type == "Range" and y.shape is None:
        y.shape = (None,)
    elif op_type == "Slice" and y.size is None and x.shape is not None:
        starts, axes = _entries(node.input(1)), _entries(node.input(3))
        if node.input(3) is None and starts is not None:
            axes = tuple(range(len(starts)))
        if axes is not None and None not in axes and (y.shape is None or not any(y.shape)):
            cut = {axis % len(x.shape) for axis in axes if axis is not None and x.shape}
            y.shape = tuple(None if axis in cut else length for axis, length in enumerate(x.shape))
    elif y.shape is None and x.shape is not None:
        _complete_rank(node, len(x.shape), y)
    if op_type in _KEEP_RANK and x.shape is not None:
        for tensor in outputs:
            tensor.shape = (None,) * len(x.shape) if tensor.shape is None else tensor.shape
    _follow_entries(node, x, y)


def _shape_from_target(node: Node, x: Tensor, target: Shape) -> Shape:
    source = x.shape or ()
    if node.op_type == "Expand":
        rank = max(len(source), len(target))
        pairs = zip((1,) * (rank - len(source)) + source, (1,) * (rank - len(target)) + target, strict=True)
        return tuple(b if a == 1 or (a is None and b != 1) else a for a, b in pairs)
    if node.op_type == "Reshape" and not node.attributes.get("allowzero"):
        copied = source + (None,) * len(target)
        target = tuple(copied[axis] if length == 0 else length for axis, length in enumerate(target))
    return tuple(None if length is None or length < 0 else length for length in target)


def _complete_rank(node: Node, rank: int, y: Tensor) -> None:
    """For ops whose axes are computed."""
    axes = _entries(node.input(1))
    if node.op_type.startswith("Reduce") and node.attributes.get("keepdims"):
        y.shape = (None,) * rank
    elif axes and node.op_type == "Unsqueeze":
        y.shape = (None,) * (rank + len(axes))
    elif axes and (node.op_type == "Squeeze" or node.op_type.startswith("Reduce")):
        y.shape = (None,) * (rank - len(axes))


def _follow_entries(node: Node, x: Tensor, y: Tensor) -> None:
    op_type, entries = node.op_type, None
    if op_type == "Shape" and x.shape is not None:
        entries = x.shape[node.attributes.get("start", 0) : node.attributes.get("end")]
    elif op_type == "Size" and x.size is not None:
        entries = (x.size,)
    elif y.dtype is None or y.dtype.kind != "i" or y.dtype.itemsize < 4 or len(y.shape or ()) > 1:
        return
    elif op_type == "Concat" and any(tensor.entries or tensor.is_constant for tensor in node.inputs):
        parts = [_entries(tensor) for tensor in node.inputs]
        entries = None if None in parts else tuple(entry for part in parts for entry in part or ())
    elif x.entries is None:
        return
    elif op_type in _KEEP_ENTRIES:
        fits = y.dtype.itemsize == 8 or all(abs(entry or 0) < 2**31 for entry in x.entries)
        entries = x.entries if fits else None
    elif op_type == "Gather" and (indices := node.constant(1)) is not None:
        if all(-len(x.entries) <= index < len(x.entries) for index in indices.flat):
            entries = tuple(x.entries[index] for index in indices.flat)
    elif op_type == "Slice" and all(tensor is None or tensor.is_constant for tensor in node.inputs[1:]):
        start, end, step = (None if (a := node.constant(i)) is None else int(a.flat[0]) for i in (1, 2, 4))
        entries = x.entries[start:end:step] if step != 0 else None

    if entries is not None and y.shape is not None and len(entries) == math.prod(n or 0 for n in y.shape):
        if None in entries:
            y.entries = entries
        else:
            y.set_constant(np.array(entries, y.dtype).reshape(y.shape))  # type: ignore[arg-type]
