"""The commands and their options."""

import argparse
import re
from pathlib import Path

from .. import __version__
from .shape_flags import ShapeAwareParser, add_shape_flags

_BYTES_PER_UNIT = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trt-converters",
        description="Makes TensorRT run the ops, dtypes and quantised ONNX models that it refuses.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=ShapeAwareParser
    )

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.add_argument("-v", "--verbose", action="store_true", help="show TensorRT's log, and tracebacks")
        added.set_defaults(handler=handler)
        return added

    build = command("build", "models:build", "rewrite an ONNX model and build an engine from it")
    rewrite = command("rewrite", "models:rewrite", "replace the nodes that TensorRT refuses or gets wrong")
    check = command("check", "models:check", "list what TensorRT refuses, and what we can do about each")
    for reader in (build, rewrite, check):
        reader.add_argument("model", type=Path, metavar="MODEL.onnx")
        reader.add_argument(
            "--converters",
            type=Path,
            action="append",
            default=[],
            metavar="FILE.py",
            help="run this file first, for the converters that it registers",
        )
    for writer, output in ((build, "OUT.engine"), (rewrite, "OUT.onnx")):
        writer.add_argument("-o", "--output", required=True, metavar=output)
        writer.add_argument("--no-layout", dest="layout", action="store_false", help="leave transposes alone")
        writer.add_argument(
            "--kernels", action="store_true", help="use CUDA plugins (standard TensorRT only)"
        )
        add_shape_flags(writer)
        _add_verification(writer)
    _add_builder_options(build)

    kernels = command("compile-kernels", "kernels:compile_all", "compile the CUDA kernels into the cache")
    kernels.add_argument("--arch", metavar="sm_90", help="default: that of this machine's GPU")
    kernels.add_argument("--out", type=Path, metavar="DIR", help="also write <family>*.cubin files here")
    ops = command("ops", "ops:show", "list the converters, by dtype and by lowering")
    doctor = command("doctor", "doctor:examine", "say what is installed, what works, and how to get the rest")
    for reporter in (build, rewrite, check, ops, doctor):
        reporter.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _add_builder_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the builder")
    group.add_argument(
        "--gpu",
        dest="gpus",
        action="append",
        default=[],
        metavar="NAME",
        help="what the engine must run on: current, ampere+, or with TensorRT-RTX a list like sm_86,sm_89",
    )
    group.add_argument(
        "--workspace",
        type=_size,
        metavar="SIZE",
        help="a layer's most scratch memory: 512M, 2G; plain is MiB",
    )
    group.add_argument(
        "--optimization-level", type=int, choices=range(6), metavar="0..5", help="0 builds soonest; default 3"
    )
    group.add_argument("--no-tf32", dest="tf32", action="store_false", help="keep all of float32 in products")
    group.add_argument(
        "--timing-cache", type=Path, metavar="FILE", help="read and update it (standard TensorRT only)"
    )


def _add_verification(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("verification", "--inputs and --tolerance imply --verify.")
    group.add_argument("--verify", action="store_true", help="compare with the original on the CPU first")
    group.add_argument(
        "--inputs", type=Path, metavar="FILE.npz", help="arrays by input name; default: random"
    )
    group.add_argument("--tolerance", type=_tolerance, metavar="GAP", help="the largest difference to accept")


def _tolerance(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, got {text!r}")


def _size(text: str) -> int:
    if (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:(b)|([kmg])(?:i?b)?)?", text.lower())) is None:
        raise argparse.ArgumentTypeError(f"expected a size such as 512M or 2G, got {text!r}")
    return int(float(match[1]) * _BYTES_PER_UNIT[match[2] or match[3] or "m"])
