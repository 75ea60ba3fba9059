"""The true dtypes of inputs and outputs that TensorRT holds in another type.

An engine has no metadata but keeps its network's name, so the record rides at the end of that name:
`<name> trt-converters:{"version": 1, "dtypes": {"x": "uint32"}}`. Rewritten models hold the same JSON.
"""

import json
import weakref
from collections.abc import Mapping

from ._backend import Network
from ._dtypes import DType, as_dtype, edge_of
from ._errors import ModelError

FORMAT_VERSION = 1
METADATA_KEY = "trt-converters"
_MARKER = f" {METADATA_KEY}:"

_declared: "weakref.WeakKeyDictionary[Network, dict[str, DType]]" = weakref.WeakKeyDictionary()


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


def declare(network: Network, name: str, dtype: DType) -> None:
    if edge_of(dtype) != dtype:
        _declared.setdefault(network, {})[name] = dtype
        stamp(network)


def declared(network: Network) -> dict[str, DType]:
    """By tensor name. An input or output that is not listed has the dtype that TensorRT reports."""
    return dict(_declared.get(network, {}))


def stamp(network: Network) -> None:
    """Write the record into the network's name. Building does it again, in case of a rename."""
    if dtypes := declared(network):
        network.name = network.name.partition(_MARKER)[0] + _MARKER + encode(dtypes)


def read_stamp(engine_name: str) -> dict[str, DType]:
    _, marker, text = engine_name.partition(_MARKER)
    return decode(text) if marker else {}
