"""Takes the dependencies from the main pyproject.toml, with CUDA 12's packages in the place of CUDA 13's."""

from pathlib import Path

import tomli
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

FOR_CUDA_12 = {
    "tensorrt-rtx": "tensorrt-rtx-cu12>=1.7; platform_machine == 'x86_64' or platform_machine == 'AMD64'",
    "cuda-bindings": "cuda-bindings>=12.9,<13",
    "nvidia-cuda-nvrtc": "nvidia-cuda-nvrtc-cu12>=12.8",
    "nvidia-cuda-runtime": "nvidia-cuda-runtime-cu12>=12.8",
}


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, object]) -> None:
        main = tomli.loads((Path(self.root).parent / "pyproject.toml").read_text(encoding="utf-8"))
        lines = main["project"]["dependencies"]
        metadata["dependencies"] = [FOR_CUDA_12.get(Requirement(line).name, line) for line in lines]
