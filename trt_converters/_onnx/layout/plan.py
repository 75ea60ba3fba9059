"""A graph without its transposes: who wants each value in which order of axes, and how it is stored."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from onnx import GraphProto, NodeProto, TensorProto

from ..structure import captured_by, domain_of, in_order, read_by
from .facts import Facts
from .rules import Rule, rule_for

# Axis i of the result is axis order[i] of the value. The identity is (), whatever the rank.
Order: TypeAlias = tuple[int, ...]

_MAX_COPIED_ELEMENTS = 1 << 16  # a larger constant is permuted only if no second copy results
_TRANSPOSABLE = {
    getattr(TensorProto, name)
    for name in ("UNDEFINED", "FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT32", "INT64", "BOOL")
}
FORBIDDEN = 1 << 30  # the cost of a transpose that TensorRT refuses, or that would split a Q/DQ pair


def as_order(axes: Iterable[int]) -> Order:
    order = tuple(axes)
    return () if all(axis == place for place, axis in enumerate(order)) else order


@functools.lru_cache(maxsize=4096)
def compose(first: Order, then: Order) -> Order:
    return as_order(first[axis] for axis in then) if first and then else first or then


def between(source: Order, target: Order) -> Order:
    """The transpose that turns one order of a value into another."""
    return compose(tuple(sorted(range(len(source)), key=source.__getitem__)), target)


@functools.lru_cache(maxsize=4096)
def restrict(order: Order, kept: range | Order) -> Order:
    """The order that results for a value which has only some of the axes."""
    return as_order(kept.index(axis) for axis in order if axis in kept)


class View(NamedTuple):
    root: str  # a value that no Transpose produces
    order: Order = ()


@dataclass(eq=False)
class Step:
    node: NodeProto
    rule: Rule | None
    operands: dict[int, tuple[View, int]] = field(default_factory=dict)  # the rule's data, with their ranks
    layout: Order = ()

    def wants(self, layout: Order) -> list[View]:
        rank = self.rule.rank if self.rule else 0
        return [
            View(view.root, compose(view.order, restrict(layout, range(rank - own, rank))))
            for view, own in self.operands.values()
        ]

    def stores(self, layout: Order) -> Order:
        if self.rule is None or not self.rule.dropped:
            return layout
        return restrict(
            layout, tuple(axis for axis in range(self.rule.rank) if axis not in self.rule.dropped)
        )


def reads_only_shape(node: NodeProto) -> bool:
    return node.op_type == "Shape" and not domain_of(node.domain)


class Plan:
    def __init__(self, graph: GraphProto, facts: Facts) -> None:
        self.facts = facts
        self.steps: list[Step] = []
        self.dissolved: dict[str, NodeProto] = {}  # the transposes, by output
        self.producers: dict[str, Step] = {}
        self.wanted: dict[str, Counter[Order]] = defaultdict(Counter)
        self._views: dict[str, View] = {}
        if not any(node.op_type == "Transpose" for node in graph.node):
            return
        self._readers = Counter(name for node in graph.node for name in read_by(node))
        self._readers.update(value.name for value in graph.output)
        for node in in_order(graph.node, lambda _: True):
            if not self._dissolve(node):
                self._add(node)
        for value in graph.output:
            self._want([self.view(value.name)], 1)
        self._existing = set(self._views.values())

    def view(self, name: str) -> View:
        return self._views.get(name) or View(name)

    def stored(self, root: str) -> Order:
        step = self.producers.get(root)
        return step.stores(step.layout) if step else ()

    def is_foldable(self, root: str) -> bool:
        """Whether it is a constant that can be stored in another order."""
        tensor = self.facts.constants.get(root)
        if tensor is None or tensor.data_type not in (*_TRANSPOSABLE, TensorProto.INT8):
            return False
        is_own = root in self.facts.own
        return math.prod(tensor.dims) <= _MAX_COPIED_ELEMENTS or (is_own and self._readers[root] == 1)

    def price(self, view: View) -> int:
        """Of producing a view that is not the stored one."""
        if self.is_foldable(view.root):
            return 0
        if (self.facts.elem_types.get(view.root) or TensorProto.UNDEFINED) in _TRANSPOSABLE:
            return 1
        return 1 if view in self._existing and view.order else FORBIDDEN

    def cost(self, roots: Iterable[str]) -> int:
        return sum(
            self.price(View(root, order))
            for root in roots
            for order, count in self.wanted[root].items()
            if count and order != self.stored(root)
        )

    def count_transposes(self) -> int:
        return self.cost(list(self.wanted))

    def move(self, steps: Iterable[Step], layout: Order) -> None:
        for step in steps:
            self._want(step.wants(step.layout), -1)
            step.layout = layout
            self._want(step.wants(layout), 1)

    def _want(self, views: Iterable[View], change: int) -> None:
        for root, order in views:
            self.wanted[root][order] += change
            if not self.wanted[root][order]:
                del self.wanted[root][order]

    def _dissolve(self, node: NodeProto) -> bool:
        if node.op_type != "Transpose" or domain_of(node.domain) or len(node.input) != 1:
            return False
        source, ranks = node.input[0], self.facts.ranks
        rank, given = (
            ranks.get(source),
            next((list(x.ints) for x in node.attribute if x.name == "perm"), None),
        )
        if given is None and rank is None:
            return False
        perm = list(range(rank or 0))[::-1] if given is None else given
        if sorted(perm) != list(range(len(perm))) or rank not in (None, len(perm)):
            return False
        root, order = self.view(source)
        self._views[node.output[0]] = View(root, compose(order, as_order(perm)))
        self.dissolved[node.output[0]] = node
        ranks[source] = ranks[node.output[0]] = len(perm)
        return True

    def _add(self, node: NodeProto) -> None:
        step, ranks = Step(node, rule_for(node, self.facts)), self.facts.ranks
        self.steps.append(step)
        if step.rule is not None:
            for position in step.rule.data:
                step.operands[position] = self.view(node.input[position]), ranks[node.input[position]] or 0
            for name in filter(None, node.output):
                self.producers[name], ranks[name] = step, step.rule.rank - len(step.rule.dropped)
        if not reads_only_shape(node):
            self._want(map(self.view, filter(None, (*node.input, *captured_by(node)))), 1)
