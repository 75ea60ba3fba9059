"""Making a model of some of another's nodes."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from onnx import ModelProto, ValueInfoProto, helper

from ..._onnx.structure import read_by
from ..profiles import Bounds
from .tensors import Inner


class Piece(NamedTuple):
    model: ModelProto
    profiles: list[Bounds]
    nodes: list[int]  # by their places in the whole model


class Cutter:
    """A tensor whose producer is left out becomes an input. Where it cannot, the producer comes along."""

    def __init__(self, model: ModelProto, profiles: Sequence[Bounds], tensors: Mapping[str, Inner]) -> None:
        self._model, self._profiles, self._tensors = model, profiles, tensors
        self._nodes = list(model.graph.node)
        self._reads = [read_by(node) for node in self._nodes]
        self._producers = {name: at for at, node in enumerate(self._nodes) for name in node.output if name}
        self._used = {name for names in self._reads for name in names} | {x.name for x in model.graph.output}

    def piece(self, chosen: Collection[int], loosely: bool) -> Piece | None:
        """None if it would have no output.

        A length that depends on data is often part of the cause, so all that leads to it comes along.
        `loosely` bridges such a path with fewer nodes, or cuts it at a guessed length.
        """
        kept, pending = set(chosen), list(chosen)
        bridges: dict[str, str] = {}
        cuts: dict[str, None] = {}
        while pending:
            for name in self._reads[pending.pop()]:
                if (producer := self._producers.get(name)) is None or producer in kept:
                    continue
                tensor = self._tensors.get(name)
                if tensor is None or not tensor.can_be_input or (tensor.is_guessed and not loosely):
                    kept.add(producer)
                    pending.append(producer)
                elif tensor.is_guessed and (source := self._earlier_twin(name, chosen)):
                    bridges[name] = source
                else:
                    cuts[name] = None
        order = sorted(kept)
        bridges = {name: source for name, source in bridges.items() if self._producers[name] not in kept}
        return self._assemble(order, [name for name in cuts if self._producers[name] not in kept], bridges)

    def _earlier_twin(self, name: str, chosen: Collection[int]) -> str | None:
        """The nearest tensor of a chosen node that this one is computed from, and is like in type."""
        tensor, frontier, seen = self._tensors[name], [name], {name}
        for current in frontier:
            other, producer = self._tensors.get(current), self._producers.get(current)
            if other is None or producer is None or not other.is_guessed:
                continue
            if producer in chosen and (other.elem_type, other.shape) == (tensor.elem_type, tensor.shape):
                return current
            frontier += [x for x in self._reads[producer] if x not in seen]
            seen.update(self._reads[producer])
        return None

    def _assemble(self, order: list[int], cuts: list[str], bridges: dict[str, str]) -> Piece | None:
        whole = self._model
        read = {name for at in order for name in self._reads[at]} | set(bridges.values())
        declared = {value.name: value for value in whole.graph.output}
        written = [name for at in order for name in self._nodes[at].output if name in self._used]
        outputs = [
            declared.get(name) or self._declare(name)
            for name in written
            if name in declared or (name not in read and name in self._tensors)
        ]
        if not outputs:
            return None
        model = ModelProto(
            ir_version=whole.ir_version, opset_import=whole.opset_import, functions=whole.functions
        )
        graph = model.graph
        graph.name = "reduced"
        for at in order:
            graph.node.append(self._nodes[at])
            graph.node.extend(
                helper.make_node("Identity", [source], [name])
                for name, source in bridges.items()
                if self._producers[source] == at
            )
        inputs = [value for value in whole.graph.input if value.name in read]
        graph.input.extend([*inputs, *(self._declare(name, name_axes=True) for name in cuts)])
        graph.initializer.extend(tensor for tensor in whole.graph.initializer if tensor.name in read)
        graph.output.extend(outputs)
        profiles = [self._bounds(index, read, cuts) for index in range(len(self._profiles))]
        return Piece(model, profiles, order)

    def _declare(self, name: str, name_axes: bool = False) -> ValueInfoProto:
        """Axes with the same ranges get the same name, since they were probably known to be equal."""
        tensor = self._tensors[name]

        def label(axis: int) -> str | None:
            lengths = (str(shape[axis]) for bounds in tensor.ranges for shape in bounds)
            return "_".join(["length", *lengths]) if name_axes else None

        shape = [label(axis) if length < 0 else length for axis, length in enumerate(tensor.shape)]
        return helper.make_tensor_value_info(name, tensor.elem_type, shape)

    def _bounds(self, index: int, read: set[str], cuts: list[str]) -> Bounds:
        whole = self._profiles[index]
        shapes = {name: x for name, x in whole.shapes.items() if name in read}
        shapes |= {
            name: self._tensors[name].ranges[index] for name in cuts if -1 in self._tensors[name].shape
        }
        return Bounds(shapes, {name: x for name, x in whole.shape_inputs.items() if name in read})
