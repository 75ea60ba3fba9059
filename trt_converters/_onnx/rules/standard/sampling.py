"""Multinomial, by inverting the distribution at one uniform draw for each sample."""

from ...._dtypes import FLOAT32, INT32, INT64
from ...._errors import ConversionError
from ...expansion import Graph
from ...nodes import Node
from ...registry import onnx_expansion
from ...tensors import Tensor, dtype_of

# Probabilities are summed as integers. A parallel float sum need not rise steadily, and so could choose a
# class of probability 0.
_UNITS = 2.0**40
_MOST_SCANNED_SAMPLES = 32  # each of these looks at every class; more are found by bisection


@onnx_expansion("Multinomial")
def multinomial(graph: Graph, node: Node, logits: Tensor) -> Tensor:
    samples, given = node.attributes["sample_size"], node.attributes
    if logits.shape is None or logits.rank != 2 or samples < 1:
        raise ConversionError("it takes logits of shape (batch, classes), and a sample_size of at least 1")
    shares = graph.cast(graph.Mul(graph.Softmax(graph.cast(logits, FLOAT32), axis=1), _UNITS), INT64)
    bounds = graph.CumSum(shares, 1)
    total = graph.Gather(bounds, [-1], axis=1)

    totals = graph.Expand(graph.cast(total, FLOAT32), [1, samples])
    draws = graph.RandomUniformLike(totals, seed=given.get("seed"))
    targets = graph.Min(graph.cast(graph.Mul(draws, totals), INT64), graph.Sub(total, 1))
    last = graph.Sub(graph.length(logits, 1), 1)
    if samples <= _MOST_SCANNED_SAMPLES:
        is_past = graph.LessOrEqual(graph.Unsqueeze(bounds, [1]), graph.Unsqueeze(targets, [2]))
        classes = graph.cast(graph.ReduceSum(graph.cast(is_past, INT32), [2], keepdims=0), INT64)
    else:
        classes = graph.Mul(targets, 0)
        for bit in reversed(range((logits.shape[1] or 2**31 - 1).bit_length())):
            further = graph.Add(classes, 2**bit)
            bound = graph.GatherElements(bounds, graph.Min(graph.Sub(further, 1), last), axis=1)
            classes = graph.Where(graph.LessOrEqual(bound, targets), further, classes)
    return graph.cast(graph.Min(classes, last), dtype_of(given["dtype"]))  # NaN logits give some class too
