"""What the rewriter knows of one tensor."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from .._dtypes import ALL, INT8, UINT8, Array, DType, carrier_of

Shape = tuple[int | None, ...]

# Sets, because numpy takes an unknown dtype of None to equal float64.
MISSING = frozenset(dtype for dtype in ALL if carrier_of(dtype) != dtype)
BYTES = frozenset((INT8, UINT8))
SMALL = 4096  # elements, up to which a constant is cheap to compute, keep and widen


class Magnitude(enum.IntEnum):
    """What the origin of an int64 tensor says of its values."""

    FITS_INT32 = 0  # lengths, indices, and what came from 32 bits or fewer
    UNKNOWN = 1  # inputs, which are mostly ids and masks
    WIDE = 2  # products, shifted bits and large constants


def elem_type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def dtype_of(elem_type: int) -> DType | None:
    try:
        return helper.tensor_dtype_to_np_dtype(elem_type)
    except KeyError:
        return None


def shape_of(declared: TypeProto) -> Shape | None:
    if not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


@dataclass(eq=False, repr=False)
class Tensor:
    """An input or output of a node.

    Attributes:
        name: its name in the model.
        shape: a tuple with None for each dynamic axis, or None if even the rank is unknown.
        producer: the node that writes it; None for an input of the graph or an initializer.
        consumers: the nodes that read it. Nodes are visited in order, so for a consumer of the current
            node only `op_type`, `attributes` and the inputs that are plain constants are known yet.
        is_input, is_output: whether it is at the edge of the model.
        from_shapes: whether it is a short vector computed from shapes and constants alone.
        sets_shape: whether the shape of some later tensor depends on its values.

    `dtype`, `rank`, `size`, `is_constant`, `constant` and `is_native` are described below. The other
    fields are the rewriter's own.
    """

    name: str
    elem_type: int = TensorProto.UNDEFINED
    shape: Shape | None = None
    producer: Any = None
    consumers: list[Any] = field(default_factory=list)
    is_input: bool = False
    is_output: bool = False
    from_shapes: bool = False
    sets_shape: bool = False

    read: Callable[[], Array] | None = None  # gives a constant's values
    is_computed: bool = False  # a constant that TensorRT sees as the output of layers, not as weights
    entries: Shape | None = None  # of a shape vector that is partly known
    magnitude: Magnitude = Magnitude.UNKNOWN  # of 64-bit integers
    may_have_wrapped: bool = False  # an integer result that can overflow, or a copy of one
    declared: TypeProto | None = None  # the model's own word, which may be stale
    items: "list[Tensor] | None" = None  # of a sequence, which exists only while rewriting
    narrowed: bool = False  # float64 in the model
    keeps_name: bool = False
    stored: str | None = None  # its name in the new model, in its edge type
    carried: str | None = None  # the same in its carrier type, where that differs

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.dtype}, {self.shape})"

    @property
    def dtype(self) -> Any:
        """Its true numpy dtype, or None if that is unknown."""
        return dtype_of(self.elem_type)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, or None unless the shape is static."""
        size = 1
        for length in (None,) if self.shape is None else self.shape:
            if length is None:
                return None
            size *= length
        return size

    @property
    def is_constant(self) -> bool:
        return self.read is not None

    @property
    def constant(self) -> Array:
        """Its values, if they are known. A large one is read anew each time."""
        return None if self.read is None else self.read()

    @property
    def is_native(self) -> bool:
        """Whether TensorRT has it in its own dtype. An int8 tensor that we compute is not: it is int32."""
        return self.dtype not in MISSING or (self.dtype in BYTES and (self.is_constant or bool(self.stored)))

    @property
    def is_small(self) -> bool:
        return self.size is not None and self.size <= SMALL

    @property
    def is_table(self) -> bool:
        """A constant of bytes that is too large to store in its carrier type."""
        return self.is_constant and not self.is_small and self.dtype in BYTES

    def set_constant(self, array: Array) -> None:
        array = np.asarray(array)
        self.elem_type, self.shape, self.read = elem_type_of(array.dtype), array.shape, lambda: array

    def copy_type(self, other: "Tensor") -> None:
        self.elem_type, self.shape, self.narrowed = other.elem_type, other.shape, other.narrowed
        self.read, self.entries, self.from_shapes = other.read, other.entries, other.from_shapes
        self.magnitude, self.may_have_wrapped = other.magnitude, other.may_have_wrapped

    def type_proto(self) -> TypeProto:
        if not self.elem_type and self.declared is not None:
            return self.declared
        return helper.make_tensor_type_proto(self.elem_type, self.shape)


def constant_tensor(array: Array) -> Tensor:
    tensor = Tensor("constant")
    tensor.set_constant(array)
    return tensor
