"""Each workload's rate against size."""

import math
from collections.abc import Sequence
from pathlib import Path

from trt_converters._selftest.tasks import Row

from .options import size_name
from .workloads import CONTENDERS

_COLUMNS = 4


def draw(rows: Sequence[Row], path: Path) -> None:
    path.unlink(missing_ok=True)
    timed = sorted((x for x in rows if x["part"] == "speed" and "timing" in x), key=lambda x: x["size"])
    if not timed:
        return
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("There is no plot, since matplotlib is not installed.")
        return
    names = sorted({row["workload"] for row in timed})
    lines, legend = math.ceil(len(names) / _COLUMNS), {}
    figure = Figure((4 * _COLUMNS, 3 * lines), layout="constrained")
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, _COLUMNS, index, title=name, ylabel="GB/s", xscale="log")
        mine = [row for row in timed if row["workload"] == name]
        copies = {row["size"]: row["timing"]["copy_rate"] / 1e9 for row in mine}
        (legend["copy"],) = axes.plot(list(copies), list(copies.values()), "k_--")
        for colour, contender in enumerate(CONTENDERS):
            if rates := {x["size"]: x["timing"]["rate"] / 1e9 for x in mine if x["contender"] == contender}:
                (legend[contender],) = axes.plot(list(rates), list(rates.values()), f"C{colour}.-")
        axes.set_xticks(list(copies), map(size_name, copies))
        axes.minorticks_off()
    figure.legend(legend.values(), legend.keys(), loc="outside right upper")
    figure.savefig(path, dpi=110)
