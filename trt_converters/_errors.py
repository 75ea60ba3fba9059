"""The exceptions that the package raises."""

__all__ = [
    "BuildError",
    "ConversionError",
    "DTypeError",
    "Error",
    "EvaluationError",
    "ExecutionError",
    "ModelError",
    "UnavailableError",
]


class Error(Exception):
    """Base of every exception below."""


class ConversionError(Error, ValueError):
    """A converter or kernel was given arguments that it cannot handle exactly."""


class DTypeError(ConversionError, TypeError):
    """A dtype is unknown, unsupported by the op, or at odds with another operand's."""


class ModelError(Error, ValueError):
    """An ONNX model cannot be read, rewritten or parsed."""


class EvaluationError(Error, ValueError):
    """A network cannot be exported or run on the CPU, or the inputs do not fit it."""


class BuildError(Error, RuntimeError):
    """TensorRT or NVRTC failed to build something. The message holds their own error."""


class ExecutionError(Error, RuntimeError):
    """An engine or kernel could not be loaded or run."""


class UnavailableError(Error, RuntimeError):
    """This machine lacks what the call needs: a GPU, a package, or a TensorRT with plugins."""
