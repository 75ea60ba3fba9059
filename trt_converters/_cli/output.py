"""Printing results."""

import json
from collections.abc import Sequence

JSON_VERSION = 1


def print_json(**fields: object) -> None:
    print(json.dumps({"version": JSON_VERSION, **fields}, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
