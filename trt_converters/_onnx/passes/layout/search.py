"""Choosing the nodes that change layout."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from .cut import SINK, SOURCE, Flow
from .plan import FORBIDDEN, Order, Plan, Step, View, between

_MAX_CANDIDATES = 6


def improve(plan: Plan) -> None:
    for region in _regions(plan):
        roots = {view.root for step in region for view in step.wants(())}
        roots.update(y for step in region for y in step.node.outputs if y)
        layouts = _candidates(plan, region)
        lowest, best = plan.cost(roots) if layouts else 0, None
        for layout in layouts:
            steps = _cheapest_part(plan, region, layout)
            plan.move(steps, layout)
            if (cost := plan.cost(roots)) < lowest:  # the cut only estimates some rare cases
                lowest, best = cost, (steps, layout)
            plan.move(steps, ())
        if best is not None:
            plan.move(*best)


def _regions(plan: Plan) -> Iterator[list[Step]]:
    """Groups of nodes that share values of full rank, and so had better share a layout."""
    sharing: dict[View, list[Step]] = defaultdict(list)
    touched: dict[Step, list[View]] = {}
    for step in plan.steps:
        if step.use is not None and step.use.rank > 1:
            views = [view for view, rank in step.operands.values() if rank == step.use.rank]
            views += [] if step.use.dropped else [View(y) for y in step.node.outputs if y]
            touched[step] = [view for view in views if not plan.is_foldable(view.root)]
            for view in touched[step]:
                sharing[view].append(step)
    seen = set()
    for first in touched:
        if first not in seen:
            seen.add(first)
            region = [first]
            for step in region:
                for other in (other for view in touched[step] for other in sharing.pop(view, ())):
                    if other not in seen:
                        seen.add(other)
                        region.append(other)
            yield region


def _candidates(plan: Plan, region: list[Step]) -> list[Order]:
    """The layouts in which an input of the region exists, or an output is wanted."""
    votes: Counter[Order] = Counter()
    for step in region:
        use = step.use
        assert use is not None
        for view, rank in step.operands.values():
            if rank == use.rank and not plan.is_foldable(view.root):
                votes[between(view.order, plan.stored(view.root))] += 1
        kept = [axis for axis in range(use.rank) if axis not in use.dropped]
        for order in (order for y in step.node.outputs for order in plan.wanted[y] if order):
            moved = dict(zip(kept, (kept[axis] for axis in order), strict=True))
            votes[tuple(moved.get(axis, axis) for axis in range(use.rank))] += 1
    del votes[()]
    return [layout for layout, _ in votes.most_common(_MAX_CANDIDATES)]


def _cheapest_part(plan: Plan, region: list[Step], layout: Order) -> list[Step]:
    """The steps to move to `layout`. In the cut, they are the source's side."""
    if_staying: dict[View, list[Step]] = defaultdict(list)
    if_moving: dict[View, list[Step]] = defaultdict(list)
    for step in region:
        for old, new in zip(step.wants(()), step.wants(layout), strict=True):
            if old != new:
                if_staying[old].append(step)
                if_moving[new].append(step)
    results = [View(y, order) for step in region for y in step.node.outputs for order in plan.wanted[y]]

    flow, members = Flow(), set(region)
    for view in dict.fromkeys([*if_staying, *if_moving, *results]):
        producer, price = plan.producers.get(view.root), plan.price(view)
        has_now = plan.stored(view.root) == view.order
        has_later = producer.stores(layout) == view.order if producer and producer in members else has_now
        if not price or (has_now and has_later):
            continue
        # The view costs a transpose if someone wants it and its producer does not store it so.
        lacks_later, lacks_now = producer if has_now else SOURCE, producer if has_later else SINK
        if plan.wanted[view.root][view.order] > len(if_staying[view]):  # wanted whatever we choose
            if has_now or has_later:
                flow.connect(lacks_later, lacks_now, price)
            continue
        if if_staying[view]:
            flow.connect(lacks_later, (view, "staying"), price)
            for step in if_staying[view]:
                flow.connect((view, "staying"), step, FORBIDDEN)
        if if_moving[view]:
            flow.connect((view, "moving"), lacks_now, price)
            for step in if_moving[view]:
                flow.connect(step, (view, "moving"), FORBIDDEN)
    side = flow.source_side()
    return [step for step in region if side is None or step in side]
