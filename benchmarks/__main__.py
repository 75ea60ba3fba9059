"""The benchmarks, with a table, JSON and a plot: `python -m benchmarks --out DIR`.

With a GPU: each kernel and layer lowering beside the copy rate and the peers, the host's time for a launch,
and int8 MiniLM beside the float engine. With or without one: layers, fused kernels and build time.
"""

import math
import sys

from .suite import builds, command, library_checks, minilm, speed
from .suite.tasks import Options, Part
from .suite.workloads import CONTENDERS, SWEEP, parse_size


def parts(options: Options, sizes: list[int], tune: bool, repeats: int) -> list[Part]:
    return [
        Part("speed", speed.tasks(options, sizes, CONTENDERS), share=20),
        Part("launch", library_checks.launch_tasks()),
        Part("minilm", minilm.speed_tasks(options), share=2),
        *(speed.tuning_parts(options, share=2) if tune else []),
        Part("models", minilm.build_tasks(repeats), share=2),
        Part("builds", builds.tasks(repeats), share=10),
    ]


def main(arguments: list[str] | None = None) -> int:
    parser = command.parser("python -m benchmarks", __doc__, math.inf)
    parser.add_argument("--sizes", type=parse_size, nargs="+", default=SWEEP, help="such as 4KB 256MB")
    parser.add_argument("--tune", action="store_true", help="also sweep block size and unrolling")
    parser.add_argument("--repeats", type=command.count, default=1, help="keep the best of this many builds")
    options, given = command.parse(parser, arguments), parser.parse_args(arguments)
    options.download = True
    return int(command.run(options, parts(options, given.sizes, given.tune, given.repeats)).failed)


if __name__ == "__main__":
    sys.exit(main())
