"""The one place that chooses between `tensorrt` and `tensorrt_rtx`. Neither loads until it is used."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any, TypeAlias

from ._errors import UnavailableError

# TensorRT ships no type stubs.
ITensor: TypeAlias = Any
ILayer: TypeAlias = Any
Network: TypeAlias = Any

MAX_RANK = 8
_MODULES = ("tensorrt", "tensorrt_rtx")


@functools.cache
def load_tensorrt() -> ModuleType:
    """The two cannot share a process, so one that is already imported wins."""
    for name in _MODULES:
        if sys.modules.get(name) is not None:
            return sys.modules[name]
    failures = []
    for name in _MODULES:
        try:
            return importlib.import_module(name)
        except (ImportError, OSError) as error:
            failures.append(f"{name}: {error}")
    raise UnavailableError(
        f"No TensorRT could be imported ({'; '.join(failures)}). "
        "Install one with `pip install tensorrt-rtx` or `pip install tensorrt`."
    )


def is_rtx() -> bool:
    return load_tensorrt().__name__ == "tensorrt_rtx"


class _LazyTensorRT:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__version__":  # doctest and inspect probe for these
            raise AttributeError(name)
        return getattr(load_tensorrt(), name)


trt: Any = _LazyTensorRT()
