"""Where a graph needs barriers, so that the builder does not stall.

When a fused kernel holds a reduction, the builder walks each of its expressions as a tree, visiting a reused
value once for each use. The time triples with each `where(x < c, x, x - c)`, whether that comes before the
reduction, after it or beside it. So no reduction may share a kernel with a large tree.
"""

import enum
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

LARGEST_TREE = 50_000  # nodes; TensorRT-RTX 1.7 takes about 2 µs for each


class Fusion(enum.Enum):
    ELEMENTWISE = enum.auto()  # and data movement: it fuses with its neighbours
    REDUCTION = enum.auto()
    OWN_KERNEL = enum.auto()  # as a convolution or a barrier


class Step(NamedTuple):
    """A layer or an ONNX node. Constants are left out, as steps and as inputs."""

    fusion: Fusion
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


class Edge(NamedTuple):
    reader: int  # the position of a step
    value: Hashable


def edges_to_cut(steps: Sequence[Step]) -> list[Edge]:
    """The edges between a reduction and a group of elementwise steps that holds a large tree.

    The steps must be in topological order.
    """
    sources = _fusible_sources(steps)
    groups = _elementwise_groups(steps, sources)

    def is_cut(source: int, reader: int) -> bool:
        """An edge that leaves or enters a group has a reduction at its other end."""
        return groups[source] != groups[reader] and (groups[source] in deep or groups[reader] in deep)

    deep: set[int] = set()
    tree_sizes: list[int] = []
    for reader, step in enumerate(steps):
        size = 1 + sum(tree_sizes[source] for source, _ in sources[reader] if not is_cut(source, reader))
        tree_sizes.append(min(size, LARGEST_TREE + 1))
        if size > LARGEST_TREE and step.fusion is Fusion.ELEMENTWISE:
            deep.add(groups[reader])
    edges = (
        Edge(reader, value)
        for reader, found in enumerate(sources)
        for source, value in found
        if is_cut(source, reader)
    )
    return list(dict.fromkeys(edges))


def _fusible_sources(steps: Sequence[Step]) -> list[list[tuple[int, Hashable]]]:
    """For each step, the producers that may share its kernel, with the values that it reads from them.

    Two steps cannot share one if another kernel must run between them, as around a residual connection.
    """
    producers = {value: position for position, step in enumerate(steps) for value in step.outputs}
    sources = [[(producers[x], x) for x in step.inputs if x in producers] for step in steps]
    kernels = [position for position, step in enumerate(steps) if step.fusion is Fusion.OWN_KERNEL]
    bits = defaultdict(int, {position: 1 << number for number, position in enumerate(kernels)})

    before, after = [0] * len(steps), [0] * len(steps)  # sets of kernels, each with the step itself
    for reader in range(len(steps)):
        before[reader] = after[reader] = bits[reader]
        for source, _ in sources[reader]:
            before[reader] |= before[source]
    for reader in reversed(range(len(steps))):
        for source, _ in sources[reader]:
            after[source] |= after[reader]
    return [
        [(source, value) for source, value in found if not after[source] & before[reader]]
        for reader, found in enumerate(sources)
    ]


def _elementwise_groups(steps: Sequence[Step], sources: list[list[tuple[int, Hashable]]]) -> list[int]:
    """A label for each step. Connected elementwise steps share one."""
    parents = list(range(len(steps)))

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for reader, found in enumerate(sources):
        for source, _ in found:
            if steps[source].fusion is steps[reader].fusion is Fusion.ELEMENTWISE:
                parents[root(reader)] = root(source)
    return [root(position) for position in range(len(steps))]


def fusion_of_product(left: Sequence[int | None] | None, right: Sequence[int | None] | None) -> Fusion:
    """A matrix product with one row or one column becomes a reduction. None stands for unknown."""
    if left is None or right is None or min(len(left), len(right)) < 2:
        return Fusion.REDUCTION
    rows = left[:-1] if all(length == 1 for length in right[:-2]) else left[-2:-1]
    is_matrix = any((length or 0) > 1 for length in rows) and (right[-1] or 0) > 1
    return Fusion.OWN_KERNEL if is_matrix else Fusion.REDUCTION
