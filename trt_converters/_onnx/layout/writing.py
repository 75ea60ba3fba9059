"""Writing a plan back into its graph. A value that still exists in its old layout keeps its name."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from ..structure import captured_by, read_by
from .facts import Names
from .plan import Order, Plan, Step, View, between, reads_only_shape


def write_plan(plan: Plan, graph: GraphProto, names: Names) -> None:
    outputs = [value.name for value in graph.output]
    read_before = {name for node in graph.node for name in read_by(node)}
    writer = _Writer(plan, graph, names, outputs)
    for step in plan.steps:
        writer.write(step)
    for name in outputs:
        writer.provide(name)

    read = {*outputs, *(name for node in writer.nodes for name in read_by(node))}
    replaced = read_before - read - {value.name for value in graph.input}
    nodes = [node for node in writer.nodes if node.op_type != "Constant" or node.output[0] not in replaced]
    del graph.node[:]
    graph.node.extend(nodes)
    _delete(graph.initializer, replaced)
    _delete(graph.value_info, replaced | writer.renamed - read)


def _delete(entries: Any, names: set[str]) -> None:
    if count := sum(entry.name in names for entry in entries):
        entries.sort(key=lambda entry: entry.name in names)  # in place: no weight is copied
        del entries[-count:]


class _Writer:
    def __init__(self, plan: Plan, graph: GraphProto, names: Names, outputs: list[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.renamed: set[str] = set(plan.dissolved)
        self._plan, self._graph, self._names = plan, graph, names
        self._outputs = set(outputs)
        self._written: dict[View, str] = {}
        self._provided: set[str] = set()
        self._spread: dict[tuple[View, Order], str] = {}
        aliases = [*plan.dissolved, *(name for name in outputs if name in plan.dissolved)]
        self._old_names = {plan.view(name): name for name in aliases if plan.view(name).order}

    def write(self, step: Step) -> None:
        plan, node = self._plan, step.node
        for name in captured_by(node):
            self.provide(name)
        if reads_only_shape(node) and self._write_shape(node):
            return
        wanted = dict(zip(step.operands, step.wants(step.layout), strict=True))
        for position, name in enumerate(node.input):
            if position in wanted:
                node.input[position] = self._operand(step, wanted[position], step.operands[position][1])
            elif name:
                node.input[position] = self._name_of(plan.view(name))
        if step.layout:
            self._renumber(step)
            for position, name in enumerate(node.output):
                if name and (order := step.stores(step.layout)):
                    node.output[position] = self._written[View(name, order)] = self._name_for(
                        View(name, order)
                    )
                    self.renamed.add(name)
        self.nodes.append(node)

    def provide(self, name: str) -> None:
        """Outputs and subgraphs read a value by its old name."""
        source = self._name_of(self._plan.view(name))
        if source != name and name not in self._provided:
            self._provided.add(name)
            self._add("Identity", [source], name)

    def _name_for(self, view: View) -> str:
        if not view.order:
            return view.root
        return self._old_names.get(view) or self._names.fresh(f"{view.root}_{''.join(map(str, view.order))}")

    def _name_of(self, view: View) -> str:
        stored = self._plan.stored(view.root)
        if view not in self._written and (view.order or stored):
            name = self._written[view] = self._name_for(view)
            if self._plan.is_foldable(view.root):
                self._add_constant(self._values(view), name)
            else:
                source = self._name_of(View(view.root, stored))
                self._add("Transpose", [source], name, perm=between(stored, view.order))
        return self._written.get(view, view.root)

    def _values(self, view: View) -> Any:
        tensor = self._plan.facts.constants[view.root]
        assert tensor is not None
        return numpy_helper.to_array(tensor).transpose(view.order or range(len(tensor.dims)))

    def _operand(self, step: Step, view: View, rank: int) -> str:
        """Broadcasting aligns trailing axes, so an operand of lower rank may need axes of length 1."""
        places = [place for place, axis in enumerate(step.layout) if axis >= len(step.layout) - rank]
        first = places[0] if places else len(step.layout)
        gaps = tuple(place - first for place in range(first, len(step.layout)) if place not in places)
        if not gaps:
            return self._name_of(view)
        if (view, gaps) not in self._spread:
            name = self._spread[view, gaps] = self._names.fresh(f"{view.root}_aligned")
            if self._plan.is_foldable(view.root):
                self._add_constant(np.expand_dims(self._values(view), gaps), name)
            elif self._plan.facts.opset < 13:
                self._add("Unsqueeze", [self._name_of(view)], name, axes=gaps)
            else:
                self._add("Unsqueeze", [self._name_of(view), self._integers(gaps, f"{name}_axes")], name)
        return self._spread[view, gaps]

    def _renumber(self, step: Step) -> None:
        node, layout, rule, facts = step.node, step.layout, step.rule, self._plan.facts
        assert rule is not None
        for key, axes in rule.axes.items():
            moved = [layout.index(axis % rule.rank) for axis in (axes if isinstance(axes, list) else [axes])]
            if isinstance(key, str):
                _delete(node.attribute, {key})
                node.attribute.append(
                    helper.make_attribute(key, moved if isinstance(axes, list) else moved[0])
                )
            else:
                node.input.extend([""] * (key + 1 - len(node.input)))
                like = facts.constants.get(node.input[key] or node.input[1])  # Slice's indices share a type
                dtype = helper.tensor_dtype_to_np_dtype(like.data_type) if like else np.int64
                node.input[key] = self._integers(moved, f"{node.output[0]}_axes", dtype)
        for position, rows in rule.per_axis.items():
            source, places = (
                node.input[position],
                [row * rule.rank + axis for row in range(rows) for axis in layout],
            )
            if (values := facts.integers(source)) is not None:
                node.input[position] = self._integers([values[at] for at in places], f"{source}_permuted")
            else:
                node.input[position] = self._gather(source, places, self._names.fresh(f"{source}_permuted"))

    def _write_shape(self, node: NodeProto) -> bool:
        """A shape can be read from any layout of its value."""
        root, order = self._plan.view(node.input[0])
        stored = self._plan.stored(root)
        if order == stored:
            return False
        span = {attribute.name: attribute.i for attribute in node.attribute}
        whole = self._add("Shape", [self._name_of(View(root, stored))], self._names.fresh(f"{root}_shape"))
        self._gather(whole, between(stored, order)[span.get("start") : span.get("end")], node.output[0])
        return True

    def _gather(self, source: str, places: Sequence[int], name: str) -> str:
        return self._add("Gather", [source, self._integers(places, f"{name}_places")], name)

    def _integers(self, values: Sequence[int], hint: str, dtype: Any = np.int64) -> str:
        return self._add_constant(np.array(values, dtype), self._names.fresh(hint))

    def _add_constant(self, array: Any, name: str) -> str:
        if name in self._outputs:  # TensorRT wants a node there
            return self._add("Identity", [self._add_constant(array, self._names.fresh(name))], name)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _add(self, op: str, inputs: Iterable[str], output: str, **attributes: Any) -> str:
        old = self._plan.dissolved.get(output)
        name = old.name if old is not None and op == "Transpose" else self._names.fresh(f"{output}/{op}")
        self.nodes.append(helper.make_node(op, list(inputs), [output], name, **attributes))
        return output
