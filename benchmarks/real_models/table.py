"""The results as a Markdown table."""

from typing import Any

Row = dict[str, Any]

_COLUMNS = ("model", "what it is", "stock", "ours", "gap", "onnxruntime's own", "rewrite", "build", "commit")


def is_built(row: Row, route: str) -> bool:
    return "kernels" in row.get(route, {})


def is_right(row: Row) -> bool:
    return is_built(row, "ours") and row["ours"].get("gap", float("inf")) <= row["make"]["tolerance"]


def _outcome(row: Row, route: str) -> str:
    if route not in row:
        return "not run"
    if is_built(row, route):
        return f"{row[route]['kernels']} kernels"
    error = row[route]["error"]
    return "aborts" if error.startswith("exit") else "stalls" if error.startswith("stopped") else "refused"


def _line(name: str, row: Row) -> str:
    ours = row.get("ours", {})
    gap, own_gap = (f"{ours[key]:.2g}" if key in ours else "" for key in ("gap", "own_gap"))
    if is_built(row, "ours") and not is_right(row):
        gap = f"{gap}, too large" if gap else "not compared"
    seconds = [f"{ours[key]:.1f} s" if key in ours else "" for key in ("rewrite_seconds", "build_seconds")]
    outcomes = _outcome(row, "stock"), _outcome(row, "ours")
    return _cells(f"`{name}`", row["title"], *outcomes, gap, own_gap, *seconds, row["commit"])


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
