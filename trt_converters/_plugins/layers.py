"""Adding kernel layers to a network."""

from .._backend import is_rtx
from .._errors import UnavailableError


def require_plugins(op: str) -> None:
    if is_rtx():
        raise UnavailableError(
            f"{op}: a CUDA kernel runs as a plugin, and TensorRT-RTX has no plugins. "
            "Install standard TensorRT with `pip install tensorrt`, or use native layers: "
            'impl="layers", and float32 for float64 arithmetic.'
        )
