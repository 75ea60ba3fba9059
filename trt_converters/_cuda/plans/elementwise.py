"""Plans for elementwise.cu."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._dtypes import ALL, BOOL, INT32, INTEGERS, NUMBERS, UINT8, DType
from ..._errors import ConversionError, DTypeError
from ..program import (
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
    is_narrow,
    linear_launch,
    require_dtype,
    stored,
)

_IMMEDIATE, _SCALAR, _DENSE, _BROADCAST = range(4)
_MAX_AXES = 8
_BITS = (BOOL, *INTEGERS)


class Op(NamedTuple):
    """The functor in functors.cuh has the op's name. The last three fields let dtypes share a program."""

    arity: int
    dtypes: tuple[DType, ...]
    compares: bool = False
    signless: bool = False  # signed and unsigned integers give the same bits
    closed: bool = False  # int32 gives a narrower integer's result
    on_bools: str | None = None  # the functor for bools, where uint8's would be wrong


OPS = {
    "add": Op(2, ALL, signless=True, on_bools="BitwiseOr"),
    "subtract": Op(2, NUMBERS, signless=True),
    "multiply": Op(2, ALL, signless=True),
    "divide": Op(2, NUMBERS),
    "floor_divide": Op(2, NUMBERS),
    "remainder": Op(2, NUMBERS, closed=True),
    "fmod": Op(2, NUMBERS, closed=True),
    "maximum": Op(2, ALL, closed=True),
    "minimum": Op(2, ALL, closed=True),
    "negative": Op(1, NUMBERS, signless=True),
    "abs": Op(1, ALL),
    "clip": Op(3, ALL, closed=True),
    "where": Op(3, ALL, signless=True, closed=True),
    "cast": Op(1, ALL),
    "equal": Op(2, ALL, compares=True, signless=True, closed=True),
    "not_equal": Op(2, ALL, compares=True, signless=True, closed=True),
    "less": Op(2, ALL, compares=True, closed=True),
    "less_equal": Op(2, ALL, compares=True, closed=True),
    "greater": Op(2, ALL, compares=True, closed=True),
    "greater_equal": Op(2, ALL, compares=True, closed=True),
    "bitwise_and": Op(2, _BITS, signless=True, closed=True),
    "bitwise_or": Op(2, _BITS, signless=True, closed=True),
    "bitwise_xor": Op(2, _BITS, signless=True, closed=True),
    "bitwise_not": Op(1, _BITS, signless=True, on_bools="IsZero"),
    "left_shift": Op(2, INTEGERS, signless=True),
    "right_shift_logical": Op(2, INTEGERS, signless=True),
    "right_shift_arithmetic": Op(2, INTEGERS, signless=True),
    "population_count": Op(1, INTEGERS, signless=True),
    "count_leading_zeros": Op(1, INTEGERS, signless=True),
}


def operand_dtypes(op: str, dtype: DType) -> list[DType]:
    return [BOOL, dtype, dtype] if op == "where" else [dtype] * OPS[op].arity


def result_dtype(op: str, dtype: DType) -> DType:
    return BOOL if OPS[op].compares else dtype


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _cast_types(source: DType, target: DType, carried: bool) -> tuple[str, str, str]:
    source = UINT8 if source == BOOL else stored(source, carried)
    if source == target:
        source = target = _unsigned(source)
    if source in INTEGERS and target in _BITS:
        if target == BOOL or target.itemsize <= source.itemsize:
            source = _unsigned(source)
        if target != BOOL and stored(target, carried) == target:
            target = _unsigned(target)
    result = c_type(target, carried and stored(target, carried) != target)
    return ("IsNonzero" if target == BOOL else f"Cast<{result}>"), result, c_type(source)


def _types(op: str, dtype: DType, target: DType, carried: bool) -> tuple[str, ...]:
    """The functor, the result's C type and the operands'."""
    if op == "cast":
        return _cast_types(dtype, target, carried)
    rule = OPS[op]
    functor = (dtype == BOOL and rule.on_bools) or op.title().replace("_", "")
    if carried and is_narrow(dtype) and rule.closed:
        dtype = INT32
    carried = carried and is_narrow(dtype)
    if op == "where" or (rule.signless and dtype in INTEGERS and not carried):
        dtype = _unsigned(dtype)
    names = [c_type(each, carried) for each in (result_dtype(op, dtype), *operand_dtypes(op, dtype))]
    return functor, *names


def program(op: str, dtype: DType, target: DType, carried: bool, tuning: Tuning) -> Program:
    require_dtype(op, dtype, OPS[op].dtypes)
    require_dtype(op, target, ALL)
    functor, result, *operands = _types(op, dtype, target, carried)
    return family_program(
        "elementwise",
        f"{functor} {operands[-1]}",
        ("elementwise",),
        tuning,
        FUNCTOR_NAME=functor,
        RESULT=result,
        OPERANDS=", ".join(operands),
        POSITIONS=", ".join(map(str, range(len(operands)))),
    )


def programs(tuning: Tuning) -> Iterator[Program]:
    for op, rule in OPS.items():
        for dtype in rule.dtypes:
            for target in ALL if op == "cast" else [result_dtype(op, dtype)]:
                yield from (program(op, dtype, target, carried, tuning) for carried in (False, True))


def _merged_axes(shape: Shape, full: Shape) -> list[tuple[int, int]]:
    """(length, stride) of an operand's axes, innermost first, with like neighbours merged."""
    axes: list[tuple[int, int]] = []
    stride = 1
    for own, length in zip(reversed((1,) * (len(full) - len(shape)) + shape), reversed(full), strict=True):
        if length == 1:
            continue
        if axes and (axes[-1][1] == 0) == (own == 1):
            axes[-1] = (axes[-1][0] * length, axes[-1][1])
        else:
            axes.append((length, 0 if own == 1 else stride))
        stride *= own
    return axes[:-1] if axes and axes[-1][1] == 0 else axes


def _operand_words(op: str, operand: Spec, result: Spec) -> list[int]:
    axes = _merged_axes(operand.dims, result.dims)
    if len(axes) > _MAX_AXES:
        raise ConversionError(
            f"{op}: broadcasting {operand.dims} to {result.dims} takes over {_MAX_AXES} merged axes."
        )
    if operand.size == 1:
        layout = _IMMEDIATE if operand.shape is None else _SCALAR
    else:
        layout = _DENSE if operand.size == result.size else _BROADCAST
    fields = [word for length, stride in axes for word in (*divider(length), stride)]
    return [layout, len(axes), *fields, *[0] * (4 * _MAX_AXES - len(fields))]


def plan(
    op: str,
    dtype: DType,
    target: DType,
    shapes: Sequence[Shape | None],
    tuning: Tuning,
    carried: bool = False,
) -> Plan:
    """`target` is the result's dtype."""
    code = program(op, dtype, target, carried, tuning)
    dtypes = operand_dtypes(op, dtype)
    inputs = tuple(Spec(shape, stored(each, carried)) for shape, each in zip(shapes, dtypes, strict=True))
    try:
        result = Spec(np.broadcast_shapes(*(each.dims for each in inputs)), stored(target, carried))
    except ValueError:
        listed = " and ".join(str(each.dims) for each in inputs)
        raise ConversionError(f"{op}: the shapes {listed} do not broadcast.") from None
    if result.size == 0:
        return Plan(code, inputs, (result,), ())
    words = [result.size, *(word for each in inputs for word in _operand_words(op, each, result))]
    widest = max(each.dtype.itemsize for each in (*inputs, result))
    blocks = ceil_div(result.size, tuning.block * tuning.unroll * VECTOR_BYTES // widest)
    launches = linear_launch("elementwise", blocks, tuning.block, struct.pack(f"{len(words)}Q", *words))
    return Plan(code, inputs, (result,), launches, in_place=True)


def common_dtype(op: str, dtypes: Sequence[DType | None]) -> DType:
    """The dtype of the operands, in which None stands for a Python number."""
    if op == "where":
        condition, *dtypes = dtypes
        if condition is not None and condition != BOOL:
            raise DTypeError(f"where: the condition is {condition.name}, and must be bool.")
    found = list(dict.fromkeys(dtype for dtype in dtypes if dtype is not None))
    if not found:
        raise DTypeError(f"{op}: no operand has a dtype. Give one as an array or a numpy scalar.")
    if len(found) > 1:
        raise DTypeError(
            f"{op}: the operands are {found[0].name} and {found[1].name}. Cast one of them first."
        )
    return found[0]
