"""From an ONNX model to an engine: rewrite, parse, build."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnx import ModelProto

from .._backend import Network
from .._onnx.files import read_model, serialize, write_model
from .._onnx.parse import BaseDir, parse
from .._onnx.rewrite import rewrite
from .._onnx.verify import has_kernels, input_shapes
from .._plugins.layers import require_plugins
from .._plugins.plugin import register_plugins
from .build import build_engine
from .profiles import Ranges, check_shapes


def build_onnx(
    model: ModelProto | str | os.PathLike[str],
    shapes: Ranges | None = None,
    shape_inputs: Ranges | None = None,
    *,
    layout: bool = True,
    kernels: bool = False,
    base_dir: BaseDir = None,
    progress: bool | None = None,
    configure: Callable[[Any], object] | None = None,
) -> bytes:
    """Rewrite a model, or the one at a path, and build it. Returns the serialised engine.

    `layout`, `kernels` and `base_dir` are those of `rewrite`; the others are those of `build_engine`.
    The engine remembers the true dtypes of its inputs and outputs.

    >>> import onnx, trt_converters as tc
    >>> model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 18]>
    ...     g (uint16[n] x) => (uint16[n] y) { y = BitwiseNot(x) }''')
    >>> engine = tc.build_onnx(model, {"x": ((1,), (8,), (64,))})
    """
    if kernels:
        require_plugins("kernels=True")
    if isinstance(model, str | os.PathLike):
        source = read_model(model)
        model, base_dir = source.model, source.base_dir
    if isinstance(model, ModelProto):  # rewrite explains anything else
        load_plugins(model)
        check_shapes(shapes, input_shapes(model))
    network = parse_any_size(rewrite(model, layout=layout, kernels=kernels, base_dir=base_dir), base_dir)
    return build_engine(network, shapes, shape_inputs, progress=progress, configure=configure)


def load_plugins(model: ModelProto) -> None:
    """The parser must know our plugin before it meets one. TensorRT-RTX is refused here."""
    if has_kernels(model):
        require_plugins("The model was rewritten with kernels")
        register_plugins()


def parse_any_size(model: ModelProto, base_dir: BaseDir) -> Network:
    """The parser takes 2 GB at most, so a larger model goes through a file. That changes `model`."""
    load_plugins(model)
    if serialize(model) is not None:
        return parse(model, base_dir)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write_model(model, Path(folder, "model.onnx"), Path(base_dir or "."))
        return parse(model, folder)
