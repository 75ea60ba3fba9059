"""Makes TensorRT run the ops, dtypes and quantised ONNX models that it refuses.

>>> import numpy as np
>>> import trt_converters as tc
>>> network = tc.create_network()
>>> x = tc.add_input(network, "x", np.uint8, (-1,))
>>> _ = tc.mark_output(network, tc.right_shift(network, x, 4), "high")
>>> tc.evaluate(network, {"x": np.array([0x1F, 0xF1], np.uint8)})
{'high': array([ 1, 15], dtype=uint8)}
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import _ops, reference
from ._errors import (
    BuildError,
    ConversionError,
    DTypeError,
    Error,
    EvaluationError,
    ExecutionError,
    ModelError,
    UnavailableError,
)
from ._graph.values import Value
from ._network import create_network
from ._ops import *  # noqa: F403

if TYPE_CHECKING:
    from . import kernels as kernels
    from ._engine.build import build_engine as build_engine
    from ._engine.from_onnx import build_onnx as build_onnx
    from ._engine.runner import Runner as Runner
    from ._export.evaluation import evaluate as evaluate
    from ._export.model import export as export
    from ._onnx.rewrite import rewrite as rewrite
    from ._onnx.rules import onnx_converter as onnx_converter
    from ._plugins.custom import CustomKernel as CustomKernel
    from ._plugins.plugin import register_plugins as register_plugins

__version__ = "0.1.0"

# These load onnx or CUDA's bindings, so they are imported on first use.
_LAZY = {
    "CustomKernel": "._plugins.custom",
    "Runner": "._engine.runner",
    "register_plugins": "._plugins.plugin",
    "build_engine": "._engine.build",
    "build_onnx": "._engine.from_onnx",
    "evaluate": "._export.evaluation",
    "export": "._export.model",
    "onnx_converter": "._onnx.rules",
    "rewrite": "._onnx.rewrite",
}

__all__ = [
    "BuildError",
    "ConversionError",
    "DTypeError",
    "Error",
    "EvaluationError",
    "ExecutionError",
    "ModelError",
    "UnavailableError",
    "Value",
    "create_network",
    "reference",
]
__all__ += _ops.__all__
__all__ += [*_LAZY, "kernels"]


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return importlib.import_module(".kernels", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)
