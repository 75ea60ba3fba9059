"""The compile-kernels command."""

from argparse import Namespace

from tqdm import tqdm

from .._cuda import device
from .._cuda.precompile import compile_kernels
from .._errors import Error, UnavailableError
from .output import count


def compile_all(arguments: Namespace) -> int:
    arch = arguments.arch
    if arch is None:
        if problem := device.driver_problem():
            raise UnavailableError(f"Give an architecture, such as --arch sm_90, since {problem}.")
        arch = device.get().arch

    with tqdm(desc=f"Compiling for {arch}", unit="program", leave=False, disable=None, delay=1) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        paths = compile_kernels(arch, arguments.out, advance, arguments.only)
    if not paths:
        raise Error("--only matches no program. Their names are like elementwise_add_u32.")
    print(f"{count(len(paths), 'program')} for {arch} are in {paths[0].parent}.")
    return 0
