"""The commands that take a model: build, rewrite and check."""

import contextlib
import dataclasses
import logging
import runpy
import signal
import sys
import zipfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .._backend import is_rtx
from .._dtypes import Array
from .._engine.from_onnx import build_rewritten, load_plugins, model_inputs
from .._engine.kernel_kinds import by_profile, kernels_by_kind
from .._engine.options import BuildOptions
from .._engine.ranges import Range
from .._errors import Error, EvaluationError
from .._onnx import check as checking
from .._onnx.files import ModelFile, check_writable, read_model, replacing, write_model
from .._onnx.report import Finding, list_findings
from .._onnx.rewrite import rewrite_with_report
from .._onnx.verify import Comparison, input_shapes, verify
from .._plugins.layers import require_plugins
from .._signals import handling
from .output import count, print_json
from .shapes import read_profiles

_REPORTED = ("narrowed", "edges", "opsets", "transposes_removed")

# Let Ctrl-C end the process. As an exception it would wait for TensorRT, or be lost in its logger.
_stops_at_once = handling(signal.SIGINT, signal.SIG_DFL, instead_of=signal.default_int_handler)


@_stops_at_once
def build(arguments: Namespace) -> int:
    if arguments.kernels:
        require_plugins("--kernels")
    options = BuildOptions(*(getattr(arguments, field.name) for field in dataclasses.fields(BuildOptions)))
    job = _Job(arguments, builds=True)
    built = build_rewritten(
        job.rewritten, job.source.base_dir, job.profiles, options, list_kernels=True, progress=None
    )
    with replacing(arguments.output) as (file,):
        file.write(built.engine)
    kinds = [*map(kernels_by_kind, by_profile(built.kernels, len(job.profiles)))]
    job.say("; ".join(map(_describe_kernels, kinds)) + ".")
    return job.finish([arguments.output], kernels=kinds)


def _describe_kernels(kinds: Mapping[str, int]) -> str:
    return f"{count(sum(kinds.values()), 'kernel')} ({', '.join(f'{n} {kind}' for kind, n in kinds.items())})"


@_stops_at_once
def rewrite(arguments: Namespace) -> int:
    job = _Job(arguments, builds=False)
    if job.report.unfixed:
        print(
            f"warning: the installed TensorRT still refuses:\n{list_findings(job.report.unfixed)}",
            file=sys.stderr,
        )
    return job.finish(
        write_model(job.rewritten, arguments.output, job.source.base_dir, job.source.data_files)
    )


@_stops_at_once
def check(arguments: Namespace) -> int:
    source = _open(arguments)
    findings = checking.check(source.model, source.base_dir)
    unfixed = sum(not finding.fixed for finding in findings)
    if arguments.json:
        print_json(model=str(arguments.model), findings=[*map(dataclasses.asdict, findings)], unfixed=unfixed)
    elif not findings:
        print(f"TensorRT's parser takes {arguments.model} as it is.")
    else:
        _print_by_op(findings)
        mended = f"{len(findings) - unfixed:,}, and not the other {unfixed:,}" if unfixed else "all"
        print(
            f"\nTensorRT would refuse or get wrong {count(len(findings), 'node')}. `rewrite` fixes {mended}."
        )
    return int(unfixed > 0)


def _print_by_op(findings: list[Finding]) -> None:
    groups: dict[str, dict[tuple[bool, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for finding in sorted(findings, key=lambda finding: not finding.fixed):  # the bad news stays on screen
        groups[finding.op_type][finding.fixed, finding.reason].append(finding.node)
    for op_type, reasons in groups.items():
        print(f"{op_type or 'The model'}: {count(sum(map(len, reasons.values())), 'node')}")
        for (fixed, reason), nodes in reasons.items():
            print(f"  {'fixed' if fixed else 'NOT FIXED'}: {reason}")
            print("".join(f"    {node}\n" for node in nodes if node), end="")


def _open(arguments: Namespace) -> ModelFile:
    if arguments.verbose:
        logging.basicConfig(level=logging.INFO, format="[%(levelname)s] %(message)s")
    for path in arguments.converters:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                runpy.run_path(str(path))
        except Exception as error:
            raise Error(f"{path} failed: {type(error).__name__}: {error}") from error
    source = read_model(arguments.model)
    if not is_rtx():
        load_plugins(source.model)
    return source


class _Job:
    """What build and rewrite share. Whatever is quick to refuse is refused first."""

    def __init__(self, arguments: Namespace, builds: bool) -> None:
        self.arguments, self.source = arguments, _open(arguments)
        check_writable(arguments.output)
        arguments.output = Path(arguments.output)
        if arguments.output.resolve() in {*self.source.data_files, *[arguments.model.resolve()] * builds}:
            raise Error(f"The output {arguments.output} would overwrite the model. Choose another name.")
        if builds:
            load_plugins(self.source.model)
        declared = input_shapes(self.source.model)
        self.profiles = read_profiles(arguments, model_inputs(self.source.model), complete=builds)
        self.shapes, self.shape_inputs = self.profiles[0].shapes, self.profiles[0].shape_inputs
        verifies = arguments.verify or arguments.inputs is not None or arguments.tolerance is not None
        feeds = {**_usual_values(self.shape_inputs, declared), **_read_arrays(arguments.inputs)}

        self.rewritten, self.report = rewrite_with_report(
            self.source.model,
            layout=arguments.layout,
            kernels=arguments.kernels,
            base_dir=self.source.base_dir,
        )
        self.say(self.report.summary())
        self.comparisons = self._verify(feeds) if verifies else None

    def say(self, text: str) -> None:
        if not self.arguments.json:
            print(text, flush=True)

    def _verify(self, feeds: Mapping[str, Array]) -> list[Comparison]:
        comparisons = verify(
            self.source.model,
            self.rewritten,
            self.source.base_dir,
            feeds=feeds,
            shapes={name: bounds.opt for name, bounds in self.shapes.items()},
            tolerance=self.arguments.tolerance,
        )
        if wrong := [f'  "{x.output}": {x.detail}' for x in comparisons if not x.agrees]:
            raise EvaluationError(
                "\n".join(["The rewritten model differs from the original, so nothing was written.", *wrong])
            )
        for comparison in comparisons:
            self.say(f'Verified "{comparison.output}": {comparison.detail}.')
        return comparisons

    def finish(self, written: list[Path], **more: object) -> int:
        self.say(
            f"Wrote {' and '.join(f'{path} ({path.stat().st_size / 1e6:,.2f} MB)' for path in written)}."
        )
        if self.arguments.json:
            print_json(
                model=str(self.arguments.model),
                written=[*map(str, written)],
                findings=[*map(dataclasses.asdict, self.report.findings)],
                **{field: getattr(self.report, field) for field in _REPORTED},
                verified=self.comparisons and [*map(dataclasses.asdict, self.comparisons)],
                **more,
            )
        return 0


def _usual_values(
    ranges: Mapping[str, Range], declared: Mapping[str, tuple[int, ...] | None]
) -> dict[str, Array]:
    return {
        name: x.opt[0] if declared[name] == () and len(x.opt) == 1 else list(x.opt)
        for name, x in ranges.items()
    }


def _read_arrays(path: Path | None) -> dict[str, Array]:
    if path is None:
        return {}
    with open(path, "rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file))
        except (ValueError, zipfile.BadZipFile, EOFError) as error:
            raise EvaluationError(f"{path} is not a file of arrays from numpy.savez: {error}.") from error
