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
from .wire import Piece, pieces_of

_CHUNK_BYTES = 1 << 24


def serialize(model: ModelProto) -> bytes | None:
    """None if it is too large for one file."""
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError):
        return None
    return content if len(content) <= MAX_PROTOBUF_BYTES else None


def write_model(
    model: ModelProto, path: Path, base_dir: Path, keep: Collection[Path] = (), one_file: bool | None = None
) -> list[Path]:
    """Returns the files written. Neither external data nor a link is allowed to overwrite a file in `keep`.

    External data is copied from `base_dir` in pieces. It goes into a second file, at which `model` is left
    pointing, unless `one_file` is asked for and possible. That is the default for a model with none.
    """
    tensors = list(stored_tensors(model))
    if one_file is None:
        one_file = not any(map(is_external, tensors))
    if one_file:
        pieces = list(pieces_of(model))
        if sum(length for _, length in pieces) <= MAX_PROTOBUF_BYTES:
            with replacing(path, keep=keep) as (file,):
                for piece, _ in pieces:
                    _write_piece(piece, base_dir, file)
            return [path]

    names = (f"{path.name}{f'.{number}' if number else ''}.data" for number in itertools.count())
    data_path = next(x for x in map(path.with_name, names) if x.resolve() not in keep and not x.is_symlink())
    with replacing(data_path, path, keep=keep) as (data, file):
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


def _write_piece(piece: Piece, base_dir: Path, target: BinaryIO) -> None:
    if isinstance(piece, Extent):
        _copy(piece, base_dir, target)
    else:
        target.write(piece if isinstance(piece, bytes) else piece.SerializeToString())


def _copy(extent: Extent, base_dir: Path, target: BinaryIO) -> None:
    path = base_dir / extent.location
    left = path.stat().st_size - extent.offset if extent.length is None else extent.length
    with open(path, "rb") as source:
        source.seek(extent.offset)
        while left:
            if not (chunk := source.read(min(left, _CHUNK_BYTES))):
                raise ModelError(f"{path} became shorter while it was being copied.")
            left -= target.write(chunk)
