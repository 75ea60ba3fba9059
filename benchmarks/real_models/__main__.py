"""Take real models through stock TensorRT and through trt-converters, and print a table.

Models are downloaded or made on first use, and kept. Each model's row is kept too, so a run of some models
replaces their rows and leaves the others.
"""

import argparse
import fnmatch
import inspect
import json
import subprocess
import sys
from pathlib import Path

from .catalog import FOLDER, MODELS
from .measure import STEPS, in_child
from .table import Row, is_right, markdown


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()


def _title(name: str) -> str:
    return (inspect.getdoc(MODELS[name]) or "").partition("\n")[0].rstrip(".")


def measure(name: str, limit: float) -> Row:
    row: Row = {"title": _title(name), "commit": _commit()}
    for step in STEPS:
        row[step] = in_child(step, name, limit)
        if error := row[step].get("error"):
            print(f"{name}, {step}: {' '.join(error.split())[:400]}", file=sys.stderr)
            if step == "make":
                break
    return row


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_models", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="MODEL", help="a name, or a glob")
    parser.add_argument("--list", action="store_true", help="list the models")
    parser.add_argument("--table", action="store_true", help="print the kept rows, and measure nothing")
    parser.add_argument("--rows", type=Path, default=FOLDER / "rows", help="their folder (%(default)s)")
    parser.add_argument("--limit", type=float, default=1800, help="seconds for each step (%(default)s)")
    options = parser.parse_args(arguments)
    for pattern in options.patterns:
        if not fnmatch.filter(MODELS, pattern):
            parser.error(f"no model matches {pattern!r}; there are {', '.join(MODELS)}")
    names = [name for name in MODELS if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    if options.list:
        print("\n".join(f"{name:32}{_title(name)}" for name in names))
        return 0

    files = {name: options.rows / f"{name}.json" for name in names}
    if not options.table:
        options.rows.mkdir(parents=True, exist_ok=True)
        for name, file in files.items():
            file.write_text(json.dumps(measure(name, options.limit), indent=1))
    rows = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    print(markdown(rows))
    return 0 if rows and all(map(is_right, rows.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
