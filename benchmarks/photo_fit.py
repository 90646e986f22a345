"""Builds a capture from its photos alone, and scores the held-out views: colour, and depth where it has any.

python benchmarks/photo_fit.py CAPTURE NEW_SCENE_FOLDER [--holdout 8]
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
from captures import posed_views
from timing import machine, measured

import openvoxel
from openvoxel.evaluation.fidelity import held_out_fidelity

CLOSE = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--holdout", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.scene.exists():
        parser.error(f"{arguments.scene} exists, so its build would be skipped")
    print(machine(), flush=True)
    options = ["-s", arguments.scene, "--holdout", arguments.holdout, "--set", "capture.use_depth=false"]
    measured("build", [sys.executable, "-m", "openvoxel", "build", arguments.capture, *options])

    scene = openvoxel.open(arguments.scene)
    scores = held_out_fidelity(scene)
    print(f"PSNR {fmean(score.psnr for score in scores):.2f} dB on {len(scores)} photos at {scores[0].size}")
    depths = [
        v.depth() for v in posed_views(arguments.capture) if v.depth_source and v.name in scene.held_out
    ]
    if depths:
        errors = np.concatenate(
            [np.abs(scene.render(d.camera).depth[d.values > 0] / d.values[d.values > 0] - 1) for d in depths]
        )
        print(
            f"depth: median error {np.median(errors):.1%}, {np.mean(errors < CLOSE):.0%} within {CLOSE:.0%}"
        )


if __name__ == "__main__":
    main()
