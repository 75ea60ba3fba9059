"""Stable sorts along the last axis. Each returns int32 positions, as argsort does.

Every comparison is between distinct (key, tiebreak) pairs, so no result depends on how a layer treats ties.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._backend import MAX_RANK, ILayer, ITensor, Network, trt
from .._dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, LAYER_FLOATS, DType
from . import indexing, integers, selection, shapes
from .expr import Expr, is_nan, look_up, where
from .iteration import repeat

MAX_NATIVE_K = 3840
_MAX_PAIRS = 2**22  # up to here, comparing all pairs at once beats a loop
_SHORT_AXIS = 32
_FLOAT64_INFINITY = int(np.float64(np.inf).view(INT64))

# A bitonic network merges blocks of 2, 4, 8... elements. Each merge first compares a block with its mirror
# image, and then the two halves of ever smaller blocks.
_LEVELS = np.arange(1, indexing.MAX_ELEMENTS.bit_length())
_BLOCK_BITS = np.concatenate([np.arange(level, 0, -1) for level in _LEVELS]).astype(INT32)
_MIRRORS = (np.repeat(_LEVELS, _LEVELS) == _BLOCK_BITS).astype(INT32)

Precedes = Callable[[Sequence[Expr], Sequence[Expr]], Expr]


@dataclass(frozen=True)
class Keys:
    """Values that LESS orders as wanted. NaN has become an infinity, and `late` tells it from a true one."""

    values: Expr
    late: Expr | None = None  # among equal values, these come last

    def map(self, move: Callable[[Expr], Expr]) -> "Keys":
        return Keys(move(self.values), None if self.late is None else move(self.late))


def keys_of(dtype: DType, x: Expr, descending: bool = False) -> Keys:
    """NaN is the greatest value, and -0 equals +0."""
    if dtype in LAYER_FLOATS:
        x = x.to(FLOAT32)
        nan = is_nan(x)
        values = where(nan, np.inf, x)
    elif dtype == FLOAT64:  # held as bits, which are a sign and an ordered magnitude
        magnitude = integers.without_sign_bit(x)
        nan = magnitude > _FLOAT64_INFINITY
        values = where(nan, _FLOAT64_INFINITY, where(x < 0, -magnitude, magnitude))
    else:
        values = x.to(INT32) if dtype == BOOL else x
        values = integers.flip_sign_bit(values) if integers.uses_sign_bit(dtype) else values
        return Keys(~values if descending else values)
    return Keys(-values, ~nan) if descending else Keys(values, nan)


def argsort(keys: Keys) -> Expr:
    values = keys.values
    tiebreaks = indexing.broadcast_like(indexing.positions(values), values)
    if values.shape[-1] == 1 or 0 in values.shape:
        return tiebreaks
    if keys.late is not None:
        tiebreaks = where(keys.late, tiebreaks, tiebreaks - indexing.MAX_ELEMENTS)
    if _is_short(values):
        return _by_counting(values, tiebreaks)
    _, tiebreaks = bitonic_sort([values, tiebreaks], pair_precedes)
    return tiebreaks if keys.late is None else integers.as_unsigned(tiebreaks, _LEVELS[-1].item())


def pair_precedes(a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    return (a[0] < b[0]) | (a[0].equals(b[0]) & (a[1] < b[1]))


def _is_short(x: Expr) -> bool:
    length = x.shape[-1]
    has_few_pairs = -1 not in x.shape and math.prod(x.shape) * length <= _MAX_PAIRS
    return x.rank < MAX_RANK and (0 < length <= _SHORT_AXIS or has_few_pairs)


def _by_counting(*pair: Expr) -> Expr:
    """An element's place is the number of those that precede it."""
    rank = pair[0].rank
    others, own = ([indexing.new_axis(x, axis) for x in pair] for axis in (rank - 1, rank))
    places = indexing.drop_axis(indexing.count(pair_precedes(others, own)), rank)
    positions = indexing.broadcast_like(indexing.positions(places), places)
    return indexing.put_along(positions, places, positions)


def bitonic_sort(state: Sequence[Expr], precedes: Precedes) -> list[Expr]:
    """Sort tensors of one shape together, by a strict total order, in log2(n) * (log2(n) + 1) / 2 passes.

    Every exchange puts the lesser element first, so the length need not be a power of two: an element whose
    partner would lie past the end stays.
    """
    call, axis = state[0].call, state[0].rank - 1
    length = shapes.lengths_of(state[0])[axis]
    own = shapes.iota(length, INT32)
    bits = int(length.scalar or indexing.MAX_ELEMENTS - 1).bit_length()

    def exchange(number: Expr, *mine: Expr) -> list[Expr]:
        offset = integers.split(own, look_up(_BLOCK_BITS, number), bits)[1]
        half = look_up(2 ** (_BLOCK_BITS - 1), number)
        across = where(offset < half, half, -half)
        partner = own + where(look_up(_MIRRORS, number) > 0, (half - offset) * 2 - 1, across)
        partner = where(partner < length.to(INT32), partner, own)
        theirs = [shapes.gather(x, partner, axis) for x in mine]
        swaps = precedes(theirs, mine) ^ (partner < own)
        return [where(swaps, new, old) for new, old in zip(theirs, mine, strict=True)]

    is_needed = Expr.constant(call, 2 ** (_LEVELS - 1)) < length
    return repeat(indexing.total(where(is_needed, Expr.constant(call, _LEVELS), 0)), exchange, *state)


def argsort_bounded(x: Expr, most: Expr) -> Expr:
    """For an int32 vector of values from 0 to the length `most`: a radix sort, one pass for each bit."""
    if x.array is not None:
        return x.like(np.argsort(x.array, kind="stable"))
    if _is_short(x):
        return argsort(Keys(x))

    def by_lowest_bit(_: Expr, rest: Expr, order: Expr) -> list[Expr]:
        higher, bit = integers.split(rest, 1, bits)
        source = selection.partition(bit.equals(0), indexing.positions(x))
        return [indexing.take_along(higher, source), indexing.take_along(order, source)]

    bits = int(most.scalar or indexing.MAX_ELEMENTS).bit_length()
    passes = indexing.total((Expr.constant(x.call, 2 ** np.arange(bits) - 1) < most).to(INT64))
    return repeat(passes, by_lowest_bit, x, indexing.positions(x))[1]


def first_k(dtype: DType, keys: Keys, k: Expr) -> Expr:
    """The first k of `argsort(keys)`, for the keys of this dtype."""
    fits_float32 = dtype in LAYER_FLOATS or integers.is_narrow(dtype)
    is_few = k.scalar is not None and 0 < k.scalar <= MAX_NATIVE_K and k.scalar != keys.values.shape[-1]
    if not (fits_float32 and is_few) or _is_short(keys.values) or 0 in keys.values.shape:
        return shapes.along(argsort(keys), keys.values.rank - 1, 0, k)
    chosen = _choose(Keys(keys.values.to(FLOAT32), keys.late), k.scalar)
    return indexing.take_along(chosen, argsort(keys.map(lambda x: indexing.take_along(x, chosen))))


def _choose(keys: Keys, k: int) -> Expr:
    """The positions of the k least keys, ascending. The TopK layer gives only the greatest of those keys."""
    values, axis = keys.values, keys.values.rank - 1

    def emit(network: Network, x: ITensor) -> ILayer:
        return network.add_topk(x, trt.TopKOperation.MIN, k, 1 << (rows.rank - 1))

    rows = values.with_rank(max(values.rank, 2))
    least = Expr(values.call, FLOAT32, (*rows.shape[:-1], k), emit, [rows])
    bound = shapes.along(least if axis else indexing.drop_axis(least, 0), axis, k - 1, 1)

    chosen, tied = values < bound, values.equals(bound)
    for group in [tied] if keys.late is None else [tied & ~keys.late, tied & keys.late]:
        room = k - indexing.count(chosen)
        chosen = chosen | (group & (indexing.cumulative_sum(group.to(INT32), exclusive=True) < room))
    return indexing.first_true(chosen, k, 0)[0]
