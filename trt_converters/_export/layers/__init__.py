"""The ONNX form of each kind of layer. Importing a module registers its rules."""

from . import arithmetic, movement, neural, quantization, slicing
from .registry import RULES

__all__ = ["RULES", "arithmetic", "movement", "neural", "quantization", "slicing"]
