"""Writing a model, with its weights in a second file if it came so or has to."""

import itertools
import mmap
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import EncodeError
from onnx import ModelProto

from ..._errors import ModelError
from .atomic import replacing
from .external import (
    MAX_INLINE_BYTES,
    MAX_PROTOBUF_BYTES,
    Extent,
    extent_of,
    is_external,
    set_extent,
    stored_tensors,
)

_CHUNK_BYTES = 1 << 24


def serialize(model: ModelProto) -> bytes | None:
    """None if it is too large for one file."""
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError):
        return None
    return content if len(content) <= MAX_PROTOBUF_BYTES else None


def write_model(model: ModelProto, path: Path, base_dir: Path, keep: Collection[Path] = ()) -> list[Path]:
    """Returns the files written, none of which is a data file in `keep`.

    External data is copied from `base_dir` in pieces, and `model` is left pointing at the copy.
    """
    tensors = list(stored_tensors(model))
    if not any(map(is_external, tensors)) and (content := serialize(model)) is not None:
        with replacing(path) as (file,):
            file.write(content)
        return [path]

    names = (f"{path.name}{f'.{number}' if number else ''}.data" for number in itertools.count())
    data_path = next(x for x in map(path.with_name, names) if x.resolve() not in keep and not x.is_symlink())
    with replacing(data_path, path) as (data, file):
        for tensor in tensors:
            raw = b"" if is_external(tensor) else tensor.raw_data
            if is_external(tensor) or len(raw) > MAX_INLINE_BYTES:
                data.write(bytes(-data.tell() % mmap.PAGESIZE))  # so that readers can map it
                offset = data.tell()
                if raw:
                    data.write(raw)
                else:
                    _copy(extent_of(tensor), base_dir, data)
                set_extent(tensor, Extent(data_path.name, offset, data.tell() - offset))
        if (content := serialize(model)) is None:
            raise ModelError(
                f"{path} would be over 2 GB, the limit of an ONNX file, even without its weights."
            )
        file.write(content)
    return [path, data_path]


def _copy(extent: Extent, base_dir: Path, target: BinaryIO) -> None:
    path = base_dir / extent.location
    left = path.stat().st_size - extent.offset if extent.length is None else extent.length
    with open(path, "rb") as source:
        source.seek(extent.offset)
        while left:
            if not (chunk := source.read(min(left, _CHUNK_BYTES))):
                raise ModelError(f"{path} became shorter while it was being copied.")
            left -= target.write(chunk)
