"""Compare kernels without a GPU, by the machine instructions that a thread runs for each byte it writes.

    python -m benchmarks.instructions [--arch sm_90]

The count follows one path through the disassembly: the shortest of those that make the most 128-bit accesses
outside loops, with each outermost loop that only computes indices taken once. That is the path of
aligned packs away from the array's end. It says nothing of time, nor of how often other paths run.
"""

import argparse
import functools
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from trt_converters._cuda import nvrtc, tracing
from trt_converters._cuda.emulator import Cpu
from trt_converters._cuda.plans import elementwise, pad
from trt_converters._cuda.program import Plan, Spec
from trt_converters._cuda.tuning import observed, tuned
from trt_converters._dtypes import FLOAT16, FLOAT32, INT32, INT64, UINT8, UINT64

PADS = {
    "float32 64x64 by 1": (Spec((16384, 64, 64), FLOAT32), [0, 1, 1]),
    "float16 7x7 by 1": (Spec((2**19, 7, 7), FLOAT16), [0, 1, 1]),
    "uint8 1080x1920x3 by 4": (Spec((16, 1080, 1920, 3), UINT8), [0, 4, 4, 0]),
    "float32 480000 by 200": (Spec((64, 480000), FLOAT32), [0, 200]),
}


def disassembler() -> Path | None:
    folders = find_spec("nvidia").submodule_search_locations
    return next((path for folder in folders for path in Path(folder).glob("*/bin/nvdisasm")), None)


def path_length(code: str) -> int:
    """`code` is one kernel's listing."""
    lines, labels = [], {}
    for label, line in re.findall(r"^([.$][\w$]+):$|/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", code, re.MULTILINE):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(line)
    jumps = ((at, re.search(r"\b(?:BRA|CALL)\b.*`\((.*)\)", line)) for at, line in enumerate(lines))
    targets = {at: labels[found[1]] for at, found in jumps if found}
    loops = [range(target, at + 1) for at, target in targets.items() if target <= at]
    index_loops = {
        loop[0]
        for loop in loops
        if sum(loop[0] in other for other in loops) == 1 and not any("G.E" in lines[at] for at in loop)
    }
    best = {len(lines): (-1, 0, 0)}  # from each line on: wide accesses, index loops, minus the instructions
    for at in reversed(range(len(lines))):
        line, target, is_call = lines[at], targets.get(at, 0), "CALL" in lines[at]
        is_final = re.search(r"\b(EXIT|RET)\b", line)
        onward = [(0, 0, 0)] if is_final else [best[target]] if target > at and not is_call else []
        if not onward or line.startswith("@") or re.search(r"BRA \S*P\d", line):
            onward.append(best[at + 1])
        is_wide = bool(re.search(r"\b(LDG|STG)\S*\.128", line)) and not any(at in loop for loop in loops)
        wide, looped, count = max(onward)
        best[at] = (
            wide + is_wide,
            looped + (at in index_loops),
            count - 1 + (best[target][2] if is_call else 0),
        )
    return -best[0][2]


@functools.cache
def _listing(path: Path) -> dict[str, str]:
    text = subprocess.check_output([disassembler(), "-c", "-ndf", path], text=True)
    _, *parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def per_byte(plan: Plan, arch: str) -> float:
    (launch,) = plan.launches
    code = _listing(nvrtc.compile_program(plan.program, arch)[0])[launch.entry]
    return path_length(code) * launch.grid[0] * launch.block[0] / sum(x.nbytes for x in plan.outputs)


def _murmur(x):
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        x = (x ^ x >> 33) * factor
    return x ^ x >> 33


def rows(arch: str) -> Iterator[tuple[str, str, float]]:
    gpu, shape = Cpu(multiprocessors=132, arch=arch), (2**26,)
    for op, dtype in [
        ("bitwise_and", INT32),
        ("divide", INT64),
        ("floor_divide", INT64),
        ("remainder", INT64),
    ]:
        yield f"{op} {dtype}", "default", per_byte(elementwise.plan(op, dtype, dtype, [shape] * 2, gpu), arch)
    yield (
        "hash chain uint64",
        "default",
        per_byte(tracing.trace(_murmur, [UINT64]).formula.plan("", [shape], gpu), arch),
    )
    for name, (x, widths) in PADS.items():
        for mode in ("constant", "reflect"):
            plan = functools.partial(pad.plan, x, Spec(None, x.dtype), [(n, n, 0) for n in widths], mode, gpu)
            with observed() as choices:
                plan()
            default = choices[0].tuning
            # Rows this short put nearly every pack of `list`, and every warp of `runs`, on another path.
            skipped = {"list", "runs"} if choices[0].family != "pad_long_rows" else set()
            for variant in dict.fromkeys(
                x.variant for x in choices[0].candidates if x.variant not in skipped
            ):
                with tuned(**default._replace(variant=variant)._asdict()):
                    label = variant + " (default)" * (variant == default.variant)
                    yield f"pad {mode} {name}", label, per_byte(plan(), arch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arch", default="sm_90")
    arch = parser.parse_args().arch
    if disassembler() is None:
        sys.exit("This needs nvdisasm. Run `pip install nvidia-cuda-nvdisasm`.")
    print("| work | kernel | instructions per byte |\n| --- | --- | --- |")
    for work, kernel, count in rows(arch):
        print(f"| {work} | {kernel} | {count:.1f} |")


if __name__ == "__main__":
    main()
