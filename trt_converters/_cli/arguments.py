"""The commands and their options."""

import argparse
from pathlib import Path

from .. import __version__


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trt-converters",
        description="Makes TensorRT run the ops, dtypes and quantised ONNX models that it refuses.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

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
        writer.add_argument("-o", "--output", type=Path, required=True, metavar=output)
        writer.add_argument("--no-layout", dest="layout", action="store_false", help="leave transposes alone")
        writer.add_argument(
            "--kernels", action="store_true", help="use CUDA plugins (standard TensorRT only)"
        )
        _add_shapes(writer)
        _add_verification(writer)

    kernels = command("compile-kernels", "kernels:compile_all", "compile the CUDA kernels into the cache")
    kernels.add_argument("--arch", metavar="sm_90", help="default: that of this machine's GPU")
    kernels.add_argument("--out", type=Path, metavar="DIR", help="also write <family>*.cubin files here")
    ops = command("ops", "ops:show", "list the converters, by dtype and by lowering")
    doctor = command("doctor", "doctor:examine", "say what is installed, what works, and how to get the rest")
    for reporter in (build, rewrite, check, ops, doctor):
        reporter.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _add_shapes(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "shapes", "A shape is 8x128 or [8,128]. The name * is every other input."
    )
    for flags, metavar, summary in (
        (("--shape", "--shapes"), "NAME=MIN,OPT,MAX", "the range of a dynamic input, or one shape"),
        (("--shape-input",), "NAME=MIN,OPT,MAX", "the range of the values of an input that sets a shape"),
    ):
        group.add_argument(*flags, action="append", default=[], metavar=metavar, help=summary)
    group.add_argument(
        "--input-shapes",
        dest="shape",
        action="extend",
        nargs="+",
        metavar="NAME:[..]",
        help="as in Polygraphy",
    )
    for bound in ("min", "opt", "max"):
        group.add_argument(
            f"--{bound}Shapes",
            dest=bound,
            action="append",
            default=[],
            metavar="NAME:SHAPE",
            help="as in trtexec",
        )
        group.add_argument(
            f"--trt-{bound}-shapes",
            dest=bound,
            action="extend",
            nargs="+",
            metavar="NAME:[..]",
            help="as in Polygraphy",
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
