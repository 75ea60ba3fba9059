"""The results as a Markdown table."""

import math
from typing import Any

Row = dict[str, Any]

_COLUMNS = ("model", "stock", "ours", "gap", "network's gap", "onnxruntime's own", "engine / file")
_COLUMNS += ("rewrite", "build", "commit")


def is_built(row: Row, route: str) -> bool:
    return "kernels" in row.get(route, {})


def is_right(row: Row) -> bool:
    """The network's gap counts wherever the network could be evaluated."""
    ours = row.get("ours", {})
    gaps = ours.get("gap", math.inf), ours.get("network_gap", 0)
    return is_built(row, "ours") and all(gap <= row["make"]["tolerance"] for gap in gaps)


def _outcome(row: Row, route: str) -> str:
    if route not in row:
        return "not run"
    if is_built(row, route):
        return f"{row[route]['kernels']} kernels"
    error = row[route]["error"]
    return "aborts" if error.startswith("exit") else "stalls" if error.startswith("stopped") else "refused"


def _gap(row: Row, route: str, key: str) -> str:
    if (gap := row.get(route, {}).get(key)) is None:
        return ""
    return (
        f"{gap:.2g}" if key == "own_gap" or gap <= row["make"]["tolerance"] else f"**{gap:.2g}, too large**"
    )


def _line(name: str, row: Row) -> str:
    ours, stock = row.get("ours", {}), _outcome(row, "stock")
    if is_built(row, "stock"):
        stock += (
            f", {row['stock']['build_seconds']:.1f} s, gap {_gap(row, 'stock', 'network_gap') or 'not taken'}"
        )
    return _cells(
        f"`{name}`: {row['title']}",
        stock,
        _outcome(row, "ours"),
        *(_gap(row, "ours", key) for key in ("gap", "network_gap", "own_gap")),
        f"{ours['engine_bytes'] / 1e6:.0f} / {ours['model_bytes'] / 1e6:.0f} MB"
        if "engine_bytes" in ours
        else "",
        *(f"{ours[key]:.1f} s" if key in ours else "" for key in ("rewrite_seconds", "build_seconds")),
        row["commit"],
    )


def _cells(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(rows: dict[str, Row]) -> str:
    rows = dict(sorted(rows.items()))
    stock, ours = (sum(is_built(row, route) for row in rows.values()) for route in ("stock", "ours"))
    right = sum(map(is_right, rows.values()))
    lines = [_cells(*_COLUMNS), _cells(*["---"] * len(_COLUMNS)), *map(_line, rows, rows.values()), ""]
    lines.append(
        f"Of {len(rows)} models, stock TensorRT builds {stock}. "
        f"With trt-converters {ours} build, and {right} are within their tolerance."
    )
    notes = [f"- `{name}`: {note}" for name, row in rows.items() if (note := row["make"].get("note"))]
    return "\n".join([*lines, "", *notes] if notes else lines)
