"""Moving out of an If what TensorRT cannot build inside one.

That is a shape that depends on the data, and a loop that reads lengths, as our sorts do. torchvision puts
its NMS in a branch. The node and what it needs then run whichever branch is taken, and the If still picks the
result.
"""

from ..model import Model
from ..nodes import Body, Node
from ..registry import optional_pass, rules_for

_DATA_DEPENDENT = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_LOWERED_TO_LOOPS = ("RoiAlign", "ScatterElements", "ScatterND", "TopK")


@optional_pass("refused")
def hoist_from_branches(model: Model) -> None:
    for branch in reversed(model.graph.with_subgraphs()):  # inner ones first
        owner = branch.owner
        if owner is None or owner.op_type != "If" or owner.inputs[0].is_constant:
            continue
        if stuck := [node for node in branch.nodes() if _cannot_stay(node)]:
            _hoist(stuck, branch, owner)
            reason = f"TensorRT cannot build {stuck[0].op_type} in a branch, so it now runs before the If"
            model.note(owner, reason, "refused", "hoist_from_branches")


def _cannot_stay(node: Node) -> bool:
    if node.domain or node.is_final:
        return False
    if node.op_type in _LOWERED_TO_LOOPS:
        return any(rule.is_builtin and rule.reason(node) for rule in rules_for(node))
    return node.op_type in _DATA_DEPENDENT and not node.outputs[0].is_constant


def _hoist(stuck: list[Node], branch: Body, owner: Node) -> None:
    model, needed = owner.model, set(stuck)
    for node in branch.nodes(backwards=True):
        if node in needed:
            for reader, index in [*((node, at) for at in range(len(node.inputs))), *node.captured_uses()]:
                x = reader.input(index)
                if x is not None and x.producer is not None:
                    needed.add(x.producer)
                elif x is not None and x.body is branch:
                    reader.set_input(index, model.constant(x.constant))
    for node in [node for node in branch.nodes() if node in needed]:
        branch.remove(node.ir)
        owner.ir.prepend(node.ir)
        for y in filter(None, node.outputs):  # the other branch may use the same names
            y.value.name, y.has_own_name, y.info = model.fresh(y.name), False, None
