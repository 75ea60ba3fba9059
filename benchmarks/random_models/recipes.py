"""How to put each op on a tensor. A recipe may write nonsense, which `RandomGraph.add` refuses."""

import contextlib
from collections.abc import Callable

import numpy as np
from onnx import helper

from trt_converters._dtypes import BOOL, FLOAT32, INT8, UINT8, limits_of

from .graphs import DTYPES, Invalid, Known, RandomGraph

Recipe = Callable[[RandomGraph, Known], object]
RECIPES: list[Recipe] = []


def recipe(weight: int = 1) -> Callable[[Recipe], None]:
    return lambda function: RECIPES.extend([function] * weight)


def grow(seed: int, count: int) -> RandomGraph:
    """A graph of at least `count` nodes."""
    graph = RandomGraph(seed)
    while len(graph.nodes) < count:
        if not graph.inputs or graph.chance(0.03):
            graph.input(graph.choose(DTYPES), graph.shape())
        x = graph.choose(
            graph.results[-2:] if graph.results and graph.chance(0.7) else graph.inputs + graph.results
        )
        with contextlib.suppress(Invalid):
            graph.choose(RECIPES)(graph, x)
    return graph


@recipe(3)
def exact_unary(graph: RandomGraph, x: Known) -> None:
    steps = ["Sign", "Floor", "Ceil", "Round", "IsNaN"] if x.is_exact else []
    graph.add(
        graph.choose(["Abs", "Neg", "Relu", "Not", "BitwiseNot", "Identity", "Shape", "Size", *steps]), x
    )


@recipe()
def rounding_unary(graph: RandomGraph, x: Known) -> None:
    graph.add(
        graph.choose(["Sigmoid", "Tanh", "Erf", "Softplus", "Selu", "HardSwish", "Gelu"]), x, rounds=True
    )


@recipe(5)
def binary(graph: RandomGraph, x: Known) -> None:
    ops = "Add Sub Mul Max Min Sum Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor PRelu"
    operands = [x, graph.beside(x)][:: graph.choose([1, -1])]
    graph.add(graph.choose([*ops.split(), "BitwiseAnd", "BitwiseOr", "BitwiseXor"]), *operands)


@recipe(2)
def bitwise_formula(graph: RandomGraph, x: Known) -> None:
    operands = [x, graph.beside(x), graph.beside(x)]
    for _ in range(3):
        x = graph.add(graph.choose(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]), x, graph.choose(operands))


@recipe()
def shifts(graph: RandomGraph, x: Known) -> None:
    width = 8 * x.value.itemsize
    count = graph.choose(range(1, width))
    left = graph.add("BitShift", x, graph.constant(count, x.value.dtype), direction="LEFT")
    rest = graph.constant(width - count - graph.choose([0, 0, 1]), x.value.dtype)
    graph.add("BitwiseOr", left, graph.add("BitShift", x, rest, direction="RIGHT"))


@recipe(2)
def division(graph: RandomGraph, x: Known) -> None:
    """By constants: an integer division by 0 or -1 kills onnxruntime."""
    divisor = graph.constant(
        graph.choose([2, 3, 7, 16, -5 if x.value.dtype.kind != "u" else 5]), x.value.dtype
    )
    if not x.is_exact or graph.chance():
        graph.add(graph.choose(["Div", "Pow"]), x, divisor, rounds=x.value.dtype.kind == "f")
    else:
        graph.add("Mod", x, divisor, fmod=int(x.value.dtype.kind == "f" or graph.chance()))


@recipe(4)
def cast(graph: RandomGraph, x: Known) -> None:
    dtype = graph.choose(DTYPES)
    # Undefined for a float, and left to TensorRT for int64 ids, unless the values fit.
    must_fit = x.value.dtype.kind == "f" or (x.value.dtype, dtype) == (np.int64, np.int32)
    low, high = limits_of(dtype) if must_fit and dtype.kind in "iu" else (-np.inf, np.inf)
    if all(low <= number <= high for number in x.value.ravel().tolist()):
        graph.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


@recipe()
def select(graph: RandomGraph, x: Known) -> None:
    graph.add("Where", graph.beside(x, BOOL), x, graph.beside(x))


@recipe()
def clip(graph: RandomGraph, x: Known) -> None:
    bounds = {name: x.value.dtype.type(n) for name, n in (("min", 1), ("max", 3)) if graph.chance(0.7)}
    graph.add("Clip", x, **bounds)


@recipe(3)
def reduction(graph: RandomGraph, x: Known) -> None:
    kind = graph.choose(["Sum", "Max", "Min", "Prod", "Mean", "L1", "L2", "SumSquare", "LogSumExp"])
    axes = {"axes": graph.axes(x)} if graph.chance(0.7) else {}
    if x.value.size or kind in ("Sum", "Prod", "L1", "SumSquare"):
        rounds = kind in ("L2", "LogSumExp") or (kind in ("Mean", "Prod") and x.value.dtype.kind == "f")
        graph.add(f"Reduce{kind}", x, keepdims=graph.choose([0, 1]), rounds=rounds, **axes)


@recipe(2)
def along_an_axis(graph: RandomGraph, x: Known) -> None:
    op, axis, flag = (
        graph.choose(["ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "CumSum"]),
        graph.axis(x),
        graph.choose([0, 1]),
    )
    if op == "CumSum":
        graph.add(op, x, axis=axis, exclusive=flag, reverse=graph.choose([0, 1]))
    elif x.value.size and x.is_exact:
        graph.add(op, x, axis=axis, keepdims=flag, rounds=op.endswith("oftmax"))


@recipe()
def product(graph: RandomGraph, x: Known) -> None:
    shape = (x.value.shape[graph.axis(x)], *graph.shape(graph.choose([0, 1, 1])))
    op = "MatMulInteger" if x.value.dtype in (INT8, UINT8) else "MatMul"
    graph.add(op, x, graph.operand(x.value.dtype, shape))


@recipe(2)
def quantisation(graph: RandomGraph, x: Known) -> None:
    dtype = x.value.dtype if x.value.dtype.kind in "iu" else graph.choose([INT8, UINT8])
    scale, zero_point = graph.constant(0.5, FLOAT32), graph.constant(graph.choose([0, 3]), dtype)
    if x.value.dtype.kind == "f" and graph.chance():
        graph.add("DynamicQuantizeLinear", x, outputs=3)
    else:
        graph.add("QuantizeLinear" if x.value.dtype.kind == "f" else "DequantizeLinear", x, scale, zero_point)


@recipe(3)
def reshaping(graph: RandomGraph, x: Known) -> None:
    op, given = graph.choose(
        [
            ("Transpose", {"perm": graph.random.permutation(x.rank).tolist()} if x.rank else {}),
            ("Reshape", {"shape": graph.choose([[-1], [1, -1], [0, -1], []])}),
            ("Flatten", {"axis": graph.choose(range(x.rank + 1))}),
            ("Unsqueeze", {"axes": [graph.choose(range(x.rank + 1))]}),
            ("Squeeze", {"axes": [axis for axis, n in enumerate(x.value.shape) if n == 1] or [0]}),
            ("Expand", {"shape": [*graph.shape(graph.choose([0, 1])), *[1] * x.rank]}),
            ("Tile", {"repeats": [graph.choose([1, 1, 2, 0]) for _ in range(x.rank)]}),
        ]
    )
    graph.add(op, x, **given)


@recipe(4)
def cutting_and_joining(graph: RandomGraph, x: Known) -> None:
    axis = graph.axis(x)
    length, op = (
        x.value.shape[axis],
        graph.choose(["Concat", "Split", "Slice", "Gather", "Pad", "Trilu", "TopK"]),
    )
    if op == "Concat":
        graph.add(op, x, graph.operand(x.value.dtype, x.value.shape), axis=axis)
    elif op == "Split":
        graph.add(op, x, axis=axis, split=[length // 2, length - length // 2], outputs=2)
    elif op == "Slice":
        start, end = graph.random.integers(-6, 7, (2, 1)).tolist()
        graph.add(op, x, starts=start, ends=end, axes=[axis], steps=[graph.choose([1, 1, 2, -1])])
    elif op == "Gather" and length:
        graph.add(
            op,
            x,
            indices=graph.random.integers(0, length, graph.shape(graph.choose([0, 1, 2]))).tolist(),
            axis=axis,
        )
    elif op == "Pad" and x.value.size:
        mode = graph.choose(["constant", "constant", "edge"])
        graph.add(op, x, pads=graph.random.integers(0, 3, 2 * x.rank).tolist(), mode=mode)
    elif op == "Trilu":
        graph.add(op, x, **({"upper": 0} if graph.chance() else {}))
    elif op == "TopK" and length and (np.diff(np.sort(x.value, axis), axis=axis) != 0).all():
        count = graph.choose(range(1, length + 1))
        graph.add(op, x, k=[count] if graph.opset >= 10 else count, axis=axis, outputs=2)


@recipe(2)
def image(graph: RandomGraph, x: Known) -> None:
    if x.rank != 4 or not x.value.size:
        x = graph.input(FLOAT32, (1, 2, graph.choose([3, 4, 5]), 4))
    op, mode = (
        graph.choose(["Resize", "Upsample", "MaxPool", "AveragePool"]),
        graph.choose(["nearest", "linear"]),
    )
    scales = [1.0, 1.0, *(graph.choose([0.6, 0.5, 1.0, 1.5, 2.0]) for _ in range(2))]
    if op == "Resize":
        roi = {"roi": np.float32([])} if graph.opset in (11, 12) else {}
        graph.add(op, x, scales=np.float32(scales), mode=mode, rounds=mode == "linear", **roi)
    elif op == "Upsample":
        graph.add(op, x, scales=np.float32(scales), mode=mode, rounds=mode == "linear")
    else:
        graph.add(
            op, x, kernel_shape=[2, 2], strides=[2, 1], pads=[0, 1, 0, 1], ceil_mode=graph.choose([0, 1])
        )
