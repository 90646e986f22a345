"""Points at the labelled things that grouping missed, and scores the voxels that a cut would take.

python benchmarks/pointing.py SCENE.ovx ROOM [--things N]

ROOM labels every vertex. A simulated user takes the photo that shows the thing largest and whole,
and clicks up to three times, each time in the middle of the outline's largest error. Scores are IoUs on the
labelled vertices, and the scene is left as it is.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from room_scores import REACH, LabelledRoom
from scipy.spatial import KDTree

import openvoxel
from openvoxel.capture.frames import Frame
from openvoxel.edits.lifting import LiftingOptions
from openvoxel.edits.state import SceneState
from openvoxel.geometry.masks import contingency_table, innermost_pixel, iou, iou_table
from openvoxel.models.loading import Loader
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline.pointing import Pointer
from openvoxel.scenemap.vocabulary import STRUCTURE_NAMES

FOUND_ABOVE = 0.5
CLICKS, GOOD_ENOUGH = 3, 0.8


class Truth:
    """A densely labelled room, with its instances numbered from 1."""

    def __init__(self, folder: Path, state: SceneState) -> None:
        room = LabelledRoom.read(folder, state.stored.world_voxels[0], np.arange(len(state.model)))
        self.names, self._state, self._tree = ["", *room.names], state, KDTree(room.points)
        self._of_vertex = np.append(room.instances + 1, 0)
        self.instances, self.rows = room.instances[room.voxels >= 0] + 1, room.voxels[room.voxels >= 0]

    def seen_in(self, frame: Frame) -> np.ndarray:
        """[H, W] the instance that each pixel shows."""
        points = self._state.rasterizer.trace(frame.camera).points()
        return self._of_vertex[self._tree.query(points, distance_upper_bound=REACH / 2)[1]]

    def score(self, rows: np.ndarray, instance: int) -> float:
        ours, true = np.isin(self.rows, rows), self.instances == instance
        return float(iou((ours & true).sum(), ours.sum(), true.sum()))


def clicks_for(pointer: Pointer, frame: Frame, true: np.ndarray) -> tuple[list, list]:
    on, off = [innermost_pixel(true)[0]], list[tuple[int, int]]()
    while len(on + off) < CLICKS:
        mask = pointer.mask(frame, on, off)
        if iou((mask & true).sum(), mask.sum(), true.sum()) > GOOD_ENOUGH:
            break
        (lacking, depth), (spare, other_depth) = innermost_pixel(true & ~mask), innermost_pixel(mask & ~true)
        on, off = ([*on, lacking], off) if depth >= other_depth else (on, [*off, spare])
    return on, off


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene")
    parser.add_argument("room", type=Path)
    parser.add_argument("--things", type=int, default=1000, help="take this many, at random")
    arguments = parser.parse_args()
    scene, progress = openvoxel.open(arguments.scene, device="cpu"), openvoxel.Progress()
    state, truth = scene.state, Truth(arguments.room, scene.state)
    pointer = Pointer(scene.settings, ModelRegistry(Loader(torch.device("cpu"), progress)), progress)

    frames = [frame for frame in state.frames if frame.has_colour and not frame.held_out]
    areas = np.zeros((len(frames), len(truth.names)))
    for area, frame in zip(areas, frames, strict=True):
        seen = truth.seen_in(frame.limited_to(64))
        area += np.bincount(seen.ravel(), minlength=len(area))
        area[np.r_[seen[0], seen[-1], seen[:, 0], seen[:, -1]]] /= 4
    grouped = iou_table(contingency_table(truth.instances, state.groups.voxel_ids[truth.rows]))[:, 1:].max(1)
    missed = [
        instance
        for instance in np.unique(truth.instances)
        if truth.names[instance] not in STRUCTURE_NAMES
        and grouped[instance] <= FOUND_ABOVE
        and areas[:, instance].any()
    ]
    print("thing, photo, clicks on and off; IoU as grouped, from one photo, with further photos; CPU seconds")
    results = []
    for instance in np.random.default_rng(0).permutation(missed)[: arguments.things]:
        frame = frames[areas[:, instance].argmax()]
        on, off = clicks_for(pointer, frame, truth.seen_in(frame) == instance)
        row = [grouped[instance]]
        for options in (LiftingOptions(views=0), LiftingOptions()):
            start = time.process_time()
            row.append(truth.score(pointer.lifted(state, frame, on, off, options).rows, instance))
        results.append([*row, time.process_time() - start])
        print(truth.names[instance], frame.name, on, off, np.round(results[-1], 2), flush=True)
    found = (np.array(results)[:, :3] > FOUND_ABOVE).sum(axis=0)
    print(f"Mean of {len(results)} of the {len(missed)} missed things: {np.mean(results, axis=0).round(2)}")
    print(f"Above {FOUND_ABOVE}: {found}")


if __name__ == "__main__":
    main()
