"""Comparing two models that amplify rounding, as a vocoder does when it takes the sine of a large phase.

The rewritten model is cut behind each node that was replaced. What arrives at a cut must be the original's
value but for the last bits, and the original's value goes on from there.
"""

import copy
from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto, helper

from ..._errors import EvaluationError
from ..structure import name_of
from .comparison import compare
from .editing import inferred_types
from .inputs import Feeds
from .locating import Run, showing

_LAST_BITS = 2e-6  # of a tensor's largest magnitude


def run_stepwise(
    original: ModelProto,
    rewritten: ModelProto,
    run_original: Run,
    run_rewritten: Callable[[ModelProto, Feeds], Feeds],
) -> Feeds | None:
    """The outputs of the cut model, or None if it differs at a cut."""
    types = inferred_types(original)
    producers = {name: (name_of(x), x.op_type) for x in original.graph.node for name in x.output if name}
    outputs = {value.name for value in original.graph.output}
    cuts = [
        name
        for node in rewritten.graph.node
        for name in node.output
        if producers.get(name, (name_of(node), node.op_type)) != (name_of(node), node.op_type)
        and name not in outputs
        and (name not in types or types[name].tensor_type.elem_type in (0, TensorProto.FLOAT))
    ]
    if not cuts:
        return None
    try:
        shown = run_original(showing(original, cuts, types))
        expected = {name: x for name, x in shown.items() if x.dtype == np.float32}
        actual = run_rewritten(_cut(rewritten, expected), expected)
    except EvaluationError:
        return None
    for name, x in expected.items():
        allowed = _LAST_BITS * float(np.abs(x[np.isfinite(x)]).max(initial=0))
        if not compare(name, actual[_arriving(name)], x, allowed).agrees:
            return None
    return actual


def _arriving(name: str) -> str:
    return f"{name}/arriving"


def _cut(model: ModelProto, values: Feeds) -> ModelProto:
    model = copy.deepcopy(model)
    for node in model.graph.node:
        node.output[:] = [_arriving(name) if name in values else name for name in node.output]
    for name in values:
        model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        model.graph.output.append(helper.make_tensor_value_info(_arriving(name), TensorProto.FLOAT, None))
    return model
