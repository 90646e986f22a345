"""Imports, renders and groups a generated SVRaster model of ten million voxels, and prints the peak memory.

python benchmarks/large_model.py NEW_FOLDER     (it takes 5 GB of disk)
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from dataclasses import replace
from pathlib import Path

import torch
from captures import posed_views
from timing import machine, measured

from openvoxel.reconstruct.fusion import fuse
from openvoxel.settings import BuildSettings
from openvoxel.stages import Progress
from openvoxel.synthetic.tabletop import Tabletop
from openvoxel.voxels import svraster
from openvoxel.voxels.subdivision import subdivided

RENDER = """import openvoxel, sys
print("share of pixels with an id:", (openvoxel.open(sys.argv[1]).render("test_0").ids > 0).mean())"""


def generate(folder: Path, voxels: int) -> None:
    """The generated table, split at random into mixed levels, with all 15 harmonics."""
    Tabletop.generate().write(folder / "capture")
    model = fuse(posed_views(folder / "capture"), BuildSettings(), torch.device("cpu"), Progress())
    torch.manual_seed(0)
    while (missing := voxels - len(model)) > 0:
        ranks = torch.randperm(len(model))
        model = subdivided(model, ranks < min(len(model), -(-missing // 7)))
    space = model.space.model_copy(update={"sh_degree": 3, "supersampling": 1.5})
    model = replace(model, shs=torch.empty(len(model), 15, 3).normal_(std=0.01), space=space)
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
