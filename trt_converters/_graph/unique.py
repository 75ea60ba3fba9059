"""The distinct elements or rows of a tensor: a stable sort, and then the runs of equal neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

from .._dtypes import INT32, DType
from . import indexing, selection, shapes, sorting
from .expr import Expr, larger, smaller, where
from .indexing import take_along
from .sorting import Keys


class Groups(NamedTuple):
    """int32 vectors. `first` and `counts` have an element for each group, `inverse` one for each input."""

    first: Expr
    inverse: Expr
    counts: Expr


def group(dtype: DType, x: Expr, ascending: bool) -> Groups:
    """Group a vector's elements or a matrix's rows. If not `ascending`, groups come as they first occur."""
    if x.shape[0] == 0:
        return Groups(*[Expr.constant(x.call, [], INT32)] * 3)
    keys, own = sorting.keys_of(dtype, x), shapes.iota(shapes.lengths_of(x)[0], INT32)
    order = sorting.argsort(keys) if x.rank == 1 else _argsort_rows(keys, own)
    is_start = own.equals(0) | _differ(keys, order, take_along(order, larger(own - 1, 0)))
    count = selection.count_as_length(is_start)

    # Until the last line these have the input's length, and only their first `count` elements matter.
    starts = selection.partition(is_start, own)
    length = shapes.lengths_of(own)[0].to(INT32)
    ends = where(own + 1 < indexing.count(is_start), take_along(starts, smaller(own + 1, length - 1)), length)
    first, counts = take_along(order, starts), ends - starts
    inverse = indexing.put_along(own, order, indexing.cumulative_sum(is_start.to(INT32)) - 1)
    if not ascending:
        leaders = take_along(first, inverse)
        is_leader = leaders.equals(own)
        first = selection.partition(is_leader, own)
        counts = take_along(counts, take_along(inverse, first))
        inverse = take_along(indexing.cumulative_sum(is_leader.to(INT32), exclusive=True), leaders)
    return Groups(shapes.along(first, 0, 0, count), inverse, shapes.along(counts, 0, 0, count))


def _pick(keys: Keys, positions: Expr) -> Keys:
    return keys.map(lambda x: shapes.gather(x, positions, 0))


def _differ(keys: Keys, these: Expr, those: Expr) -> Expr:
    """As in numpy, NaN elements are all one, but a row that holds NaN equals no other."""
    a, b = _pick(keys, these), _pick(keys, those)
    differ = ~a.values.equals(b.values)
    if a.late is not None and b.late is not None:
        differ = differ | (a.late ^ b.late if differ.rank == 1 else a.late | b.late)
    return differ if differ.rank == 1 else indexing.drop_axis(indexing.count(differ), 1) > 0


def _argsort_rows(keys: Keys, own: Expr) -> Expr:
    """In dictionary order."""
    if keys.values.shape[1] == 0:
        return own
    columns = indexing.positions(keys.values)

    def first_less(a: Keys, b: Keys) -> Expr:
        less = a.values < b.values
        if a.late is not None and b.late is not None:
            less = less | (b.late & ~a.late)
        return indexing.drop_axis(shapes.reduce(where(less, columns, indexing.MAX_ELEMENTS), "MIN", [1]), 1)

    def precedes(these: Sequence[Expr], those: Sequence[Expr]) -> Expr:
        a, b = _pick(keys, these[0]), _pick(keys, those[0])
        return sorting.pair_precedes([first_less(a, b), *these], [first_less(b, a), *those])

    return sorting.bitonic_sort([own], precedes)[0]
