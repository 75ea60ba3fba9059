"""Our kernel layers, and drafts of them, as ONNX nodes that NVIDIA's parser turns back into plugin layers."""

from collections.abc import Sequence

from .._backend import ILayer, ITensor
from .._dtypes import Array
from .._errors import EvaluationError
from .._plugins.describe import onnx_node_of, read_metadata, reference_of
from .cpu_ops import _NUMPY_OPS
from .layers import RULES
from .layers.registry import writes
from .reading import inputs_of
from .writer import Form, Writer


@writes("PLUGIN_V3")
def _plugin(writer: Writer, layer: ILayer, *inputs: str, outputs: int | None = None) -> Sequence[str]:
    node = onnx_node_of(layer)
    if node is None:
        raise EvaluationError("it is a plugin from elsewhere, whose meaning is not known")
    count = outputs or layer.num_outputs
    if writer.form is not Form.ONNX:
        return [writer.node("KernelOutput", *inputs, index=at, **node.attributes) for at in range(count)]
    return writer.nodes(node.op_type, inputs, count, **node.attributes)


def _kernel_output(*arrays: Array, index: int, **attributes: str) -> Array:
    return reference_of(attributes)(*arrays)[index]


_NUMPY_OPS["KernelOutput"] = _kernel_output


def _draft_layers(writer: Writer, layer: ILayer, side: str) -> list[ILayer]:
    """A draft's "entries" or "exits", or none for an ordinary identity layer."""
    names = (read_metadata(layer) or {}).get(side)
    by_name = {other.name: other for other in writer.layers_of_kind["IDENTITY"]} if names else {}
    return [by_name[name] for name in names or ()]


def _draft_inputs(writer: Writer, layer: ILayer) -> Sequence[ITensor | None]:
    return [entry.get_input(0) for entry in _draft_layers(writer, layer, "entries")] or inputs_of(layer)


_identity = RULES["IDENTITY"].write


@writes("IDENTITY", needs=_draft_inputs)
def _draft_or_identity(writer: Writer, layer: ILayer, *inputs: str) -> str | Sequence[str]:
    exits = _draft_layers(writer, layer, "exits")
    if not exits:
        return _identity(writer, layer, *inputs)
    for other, name in zip(exits, _plugin(writer, layer, *inputs, outputs=len(exits)), strict=True):
        writer.names[other.get_output(0)] = name
    return writer.names[layer.get_output(0)]
