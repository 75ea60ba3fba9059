"""What TensorRT gets wrong about a Loop's trip count and condition, and about one loop after another."""

import numpy as np
from onnx import TensorProto

from ..model import Model
from ..nodes import MARK, Node
from ..registry import optional_pass
from ..tensors import Tensor

ENDLESS = 2**31 - 1  # from here on, the parser takes a constant trip count for none


@optional_pass("miscomputed")
def loop_limits(model: Model) -> None:
    """Define what the parser leaves undefined in a loop, and cut the scan outputs of one that stops early."""
    for node in [node for node in model.nodes() if node.op_type == "Loop" and not node.domain]:
        if (reasons := _mend(node)) and not node.is_derived:
            model.note(node, reasons[0], "miscomputed", "loop_limits")


@optional_pass("refused")
def separate_loops(model: Model) -> None:
    """The builder fails on a loop whose body reads the output of another Loop or of an If directly."""
    for node in [node for node in model.nodes() if node.op_type in ("Loop", "Scan") and node.bodies]:
        uses = [
            (inner, i) for inner, i in node.captured_uses() if getattr(inner.inputs[i].producer, "bodies", 0)
        ]
        copies = {
            x: node.add_before("Identity", x) for x in dict.fromkeys(inner.inputs[i] for inner, i in uses)
        }
        for inner, index in uses:
            inner.set_input(index, copies[inner.inputs[index]])
        if uses and not node.is_derived:
            reason = "TensorRT cannot nest a loop that reads the output of a Loop or If before it"
            model.note(node, reason, "refused", "separate_loops")


def _mend(node: Node) -> list[str]:
    limit, condition, reasons = node.input(0), node.input(1), []
    number, goes_on = node.bodies["body"].arguments[:2]
    is_counted = limit is not None and not (limit.is_constant and (limit.constant >= ENDLESS).all())
    has_stacks = any(node.outputs[len(node.inputs) - 2 :])
    is_padded = is_counted and has_stacks and node.proto.doc_string != MARK and may_stop_early(node)
    if condition is not None and condition.is_input:
        node.set_input(1, node.add_before("Identity", condition))
        reasons.append("TensorRT renames an input that is a loop's condition")
    if condition is None and goes_on.uses:
        goes_on.replace_with(node.model.constant(np.True_))
        reasons.append("TensorRT leaves the body's condition undefined when the loop has none")
    if not is_counted and number.uses:
        number.replace_with(_count_trips(node)[0])
        reasons.append("TensorRT leaves the iteration number undefined when the loop has no trip count")
    if is_padded:
        _cut_stacks(_count_trips(node)[1])
        reasons.append("TensorRT pads the scan outputs of a loop that stops early")
    return reasons


def may_stop_early(node: Node) -> bool:
    def is_true(tensor: Tensor) -> bool:
        return tensor.is_constant and bool(tensor.constant.all())

    if node.input(1) is None:
        return False
    body = node.bodies["body"]
    goes_on = body.results[0]
    while goes_on.producer is not None and goes_on.producer.op_type in ("Cast", "Identity"):
        goes_on = goes_on.producer.inputs[0]
    return not (is_true(node.inputs[1]) and (is_true(goes_on) or goes_on is body.arguments[1]))


def _count_trips(node: Node) -> tuple[Tensor, Node]:
    """Replace the loop by one with a last state that counts. Returns that state in the body, and the loop."""
    model, body, states = node.model, node.bodies["body"], len(node.inputs) - 2
    count = Tensor(model.fresh(node.name), TensorProto.INT64, ())
    body.inputs.append(count.value)
    next_count = body.end.add_before("Add", count, model.constant(np.int64(1)))
    next_count.elem_type = TensorProto.INT64
    next_count.set_dims(())
    body.insert_result(1 + states, next_count)

    inputs = [*node.inputs, model.constant(np.int64(0))]
    loop = node.derive(node.proto, node.opset, inputs, len(node.outputs) + 1, node.bodies)
    loop.is_final = loop.is_inferred = True
    loop.move_after(node)
    for old, new in zip(node.outputs, loop.outputs[:states] + loop.outputs[states + 1 :], strict=True):
        if old is not None:
            new.elem_type = old.elem_type
            new.set_dims(old.dims)
            old.replace_with(new)
    node.bodies = {}
    node.remove()
    return count, loop


def _cut_stacks(loop: Node) -> None:
    """Keep one row of each scan output for each trip that was made."""
    trips, *stacks = loop.outputs[len(loop.inputs) - 3 :]
    zero, after = loop.model.constant(np.array([0], np.int64)), loop.after()
    end = after.add_before("Unsqueeze", trips, zero)
    for stack in stacks:
        stack.pass_through(after.add_before("Slice", stack, zero, end, zero))
