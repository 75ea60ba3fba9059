"""The TensorRT that will build the model, and how the releases differ.

The installed parser is asked about every node. The table here adds what another release refuses. It comes
from NVIDIA's changelog, headers and operator table at each release, and for TensorRT-RTX from its builder.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .._backend import is_rtx, trt
from .._dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, UINT8

if TYPE_CHECKING:
    from .nodes import Node

Release = tuple[int, int]

_OLDEST: Release = (10, 8)
_NOT_YET: Release = (99, 0)


class Gap(NamedTuple):
    """Something that standard releases lack."""

    closed_in: Release
    what: str = ""  # after the name of the op; nothing, if the whole op is lacking
    applies: Callable[[Node], object] = lambda node: True


def _casts_uint8_to_other_than_float(node: Node) -> bool:
    dtypes = {node.inputs[0].dtype, node.outputs[0].dtype}
    return UINT8 in dtypes and not dtypes & {FLOAT16, FLOAT32}


def _is_general_einsum(node: Node) -> bool:
    terms = node.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    lengths = {
        (label, length)
        for term, x in zip(terms, node.inputs, strict=False)
        for label, length in zip(term, x.shape or (), strict=False)
        if length is not None
    }
    broadcasts = len(lengths) > len({label for label, _ in lengths})
    return broadcasts or any(len(set(term)) < len(term) for term in terms)  # an ellipsis repeats too


def _each(op_types: str, gap: Gap) -> dict[str, Gap]:
    return dict.fromkeys(op_types.split(), gap)


_STANDARD_GAPS = {
    "GroupNormalization": Gap((10, 9), "of opset 21, to which a model may rise"),
    "ScatterND": Gap((10, 9), "with a reduction attribute", lambda node: node.gives("reduction")),
    **_each(
        "RandomNormalLike RandomUniformLike",
        Gap((10, 11), "of a constant", lambda n: n.inputs[0].is_constant),
    ),
    "Einsum": Gap((10, 12), "with an ellipsis, a diagonal or broadcasting", _is_general_einsum),
    "Pow": Gap((10, 12), "of integers", lambda node: getattr(node.inputs[0].dtype, "kind", "") == "i"),
    "Attention": Gap((10, 14)),
    **_each("RMSNormalization RotaryEmbedding TensorScatter", Gap((10, 15))),
    "Swish": Gap((11, 0)),
    **_each(
        "Cast CastLike", Gap(_NOT_YET, "of uint8, but to and from floats", _casts_uint8_to_other_than_float)
    ),
    "Pad": Gap(_NOT_YET, "of int64 or bfloat16", lambda node: node.inputs[0].dtype in {INT64, BFLOAT16}),
    **_each(
        "CausalConvWithState GroupQueryAttention LinearAttention MatMulNBits MultiHeadAttention",
        Gap(_NOT_YET),
    ),
    **_each("QMoE SimplifiedLayerNormalization SkipSimplifiedLayerNormalization", Gap(_NOT_YET)),
}
# Standard releases have these, as layers or as plugins that come with them.
_ONLY_STANDARD = frozenset({"NonMaxSuppression", "NonZero", "RoiAlign"})
_RTX_GAPS = {
    **dict.fromkeys((*_ONLY_STANDARD, "DeformConv"), Gap(_NOT_YET)),
    "ScatterElements": Gap(
        _NOT_YET, "with a reduction", lambda n: n.attributes.get("reduction", "none") != "none"
    ),
}


@dataclass(frozen=True)
class Target:
    release: Release | None  # of standard TensorRT; None is TensorRT-RTX

    def __str__(self) -> str:
        return "TensorRT-RTX" if self.release is None else "TensorRT {}.{}".format(*self.release)

    @property
    def is_rtx(self) -> bool:
        return self.release is None

    @property
    def is_installed(self) -> bool:
        return self == find_target()

    def gap(self, op_type: str) -> Gap | None:
        if self.release is None:
            return _RTX_GAPS.get(op_type)
        gap = _STANDARD_GAPS.get(op_type)
        return gap if gap is not None and self.release < gap.closed_in else None

    def refusal(self, node: Node) -> str | None:
        """Why this release refuses a node, as far as the table says."""
        gap = self.gap(node.op_type)
        return f"{self} has no {node.op_type} {gap.what}".strip() if gap and gap.applies(node) else None

    def takes_unlike_installed(self, op_type: str) -> bool:
        """Whether it has an op that the installed TensorRT lacks, which therefore cannot be asked."""
        return op_type in _ONLY_STANDARD and not self.is_rtx and is_rtx()


def find_target(name: str | None = None) -> Target:
    """By its name, "rtx" or a release such as "10.8". Without one, the installed TensorRT."""
    if name is None:
        return Target(None if is_rtx() else _release_of(trt.__version__))
    if str(name).lower() == "rtx":
        return Target(None)
    release = _release_of(name) if isinstance(name, str) else None
    if release is None or release < _OLDEST:
        raise ValueError(f'The target is "rtx", or a release of TensorRT from "10.8" on, not {name!r}.')
    return Target(release)


def _release_of(version: str) -> Release | None:
    match = re.fullmatch(r"(\d+)(?:\.(\d+)(?:\.\w+)*)?", version)
    return (int(match[1]), int(match[2] or 0)) if match else None
