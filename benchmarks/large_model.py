"""Imports, renders and groups a generated SVRaster model of ten million voxels, and prints the peak memory.

python benchmarks/large_model.py NEW_FOLDER     (it takes 5 GB of disk)
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from pathlib import Path

import torch
from generated_voxels import large_model
from timing import machine, measured

from openvoxel.synthetic.tabletop import Tabletop
from openvoxel.voxels import svraster

RENDER = """import openvoxel, sys
print("share of pixels with an id:", (openvoxel.open(sys.argv[1]).render("test_0").ids > 0).mean())"""


def generate(folder: Path, voxels: int) -> None:
    Tabletop.generate().write(folder / "capture")
    model = large_model(folder / "capture", voxels, torch.device("cpu"), supersampling=1.5)
    checkpoint = svraster.checkpoint_path(folder / "model")
    checkpoint.parent.mkdir(parents=True)
    with checkpoint.open("wb") as file:
        svraster.write_checkpoint(model, file)
    (folder / "model" / svraster.CONFIG).write_text(svraster.config_text(model, "capture"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--voxels", type=int, default=10_000_000)
    arguments = parser.parse_args()
    folder, scene = arguments.folder, arguments.folder / "scene"
    print(machine(), flush=True)
    if not (folder / "model").exists():
        # In its own process, since a child's peak memory starts from its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(generate, (folder, arguments.voxels))
    ours = [sys.executable, "-m", "openvoxel"]
    measured("build", [*ours, "build", folder / "capture", "-s", scene, "--svraster", folder / "model"])
    measured("group", [*ours, "group", "-s", scene])
    measured("render", [sys.executable, "-c", RENDER, scene])


if __name__ == "__main__":
    main()
