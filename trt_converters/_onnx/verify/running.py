"""Running a model on the CPU, by whichever means can."""

import copy
from pathlib import Path

import numpy as np
from onnx import ModelProto

from ..._dtypes import Array, edge_of, reinterpret
from ..._errors import EvaluationError
from ..._export.cpu_ops import open_session
from ..._export.evaluation import evaluate
from ..._plugins.describe import NAMESPACE, PLUGIN_NAME, reference_of
from ..files import load_external_data
from ..metadata import true_dtypes
from ..parse import parse
from ..structure import all_nodes
from ..tensors import dtype_of
from .inputs import Feeds, inputs_of, true_dtype


def has_kernels(model: ModelProto) -> bool:
    return any(entry.domain == NAMESPACE for entry in model.opset_import)


class CpuModel:
    """Both models run the same way where they can, so that the nodes which we left give the same bits.

    That is onnxruntime, or onnx.reference if there are `kernels`. Where onnxruntime lacks an op or a dtype,
    the original falls back on onnx.reference, and the rewritten model on TensorRT's own network.
    """

    def __init__(self, model: ModelProto, base_dir: Path, is_rewritten: bool, kernels: bool) -> None:
        self._model, self._base_dir = model, base_dir
        self._is_rewritten, self._kernels = is_rewritten, kernels
        self._session, self._refusal = None, ""
        edges = [dtype_of(x.type.tensor_type.elem_type) for x in (*inputs_of(model), *model.graph.output)]
        if not kernels and all(dtype is None or dtype.isbuiltin == 1 for dtype in edges):
            # On several threads, onnxruntime's ScatterND loses updates to one place.
            races = any(node.op_type == "ScatterND" for node in all_nodes(model.graph.node))
            try:
                self._session = open_session(model.SerializeToString(), base_dir, threads=int(races))
            except Exception as error:  # onnxruntime's exceptions share no narrower base
                self._refusal = f"\nonnxruntime said: {error}"

    def run(self, feeds: Feeds) -> Feeds:
        model, which = self._model, "rewritten" if self._is_rewritten else "original"
        recorded, names = true_dtypes(model), [value.name for value in model.graph.output]
        feeds = {x.name: feeds[x.name].astype(true_dtype(model, x), copy=False) for x in inputs_of(model)}
        stored = {
            name: reinterpret(x, edge_of(x.dtype)) if name in recorded else x for name, x in feeds.items()
        }
        try:
            if self._session is not None:
                results = self._session.run(names, stored)
            elif self._is_rewritten and not self._kernels:
                network = parse(model, self._base_dir)
                used = {network.get_input(index).name for index in range(network.num_inputs)}
                return evaluate(network, {name: x for name, x in feeds.items() if name in used})
            else:
                results = self._run_reference(names, stored)
        except Exception as error:
            raise EvaluationError(
                f"The {which} model does not run on the CPU: {error}{self._refusal}"
            ) from error
        outputs = dict(zip(names, map(np.asarray, results), strict=True))
        return {name: reinterpret(y, recorded.get(name, y.dtype)) for name, y in outputs.items()}

    def _run_reference(self, names: list[str], feeds: Feeds) -> list[Array]:
        from onnx.reference import ReferenceEvaluator, op_run  # slow to import

        def run_kernel(_: object, *inputs: Array, **attributes: object) -> tuple[Array, ...]:
            return tuple(reference_of(attributes)(*inputs))

        kernel = type(PLUGIN_NAME, (op_run.OpRun,), {"op_domain": NAMESPACE, "_run": run_kernel})
        model = copy.deepcopy(self._model)
        load_external_data(model, self._base_dir)
        with np.errstate(all="ignore"):
            return list(ReferenceEvaluator(model, new_ops=[kernel]).run(names, feeds))
