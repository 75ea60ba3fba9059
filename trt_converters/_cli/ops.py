"""The ops command."""

from argparse import Namespace

from .._dtypes import ALL, DType
from .._ops.registry import OPS, Op
from .output import print_json, print_table


def show(arguments: Namespace) -> int:
    ops = [OPS[name] for name in sorted(OPS)]
    if arguments.json:
        print_json(ops=[_record(op) for op in ops])
        return 0
    rows = [[op.name, *(_lowerings(op, dtype) for dtype in ALL)] for op in ops]
    print_table([["op", *map(_abbreviate, ALL)], *rows])
    print('\nL: native layers, the default.  K: a CUDA plugin, with impl="kernel".  -: not supported.')
    return 0


def _record(op: Op) -> dict[str, object]:
    layers, kernel = ([dtype.name for dtype in dtypes] for dtypes in (op.layer_dtypes, op.kernel_dtypes))
    return {"name": op.name, "summary": op.summary, "layers": layers, "kernel": kernel}


def _lowerings(op: Op, dtype: DType) -> str:
    return "L" * (dtype in op.layer_dtypes) + "K" * (dtype in op.kernel_dtypes) or "-"


def _abbreviate(dtype: DType) -> str:
    return dtype.name.replace("uint", "u").replace("int", "i").replace("float", "f")
