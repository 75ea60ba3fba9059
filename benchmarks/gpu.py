"""Everything that needs a GPU, offline, within eight minutes: `python -m benchmarks.gpu --out DIR`.

The most valuable results come first. A task that cannot run, crashes or hangs is recorded with the reason,
and the rest go on. `--dry-run` rehearses it on the CPU.
"""

import sys

from .suite import command, engine_checks, kernel_checks, library_checks, minilm, speed
from .suite.tasks import Options, Part
from .suite.workloads import GB, MB, SWEEP

SECONDS = 450  # leaves half a minute to start, and to write the report


def parts(options: Options) -> list[Part]:
    small = [size for size in SWEEP[::2] if size < 256 * MB]
    return [
        Part("kernels", kernel_checks.tasks(options), share=8, parallel=True),
        Part("engines", engine_checks.tasks("layers"), share=20, parallel=True),
        Part("speed", speed.tasks(options, [256 * MB], ["kernel", "torch", "cupy"]), share=8),
        Part("launch", library_checks.launch_tasks(), share=3),
        Part("libraries", library_checks.tasks(), share=3),
        Part("speed", speed.tasks(options, [256 * MB], ["torch.compile"]), share=10),
        Part("plugins", engine_checks.tasks("kernel"), share=10, parallel=True),
        Part("minilm", minilm.speed_tasks(options), share=8),
        Part("speed", speed.tasks(options, [256 * MB], ["layers"]), share=8),
        Part("speed", speed.tasks(options, [GB], ["kernel", "torch", "cupy", "torch.compile"]), share=8),
        *speed.tuning_parts(options, share=3),
        Part("speed", speed.tasks(options, small, ["kernel", "torch", "cupy"]), share=3),
        Part("speed", speed.tasks(options, [GB], ["layers"]), share=1),
        Part("speed", speed.tasks(options, small, ["layers", "torch.compile"]), share=1),
    ]


def main(arguments: list[str] | None = None) -> int:
    options = command.parse(command.parser("python -m benchmarks.gpu", __doc__, SECONDS), arguments)
    report = command.run(options, parts(options))
    return int(report.failed or not report.found("gpu"))


if __name__ == "__main__":
    sys.exit(main())
