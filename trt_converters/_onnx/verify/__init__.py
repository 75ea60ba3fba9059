"""Comparing a rewritten model with its original, on the CPU."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnx import ModelProto

from ..._dtypes import Array
from ..._errors import EvaluationError
from ..origins import Origins
from .comparison import Comparison, compare, half_rounding
from .editing import inferred_types
from .inputs import Feeds, attempts, axis_names, guess_shapes, input_shapes, inputs_of, read_feeds, true_dtype
from .locating import first_difference
from .overflow import with_overflow
from .randomness import random_nodes, without_randomness
from .running import CpuModel, has_kernels
from .shortcuts import (
    with_int64_indices,
    with_precise_transforms,
    with_unsigned_weights,
    without_accuracy_level,
)
from .stepwise import run_stepwise
from .tidying import tidied

__all__ = [
    "Comparison",
    "Verification",
    "axis_names",
    "compare",
    "guess_shapes",
    "has_kernels",
    "inferred_types",
    "input_shapes",
    "random_nodes",
    "true_dtype",
    "verify",
]


@dataclass
class Verification:
    """Iterates over the comparisons, one for each output."""

    feeds: Feeds
    expected: Feeds  # the original's outputs
    comparisons: list[Comparison]
    notes: list[str] = field(default_factory=list)  # how the models were changed for the comparison
    cause: str | None = None  # where they begin to differ

    def __iter__(self) -> Iterator[Comparison]:
        return iter(self.comparisons)

    @property
    def agrees(self) -> bool:
        return all(comparison.agrees for comparison in self.comparisons)


def verify(
    original: ModelProto,
    rewritten: ModelProto,
    base_dir: Path,
    *,
    feeds: Mapping[str, Array],
    shapes: Mapping[str, tuple[int, ...]],
    dims: Mapping[str, int] | None = None,
    tolerance: float | None = None,
    rewritten_dir: Path | None = None,
) -> Verification:
    """Inputs that are not in `feeds` are random, with the given `shapes` and lengths of named axes.

    `rewritten_dir` holds the external data of `rewritten`, if `base_dir` does not.
    """
    original, rewritten = tidied(original), tidied(rewritten)
    given, kernels, origins = read_feeds(original, feeds), has_kernels(rewritten), Origins(original)
    trials = attempts(original, rewritten, rewritten_dir or base_dir, given, shapes, dims or {})
    notes = []
    if random_nodes(original):
        notes.append("Random ops were given the same numbers in both models.")
        original, rewritten = (without_randomness(model, original) for model in (original, rewritten))
    if (in_full := without_accuracy_level(original)) is not None:
        notes.append("The original's accuracy_level, which lets onnxruntime round activations, was ignored.")
        original, rewritten = in_full, without_accuracy_level(rewritten) or rewritten
    if (precise := with_precise_transforms(original)) is not None:
        notes.append("Fourier transforms that onnxruntime ran were in float64; its float32 ones are coarse.")
        original, rewritten = precise, with_precise_transforms(rewritten) or rewritten
    original, rewritten = with_int64_indices(original), with_int64_indices(rewritten)
    advice = _advise(original, given, {*shapes, *given}, dims or {})
    inputs, expected = _first_that_runs(CpuModel(original, base_dir, False, kernels), trials, advice)

    def run_original(model: ModelProto) -> Feeds:
        return CpuModel(model, base_dir, is_rewritten=False, kernels=kernels).run(inputs)

    def run_rewritten(model: ModelProto, more: Feeds | None = None) -> Feeds:
        runner = CpuModel(model, rewritten_dir or base_dir, is_rewritten=True, kernels=kernels)
        return runner.run(inputs | (more or {}))

    types = inferred_types(rewritten)
    rounding = half_rounding(types.values())

    def judge(actual: Feeds) -> Verification:
        comparisons = [compare(name, actual[name], y, tolerance, rounding) for name, y in expected.items()]
        return Verification(inputs, expected, comparisons, notes)

    actual = run_rewritten(rewritten)
    if not judge(actual).agrees and (unsigned := with_unsigned_weights(original)):
        notes.append("The original's int8 weights were made unsigned, since onnxruntime saturates on them.")
        original, expected = unsigned, run_original(unsigned)
    result = judge(actual)
    if not result.agrees and tolerance is None:
        stepwise = run_stepwise(original, rewritten, run_original, run_rewritten)
        if stepwise is not None and judge(stepwise).agrees:
            worst = next(x for x in result if not x.agrees)
            notes.append(
                f'The model amplifies rounding, so that in "{worst.output}" {worst.detail}. Each replaced '
                "node was therefore compared by itself, and the original's values were passed on from it."
            )
            result = judge(stepwise)
    if not result.agrees:
        result.cause = first_difference(
            original, rewritten, origins, run_original, run_rewritten, tolerance == 0
        )
    elif not kernels and (guarded := with_overflow(rewritten, types, origins)):
        actual = run_rewritten(guarded.model)
        if (overflow := guarded.explain(actual)) and not (narrowed := judge(actual)).agrees:
            result, narrowed.cause = narrowed, overflow
    return result


def _first_that_runs(original: CpuModel, trials: Iterator[Feeds], advice: str) -> tuple[Feeds, Feeds]:
    failures = []
    for feeds in trials:
        try:
            return feeds, original.run(feeds)
        except EvaluationError as error:
            failures.append(error)
    raise EvaluationError(f"{failures[-1]}{advice}") from failures[-1]


def _advise(model: ModelProto, given: Feeds, with_shapes: set[str], dims: Mapping[str, int]) -> str:
    if len(given) == len(inputs_of(model)):
        return ""
    labels = (label for name, x in axis_names(model).items() if name not in with_shapes for label in x)
    guessed = ", ".join(dict.fromkeys(label for label in labels if label and label not in dims))
    lengths = f" The lengths of {guessed} were guessed; --dim NAME=LENGTH sets one." if guessed else ""
    return f"\nIf random inputs do not suit it, give --inputs.{lengths}"
