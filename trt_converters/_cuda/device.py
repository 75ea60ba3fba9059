"""Whether there is a GPU to run on."""

import functools
import importlib


@functools.cache
def driver_problem() -> str | None:
    """Why the CUDA driver offers no GPU, or None if it does."""
    try:
        driver = importlib.import_module("cuda.bindings.driver")
        (status,) = driver.cuInit(0)
    except ImportError as error:
        return f"cuda-bindings cannot be imported ({error}); run `pip install cuda-bindings`"
    except (RuntimeError, OSError):
        return "no NVIDIA driver is installed (libcuda cannot be loaded)"
    if status:
        return f"the NVIDIA driver offers no GPU (cuInit returned {status.name})"
    return None


@functools.cache
def unavailable_reason() -> str | None:
    """Why engines cannot run here, or None when a GPU and pycuda are usable."""
    # The driver comes first: pycuda's init() crashes on NVIDIA's stub library.
    if problem := driver_problem():
        return problem
    try:
        importlib.import_module("pycuda.driver")
    except ImportError as error:
        return f"pycuda cannot be imported ({error}); run `pip install pycuda`"
    return None
