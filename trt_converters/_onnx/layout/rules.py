"""Which nodes can run in any layout, and which of their parameters name axes."""

from dataclasses import dataclass, field
from typing import Any

from onnx import NodeProto, helper

from ..structure import domain_of
from .facts import Facts

_BROADCASTING = frozenset(
    """Add Sub Mul Div Mod Pow Max Min Sum Mean PRelu Where And Or Xor Equal Less LessOrEqual Greater
    GreaterOrEqual BitShift BitwiseAnd BitwiseOr BitwiseXor""".split()  # noqa: SIM905
)
_POINTWISE = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""".split()  # noqa: SIM905
)
_REDUCTIONS = frozenset(
    f"Reduce{kind}"
    for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
)
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear")
_DEFAULT_AXIS = {"Concat": 0, "Split": 0, "ArgMax": 0, "ArgMin": 0, **dict.fromkeys(_SOFTMAXES, -1)}


@dataclass
class Rule:
    rank: int
    data: list[int]  # the inputs that change layout with the node
    axes: dict[str | int, Any] = field(default_factory=dict)  # by attribute name or input position
    per_axis: dict[int, int] = field(default_factory=dict)  # input position: its rows, each `rank` long
    dropped: frozenset[int] = frozenset()  # the axes that the outputs lack


def rule_for(node: NodeProto, facts: Facts) -> Rule | None:
    op = node.op_type
    if domain_of(node.domain) or not node.input:
        return None
    data = list(range(len(node.input))) if op in _BROADCASTING or op == "Concat" else [0]
    ranks = [facts.ranks.get(node.input[position]) for position in data]
    if None in ranks:
        return None
    rule = Rule(max(rank or 0 for rank in ranks), data)
    if op in ("Cast", *_QUANTIZING) and not facts.elem_types.get(node.input[0]):
        return None  # it might be a type that TensorRT cannot transpose
    if op in _BROADCASTING or op in _POINTWISE:
        return rule
    if not _find_axes(node, facts, rule):
        return None
    named = [axis for axes in rule.axes.values() for axis in (axes if isinstance(axes, list) else [axes])]
    return rule if all(-rule.rank <= axis < rule.rank for axis in named) else None


def _find_axes(node: NodeProto, facts: Facts, rule: Rule) -> bool:
    op, inputs = node.op_type, [*node.input, "", "", ""]

    def attribute(name: str, default: Any) -> Any:
        return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)

    if op in _QUANTIZING:
        scale_rank = facts.ranks.get(inputs[1])
        if scale_rank == 1:
            rule.axes["axis"] = attribute("axis", 1)
        return (
            scale_rank in (0, 1) and not attribute("block_size", 0) and (not scale_rank or facts.opset >= 13)
        )
    if op in _DEFAULT_AXIS and (op not in _SOFTMAXES or facts.opset >= 13):  # older ones flatten
        rule.axes["axis"] = attribute("axis", _DEFAULT_AXIS[op])
        reduced = [rule.axes["axis"]] if op.startswith("Arg") else []
    elif op in _REDUCTIONS:
        reduced = facts.integers(inputs[1]) if inputs[1] else attribute("axes", [])  # type: ignore[assignment]
        if reduced is None or (not reduced and attribute("noop_with_empty_axes", 0)):
            return False
        if reduced:
            rule.axes[1 if inputs[1] else "axes"] = reduced
        reduced = reduced or list(range(rule.rank))
    elif op in ("Pad", "Slice") and inputs[3]:
        rule.axes[3] = facts.integers(inputs[3])
        return rule.axes[3] is not None
    elif op == "Slice" and (starts := facts.integers(inputs[1])) is not None:
        rule.axes[3] = list(range(len(starts)))
        return True
    elif op in ("Pad", "Tile"):
        rule.per_axis[1] = 2 if op == "Pad" else 1
        return True
    else:
        return False
    if not attribute("keepdims", 1) and rule.rank:
        rule.dropped = frozenset(axis % rule.rank for axis in reduced)
    return True
