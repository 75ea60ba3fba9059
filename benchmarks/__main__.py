"""The timings alone, with no time limit: `python -m benchmarks --out DIR`.

With a GPU: each kernel and layer lowering beside the copy rate and the peers, the host's time for a call,
and int8 MiniLM beside the float engine. With or without one: layers, fused kernels and build time.
"""

import math
import sys

from trt_converters._selftest.tasks import Part

from .suite import builds, command, minilm, speed, sweep
from .suite.options import count, parse, parser
from .suite.workloads import CONTENDERS


def main(arguments: list[str] | None = None) -> int:
    made = parser("python -m benchmarks", __doc__, math.inf)
    made.add_argument("--tune", action="store_true", help="first sweep the kernels, and store the winners")
    made.add_argument("--repeats", type=count, default=1, help="keep the best of this many builds")
    made.set_defaults(download=True)
    options = parse(made, arguments)
    parts = [
        *(sweep.parts(options, share=10) if options.tune else []),
        Part("speed", speed.tasks(options, CONTENDERS), share=20),
        Part("launch", speed.launch_tasks(options)),
        Part("minilm", minilm.tasks(options), share=2),
        Part("builds", builds.tasks(options.repeats), share=10),
    ]
    failed, _ = command.run(options, parts)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
