"""A minimum cut, by augmenting paths."""

from collections import defaultdict
from collections.abc import Hashable

SOURCE, SINK = "source", "sink"

# A pass is linear and pushes flow along many paths. The limit keeps the worst case linear too.
_MAX_PASSES = 32


class Flow:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)

    def connect(self, tail: Hashable, head: Hashable, capacity: int) -> None:
        """Charge `capacity` if `tail` ends up on the source's side and `head` does not."""
        self._room[tail][head] = self._room[tail].get(head, 0) + capacity
        self._room[head].setdefault(tail, 0)

    def source_side(self) -> set[Hashable] | None:
        """The smallest side of a minimum cut, or None if that takes too long to find."""
        for _ in range(_MAX_PASSES):
            seen: set[Hashable] = {SOURCE}
            pushed = [self._push(start, seen) for start, room in self._room[SOURCE].items() if room]
            if not any(pushed):
                return seen
        return None

    def _push(self, start: Hashable, seen: set[Hashable]) -> bool:
        """Breadth first, so that a short path leaves the rest of the graph to other starts."""
        if start in seen or start == SINK:
            return False
        room, queue = self._room, [start]
        parents: dict[Hashable, Hashable] = {start: SOURCE}
        seen.add(start)
        for vertex in queue:
            if room[vertex].get(SINK):
                path: list[tuple[Hashable, Hashable]] = [(vertex, SINK)]
                while path[-1][0] != SOURCE:
                    path.append((parents[path[-1][0]], path[-1][0]))
                amount = min(room[tail][head] for tail, head in path)
                for tail, head in path:
                    room[tail][head] -= amount
                    room[head][tail] += amount
                return True
            for head, capacity in room[vertex].items():
                if capacity and head not in seen:
                    seen.add(head)
                    parents[head] = vertex
                    queue.append(head)
        return False
