"""Lists and tensors that a loop fills from a branch, from an inner loop, or at the front."""

import numpy as np
import pytest

import trt_converters as tc
from tests.onnx_models.test_control_flow import assert_as_onnxruntime, model_of

X = np.float32([[1, 2], [-3, np.inf], [50, -0.0], [-np.inf, 7], [21, 22]])
LIST = "seq(float[?])"
MODEL = f"""g (float[t, w] x, int64 n) => (float[?, ?] y, float[?] sum) {{{{
    first = Gather(x, zero)  start = {{start}}
    sum, filled = Loop(n, yes, first, start) <body = step (int64 i, bool go, float[?] old, {LIST} list)
            => (bool more, float[?] new, {LIST} longer) {{{{
        more = Identity(go)  row = Gather(x, i)  lead = Gather(row, zero)  is_big = Greater(lead, big)
        {{body}} }}}}>
    y = ConcatFromSequence<axis = 0, new_axis = 1>(filled) }}}}"""
BRANCH = f"""new, longer = If(is_big) <
    then_branch = a () => (float[?] a_sum, {LIST} a_list) {{{{
        a_sum = Add(old, row)  one_more = SequenceInsert(list, row)
        a_list = SequenceInsert(one_more, a_sum) }}}},
    else_branch = b () => (float[?] b_sum, {LIST} b_list) {{{{
        b_sum = Identity(old)  b_list = {{otherwise}} }}}}>"""
INNER = f"""new, longer = Loop(n, yes, old, list)
    <body = inner (int64 j, bool on, float[?] so_far, {LIST} part)
        => (bool again, float[?] next, {LIST} whole) {{
    again = Identity(on)  next = Max(so_far, row)  whole = SequenceInsert(part, so_far) }}>"""
BODIES = {
    "branch": BRANCH.format(otherwise="Identity(list)"),
    "both_branches": BRANCH.format(otherwise="SequenceInsert(list, old)"),
    "inner_loop": INNER,
    "front": "new = Min(old, row)  more_rows = SequenceInsert(list, row, zero)"
    "  longer = SequenceInsert(more_rows, new, zero)",
}


@pytest.mark.parametrize(("start", "trips"), [("SequenceEmpty()", 5), ("SequenceConstruct(first, first)", 2)])
@pytest.mark.parametrize("body", BODIES)
def test_a_list(body, start, trips):
    text = MODEL.format(start=start, body=BODIES[body])
    assert_as_onnxruntime(text, "collected_as_scan_output", x=X, n=np.array(trips))


def test_a_tensor_that_grows_in_a_branch():
    text = """g (float[t, 2, 3] x, int64 n) => (float[2, ?] y) {
        start = Gather(x, zero)
        y = Loop(n, yes, start) <body = step (int64 i, bool go, float[2, ?] old)
                => (bool more, float[2, ?] new) {
            more = Identity(go)  block = Gather(x, i)  top = ReduceMax<keepdims = 0>(block)
            is_big = Greater(top, big)
            new = If(is_big) <then_branch = a () => (float[2, ?] p) { p = Concat<axis = -1>(old, block) },
                else_branch = b () => (float[2, ?] q) { q = Identity(old) }> }> }"""
    x = np.arange(30, dtype=np.float32).reshape(5, 2, 3)[[4, 0, 3, 1, 4]]
    assert_as_onnxruntime(text, "collected_as_scan_output", x=x, n=np.array(5))


def test_a_list_that_a_branch_also_reads_is_refused():
    body = BODIES["branch"].replace("b_sum = Identity(old)", "b_sum = SequenceAt(list, last)")
    with pytest.raises(tc.ModelError, match="Loop"):
        tc.rewrite(model_of(MODEL.format(start="SequenceConstruct(first)", body=body)))
