"""The registry of converters and expansions for ONNX ops."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .._errors import ConversionError
from .nodes import Node
from .structure import domain_of

Predicate = Callable[[Node], "str | bool | None"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    when: Predicate | None
    expands: bool
    tables_as_tensors: bool = False

    @property
    def is_builtin(self) -> bool:
        return getattr(self.function, "__module__", "").startswith(f"{__package__}.rules.")

    def reason(self, node: Node) -> str | None:
        if self.when is None:
            return f"TensorRT has no {node.op_type}" if self.is_builtin else "it has a converter of yours"
        reason = self.when(node)
        return "its converter asks for it" if reason is True else reason or None

    def call(self, first: Any, node: Node, inputs: Sequence[Any]) -> list[Any]:
        """Return one result for each output of the node."""
        signature = inspect.signature(self.function)
        required = sum(
            parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
            for parameter in signature.parameters.values()
        )
        arguments = [first, node, *inputs, *[None] * (required - 2 - len(inputs))]
        try:
            signature.bind(*arguments)
        except TypeError as error:
            raise ConversionError(f"its converter does not take {len(inputs)} inputs") from error
        returned = self.function(*arguments)
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        results += [None] * (len(node.outputs) - len(results))
        for output, result in zip(node.outputs, results, strict=False):
            if output is not None and result is None and (output.consumers or output.is_output):
                raise ConversionError(f'its converter returned nothing for the output "{output.name}"')
        return results[: len(node.outputs)]


RULES: dict[tuple[str, str], list[Rule]] = {}


def rules_for(node: Node) -> list[Rule]:
    """Users' rules, the latest first, and then ours in the order of their definition."""
    rules = RULES.get((node.domain, node.op_type), [])
    return [rule for rule in rules[::-1] if not rule.is_builtin] + [r for r in rules if r.is_builtin]


def register(
    op_types: str | Sequence[str], domain: str, when: Predicate | None, **kind: bool
) -> Callable[[Function], Function]:
    if callable(op_types):
        raise TypeError('The decorator needs the name of an op, as in @onnx_converter("MyOp").')

    def decorate(function: Function) -> Function:
        for op_type in [op_types] if isinstance(op_types, str) else op_types:
            RULES.setdefault((domain_of(domain), op_type), []).append(Rule(function, when, **kind))
        return function

    return decorate


def onnx_converter(
    op_type: str | Sequence[str], domain: str = "", *, when: Predicate | None = None
) -> Callable[[Function], Function]:
    """Register a function that `rewrite` calls in place of an ONNX op.

    The function takes `(network, node, *inputs)`, adds layers to the network, and returns a value or a
    tuple with one for each output. An input arrives as a numpy array if it is a constant, as None if it is
    left out, as a `Value` if TensorRT does not compute in its dtype (int8 too), and else as an ITensor.
    A result may be any of those. Raise `ConversionError` for a node that you cannot convert.

    `node` has `name`, `op_type`, `opset`, `attributes` (a dict), and `inputs` and `outputs`, each with a
    `name`, `dtype`, `shape` and `constant`.

    `when(node)` returns the reason to convert a node, which `check` shows, or None to pass over it.
    Without it, every node of the op is converted. The latest converter for an op is asked first.

    >>> import trt_converters as tc
    >>> @tc.onnx_converter("LowBits", domain="com.example")
    ... def low_bits(network, node, x):
    ...     return tc.bitwise_and(network, x, 2 ** node.attributes["bits"] - 1)
    """
    return register(op_type, domain, when, expands=False)


def onnx_expansion(
    op_type: str | Sequence[str], domain: str = "", *, when: Predicate | None = None
) -> Callable[[Function], Function]:
    """Register a function that spells an op in other ONNX ops, which are rewritten in their turn.

    The function takes `(graph, node, *inputs)`: an `expansion.Graph`, the Node, and a Tensor or None for
    each input. It returns a Tensor (or numpy array) or a tuple of them, whose dtypes and shapes become
    those of the node's outputs, so an op that ONNX does not know needs no rule for them:

        @onnx_expansion("DynamicQuantizeMatMul", "com.microsoft")
        def expand(graph, node, a, b, b_scale, b_zero_point, bias):
            q, scale, zero_point = graph.DynamicQuantizeLinear(a, outputs=3)
            product = graph.cast(graph.MatMulInteger(q, b, zero_point, b_zero_point), np.float32)
            ...

    `when` is as for `onnx_converter`. `probe.refusal` is one: it asks the installed parser.
    """
    return register(op_type, domain, when, expands=True)
