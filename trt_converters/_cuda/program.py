"""What a planner hands to a launcher: which source to compile, and how to launch it."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .. import _dtypes
from .._dtypes import DType
from .._errors import ConversionError, DTypeError

Shape: TypeAlias = tuple[int, ...]
Extent: TypeAlias = tuple[int, int, int]

VECTOR_BYTES = 16
MAX_BLOCK = 1024
MAX_ELEMENTS = 2**48  # far beyond any memory; up to here linspace's float64 estimate is within one
_MAX_GRID = (2**31 - 1, 65535, 65535)

_INSTALLED = Path(__file__).parent / "sources"
SOURCES = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "kernels"


@functools.cache
def sources_digest() -> str:
    files = sorted(path for path in SOURCES.rglob("*") if path.is_file())
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


class Tuning(NamedTuple):
    block: int = 256
    unroll: int = 4


class Settings:
    """Process-wide, so that a benchmark's worker threads see it too."""

    tuning = Tuning()


@contextlib.contextmanager
def tuned(**changes: int) -> Iterator[None]:
    """Run the direct calls with `block` threads a block and `unroll` vector accesses in flight a thread."""
    tuning = Tuning(**changes)
    if tuning.block not in (32, 64, 128, 256, 512, 1024) or tuning.unroll not in range(1, 17):
        raise ConversionError(f"{tuning}: block must be a power of two from 32 to 1024, and unroll 1 to 16.")
    before, Settings.tuning = Settings.tuning, tuning
    try:
        yield
    finally:
        Settings.tuning = before


@dataclass(frozen=True)
class Program:
    """One translation unit. It holds every kernel that its op needs at any shape and alignment."""

    name: str
    source: str
    entries: tuple[str, ...]
    builtin: bool = True


def family_program(
    family: str, variant: str, entries: tuple[str, ...], tuning: Tuning, **macros: str
) -> Program:
    macros.update(BLOCK=str(tuning.block), UNROLL=str(tuning.unroll))
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    words = "".join(letter if letter.isalnum() else " " for letter in variant).lower().split()
    return Program("_".join([family, *words]), "\n".join([*lines, f'#include "{family}.cu"\n']), entries)


class Spec(NamedTuple):
    """An array without its data. A shape of None stands for a number that is passed by value."""

    shape: Shape | None
    dtype: DType

    @property
    def dims(self) -> Shape:
        return self.shape or ()

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Launch:
    """The kernel's arguments are the plan's slots, eight bytes each, and then `constants`."""

    entry: str
    grid: Extent
    block: Extent
    constants: bytes

    def __post_init__(self) -> None:
        fits = all(1 <= size <= most for size, most in zip(self.grid, _MAX_GRID, strict=True))
        if not (fits and min(self.block) >= 1 and math.prod(self.block) <= MAX_BLOCK and self.block[2] <= 64):
            raise ConversionError(
                f"{self.entry}: CUDA cannot launch {self.grid} blocks of {self.block} threads."
            )


def linear_launch(entry: str, blocks: int, threads: int, constants: bytes) -> tuple[Launch, ...]:
    return (Launch(entry, (blocks, 1, 1), (threads, 1, 1), constants),) if blocks else ()


@dataclass(frozen=True)
class Plan:
    """The slots are the inputs, the outputs (0 for one that is None), and the workspace unless None."""

    program: Program
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec | None, ...]
    launches: tuple[Launch, ...]
    workspace: int | None = None
    in_place: bool = False  # whether an output may be one of the inputs

    @property
    def slots(self) -> int:
        return len(self.inputs) + len(self.outputs) + (self.workspace is not None)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def divider(divisor: int, bits: int = 64) -> tuple[int, int, int]:
    """The fields of a `Divider` in memory.cuh."""
    shift = (divisor - 1).bit_length()
    return divisor, ((2**shift - divisor) << bits) // divisor + 1, shift


def c_type(dtype: DType, carried: bool = False) -> str:
    """The name in numbers.cuh. With `carried`, a narrow integer is stored as its int32 carrier."""
    if dtype == _dtypes.BFLOAT16:
        return "bf16"
    name = f"{'u' if dtype == _dtypes.BOOL else dtype.kind}{_dtypes.width_of(dtype)}"
    return f"Carried<{name}>" if carried and is_narrow(dtype) else name


def is_narrow(dtype: DType) -> bool:
    return dtype in _dtypes.INTEGERS and dtype.itemsize < 4


def stored(dtype: DType, carried: bool) -> DType:
    return _dtypes.INT32 if carried and is_narrow(dtype) else dtype


def require_dtype(op: str, dtype: DType, allowed: tuple[DType, ...]) -> None:
    if dtype not in allowed:
        raise DTypeError(f"{op}: {dtype.name} is not supported. Use one of {_dtypes.list_names(allowed)}.")
