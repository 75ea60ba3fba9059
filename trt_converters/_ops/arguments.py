"""Reading the arguments that several converters take."""

import operator
from typing import Any

from .._dtypes import INT32, INT64, INTEGERS, DType, as_dtype, edge_of
from .._errors import DTypeError
from .._graph import casts, shapes
from .._graph.call import Call
from .._graph.expr import Expr
from .._graph.values import Operand, describe, dtype_of, read


def dtype_argument(call: Call, spec: Any) -> DType:
    try:
        return as_dtype(spec)
    except DTypeError as error:
        raise call.error(str(error), DTypeError) from None


def axis_argument(call: Call, axis: Any, rank: int) -> int:
    if not hasattr(axis, "__index__") or not -rank <= axis < rank:
        raise call.error(f"axis {axis} does not exist in a tensor of rank {rank}.")
    return operator.index(axis) % rank


def integer_argument(call: Call, operand: Operand, what: str) -> Expr:
    """Numbers or a tensor of any integer dtype, as int64."""
    dtype = dtype_of(call, operand)
    dtype = INT64 if dtype is None else dtype
    if dtype not in INTEGERS:
        raise call.error(f"{what} must be of an integer dtype, but {describe(operand)}.", DTypeError)
    values = read(call, operand, dtype, wrapping=True)
    return (
        casts.cast(values, dtype, INT64)
        if is_host_readable(call, operand)
        else shapes.measured_on_device(values)
    )


def is_host_readable(call: Call, operand: Operand) -> bool:
    """Whether TensorRT can compute a length from this on the host, as it does from int32 and int64."""
    dtype = dtype_of(call, operand)
    return dtype is None or edge_of(dtype) in (INT32, INT64)


def single(call: Call, x: Expr, what: str) -> Expr:
    """The one element of x, with rank 0."""
    if any(size not in (1, -1) for size in x.shape):
        raise call.error(f"{what} must have one element, but has shape {x.shape}.")
    return shapes.reshape(x, [])
