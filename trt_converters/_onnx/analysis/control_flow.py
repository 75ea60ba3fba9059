"""The types that pass into and out of the subgraphs of If, Loop and Scan."""

from onnx import TensorProto

from ..._errors import ModelError
from ..nodes import Node
from ..tensors import Magnitude, Tensor
from .inference import invalidate_readers, summary, trust_declared
from .lengths import merge_dims
from .magnitudes import magnitude_of
from .symbols import Entries, new_symbol

CONTROL_FLOW = ("If", "Loop", "Scan")


def is_control_flow(node: Node) -> bool:
    return node.op_type in CONTROL_FLOW and not node.domain


def infer_arguments(node: Node) -> None:
    """The types of a body's inputs. A length of a Loop's state counts only if both sides agree on it."""
    for index, tensor in enumerate(node.bodies["body"].arguments if "body" in node.bodies else ()):
        outside, before = node.input(index), summary(tensor)
        if node.op_type == "Loop" and index < 2:
            tensor.elem_type, tensor.magnitude = (
                (TensorProto.INT64, TensorProto.BOOL)[index],
                Magnitude.FITS_INT32,
            )
            tensor.set_dims(tensor.dims or ())
        elif outside is not None and outside.dims is not None:
            _take_type(tensor, outside)
            dims = list(outside.dims)
            if node.op_type == "Loop":
                agreed = _common(outside.shape, tensor.shape)
                tensor.set_dims(tensor.dims if agreed == tensor.shape else agreed or (None,) * len(dims))
                continue
            scanned = index - (len(node.inputs) - node.attributes["num_scan_inputs"])
            if scanned >= 0 and dims:
                del dims[node.attributes.get("scan_input_axes", [0] * len(node.inputs))[scanned]]
            tensor.set_dims(tuple(dims))
        if summary(tensor) != before:
            invalidate_readers(tensor)


def infer_results(node: Node) -> None:
    try:
        types = _output_types(node)
    except (KeyError, ValueError) as error:
        raise ModelError(f"The subgraphs of {node} are missing, or do not match its outputs.") from error
    for tensor, (like, dims) in zip(node.outputs, types, strict=False):
        if tensor is not None:
            before = summary(tensor)
            _take_type(tensor, like)
            merge_dims(tensor, dims)
            trust_declared(tensor)
            if summary(tensor) != before:
                invalidate_readers(tensor)
    node.is_inferred = True


def _take_type(tensor: Tensor, like: Tensor) -> None:
    tensor.elem_type, tensor.narrowed = like.elem_type or tensor.elem_type, like.narrowed
    tensor.magnitude, tensor.is_blocked = max(magnitude_of(like), Magnitude.UNKNOWN), like.is_blocked
    tensor.depends_on_data = True


def _common(a: Entries | None, b: Entries | None) -> Entries | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))


def _output_types(node: Node) -> list[tuple[Tensor, Entries | None]]:
    if node.op_type == "If":
        branches = zip(
            node.bodies["then_branch"].results, node.bodies["else_branch"].results, node.outputs, strict=True
        )
        return [(a, _common(a.dims, b.dims)) for a, b, _ in branches]
    results = node.bodies["body"].results
    if node.op_type == "Loop":
        initial, results = node.inputs[2:], results[1:]
        trips: int | str = new_symbol(from_data=node.input(0) is None or node.inputs[0].depends_on_data)
    else:
        initial, trips = node.inputs[: -node.attributes["num_scan_inputs"]], new_symbol()
    types = [
        (last, _common(last.dims, first and first.dims))
        for first, last in zip(initial, results, strict=False)
    ]
    stacked = results[len(initial) :]
    for tensor, axis in zip(
        stacked, node.attributes.get("scan_output_axes", [0] * len(stacked)), strict=True
    ):
        dims = None if tensor.dims is None else list(tensor.dims)
        if dims is not None:
            dims.insert(axis % (len(dims) + 1), trips)
        types.append((tensor, None if dims is None else tuple(dims)))
    if len(types) < len(node.outputs):
        raise ValueError("too few outputs")
    return types
