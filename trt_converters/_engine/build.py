"""Building a network into a serialised engine."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from .. import _edges
from .._backend import Network, is_rtx, trt
from .._errors import BuildError
from .._log import Messages, listen, shared_logger
from .monitors import record_errors, watch_progress
from .profiles import Ranges, plan_profile


def build_engine(
    network: Network,
    shapes: Ranges | None = None,
    shape_inputs: Ranges | None = None,
    *,
    progress: bool | None = None,
    configure: Callable[[Any], object] | None = None,
) -> bytes:
    """Build `network` and return the serialised engine.

    `shapes` gives each dynamic input `(min, opt, max)` or one shape. `shape_inputs` does the same for the
    values of inputs that set a shape. `progress=None` shows a bar on a terminal once a build has taken two
    seconds. `configure` is called with the IBuilderConfig just before the build. Raises BuildError, with
    TensorRT's own message.

    >>> import trt_converters as tc
    >>> network = tc.create_network()
    >>> x = tc.add_input(network, "x", "int32", (-1, 4))
    >>> _ = tc.mark_output(network, tc.bitwise_not(network, x), "y")
    >>> engine = tc.build_engine(network, {"x": ((1, 4), (8, 4), (64, 4))})
    """
    with listen() as messages:
        return _build(network, shapes, shape_inputs, progress, configure, messages)


def fused_kernels(
    network: Network, shapes: Ranges | None = None, shape_inputs: Ranges | None = None
) -> list[str]:
    """Build `network`, and return the builder's description of each kernel in the engine."""
    if network.builder.logger is not shared_logger():
        raise BuildError("Kernels are read from the log, so the network must come from create_network().")

    def log_kernels(config: Any) -> None:
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED

    with listen(verbose=True) as messages:
        _build(network, shapes, shape_inputs, False, log_kernels, messages)
    return [line for message in messages.others for line in message.splitlines() if "LayerType:" in line]


def _build(
    network: Network,
    shapes: Ranges | None,
    shape_inputs: Ranges | None,
    progress: bool | None,
    configure: Callable[[Any], object] | None,
    messages: Messages,
) -> bytes:
    if not isinstance(network, trt.INetworkDefinition):
        raise BuildError(f"Expected an INetworkDefinition, got {type(network).__name__}.")
    if network.num_outputs == 0:
        raise BuildError("The network has no outputs. Mark one with mark_output().")
    builder = network.builder
    with contextlib.ExitStack() as stack:
        ours = builder.logger is shared_logger()
        errors = messages.errors if ours else stack.enter_context(record_errors(network))
        config = builder.create_builder_config()
        plan_profile(network, shapes, shape_inputs).add_to(builder, config)
        _edges.stamp(network)
        stack.enter_context(watch_progress(config, progress))
        if configure is not None:
            configure(config)
        engine = builder.build_serialized_network(network, config)
    if engine is None:
        cause = _summarize(errors or messages.errors) or "See its builder's error recorder."
        raise BuildError(f"TensorRT could not build the engine:\n{cause}")
    return bytes(engine)


def _summarize(errors: list[str]) -> str:
    """Each error once, without the C++ function that met it and the source lines."""
    if is_rtx():  # it logs this whenever there is no driver, although it builds without one
        errors = [error for error in errors if "cudaError 35" not in error] or errors
    trimmed = (re.sub(r"^I\w+::\w+: |\s+In \S+ at /\S+?:\d+", "", error) for error in errors)
    return "\n".join(dict.fromkeys(trimmed))
