"""Building a network for the checks, and running it: on the GPU, or in a dry run with `evaluate`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import trt_converters as tc
from trt_converters._backend import Network, trt
from trt_converters._dtypes import Array, edge_of, reinterpret
from trt_converters._log import listen
from trt_converters._plugins.draft import is_drafting

from . import machine as machines
from .cases import Case, as_tuple
from .compare import compare, verdict
from .machine import Buffer
from .tasks import Options, Row
from .timing import Call


def _for_this_gpu(config: Any) -> None:
    """By default TensorRT-RTX builds for the GPUs on its list, and this one may not be among them."""
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)


class Engine:
    def __init__(self, options: Options, network: Network, **profile: Any) -> None:
        configure = _for_this_gpu if options.found.get("engines", {}).get("for_this_gpu") else None
        self._machine, self._network = machines.get(options), network
        self._load(tc.build_engine(network, progress=False, configure=configure, **profile))

    def _load(self, serialized: bytes) -> None:
        self._runner = tc.Runner(serialized)
        self.stream: int = self._runner._stream.handle

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return self._runner.run(feeds)

    def launcher(self, buffers: Mapping[str, Buffer]) -> Call:
        """Queues one run on `stream`. Tensors that are not in `buffers` stay where `run` put them."""
        context = self._runner._context

        def launch() -> None:
            with listen() as log:
                placed = all(context.set_tensor_address(name, x.address) for name, x in buffers.items())
                if not (placed and context.execute_async_v3(self.stream)):
                    raise tc.ExecutionError(f"The engine did not run: {' '.join(log.errors)}")

        return launch


class EvaluatedEngine(Engine):
    """Built by the real builder, but its values come from the network, on the CPU."""

    def _load(self, serialized: bytes) -> None:
        self.stream = 0

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return tc.evaluate(self._network, feeds)

    def launcher(self, buffers: Mapping[str, Buffer]) -> Call:
        names = {self._network.get_input(index).name for index in range(self._network.num_inputs)}

        @functools.cache
        def launch() -> None:
            if buffers:
                for name, array in self.run({name: buffers[name].on_host() for name in names}).items():
                    buffers[name].on_host()[...] = reinterpret(array, edge_of(array.dtype))

        return launch


def load(options: Options, network: Network, **profile: Any) -> Engine:
    """`profile` is `build_engine`'s `shapes` and `shape_inputs`."""
    return (EvaluatedEngine if options.dry_run else Engine)(options, network, **profile)


@dataclass
class Trial:
    """A network under construction, with the values to feed it and to expect from it."""

    impl: str = "layers"
    network: Network = field(default_factory=tc.create_network)
    feeds: dict[str, Array] = field(default_factory=dict)
    shapes: dict[str, Any] = field(default_factory=dict)
    _checks: dict[str, Any] = field(default_factory=dict)

    def input(self, array: Array, dynamic: bool = False) -> Any:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        if not (dynamic and array.ndim):
            return tc.add_input(self.network, name, array.dtype, array.shape)
        self.shapes[name] = tuple(
            (length, *array.shape[1:]) for length in (1, len(array) + 1, 2 * len(array))
        )
        return tc.add_input(self.network, name, array.dtype, (-1, *array.shape[1:]))

    def expect(self, label: str, result: Any, expected: Array, check: Any = compare) -> None:
        name = f"y{len(self._checks)}"
        tc.mark_output(self.network, result, name)
        self._checks[name] = label, expected, check

    def add(self, case: Case) -> "Trial":
        tensors = {
            index: self.input(array, case.dynamic and index == 0) for index, array in case.inputs.items()
        }
        convert = getattr(tc, case.op)
        results = as_tuple(convert(self.network, *case.with_inputs(tensors), **case.options, impl=self.impl))
        for position, expected in enumerate(case.expected(self.impl == "layers")):
            if expected is not None:
                check = functools.partial(case.compare, position)
                self.expect(case.output_label(position), results[position], expected, check)
        return self

    def verify(self, options: Options) -> Row:
        if is_drafting():
            outputs = tc.evaluate(self.network, self.feeds)
        else:
            inputs = map(self.network.get_input, range(self.network.num_inputs))
            values = {x.name: (self.feeds[x.name].ravel().tolist(),) * 3 for x in inputs if x.is_shape_tensor}
            outputs = load(options, self.network, shapes=self.shapes, shape_inputs=values).run(self.feeds)
        return verdict(
            {label: check(outputs[name], expected) for name, (label, expected, check) in self._checks.items()}
        )
