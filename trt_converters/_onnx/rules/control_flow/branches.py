"""If nodes of which only one branch can be built."""

from ...._dtypes import INT64
from ...._errors import ConversionError
from ...analysis.lengths import POINTWISE
from ...expansion import Graph, Results
from ...nodes import Node
from ...registry import onnx_expansion
from ...tensors import Tensor, shape_of

_BRANCHES = {True: "then_branch", False: "else_branch"}
_KEEP_RANK = POINTWISE | {"Concat", "LayerNormalization", "LogSoftmax", "Pad", "Slice", "Softmax"}


def _ranks(node: Node, branch: bool) -> list[int | None]:
    return [y.rank for y in node.bodies[_BRANCHES[branch]].results]


def _ranks_differ(node: Node) -> str | None:
    pairs = zip(_ranks(node, True), _ranks(node, False), strict=True)
    differ = any(a != b and None not in (a, b) for a, b in pairs)
    return "TensorRT wants both branches to give the same ranks" if differ else None


def _is_decided(node: Node) -> str | None:
    if not node.inputs[0].is_constant:
        return None
    has_sequences = any(y is not None and y.is_sequence for y in node.outputs)
    return "its condition is a constant" if node.is_ours or has_sequences else _ranks_differ(node)


@onnx_expansion("If", when=_is_decided, priority=2)
def branch_taken(graph: Graph, node: Node, condition: Tensor) -> Results:
    return graph.inline(node.bodies[_BRANCHES[bool(condition.constant.all())]])


def _rank_wanted(tensor: Tensor) -> int | None:
    """What the model says, of a tensor or of one that must have its rank."""
    tensors = [tensor]
    for x in tensors:
        if x.info is not None and (shape := shape_of(x.info.type)) is not None:
            return len(shape)
        for reader, index in x.uses:
            if reader.op_type == "Transpose" and reader.gives("perm"):
                return len(reader.attributes["perm"])
            if reader.op_type in ("Conv", "ConvTranspose") and index == 0:
                return reader.inputs[1].rank
            if reader.op_type == "Gemm" and index < 2:
                return 2
            is_larger = (
                reader.op_type in ("Add", "Div", "MatMul", "Mul", "Sub")
                and reader.inputs[1 - index].is_constant
            )
            if (index == 0 and reader.op_type in _KEEP_RANK) or (
                is_larger and reader.inputs[1 - index].rank <= 1 + (reader.op_type == "MatMul")
            ):
                tensors += [y for y in reader.outputs[:1] if y not in tensors]
    return None


@onnx_expansion("If", when=_ranks_differ, priority=1)
def branch_of_declared_rank(graph: Graph, node: Node, condition: Tensor) -> Results:
    """PyTorch's `x.squeeze(1)` on a dynamic axis. Shapes that ask for the other branch fail in a Reshape."""
    if condition.depends_on_data:
        raise ConversionError("its condition depends on the data, not on shapes alone")
    wanted = [y and _rank_wanted(y) for y in node.outputs]

    def misfit(branch: bool) -> tuple[int, int]:
        ranks = _ranks(node, branch)
        wrong = sum(rank not in (None, own) for rank, own in zip(wanted, ranks, strict=True))
        return wrong, sum(rank or 0 for rank in ranks)  # the model squeezes because it expects a 1

    branch = min(_BRANCHES, key=misfit)
    excess = graph.cast(graph.Reshape(graph.Not(condition) if branch else condition, [1]), INT64)
    results = []
    for y in graph.inline(node.bodies[_BRANCHES[branch]]):
        x = y if y.rank else graph.Unsqueeze(y, [0])
        checked = graph.Reshape(x, graph.Add(graph.Shape(x), excess), allowzero=1)
        results.append(checked if y.rank else graph.Squeeze(checked, [0]))
    return results
