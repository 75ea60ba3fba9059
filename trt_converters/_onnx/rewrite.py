"""`rewrite`: a model that TensorRT's own parser takes, and that computes the same."""

import warnings
from collections.abc import Iterator

from onnx import ModelProto, NodeProto, TensorProto, helper

from .._backend import MAX_RANK
from .._dtypes import edge_of
from .._errors import ModelError
from .._plugins.draft import drafting
from . import rules  # noqa: F401  (registers the rules)
from .emit import Body, Store
from .graphs import define_input, retyped, visit_graph, write_graph
from .layout import optimize_layout
from .lowering import Lowering
from .metadata import record_dtypes
from .nodes import Settings
from .opsets import OLDEST, NeedsOpset
from .parse import BaseDir, ParseError, parse
from .report import Finding, Report, list_findings, quote_some
from .scope import Scope
from .structure import all_nodes, called_by, check_limits, domain_of, functions_of, name_of, opsets_of
from .tensors import BYTES, MISSING, Tensor


def rewrite(
    model: ModelProto, *, layout: bool = True, kernels: bool = False, base_dir: BaseDir = None
) -> ModelProto:
    """Return a model in which each node that TensorRT would refuse or get wrong is replaced.

    The argument is left as it was. Inputs and outputs keep their names and shapes; those of a dtype that
    TensorRT lacks change to its edge type, and the true dtypes are recorded in the metadata.

    Args:
        layout: also move and cancel transposes.
        kernels: use CUDA plugins where they pay, and for true float64. Only standard TensorRT builds
            the result. Otherwise float64 becomes float32, with a warning.
        base_dir: the model's folder, if its external data was not loaded. Weights that need no change
            are not read, and the result refers to the same files.

    Raises:
        ModelError: the model is malformed, or has ops that TensorRT lacks and nothing converts. A node that
            only some TensorRT refuses is left as it is, with a warning.
    """
    rewritten, report = rewrite_with_report(model, layout=layout, kernels=kernels, base_dir=base_dir)
    if report.narrowed:
        warnings.warn(f"float64 became float32 in {quote_some(report.narrowed)}.", stacklevel=2)
    if report.unfixed:
        warnings.warn(f"The installed TensorRT still refuses:\n{list_findings(report.unfixed)}", stacklevel=2)
    return rewritten


def rewrite_with_report(
    model: ModelProto, *, layout: bool = True, kernels: bool = False, base_dir: BaseDir = None
) -> tuple[ModelProto, Report]:
    rewritten, lowering = lower(model, kernels, base_dir)
    if lowering.fatal:
        raise ModelError(f"The model cannot be rewritten for TensorRT:\n{list_findings(lowering.fatal)}")
    report = lowering.report
    if len(report.unfixed) > len(lowering.certain):
        confirm(rewritten, lowering, base_dir)
    if layout:
        report.transposes_removed = optimize_layout(rewritten)
    return rewritten, report


def confirm(rewritten: ModelProto, lowering: Lowering, base_dir: BaseDir) -> None:
    """Let the parser judge the whole result: it knows more of a node's surroundings than a probe does."""
    report = lowering.report
    try:
        parse(rewritten, base_dir)
    except ParseError as error:
        if not report.unfixed:
            report.findings += [Finding(*refusal, fixed=False) for refusal in error.refusals]
    else:
        certain = set(lowering.certain)
        report.findings = [finding for finding in report.findings if finding.fixed or finding in certain]


def lower(model: ModelProto, kernels: bool, base_dir: BaseDir) -> tuple[ModelProto, Lowering]:
    if not isinstance(model, ModelProto):
        raise TypeError(
            f"Expected an onnx.ModelProto, not {type(model).__name__}. Read files with onnx.load."
        )
    if not model.graph.output:
        raise ModelError("The model has no graph, or its graph has no outputs.")
    check_limits(model)
    source = opsets_of(model).get("", OLDEST)
    settings = Settings(base_dir, kernels, max(source, OLDEST), functions_of(model))
    while True:
        try:
            with drafting(kernels):  # any TensorRT can write a plugin node
                rewritten, lowering = _lower_once(model, settings, source)
            break
        except NeedsOpset as needed:
            settings.opset = needed.opset

    report = lowering.report
    report.narrowed, report.opsets = list(lowering.narrowed), (source, settings.opset)
    if settings.opset != source and not report.edges and not any(found.fixed for found in report.findings):
        report.opsets = (source, source)
        rewritten = ModelProto()
        rewritten.CopyFrom(model)
    else:
        for stuck in lowering.stuck:
            reason = f"other nodes need opset {settings.opset}, but {stuck.reason}"
            lowering.fatal.append(Finding(stuck.node, stuck.op_type, reason, fixed=False))
            report.findings.append(lowering.fatal[-1])
    return rewritten, lowering


def _lower_once(model: ModelProto, settings: Settings, source_opset: int) -> tuple[ModelProto, Lowering]:
    rewritten = ModelProto()
    for field, value in model.ListFields():
        if field.name == "metadata_props" or field.name == "configuration":
            getattr(rewritten, field.name).extend(value)
        elif field.message_type is None:
            setattr(rewritten, field.name, value)
    lowering = Lowering(keep_calls=settings.opset == source_opset)
    old, new = model.graph, rewritten.graph
    body = Body(Store(model, new))
    scope = Scope(settings, body, {"": source_opset, **opsets_of(model)})

    initialized = {tensor.name for tensor in old.initializer}
    edges = {value.name: define_input(value, scope) for value in old.input if value.name not in initialized}
    for tensor in edges.values():
        tensor.is_input = True
        if tensor.dtype in BYTES:
            body.carrier(tensor)  # here, not in the subgraph that first needs it
    for value, tensor in zip(old.output, visit_graph(old, scope, lowering.visit, is_main=True), strict=True):
        if value.name not in edges:
            body.close(_output_name(tensor, body), value.name)
        edges[value.name] = tensor
        new.output.append(retyped(value, value.name, tensor))
    read = write_graph(old, new, scope)

    for index in reversed(range(len(new.initializer))):
        if new.initializer[index].name not in read:
            del new.initializer[index]
    kept = {tensor.name for tensor in new.initializer}
    for value in old.input:
        if value.name in kept or value.name not in initialized:
            new.input.append(retyped(value, value.name, scope[value.name]))
    lowering.report.findings += _unused(body.store.unused, edges)
    for finding in _impossible(edges):
        lowering.fatal.append(finding)
        lowering.report.findings.append(finding)
    _record_edges(rewritten, edges, lowering.report)
    _write_imports(model, rewritten, settings.opset)
    return rewritten, lowering


def _output_name(tensor: Tensor, body: Body) -> str:
    if tensor.is_constant and tensor.dtype in BYTES and not tensor.is_computed:
        return body.narrowed(tensor)
    return body.edge(tensor)


def _unused(nodes: list[NodeProto], edges: dict[str, Tensor]) -> Iterator[Finding]:
    """TensorRT refuses these although nothing reads them."""
    for node in nodes:
        reason = f"TensorRT has no {node.op_type}, and no output needs this node"
        yield Finding(name_of(node), node.op_type, reason, fixed=True)
    for name, tensor in edges.items():
        if not tensor.consumers and tensor.producer is None and tensor.dtype in MISSING - BYTES:
            yield _of_edge(name, tensor, f"TensorRT has no {tensor.dtype}", fixed=True)


def _impossible(edges: dict[str, Tensor]) -> Iterator[Finding]:
    """The parser refuses these without naming them."""
    for name, tensor in edges.items():
        if (tensor.rank or 0) > MAX_RANK:
            yield _of_edge(
                name, tensor, f"it has rank {tensor.rank}, and TensorRT stops at {MAX_RANK}", False
            )
        elif tensor.elem_type == TensorProto.STRING:
            yield _of_edge(name, tensor, "TensorRT has no strings", fixed=False)


def _of_edge(name: str, tensor: Tensor, reason: str, fixed: bool) -> Finding:
    return Finding(name, "input" if tensor.is_input else "output", reason, fixed)


def _record_edges(rewritten: ModelProto, edges: dict[str, Tensor], report: Report) -> None:
    dtypes = {name: t.dtype for name, t in edges.items() if t.elem_type and edge_of(t.dtype) != t.dtype}
    record_dtypes(rewritten, dtypes)
    report.edges = {name: (dtype.name, edge_of(dtype).name) for name, dtype in dtypes.items()}
    report.edges.update((name, ("float64", "float32")) for name, tensor in edges.items() if tensor.narrowed)


def _write_imports(model: ModelProto, rewritten: ModelProto, opset: int) -> None:
    """Keep the functions that are still called, and declare every domain in use."""
    functions, pending = functions_of(model), list(all_nodes(rewritten.graph.node))
    called, domains = set(), set()
    while pending:
        node = pending.pop()
        domains.add(domain_of(node.domain))
        if (key := called_by(node)) in functions and key not in called:
            called.add(key)
            pending += all_nodes(functions[key].node)
    rewritten.functions.extend(function for key, function in functions.items() if key in called)

    versions = {domain: version for owner in model.functions for domain, version in opsets_of(owner).items()}
    imports = {**opsets_of(model), "": opset}
    imports.update({domain: versions.get(domain, 1) for domain in sorted(domains - set(imports))})
    rewritten.opset_import.extend(helper.make_opsetid(*entry) for entry in imports.items())
    if opset != opsets_of(model).get("") or rewritten.ir_version < 4:
        needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
        rewritten.ir_version = max(rewritten.ir_version, needed)
