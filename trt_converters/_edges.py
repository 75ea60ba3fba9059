"""The true dtypes of inputs and outputs that TensorRT holds in another type.

An engine has no metadata but keeps its network's name, so the record is appended to that name:
`<name> trt-converters:{"version": 1, "dtypes": {"x": "uint32"}}`. Rewritten models hold the same JSON.
"""

import json
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field

from ._backend import Network
from ._dtypes import DType, as_dtype, edge_of
from ._errors import ModelError

FORMAT_VERSION = 1
METADATA_KEY = "trt-converters"
_MARKER = f" {METADATA_KEY}:"


@dataclass
class _Record:
    """True dtypes by place: a name can change, and holding a tensor would keep its network alive."""

    inputs: dict[int, DType] = field(default_factory=dict)
    outputs: dict[tuple[int, int], DType] = field(default_factory=dict)  # by layer, and position in it
    input_names: list[str] = field(default_factory=list)  # when they were last seen

    def follow_inputs(self, network: Network) -> None:
        """`remove_tensor` moves the inputs that come after the one that it removes."""
        names = [network.get_input(position).name for position in range(network.num_inputs)]
        if len(names) < len(self.input_names):
            by_name = {self.input_names[position]: dtype for position, dtype in self.inputs.items()}
            self.inputs = {position: by_name[name] for position, name in enumerate(names) if name in by_name}
        self.input_names = names


_records: "weakref.WeakKeyDictionary[Network, _Record]" = weakref.WeakKeyDictionary()


def encode(dtypes: Mapping[str, DType]) -> str:
    names = {name: dtype.name for name, dtype in dtypes.items()}
    return json.dumps({"version": FORMAT_VERSION, "dtypes": names})


def decode(text: str) -> dict[str, DType]:
    try:
        record = json.loads(text)
        version = record["version"]
        if version == FORMAT_VERSION:
            return {name: as_dtype(dtype) for name, dtype in record["dtypes"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"The record of true dtypes is damaged: {text[:200]!r}") from error
    raise ModelError(
        f"The record of true dtypes has format version {version}, and this release reads version "
        f"{FORMAT_VERSION}. Upgrade trt-converters."
    )


def _output_place(network: Network, name: str) -> tuple[int, int] | None:
    for index in reversed(range(network.num_layers)):
        layer = network.get_layer(index)
        for position, tensor in enumerate(map(layer.get_output, range(layer.num_outputs))):
            if tensor.is_network_output and tensor.name == name:
                return index, position
    return None


def declare(network: Network, name: str, dtype: DType) -> None:
    """Record the true dtype of the input or output that has this name now."""
    if edge_of(dtype) == dtype and network not in _records:
        return
    record = _records.setdefault(network, _Record())
    record.follow_inputs(network)
    if name in record.input_names:
        record.inputs[record.input_names.index(name)] = dtype
    elif place := _output_place(network, name):
        record.outputs[place] = dtype
    stamp(network)


def declared(network: Network) -> dict[str, DType]:
    """By present name. An input or output that is not listed has the dtype that TensorRT reports."""
    record = _records.get(network, _Record())
    record.follow_inputs(network)
    dtypes = {record.input_names[position]: dtype for position, dtype in record.inputs.items()}
    for (layer, position), dtype in record.outputs.items():
        if (tensor := network.get_layer(layer).get_output(position)).is_network_output:
            dtypes[tensor.name] = dtype
    return {name: dtype for name, dtype in dtypes.items() if edge_of(dtype) != dtype}


def stamp(network: Network) -> None:
    """Write the record into the network's name. Building does it again, in case of a rename."""
    if (dtypes := declared(network)) or _MARKER in network.name:
        network.name = network.name.partition(_MARKER)[0] + _MARKER + encode(dtypes)


def read_stamp(engine_name: str) -> dict[str, DType]:
    _, marker, text = engine_name.partition(_MARKER)
    return decode(text) if marker else {}
