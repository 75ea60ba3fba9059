"""Deciding what becomes of each node: it stays, or one of the remedies takes its place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from onnx import TensorProto, numpy_helper

from .._dtypes import FLOAT32, FLOAT64, INT8
from .._errors import ConversionError, Error, ModelError
from . import functions, probe, scratch
from .constants import narrow
from .emit import MARK
from .expansion import Graph
from .folding import can_fold, fold
from .graphs import CONTROL_FLOW, rewrite_control_flow, visit_graph
from .inference import infer
from .nodes import Node
from .opsets import NeedsOpset, flattens_first, upgrade
from .placing import bind, keep
from .probe import lacks_dtype
from .registry import Rule, rules_for
from .report import Finding, Report
from .scope import Scope
from .structure import called_by
from .tensors import MISSING, Tensor

Remedy = Callable[[], Sequence[Any]]

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype", "softmax_precision", "stash_type")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")  # on constants too, they tell TensorRT to use int8
_MAX_EXPANSIONS = 24


class Lowering:
    def __init__(self, keep_calls: bool) -> None:
        self.report = Report()
        self.fatal: list[Finding] = []  # the unfixed findings that no TensorRT could build
        self.certain: list[Finding] = []  # those that parsing the whole model cannot clear
        self.stuck: list[Finding] = []  # nodes that cannot be spelled in the new opset
        self.narrowed: dict[str, None] = {}
        self._keep_calls = keep_calls
        self._expanding: list[Node] = []

    def visit(self, node: Node, scope: Scope) -> None:
        try:
            self._dispatch(node, scope)
        except (Error, NeedsOpset, MemoryError):
            raise
        except Exception as error:  # from attributes that make no sense, or from a user's converter
            if self._expanding:
                raise
            raise ModelError(f"{node} cannot be rewritten: {type(error).__name__}: {error}") from error

    def _dispatch(self, node: Node, scope: Scope) -> None:
        if called_by(node.proto) in node.settings.functions:
            self._visit_call(node, scope)
        elif node.op_type == "Constant" and not node.domain:
            (value,) = node.outputs
            if value.stored == value.name:  # else it becomes an initializer when it is read
                scope.body.nodes.append(node.proto)
        elif flattens_first(node):
            x, graph = node.inputs[0], Graph(self.visit, node, scope)
            rows = graph.op(node.op_type, graph.Flatten(x, axis=node.attributes["axis"]), axis=-1)
            bind(node, [graph.Reshape(rows, graph.Shape(x))], scope.body)
        else:
            try:
                upgrade(node, node.settings.opset)
            except ConversionError as error:
                self.stuck.append(Finding(node.name, node.op_type, str(error), fixed=False))
            if node.op_type in CONTROL_FLOW and not node.domain:
                self._visit_control_flow(node, scope)
            else:
                self._visit_op(node, scope)

    def _visit_call(self, node: Node, scope: Scope) -> None:
        """A call stays a call unless something in its body has to change."""
        before = len(self.report.findings), len(scope.body.store.unused)
        function = node.settings.functions[called_by(node.proto)]
        results = functions.inline(function, node, scope, self.visit, node.is_derived)
        tensors = [tensor for tensor in (*node.inputs, *results) if tensor is not None]
        reason = functions.misreading(function, node)
        if any(tensor.narrowed or tensor.dtype in MISSING for tensor in tensors):
            reason = "TensorRT cannot pass these arguments to a function"
        is_unchanged = (len(self.report.findings), len(scope.body.store.unused)) == before
        if self._keep_calls and is_unchanged and reason is None:
            for tensor, result in zip(node.outputs, results, strict=True):
                if tensor is not None and result is not None:
                    tensor.copy_type(result)
            keep(node, scope)
            return
        if self._keep_calls and is_unchanged and reason:
            self.report.findings.append(Finding(node.name, node.op_type, reason, fixed=True))
        bind(node, results, scope.body)

    def _visit_control_flow(self, node: Node, scope: Scope) -> None:
        if node.op_type == "If" and node.is_derived and node.inputs[0].is_constant:
            branch = node.attributes["then_branch" if node.constant(0).all() else "else_branch"]
            inner = replace(scope.inner(), prefix=scope.body.store.fresh(node.name) + "/")
            bind(node, visit_graph(branch, inner, self.visit), scope.body)
            return
        mended = rewrite_control_flow(node, scope, self.visit)
        if reason := lacks_dtype(node) or mended:
            self._note(node, reason)

    def _visit_op(self, node: Node, scope: Scope) -> None:
        is_narrowed = self._infer(node)
        outputs = [tensor for tensor in node.outputs if tensor is not None]
        if node.proto.doc_string == MARK:
            keep(node, scope)
            return
        if node.is_derived and node.op_type not in _QUANTIZERS and all(t.is_constant for t in outputs):
            return

        reason = failure = None
        for why, remedy in self._remedies(node, scope):
            reason = reason or why
            if remedy is None:
                continue
            try:
                bind(node, self._apply(node, remedy), scope.body)
            except ConversionError as error:
                failure = failure or error
            else:
                self._note(node, why)
                return
        if reason is not None:
            self._give_up(node, reason if failure is None else f"{reason}; not mended because {failure}")
        elif is_narrowed:
            self._note(node, "TensorRT has no float64, so this computes in float32")
        keep(node, scope)

    def _infer(self, node: Node) -> bool:
        """Returns whether the node has float64 that becomes float32."""
        asks_for_float64 = not node.settings.kernels and not node.domain and _narrow_attributes(node)
        infer(node)
        is_narrowed = asks_for_float64 or any(tensor.narrowed for tensor in node.tensors)
        for tensor in filter(None, node.outputs):
            if tensor.elem_type == TensorProto.DOUBLE and not node.settings.kernels:
                tensor.elem_type = TensorProto.FLOAT
                is_narrowed = tensor.narrowed = True
            elif tensor.elem_type == TensorProto.FLOAT:
                tensor.narrowed = asks_for_float64 or (is_narrowed and node.op_type != "Cast")
        origin = (self._expanding or [node])[0]
        types = [tensor.elem_type for tensor in node.tensors]
        loses_digits = types == [TensorProto.DOUBLE, TensorProto.FLOAT]
        if is_narrowed or (loses_digits and not origin.op_type.startswith("Cast")):
            self.narrowed[origin.name] = None
        return is_narrowed

    def _remedies(self, node: Node, scope: Scope) -> Iterator[tuple[str, Remedy | None]]:
        """Each thing that is wrong with the node, with each way to mend it, the best first."""
        rules = rules_for(node)
        for rule in rules:
            if reason := rule.reason(node):
                if rule.is_builtin and lacks_dtype(node) and node.op_type not in _QUANTIZERS:
                    yield from _folding(node, reason)
                yield reason, self._remedy_of(rule, node, scope)

        has_builtin = any(rule.is_builtin for rule in rules)
        reason = (None if has_builtin or probe.is_unknown(node) else lacks_dtype(node)) or probe.refusal(node)
        if reason is None:
            return
        yield reason, None
        inputs = [tensor for tensor in node.inputs if tensor is not None]
        could_fold = any(tensor.is_computed for tensor in inputs) and not lacks_dtype(node)
        if could_fold and probe.refusal(node, fold_inputs=True) is None:
            literal = [t.constant if t is not None and t.is_computed else t for t in node.inputs]
            yield reason, lambda: Graph(self.visit, node, scope).again(*literal)
        yield from _folding(node, reason)
        if not probe.is_unknown(node) and any(t.elem_type == TensorProto.DOUBLE for t in inputs):
            yield reason, lambda: self._in_float32(node, scope)
        if functions.has_body(node):
            yield reason, lambda: Graph(self.visit, node, scope).body_of(node)

    def _in_float32(self, node: Node, scope: Scope) -> Sequence[Any]:
        """Where float64 is kept, for an op that has no kernel."""

        def is_double(tensor: Tensor | None) -> bool:
            return tensor is not None and tensor.elem_type == TensorProto.DOUBLE

        graph = Graph(self.visit, node, scope)
        results = graph.again(*(graph.cast(x, FLOAT32) if is_double(x) else x for x in node.inputs))
        return [
            graph.cast(y, FLOAT64) if is_double(t) else y for t, y in zip(node.outputs, results, strict=True)
        ]

    def _remedy_of(self, rule: Rule, node: Node, scope: Scope) -> Remedy:
        if rule.expands:
            return lambda: rule.call(Graph(self.visit, node, scope), node, node.inputs)
        return lambda: scratch.convert(rule, node, scope.body)

    def _apply(self, node: Node, remedy: Remedy) -> Sequence[Any]:
        if len(self._expanding) >= _MAX_EXPANSIONS:
            raise ModelError(f"{self._expanding[0]} expands more than {_MAX_EXPANSIONS} levels deep.")
        for tensor in node.inputs:
            if tensor is not None and not tensor.elem_type and tensor.items is None:
                raise ConversionError(
                    f'"{tensor.name}" is not a tensor of known dtype; declare it in value_info'
                )
        self._expanding.append(node)
        try:
            return remedy()
        finally:
            self._expanding.pop()

    def _note(self, node: Node, reason: str) -> None:
        if not node.is_derived:
            self.report.findings.append(Finding(node.name, node.op_type, reason, fixed=True))

    def _give_up(self, node: Node, reason: str) -> None:
        if node.is_derived:
            raise ConversionError(f"it needs {node.op_type}: {reason}")
        finding = Finding(node.name, node.op_type, reason, fixed=False)
        self.report.findings.append(finding)
        is_unknown = probe.is_unknown(node) and not probe.names_a_plugin(node)
        if is_unknown or any(t.dtype in MISSING and t.dtype != INT8 for t in node.tensors):
            self.fatal.append(finding)
        elif lacks_dtype(node) or probe.needs_builder(node) or not probe.refusal(node):
            self.certain.append(finding)


def _folding(node: Node, reason: str) -> Iterator[tuple[str, Remedy]]:
    """Offer to compute a node of constants now, unless that makes the file larger."""

    def compute() -> Sequence[Any]:
        arrays = fold(node)
        if arrays is None:
            raise ConversionError("its constant value cannot be computed")
        return arrays

    def size_of(tensors: list[Any]) -> int:
        return sum(tensor.size * tensor.dtype.itemsize for tensor in tensors if tensor is not None)

    outputs = [tensor for tensor in node.outputs if tensor is not None]
    is_sized = all(tensor.size is not None and tensor.dtype is not None for tensor in node.tensors)
    if all(tensor.is_constant for tensor in outputs):
        yield reason, lambda: [None if tensor is None else tensor.constant for tensor in node.outputs]
    elif can_fold(node) and is_sized and size_of(outputs) <= size_of(node.inputs):
        yield reason, compute


def _narrow_attributes(node: Node) -> bool:
    changes: dict[str, Any] = {}
    for attribute in node.proto.attribute:
        if attribute.name in _DTYPE_ATTRIBUTES and attribute.i == TensorProto.DOUBLE:
            changes[attribute.name] = TensorProto.FLOAT
        elif attribute.t.data_type == TensorProto.DOUBLE:
            changes[attribute.name] = numpy_helper.from_array(narrow(node.attributes[attribute.name]))
    if changes:
        node.edit(**changes)
    return bool(changes)
