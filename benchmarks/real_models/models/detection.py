"""A detector with its NMS inside, and a graph network on scatters, from both of PyTorch's exporters."""

import contextlib
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING
from unittest import mock

import numpy as np

from ..catalog import Case, Feeds, made, real_model

if TYPE_CHECKING:
    import torch

NODES, EDGES, FEATURES = 2708, 10556, 1433  # the Cora citation graph's


def _export(
    module: "torch.nn.Module", feeds: Feeds, axes: Sequence[dict[int, str]], path: str, dynamo: bool
) -> None:
    import torch

    example = tuple(map(torch.from_numpy, feeds.values()))
    dynamic = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": dict(zip(feeds, axes, strict=True))}
    torch.onnx.export(
        module.eval(), example, path, input_names=list(feeds), opset_version=18, dynamo=dynamo, **dynamic
    )


def _image() -> Feeds:
    return {"image": np.random.default_rng(7).random((3, 320, 320), np.float32)}


def _write_detector(path: str, dynamo: bool) -> None:
    import torch
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn
    from torchvision.ops import nms

    class Detector(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=21)

        def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
            (found,) = self.model([image])
            return found["boxes"], found["labels"], found["scores"]

    torch.manual_seed(0)
    detector = Detector()
    # With the default statistics, random weights shrink every feature to 0, and all scores tie.
    for layer in detector.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        detector.model.backbone(detector.model.transform(list(torch.rand(2, 3, 320, 320)))[0].tensors)

    def batched_nms(
        boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, iou: float
    ) -> torch.Tensor:
        """torchvision's own branches on the number of boxes, which torch.export cannot follow."""
        reach = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max() + 1
        return nms(boxes + (labels * reach)[:, None], scores, iou)

    with mock.patch("torchvision.ops.boxes.batched_nms", batched_nms) if dynamo else contextlib.nullcontext():
        _export(detector, _image(), [{}], path, dynamo)


def _graph() -> Feeds:
    random = np.random.default_rng(7)
    return {"x": random.random((NODES, FEATURES), np.float32), "edges": random.integers(0, NODES, (2, EDGES))}


def _write_graph_network(path: str, dynamo: bool) -> None:
    import torch

    class Network(torch.nn.Module):
        """A graph convolution, and then attention with a softmax over each node's edges."""

        def __init__(self) -> None:
            super().__init__()
            self.embed, self.score = torch.nn.Linear(FEATURES, 64), torch.nn.Linear(128, 1)
            self.classify = torch.nn.Linear(64, 7)

        def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
            source, target = edges[0], edges[1]
            h, zeros = self.embed(x), x.new_zeros(x.shape[0])
            norm = (zeros + 1).scatter_add(0, target, torch.ones_like(target, dtype=x.dtype)).rsqrt()
            messages = h[source] * (norm[source] * norm[target])[:, None]
            h = h.scatter_add(0, target[:, None].expand_as(messages), messages).relu()

            logits = self.score(torch.cat([h[source], h[target]], 1))[:, 0]
            weights = (logits - zeros.scatter_reduce(0, target, logits, "amax")[target]).exp()
            weights = weights / zeros.scatter_add(0, target, weights)[target]
            return self.classify(h.index_add(0, target, h[source] * weights[:, None]))

    torch.manual_seed(0)
    _export(Network(), _graph(), [{0: "nodes"}, {1: "edges"}], path, dynamo)


def _detector_case(name: str, dynamo: bool) -> Case:
    return Case(made(name, functools.partial(_write_detector, dynamo=dynamo)), _image())


def _graph_case(name: str, dynamo: bool) -> Case:
    shapes = {
        "x": ((1, FEATURES), (NODES, FEATURES), (20_000, FEATURES)),
        "edges": ((2, 0), (2, EDGES), (2, 1_000_000)),
    }
    note = "" if dynamo else "This exporter writes `index_add` with no reduction: one update wins a place."
    return Case(
        made(name, functools.partial(_write_graph_network, dynamo=dynamo)), _graph(), shapes, note=note
    )


@real_model
def faster_rcnn_torchscript() -> Case:
    """torchvision's Faster R-CNN with random weights, from TorchScript"""
    return _detector_case("faster-rcnn-torchscript", dynamo=False)


@real_model
def faster_rcnn_dynamo() -> Case:
    """The same from torch.export"""
    return _detector_case("faster-rcnn-dynamo", dynamo=True)


@real_model
def graph_network_torchscript() -> Case:
    """A graph network on scatter_add and index_add, from TorchScript"""
    return _graph_case("graph-network-torchscript", dynamo=False)


@real_model
def graph_network_dynamo() -> Case:
    """The same from torch.export"""
    return _graph_case("graph-network-dynamo", dynamo=True)
