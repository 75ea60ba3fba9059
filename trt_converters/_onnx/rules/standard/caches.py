"""TensorScatter, where TensorRT's cache layer does not take it: circular, or not of rank 4."""

from ...._backend import Network
from ...._dtypes import INT64
from ...._errors import ConversionError
from ...._graph import indexing, integers, shapes
from ...._graph.call import Call
from ...._graph.expr import larger, smaller, where
from ...._graph.values import Operand, Result, read, write
from ...nodes import Node
from ...probe import lacks_dtype, refusal
from ..common import converter


@converter("TensorScatter", when=lambda node: None if lacks_dtype(node) else refusal(node))
def update_cache(network: Network, node: Node, cache: Operand, update: Operand, starts: Operand) -> Result:
    """Each place of the cache fetches its update, if it has one. Updates past the end are dropped."""
    call, dtype = Call(network, "update_cache"), node.inputs[0].dtype
    old, new = read(call, cache, dtype), read(call, update, dtype)
    if not (axis := node.attributes["axis"] % old.rank):
        raise ConversionError("its axis is the batch's")
    old, new = (indexing.move_axis(x, axis, x.rank - 1) for x in (old, new))
    room, count = shapes.lengths_of(old)[-1], shapes.lengths_of(new)[-1]
    first = read(call, 0 if starts is None else starts, INT64)
    offsets = indexing.positions(old).to(INT64) - shapes.reshape(
        first, [indexing.product(first), *[1] * (old.rank - 1)]
    )
    if node.attributes["mode"] == "circular":
        offsets = integers.divmod_floored(INT64, offsets, room)[1]
    sources = indexing.broadcast_like(smaller(larger(offsets, 0), count), old)
    result = where(
        (offsets > -1) & (offsets < count), indexing.take_along(indexing.append(new, 0), sources), old
    )
    return write(indexing.move_axis(result, old.rank - 1, axis), dtype)
