"""Everything that needs a GPU, offline, within eight minutes: `python -m benchmarks.gpu --out DIR`.

The most valuable results come first. A task that cannot run, crashes or hangs is recorded with the reason,
and the rest go on. `--dry-run` rehearses it on the CPU.
"""

import sys

from trt_converters._selftest import assumptions, engine_checks, kernel_checks, model_checks
from trt_converters._selftest.tasks import Part

from .suite import command, libraries, minilm, sanitizer, speed, sweep
from .suite.options import Options, parse, parser

SECONDS = 450  # leaves half a minute to start, and to write the report


def parts(options: Options) -> list[Part]:
    on_cpu = options.dry_run
    return [
        Part("kernels", kernel_checks.tasks(on_cpu) + speed.huge_tasks(options), share=8, parallel=True),
        Part("libraries", libraries.tasks(options), share=4, parallel=True),
        Part("assumptions", assumptions.tasks(on_cpu), share=4, parallel=True),
        Part("models", model_checks.tasks(on_cpu), share=4, parallel=True),
        Part("engines", engine_checks.tasks("layers", on_cpu), share=16, parallel=True),
        *sweep.parts(options, share=22),  # before `speed`, which then times the winners
        Part("speed", speed.tasks(options, ["kernel", "torch", "cupy"]), share=10),
        Part("launch", speed.launch_tasks(options), share=2),
        Part("speed", speed.tasks(options, ["torch.compile"]), share=24),
        Part("sanitizer", sanitizer.tasks(options), share=6, parallel=True),
        Part("plugins", engine_checks.tasks("kernel", on_cpu), share=8, parallel=True),
        Part("minilm", minilm.tasks(options), share=6),
        Part("speed", speed.tasks(options, ["layers"]), share=6),
    ]


def main(arguments: list[str] | None = None) -> int:
    options = parse(parser("python -m benchmarks.gpu", __doc__, SECONDS), arguments)
    failed, has_gpu = command.run(options, parts(options))
    return int(failed or not (has_gpu or options.dry_run))


if __name__ == "__main__":
    sys.exit(main())
