"""Whether the TensorRT in use can run engines on a GPU, and what to do if not."""

from ._backend import gpu_problem, is_rtx, load_tensorrt, trt
from ._driver import Gpu, gpus

_OLDEST = 75  # Turing, for TensorRT 10.5 and later and for TensorRT-RTX
_CARDS = {70: "V100", 87: "Jetson Orin", 90: "H100, H200", 100: "B200", 103: "B300", 110: "Jetson Thor"}


def rtx_capabilities() -> list[int]:
    """The compute capabilities that the installed TensorRT-RTX builds for and loads on."""
    return sorted(int(name[2:]) for name in trt.ComputeCapability.__members__ if name.startswith("SM"))


def unsupported_target(capability: int) -> str | None:
    """Sentences with the remedy, if engines cannot be built for this compute capability (90 for sm_90)."""
    card = f"sm_{capability} ({_CARDS[capability]})" if capability in _CARDS else f"sm_{capability}"
    return _unsupported(card, capability)


def unsupported_gpu(ordinal: int = 0) -> str | None:
    """Sentences with the remedy, if this GPU is there and cannot load engines of the TensorRT in use."""
    present: list[Gpu] = gpus()
    if not 0 <= ordinal < len(present):
        return None
    gpu = present[ordinal]
    if problem := _unsupported(f"the {gpu}", gpu.capability):
        return problem
    if problem := gpu_problem(load_tensorrt().__name__):
        return f"Engines cannot run on the {gpu}, since {problem}."
    return None


def _unsupported(card: str, capability: int) -> str | None:
    if capability < _OLDEST:
        return f"Neither TensorRT 10.8 and later nor TensorRT-RTX supports {card}. They need sm_75 or newer."
    if not is_rtx() or capability in rtx_capabilities():
        return None
    supported = ", ".join(f"sm_{each}" for each in rtx_capabilities())
    source = "which comes with JetPack" if capability in (87, 110) else "from `pip install tensorrt`"
    return (
        f"TensorRT-RTX does not support {card}, only {supported}. Build on that GPU with standard TensorRT, "
        f"{source}; or give the output of `trt-converters rewrite` to any TensorRT tool there."
    )
