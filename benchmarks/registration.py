"""Registers parts of real scans to each other after random rigid motions, and parts of different rooms.

python benchmarks/registration.py DATA [--trials parts clips rooms] [--no-colour]

A part must land where its poses had it, or be refused. A part of another room must be refused.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from captures import posed_views
from scipy.spatial import KDTree
from scipy.spatial.transform import RigidTransform, Rotation
from timing import machine

from openvoxel.capture.frames import Frame
from openvoxel.errors import CaptureError
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.reconstruct.scan_registration import lies_in_world, register
from openvoxel.settings import BuildSettings

KITCHEN, LOUNGE, FLAT = "kitchen", "lounge", "scene0000_00"
BUILD, BUILD_SIZE = BuildSettings(voxel_size=0.02, fill_holes=False), 240
# In metres:
SHARED_WITHIN = 0.1
WRONG_FROM = 0.3  # the given poses themselves drift by a third of that


@dataclass(frozen=True)
class Part:
    capture: str
    start: int
    count: int

    def __str__(self) -> str:
        return f"{self.capture} {self.start}-{self.start + self.count - 1}"


# Pairs of a scene and a scan.
TRIALS = {
    "parts": [
        (Part(name, start, count), Part(name, start + count, count))
        for name, start, count in ((KITCHEN, 0, 50), (LOUNGE, 0, 50), (FLAT, 0, 100), (FLAT, 100, 100))
    ],
    "clips": [
        (Part(FLAT, first, 30), Part(FLAT, second, 16))
        for first in (0, 60, 120)
        for second in range(160, 300, 30)
    ],
    "rooms": [
        (scene, Part(name, start, 16))
        for scene in (Part(KITCHEN, 0, 50), Part(LOUNGE, 0, 50), Part(FLAT, 0, 100))
        for name in (KITCHEN, LOUNGE, FLAT)
        if name != scene.capture
        for start in (10, 70)
    ],
}


@dataclass(frozen=True)
class Trials:
    data: Path
    colour: bool

    def run(self, scene: Part, scan: Part, random: np.random.Generator) -> str:
        """Prints a line on one registration, and returns its outcome."""
        voxels, frames, is_related = _voxels(self, scene), self.frames(scan), scene.capture == scan.capture
        points = np.concatenate([frame.limited_to(32).depth().points() for frame in frames[::3]])
        gaps = KDTree(voxels.model.world_centers()[::8]).query(points, distance_upper_bound=SHARED_WITHIN)[0]
        motion = RigidTransform.from_components(random.uniform(-5, 5, 3), Rotation.random(rng=random))
        moved = [frame.moved_to(motion.as_matrix() @ frame.camera.world_from_cam) for frame in frames]
        start, outcome, detail = time.process_time(), "refused", ""
        try:
            left = RigidTransform.from_matrix(register(voxels, moved, Progress())) * motion
        except CaptureError:
            pass
        else:
            error = np.median(np.linalg.norm(left.apply(points) - points, axis=1))
            outcome = "right" if is_related and error < WRONG_FROM else "WRONG"
            detail = f" ({100 * error:.1f} cm, {np.degrees(left.rotation.magnitude()):.1f}°)"
        seconds = time.process_time() - start
        print(
            f"{scan} onto {scene}, {is_related * np.isfinite(gaps).mean():.0%} shared: {outcome}{detail} in "
            f"{seconds:.1f} CPU s. In its world as given: {lies_in_world(voxels, frames)}",
            flush=True,
        )
        return outcome

    def frames(self, part: Part) -> list[Frame]:
        frames = _training_frames(self.data / part.capture)[part.start :][: part.count]
        return frames if self.colour else [replace(frame, photo_source=None) for frame in frames]


@cache
def _training_frames(capture: Path) -> list[Frame]:
    return [frame for frame in posed_views(capture) if not frame.held_out]


@cache
def _voxels(trials: Trials, part: Part) -> Rasterizer:
    frames = [frame.limited_to(BUILD_SIZE) for frame in trials.frames(part)]
    return Rasterizer(fuse(frames, BUILD, torch.device("cpu"), Progress()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help=f"holds {KITCHEN}, {LOUNGE} and {FLAT}")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=[*TRIALS])
    parser.add_argument("--no-colour", action="store_true", help="read depth alone")
    given = parser.parse_args()
    trials, random = Trials(given.data, not given.no_colour), np.random.default_rng(0)
    print(machine())
    outcomes = Counter(trials.run(*pair, random) for name in given.trials for pair in TRIALS[name])
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    if outcomes["WRONG"]:
        raise SystemExit("Missed: a scan was placed wrongly.")


if __name__ == "__main__":
    main()
