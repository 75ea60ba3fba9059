"""`check`: every node that TensorRT would refuse or get wrong."""

from collections.abc import Iterable

from onnx import ModelProto

from .parse import BaseDir
from .pipeline import run_passes
from .report import Finding
from .rewrite import confirm, make_options

__all__ = ["Finding", "check"]


def check(
    model: ModelProto, base_dir: BaseDir = None, *, target: str | None = None, disable: Iterable[str] = ()
) -> list[Finding]:
    """In the order of the graph. `fixed` comes from rewriting the model and parsing the result."""
    options = make_options(layout=False, kernels=False, base_dir=base_dir, target=target, disable=disable)
    rewritten, report = run_passes(model, options)
    if rewritten is not None:
        confirm(rewritten, report, options)
    return report.findings
