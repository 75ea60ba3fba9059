"""The doctor command."""

import importlib
import importlib.metadata
from argparse import Namespace
from collections.abc import Callable
from typing import NamedTuple

from .._backend import is_rtx, trt
from .._cuda import device, nvrtc
from .._engine.build import build_engine
from .._errors import UnavailableError
from .._network import create_network
from .output import print_json, print_table


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str
    remedy: str = ""


def _check(name: str, probe: Callable[[], str], remedy: str = "") -> Check:
    try:
        return Check(name, True, probe())
    except Exception as error:  # a broken installation can raise anything
        return Check(name, False, " ".join(str(error).split()), remedy)


def _tensorrt() -> str:
    return f"{'TensorRT-RTX' if is_rtx() else 'TensorRT'} {trt.__version__}"


def _driver() -> str:
    try:
        version = device.call("cuDriverGetVersion")
    except (RuntimeError, OSError) as error:
        raise UnavailableError("libcuda cannot be loaded") from error
    return f"for CUDA {version // 1000}.{version % 1000 // 10}"


def _gpus() -> str:
    if problem := device.driver_problem():
        raise UnavailableError(problem)
    names = []
    for ordinal in range(device.call("cuDeviceGetCount")):
        name = device.call("cuDeviceGetName", 256, device.call("cuDeviceGet", ordinal))
        names.append(f"{name.partition(bytes(1))[0].decode()} ({device.get(ordinal).arch})")
    return ", ".join(names)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise UnavailableError("not installed") from None


def _pycuda() -> str:
    version = _version("pycuda")
    if not device.driver_problem():  # without a driver it cannot be imported, through no fault of its own
        device.pycuda()
    return version


def _importable(package: str) -> Callable[[], str]:
    return lambda: _version(package) and importlib.import_module(package).__version__


def _build() -> str:
    network = create_network()
    x = network.add_input("x", trt.float32, (8,))
    network.mark_output(network.add_unary(x, trt.UnaryOperation.NEG).get_output(0))
    build_engine(network, progress=False)
    return "a trial engine was built"


def examine(arguments: Namespace) -> int:
    found = [
        _check("TensorRT", _tensorrt, "pip install tensorrt-rtx"),
        _check("driver", _driver, "install NVIDIA's driver; in Docker, add --gpus all"),
        _check("GPU", _gpus),
        _check(
            "NVRTC",
            lambda: ".".join(map(str, nvrtc.version())),
            "pip install cuda-bindings nvidia-cuda-nvrtc",
        ),
        _check("pycuda", _pycuda, "pip install pycuda  (needs the CUDA toolkit and a C++ compiler)"),
        *(_check(name, _importable(name), f"pip install {name}") for name in ("onnx", "onnxruntime")),
    ]
    present = {check.name for check in found if check.ok}

    def ability(name: str, *needs: str, probe: Callable[[], str] = str) -> Check:
        if lacking := [need for need in needs if need not in present]:
            return Check(name, False, f"needs {' and '.join(lacking)}")
        return _check(name, probe)

    abilities = [
        ability("converters, rewrite, check", "TensorRT", "onnx"),
        ability("evaluate, --verify", "TensorRT", "onnx", "onnxruntime"),
        ability("build engines", "TensorRT", probe=_build),
        ability("run engines", "TensorRT", "GPU", "pycuda"),
        ability("compile kernels", "NVRTC"),
        ability("run kernels", "GPU", "NVRTC", "pycuda"),
        Check("plugins", False, "TensorRT-RTX has none", "pip install tensorrt")
        if "TensorRT" in present and is_rtx()
        else ability("plugins", "TensorRT", "GPU", "NVRTC"),
    ]
    if arguments.json:
        print_json(found=[x._asdict() for x in found], works=[x._asdict() for x in abilities])
    else:
        print_table([[x.name, x.detail if x.ok else f"missing: {x.detail}"] for x in found])
        print()
        print_table([[x.name, "yes" if x.ok else "no", x.detail] for x in abilities])
        if remedies := [[f"  {x.name}:", x.remedy] for x in (*found, *abilities) if x.remedy]:
            print("\nTo get what is missing:")
            print_table(remedies)
    return 0 if abilities[0].ok else 1
