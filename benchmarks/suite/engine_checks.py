"""Each converter's engine against its reference, and chains that invite a compiler to cheat."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import trt_converters as tc
from trt_converters._dtypes import DType
from trt_converters._ops.convolution import conv_integer
from trt_converters._plugins.draft import drafting

from ..inputs import extremes, random_values, uniform
from .cases import SCHEMES, Case, cases, matrix, shape_cases
from .engines import Trial
from .tasks import Options, Row, Task

_SECONDS = 90


def tasks(impl: str) -> list[Task]:
    needs = ("engines",) if impl == "layers" else ("engines", "plugins", "nvrtc")
    chains = [(name, dtype) for name, (_, dtypes) in _CHAINS.items() for dtype in dtypes]
    made = [
        Task(f"{n}/{dtype}", check_chain, (n, np.dtype(dtype), impl), needs, _SECONDS) for n, dtype in chains
    ]
    made += [Task(f"shapes/{x.label}", check_case, (x, impl), needs, _SECONDS) for x in shape_cases()]
    if impl == "layers":
        made += [Task(f"conv_integer/{n} groups", check_convolution, (n,), needs, _SECONDS) for n in (1, 256)]
    for op, dtype in matrix(lambda op: op.layer_dtypes if impl == "layers" else op.kernel_dtypes):
        for group in SCHEMES if op == "dynamic_quantize" else [""]:
            name = f"{op}/{dtype}/{group}".rstrip("/")
            made.append(Task(name, check_op, (op, dtype, impl, group), needs, _SECONDS))
    return made


@contextlib.contextmanager
def _trial(options: Options, impl: str) -> Iterator[Trial]:
    """A dry run has drafts in the place of plugins, so that it needs no standard TensorRT."""
    with drafting(options.dry_run and impl == "kernel"):
        yield Trial(impl)


def check_op(options: Options, op: str, dtype: DType, impl: str, group: str = "") -> Row:
    with _trial(options, impl) as trial:
        for case in cases(op, dtype, in_layers=impl == "layers"):
            if case.label.startswith(group):
                trial.add(case)
        return trial.verify(options)


def check_case(options: Options, case: Case, impl: str) -> Row:
    with _trial(options, impl) as trial:
        return trial.add(case).verify(options)


def check_convolution(options: Options, groups: int) -> Row:
    """What ConvInteger becomes. In one group, the first image and filter give sums beyond float32."""
    x, weights = uniform(np.uint8, (2, 256, 9, 9)), uniform(np.int8, (256, 256 // groups, 3, 3), 1)
    x[0], weights[0] = 255 - x[0] % 2, 127
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int64) - 3, (3, 3), (2, 3))
    formula = "nchwij,ocij->nohw" if groups == 1 else "nohwij,ocij->nohw"
    expected = np.einsum(formula, windows, weights.astype(np.int64)).astype(np.int32)
    trial = Trial()
    trial.expect("sums", conv_integer(trial.network, trial.input(x), weights, 3, 0, group=groups), expected)
    return trial.verify(options)


class _Twin:
    """Applies each op to the network and, as its reference, to arrays. A value is (tensor, array)."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial

    def input(self, array: Any) -> tuple[Any, Any]:
        return self._trial.input(array), array

    def __getattr__(self, op: str) -> Callable[..., tuple[Any, Any]]:
        def apply(*operands: Any) -> tuple[Any, Any]:
            tensors, arrays = zip(*(x if isinstance(x, tuple) else (x, x) for x in operands), strict=True)
            result = getattr(tc, op)(self._trial.network, *tensors, impl=self._trial.impl)
            return result, getattr(tc.reference, op)(*arrays)

        return apply


def _integers(dtype: DType) -> Any:
    return np.concatenate([extremes(dtype), uniform(dtype, 4000), random_values(dtype, 1000)])


def _hash(f: _Twin, dtype: DType) -> dict[str, Any]:
    """SplitMix64's finaliser, and a bucket. Signed overflow, if taken for impossible, changes every step."""
    gamma, first, second = np.array(
        [0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64
    ).view(dtype)
    x = f.add(f.input(_integers(dtype)), gamma)
    x = f.multiply(f.bitwise_xor(x, f.right_shift_logical(x, 30)), first)
    x = f.multiply(f.bitwise_xor(x, f.right_shift_logical(x, 27)), second)
    return {"hash": x, "high half": f.less(x, 2**62), "bucket": f.remainder(x, 1_000_003)}


def _overflow(f: _Twin, dtype: DType) -> dict[str, Any]:
    """Each of these has a simpler form that is right only if nothing wraps."""
    x = f.input(_integers(dtype))
    triple = f.multiply(x, 3)
    return {
        "3 x < 0": f.less(triple, 0),
        "x + 1 > x": f.greater(f.add(x, 1), x),
        "3 x / 3": f.divide(triple, 3),
        "x x >> 5": f.right_shift(f.multiply(x, x), 5),
        "x << 4 >> 4": f.right_shift(f.left_shift(x, 4), 4),
        "-x < 0": f.less(f.negative(x), 0),
        "|x| >= 0": f.greater_equal(f.abs(x), 0),
        "max(3 x, x)": f.maximum(triple, x),
        "3 x widened": f.cast(triple, np.int64),
    }


_CHAINS = {
    "hash": (_hash, ("uint64", "int64")),
    "overflow": (_overflow, ("int32", "int64", "uint32", "int8")),
}


def check_chain(options: Options, name: str, dtype: DType, impl: str) -> Row:
    with _trial(options, impl) as trial:
        for label, (result, expected) in _CHAINS[name][0](_Twin(trial), dtype).items():
            trial.expect(label, result, expected)
        return trial.verify(options)


def smallest(options: Options) -> Row:
    x = np.arange(8, dtype=np.float32)
    return Trial().add(Case("sum", "add", (x, x))).verify(options)
