"""Saying which nodes make the builder fail."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from .._engine.isolated import IsolatedBuilder
from .._engine.profiles import Bounds
from .._engine.reduction import Reduced, reduce_failure
from .._engine.worker import BuilderStall
from .._errors import BuildError
from .._onnx.files import write_model
from .._onnx.origins import Origin
from .job import Job
from .output import count

_MOST_NODES = 12


@dataclass
class Diagnosis:
    failure: BuildError
    nodes: list[Origin] = field(default_factory=list)
    is_finished: bool = True
    saved: Path | None = None
    shapes: str = ""  # the options that build the saved model

    def __str__(self) -> str:
        lines = [str(self.failure)]
        if self.nodes:
            these = "this node" if len(self.nodes) == 1 else f"these {len(self.nodes):,} nodes"
            lines += [f"It fails in the same way on {these} alone:", *self._list_nodes()]
        return "\n".join([*lines, *self.advice()])

    def advice(self) -> list[str]:
        lines = []
        if not self.is_finished:
            lines.append("The search ran out of time, so fewer nodes may do. --search-time gives it more.")
        if isinstance(self.failure, BuilderStall):
            lines.append("If the build is only slow, raise --time-limit.")
        if self.saved:
            lines.append(f"Wrote the failing part as {self.saved}, for a bug report.")
            lines += [f"Its shapes are: {self.shapes}"] * bool(self.shapes)
        elif self.nodes:
            lines.append("--save-reduced FILE.onnx writes the failing part as a model, for a bug report.")
        return lines

    def _list_nodes(self) -> list[str]:
        if len(self.nodes) <= _MOST_NODES:
            return [f"  {node}" for node in self.nodes]
        ops = Counter(node.op_type for node in self.nodes).most_common(_MOST_NODES)
        kinds = ", ".join(f"{number:,} {op_type}" for op_type, number in ops)
        return [f"  from {self.nodes[0]} to {self.nodes[-1]}: {kinds}"]


def diagnose(
    job: Job, builder: IsolatedBuilder, profiles: Sequence[Bounds], failure: BuildError
) -> Diagnosis:
    if not job.arguments.search_time:
        return Diagnosis(failure)
    layout = "The build failed. Looking for the cause{desc} [{elapsed}]"
    with tqdm(bar_format=layout, leave=False, disable=None, delay=1) as bar:

        def show(nodes: int) -> None:
            bar.set_description_str(f" among {count(nodes, 'node')}", refresh=False)
            bar.update()

        reduced = reduce_failure(
            builder,
            job.source.model,
            job.rewritten,
            profiles,
            failure,
            build_seconds=job.time_limit(),
            search_seconds=job.arguments.search_time,
            on_progress=show,
        )
    diagnosis = Diagnosis(
        failure, reduced.origins, reduced.is_finished, shapes=trtexec_shapes(reduced.profiles)
    )
    if job.arguments.save_reduced:
        diagnosis.saved = _save(job, reduced, f"{failure}\n{diagnosis.shapes}")
    return diagnosis


def _save(job: Job, reduced: Reduced, description: str) -> Path:
    reduced.model.doc_string = description
    return write_model(reduced.model, Path(job.arguments.save_reduced), job.base_dir, one_file=True)[0]


def trtexec_shapes(profiles: Sequence[Bounds]) -> str:
    """The profiles as options, in the form of trtexec where it has one."""
    words = []
    for index, bounds in enumerate(profiles):
        words += [f"--profile={index}"] * (len(profiles) > 1)
        for end, flag in enumerate(("min", "opt", "max") if bounds.shapes else ()):
            words.append(
                f"--{flag}Shapes=" + ",".join(f"{x}:{_text(r[end])}" for x, r in bounds.shapes.items())
            )
        words += [f"--shape-input={x}={','.join(map(_text, r))}" for x, r in bounds.shape_inputs.items()]
    return shlex.join(words)


def _text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
