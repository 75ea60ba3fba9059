"""Reading layers, tensors and weights back from TensorRT's bindings."""

import ctypes
import math
from typing import Any

import ml_dtypes
import numpy as np

from .._backend import ILayer, ITensor, trt
from .._dtypes import Array, DType, from_trt
from .._errors import EvaluationError

INT4: DType = np.dtype(ml_dtypes.int4)

# The classes whose name does not follow from the layer type's.
_CLASS_NAMES = {
    "ELEMENTWISE": "IElementWiseLayer",
    "SOFTMAX": "ISoftMaxLayer",
    "TOPK": "ITopKLayer",
    "PLUGIN_V3": "IPluginV3Layer",
    "LRN": "ILRNLayer",
    "PARAMETRIC_RELU": "IParametricReLULayer",
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
}


def kind_of(layer: ILayer) -> str:
    # Activation and pooling layers hide `type` behind a property of their own.
    return trt.ILayer.type.fget(layer).name


def downcast(layer: ILayer, kind: str) -> ILayer:
    """`get_layer` returns the base class, which has none of the layer's own attributes."""
    layer.__class__ = getattr(trt, _CLASS_NAMES.get(kind) or f"I{kind.title().replace('_', '')}Layer")
    return layer


def inputs_of(layer: ILayer) -> list[ITensor | None]:
    return [layer.get_input(index) for index in range(layer.num_inputs)]


def optional_input(layer: ILayer, index: int) -> ITensor | None:
    return layer.get_input(index) if index < layer.num_inputs else None


def dims_or_none(dims: Any) -> tuple[int, ...] | None:
    """Unset and invalid Dims are None, or have a negative length."""
    count = -1 if dims is None else dims.__len__()
    return tuple(dims[index] for index in range(count)) if 0 <= count <= dims.MAX_DIMS else None


def shape_of(tensor: ITensor) -> tuple[int, ...]:
    try:
        shape = dims_or_none(tensor.shape)
    except RuntimeError:  # older bindings return invalid Dims instead
        shape = None
    if shape is None:
        raise EvaluationError(f'TensorRT finds no valid shape for "{tensor.name}"')
    return shape


def dtype_of(tensor: ITensor) -> DType:
    return _dtype(tensor.dtype)


def axes_of(mask: int) -> list[int]:
    return [axis for axis in range(mask.bit_length()) if mask >> axis & 1]


def _dtype(data_type: Any) -> DType:
    return INT4 if data_type.name == "INT4" else from_trt(data_type)


class _Weights(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("values", ctypes.c_void_p), ("count", ctypes.c_int64))


def read_weights(weights: Any) -> Array:
    """A flat view of the weights, valid while their network lives."""
    if isinstance(weights, np.ndarray):
        return weights
    dtype = _dtype(weights.dtype)
    if weights.size == 0:
        return np.empty(0, dtype)
    # The bindings give no access to types that numpy lacks (bfloat16, fp8, int4). A pybind11 object
    # starts with a pointer to its C++ value, here the public struct nvinfer1::Weights.
    struct = None
    if type(type(weights)).__name__ == "pybind11_type":
        address = ctypes.c_void_p.from_address(id(weights) + object.__basicsize__).value
        struct = _Weights.from_address(address) if address else None
    if struct is None or (struct.type, struct.count) != (int(weights.dtype), weights.size):
        raise EvaluationError(f"these TensorRT bindings do not expose {dtype.name} weights")
    size = math.ceil(weights.size / 2) if dtype == INT4 else weights.size * dtype.itemsize
    data = np.frombuffer((ctypes.c_uint8 * size).from_address(struct.values), np.uint8)
    if dtype == INT4:
        data = np.stack([data & 0xF, data >> 4], axis=1).ravel()[: weights.size]
    return data.view(dtype)
