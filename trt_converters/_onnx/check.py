"""`check`: every node that TensorRT would refuse or get wrong."""

from onnx import ModelProto

from .parse import BaseDir
from .report import Finding
from .rewrite import confirm, lower

__all__ = ["Finding", "check"]


def check(model: ModelProto, base_dir: BaseDir = None) -> list[Finding]:
    """In the order of the graph. `fixed` comes from rewriting the model and parsing the result."""
    rewritten, lowering = lower(model, kernels=False, base_dir=base_dir)
    if not lowering.fatal:
        confirm(rewritten, lowering, base_dir)
    return lowering.report.findings
