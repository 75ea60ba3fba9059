"""The plot: each workload's rate against size or, without GPU figures, build time against layers."""

import math
from collections.abc import Sequence
from typing import Any

from .libraries import require
from .tasks import Options, Row, Skip
from .workloads import CONTENDERS, GB, KB, MB, size_name

FILE = "plot.png"
_COLUMNS = 4


def draw(options: Options, rows: Sequence[Row]) -> Row:
    timed = [row for row in rows if row["part"] == "speed" and "timing" in row]
    built = [row for row in rows if row["part"] == "builds" and "build_seconds" in row]
    if not timed and not built:
        raise Skip("nothing was timed, so there is no plot")
    figure = require("matplotlib.figure").Figure(layout="constrained")
    if timed:
        _rates(figure, timed)
        figure.suptitle(options.found["gpu"]["device"])
    else:
        _builds(figure, built)
        figure.suptitle(f"Building engines on the CPU: {options.found['host'].get('cpu')}")
    figure.savefig(options.out / FILE, dpi=110)
    return {}


def _rates(figure: Any, rows: Sequence[Row]) -> None:
    names = list(dict.fromkeys(row["workload"] for row in rows))
    columns, lines = min(len(names), _COLUMNS), math.ceil(len(names) / _COLUMNS)
    figure.set_size_inches(4 * columns + 1.5, 3 * lines + 0.5)
    legend = {}
    for index, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, columns, index, title=name, ylabel="GB/s", xscale="log")
        mine = sorted((row for row in rows if row["workload"] == name), key=lambda row: row["size"])
        copies = {row["size"]: row["timing"]["copy_rate"] / 1e9 for row in mine}
        (legend["copy"],) = axes.plot(list(copies), list(copies.values()), "k_--")
        for colour, contender in enumerate(CONTENDERS):
            rates = {
                row["size"]: row["timing"]["rate"] / 1e9 for row in mine if row["contender"] == contender
            }
            if rates:
                (legend[contender],) = axes.plot(list(rates), list(rates.values()), f"C{colour}.-")
        ticks = [KB, 32 * KB, MB, 32 * MB, GB]
        axes.set_xticks(ticks, map(size_name, ticks))
        axes.set_ylim(bottom=0)
        axes.minorticks_off()
    figure.legend(legend.values(), legend.keys(), loc="outside right upper")


def _builds(figure: Any, rows: Sequence[Row]) -> None:
    figure.set_size_inches(9, 6)
    axes = figure.add_subplot(xlabel="layers", ylabel="seconds to build", xscale="log", yscale="log")
    for index, dtype in enumerate(dict.fromkeys(row["dtype"] for row in rows)):
        points = [(row["layers"], row["build_seconds"]) for row in rows if row["dtype"] == dtype]
        axes.scatter(*zip(*points, strict=True), s=16, label=dtype, marker="o^"[index >= 10])
    slowest = max(rows, key=lambda row: row["build_seconds"])
    axes.annotate(f"{slowest['name']} ", (slowest["layers"], slowest["build_seconds"]), ha="right")
    figure.legend(loc="outside right center")
