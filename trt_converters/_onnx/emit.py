"""The graphs of the new model, and the moves of a tensor between its edge and carrier types."""

import hashlib
import itertools
import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .._dtypes import INT32, UINT8, Array, carrier_of, edge_of, reinterpret
from .structure import all_nodes, needed_for, subgraphs
from .tensors import BYTES, Tensor, elem_type_of

# The doc string of each node that we write. Those are final, so a second rewrite passes over them.
MARK = "trt-converters"


class Store:
    """New names, and new initializers. Those go into the main graph, once for each content."""

    def __init__(self, source: ModelProto, graph: GraphProto) -> None:
        self.unused: list[NodeProto] = []  # nodes that TensorRT lacks and that no output needs
        self._graph = graph
        self._by_content: dict[Any, str] = {}
        self._tables: dict[Tensor, str] = {}
        names = [value.name for value in (*source.graph.input, *source.graph.initializer)]
        names += [name for node in all_nodes(source.graph.node) for name in (node.name, *node.output)]
        taken = (int(number) for number in re.findall(r"__tc(\d{1,18})", "\n".join(names)))
        self._numbers = itertools.count(max(taken, default=0) + 1)

    def fresh(self, stem: str) -> str:
        """A name that no other in the model starts with, once "/" is put after it."""
        return f"{stem.partition('__tc')[0][-120:]}__tc{next(self._numbers)}"

    def add_array(self, array: Array, stem: str = "constant") -> str:
        return self.add_tensor(numpy_helper.from_array(np.asarray(array)), stem)

    def add_tensor(self, tensor: TensorProto, stem: str = "constant") -> str:
        if tensor.HasField("raw_data"):
            return self._add_raw(tensor.data_type, tuple(tensor.dims), tensor.raw_data, stem)
        copy = self._graph.initializer.add()
        copy.CopyFrom(tensor)
        copy.name = self.fresh(stem)
        return copy.name

    def add_table(self, table: Tensor) -> str:
        """As int8, with 128 taken from uint8. There are never more than two copies of it here."""
        if table not in self._tables:
            raw = table.constant.tobytes()
            if table.dtype == UINT8:
                raw = raw.translate(bytes(byte ^ 128 for byte in range(256)))
            self._tables[table] = self._add_raw(TensorProto.INT8, table.shape, raw, table.name)
        return self._tables[table]

    def _add_raw(self, elem_type: int, shape: Any, raw: bytes, stem: str) -> str:
        key = (elem_type, shape, hashlib.sha256(raw).digest())
        if key not in self._by_content:
            self._by_content[key] = self.fresh(stem)
            self._graph.initializer.add(
                name=self._by_content[key], data_type=elem_type, dims=shape
            ).raw_data = raw
        return self._by_content[key]


class Body:
    """One graph of the new model, while it is written."""

    def __init__(self, store: Store, outer: "Body | None" = None) -> None:
        self.store = store
        self.is_nested = outer is not None
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, TensorProto] = {}  # the model's own, copied at the end if they are used
        self.types: dict[str, Any] = {}  # of outputs that ONNX cannot infer
        self._moved: ChainMap[Tensor, str] = ChainMap() if outer is None else outer._moved.new_child()
        self._made: set[str] = set()
        self._renames: dict[str, str] = {}

    def append(self, node: NodeProto) -> None:
        """Add a node of our own making."""
        node.doc_string = MARK
        self.nodes.append(node)
        self._made.update(node.output)

    def add(self, op_type: str, inputs: Sequence[str], stem: str, **attributes: Any) -> str:
        name = self.store.fresh(stem)
        self.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def edge(self, tensor: Tensor) -> str:
        """The name of a tensor in its edge type, which is what an untouched node reads."""
        if tensor.stored is None and tensor.is_constant:
            tensor.stored = self.literal(tensor)
            tensor.is_computed = False
        if tensor.stored is not None:
            return tensor.stored
        if tensor.items is not None:
            return self.add("SequenceConstruct", [self.edge(item) for item in tensor.items], tensor.name)
        if tensor not in self._moved:
            self._moved[tensor] = self.narrowed(tensor)
        return self._moved[tensor]

    def narrowed(self, tensor: Tensor) -> str:
        """The name of a new cast from a tensor's carrier to its own type."""
        return self._cast(self.carrier(tensor), tensor, tensor.elem_type)

    def _cast(self, name: str, tensor: Tensor, to: int) -> str:
        if tensor.dtype == UINT8:  # standard TensorRT casts uint8 only to and from floats
            name = self.add("Cast", [name], tensor.name, to=TensorProto.FLOAT)
        return self.add("Cast", [name], tensor.name, to=to)

    def literal(self, tensor: Tensor) -> str:
        """The name of a new initializer that holds a constant in its edge type."""
        return self.store.add_array(reinterpret(tensor.constant, edge_of(tensor.dtype)), tensor.name)

    def carrier(self, tensor: Tensor) -> str:
        """The name of a tensor in its carrier type, which is what our nodes read."""
        if tensor.dtype not in BYTES:
            return self.edge(tensor)
        if tensor.carried is not None:
            return tensor.carried
        if tensor.is_constant and tensor.is_small:
            return self.store.add_array(reinterpret(tensor.constant, carrier_of(tensor.dtype)), tensor.name)
        if tensor not in self._moved:
            if tensor.is_table:
                self._moved[tensor] = self.from_floats(self.table_as_floats(tensor), tensor)
            else:
                self._moved[tensor] = self._cast(self.edge(tensor), tensor, TensorProto.INT32)
        return self._moved[tensor]

    def table_as_floats(self, table: Tensor) -> str:
        """TensorRT takes a constant of bytes only as int8 before a dequantize layer. uint8 is 128 low."""
        inputs = [self.store.add_table(table), self.store.add_array(np.float32(1))]
        return self.add("DequantizeLinear", [*inputs, self.store.add_array(np.int8(0))], table.name)

    def from_floats(self, name: str, table: Tensor) -> str:
        """The carrier of values that were picked from `table_as_floats`."""
        name = self.add("Cast", [name], table.name, to=elem_type_of(INT32))
        if table.dtype == UINT8:
            name = self.add("Add", [name, self.store.add_array(np.int32(128))], table.name)
        return name

    def rename(self, name: str, wanted: str) -> bool:
        """Give an output of one of our nodes the name that the model had for it, if it is still free to."""
        if name in self._made and wanted not in self._made and name != wanted:
            self._renames.setdefault(name, wanted)
        return self._renames.get(name, name) == wanted

    def close(self, name: str, wanted: str) -> None:
        """Make `name` available as an output called `wanted`."""
        if not self.rename(name, wanted):
            self.append(helper.make_node("Identity", [name], [wanted], self.store.fresh(wanted)))

    def write(self, graph: GraphProto, outputs: Iterable[str]) -> set[str]:
        """Fill a graph with what the outputs need, and return the names that it reads."""
        wanted = set(outputs)
        sources = {name for name, new in self._renames.items() if new in wanted}
        nodes, read = needed_for(wanted | sources, self.nodes)
        for node in nodes:
            graph.node.add().CopyFrom(node)
        if self._renames:
            _apply_renames(graph, self._renames)
        for name, tensor in self.initializers.items():
            if name in read:
                copy = graph.initializer.add()
                copy.CopyFrom(tensor)
                copy.name = name
        graph.value_info.extend(
            helper.make_value_info(self._renames.get(name, name), type_proto)
            for name, type_proto in self.types.items()
            if name in read and name not in sources
        )
        return read


def _apply_renames(graph: GraphProto, renames: dict[str, str]) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            for index, name in enumerate(names):
                if name in renames:
                    names[index] = renames[name]
        for inner in subgraphs(node):
            _apply_renames(inner, renames)
