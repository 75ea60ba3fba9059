"""From an ONNX model to an engine: rewrite, parse, build."""

import os
from collections.abc import Callable
from typing import Any

from onnx import ModelProto

from .._onnx.files import read_model
from .._onnx.parse import BaseDir, input_name, parse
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
    rewritten = rewrite(model, layout=layout, kernels=kernels, base_dir=base_dir)
    return build_rewritten(rewritten, base_dir, shapes, shape_inputs, progress=progress, configure=configure)


def build_rewritten(
    model: ModelProto, base_dir: BaseDir, shapes: Ranges | None, shape_inputs: Ranges | None, **options: Any
) -> bytes:
    load_plugins(model)
    network = parse(model, base_dir)
    shapes, shape_inputs = (
        {input_name(network, name): bounds for name, bounds in (given or {}).items()}
        for given in (shapes, shape_inputs)
    )
    return build_engine(network, shapes, shape_inputs, **options)


def load_plugins(model: ModelProto) -> None:
    """The parser must know our plugin before it meets one. TensorRT-RTX is refused here."""
    if has_kernels(model):
        require_plugins("The model was rewritten with kernels")
        register_plugins()
