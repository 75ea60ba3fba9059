"""Plans for linspace.cu, which also serves arange."""

import struct
from collections.abc import Iterator, Sequence

from ..._dtypes import NUMBERS, DType
from ..._errors import ConversionError
from ..program import (
    MAX_ELEMENTS,
    VECTOR_BYTES,
    Plan,
    Program,
    Shape,
    Spec,
    Tuning,
    c_type,
    ceil_div,
    divider,
    family_program,
    linear_launch,
    require_dtype,
    stored,
)

OPS = ("linspace", "arange")
_PACKS_PER_UNROLL = 4


def program(dtype: DType, carried: bool, tuning: Tuning) -> Program:
    element = c_type(dtype, carried)
    return family_program("linspace", element, OPS, tuning, ELEMENT=element)


def programs(tuning: Tuning) -> Iterator[Program]:
    return (program(dtype, carried, tuning) for dtype in NUMBERS for carried in (False, True))


def plan(
    op: str, dtype: DType, shapes: Sequence[Shape | None], num: int, tuning: Tuning, carried: bool = False
) -> Plan:
    """`shapes` are those of start, and of linspace's stop or arange's step."""
    require_dtype(op, dtype, NUMBERS)
    if not 0 <= num <= MAX_ELEMENTS:
        raise ConversionError(f"{op}: the length is {num}, and must be from 0 to 2**48.")
    inputs = tuple(Spec(shape, stored(dtype, carried)) for shape in shapes)
    for each in inputs:
        if each.size != 1:
            raise ConversionError(f"{op}: a bound must be one element, and has shape {each.dims}.")
    result = Spec((num,), stored(dtype, carried))
    gaps = max(num - 1, 1)
    constants = struct.pack("6Qd", *(shape is None for shape in shapes), num, *divider(gaps), 1 / gaps)
    blocks = ceil_div(result.nbytes, tuning.block * tuning.unroll * _PACKS_PER_UNROLL * VECTOR_BYTES)
    launches = linear_launch(op, blocks, tuning.block, constants)
    return Plan(program(dtype, carried, tuning), inputs, (result,), launches)
