"""onnxruntime's activations, with the sums that it fuses into them."""

from collections.abc import Sequence

from ...._errors import ConversionError
from ...expansion import Graph
from ...nodes import Node
from ...probe import refusal
from ...registry import onnx_expansion
from ...tensors import Tensor
from .common import MICROSOFT, add

# The standard ops that onnxruntime fuses into a product or a convolution, and their attributes in its order.
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Sign"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def swish(graph: Graph, x: Tensor, alpha: float = 1.0) -> Tensor:
    return graph.Mul(x, graph.Sigmoid(x if alpha == 1 else graph.Mul(x, alpha)))


def activate(graph: Graph, x: Tensor, name: str | None, parameters: Sequence[float] = ()) -> Tensor:
    """Apply an activation that an attribute names. Parameters that are left out have ONNX's defaults."""
    match name, *parameters:
        case None | "", *_:
            return x
        case "Clip", low, high:
            return graph.Clip(x, low, high)
        case "Affine", alpha, beta:
            return graph.Add(graph.Mul(x, alpha), beta)
        case "ScaledTanh", alpha, beta:
            return graph.Mul(graph.Tanh(graph.Mul(x, beta)), alpha)
        case "ParametricSoftplus", alpha, beta:
            return graph.Mul(graph.Softplus(graph.Mul(x, beta)), alpha)
        case "Silu", *_:
            return swish(graph, x)
        case "QuickGelu", alpha:
            return swish(graph, x, alpha)
        case "Gelu", *_:
            return graph.Gelu(x, approximate="tanh" if any(parameters) else "none")
        case "FastGelu", *_:
            return graph.Gelu(x, approximate="tanh")
        case str(op_type), *_ if op_type in _ATTRIBUTES:
            return graph.op(op_type, x, **dict(zip(_ATTRIBUTES[op_type], parameters, strict=False)))
    raise ConversionError(f'there is no activation "{name}" with {len(parameters)} parameters')


@onnx_expansion("Gelu", MICROSOFT, when=refusal)
def standard_gelu(graph: Graph, node: Node, x: Tensor) -> Tensor:
    return graph.Gelu(x)


@onnx_expansion("BiasGelu", MICROSOFT)
def bias_gelu(graph: Graph, node: Node, x: Tensor, bias: Tensor) -> Tensor:
    return graph.Gelu(graph.Add(x, bias))


@onnx_expansion("FastGelu", MICROSOFT)
def fast_gelu(graph: Graph, node: Node, x: Tensor, bias: Tensor | None) -> Tensor:
    return graph.Gelu(add(graph, x, bias), approximate="tanh")


@onnx_expansion("QuickGelu", MICROSOFT)
def quick_gelu(graph: Graph, node: Node, x: Tensor) -> Tensor:
    return swish(graph, x, node.attributes.get("alpha", 1.702))


@onnx_expansion("BiasSplitGelu", MICROSOFT)
def bias_split_gelu(graph: Graph, node: Node, x: Tensor, bias: Tensor) -> Tensor:
    value, gate = graph.Split(graph.Add(x, bias), axis=-1, outputs=2)
    return graph.Mul(value, graph.Gelu(gate))


@onnx_expansion("BiasAdd", MICROSOFT)
def bias_add(graph: Graph, node: Node, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return add(graph, x, bias, skip)
