"""The files of NVIDIA's wheels for CUDA 12.

Where those for CUDA 13 are installed too, as beside PyTorch 2.10, cuda-pathfinder prefers them whatever the
version of cuda-bindings, and a driver for CUDA 12 cannot load what NVRTC 13 compiles.
"""

import ctypes
from importlib.metadata import distributions
from pathlib import Path


def load_nvrtc() -> None:
    """cuda-bindings then takes the one that is already loaded."""
    for pattern in ("nvrtc-builtins64_12?.dll", "nvrtc64_120_0.dll", "libnvrtc.so.12"):
        if library := _find("nvidia-cuda-nvrtc-cu12", pattern):
            ctypes.CDLL(str(library))


def headers() -> Path | None:
    header = _find("nvidia-cuda-runtime-cu12", "cuda_fp16.h")
    return header.parent if header else None


def _find(package: str, pattern: str) -> Path | None:
    files = (file for wheel in distributions(name=package) for file in wheel.files or ())
    return next((Path(file.locate()) for file in files if file.match(pattern)), None)
