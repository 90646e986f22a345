"""Runs a capture of one room, and then a building of copies of it, and compares their cost and their things.

python benchmarks/buildings.py CAPTURE OUT [--rooms 10] [options of `openvoxel run`]

The capture must have depth. Each copy's photos are a grey level brighter than the last, so that no model's
answer for one room is reused for another.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from captures import posed_views
from scipy.spatial.distance import cdist
from timing import Cost, Figure, exit_if_missed, machine, measured

from openvoxel.capture.frames import Frame
from openvoxel.capture.layouts import kept
from openvoxel.geometry.transform import upright_from_world
from openvoxel.scene import Scene
from openvoxel.scenemap.entries import SceneObject
from openvoxel.store.folder import SceneFolder
from openvoxel.store.stages import STAGES

ROOMS_IN_A_ROW = 5
SPACING = 1.2  # times the diagonal of the room's box
SAME_PLACE = 0.2  # of a thing's diagonal: how near the corners of its box lie in a copy
MAX_OVERHEAD, MAX_GIGABYTES = 1.1, 8


def copies(frames: Sequence[Frame], offsets: np.ndarray) -> Iterator[kept.ArrayFrame]:
    for room, offset in enumerate(offsets):
        for frame in frames:
            pose = frame.camera.world_from_cam.copy()
            pose[:3, 3] += offset
            photo = cv2.add(frame.photo(), (room,) * 3) if frame.has_colour else None
            depth = frame.depth().values if frame.has_depth else None
            yield kept.ArrayFrame(photo, depth, replace(frame.camera, world_from_cam=pose))


def run(
    frames: Sequence[Frame], offsets: np.ndarray, out: Path, options: Sequence[str]
) -> tuple[Cost, Scene]:
    capture, scene = out / f"{len(offsets)}-rooms", out / f"{len(offsets)}-rooms.ovx"
    if scene.exists():
        raise SystemExit(f"{scene} exists, and would not be made again. Remove it.")
    capture.mkdir(parents=True, exist_ok=True)
    kept.write(capture, copies(frames, offsets), is_metric=frames[0].is_metric)
    cost = measured(capture.name, [sys.executable, "-m", "openvoxel", "run", capture, "-s", scene, *options])
    return cost, Scene(scene)


def things(scene: Scene) -> list[SceneObject]:
    return [entry for entry in scene.objects if entry.kind == "thing"]


def found_again(alone: list[SceneObject], others: list[SceneObject], offset: np.ndarray) -> tuple[int, int]:
    """How many things have a like box among the ``others``, at the ``offset``; and also the same category."""
    ours, theirs = (np.array([(*own.box.min, *own.box.max) for own in some]) for some in (alone, others))
    gaps = cdist(ours + np.tile(offset, 2), theirs)
    found = gaps.min(axis=1) < SAME_PLACE * np.linalg.norm(ours[:, 3:] - ours[:, :3], axis=1)
    named = [
        own.category == others[row].category for own, row in zip(alone, gaps.argmin(axis=1), strict=True)
    ]
    return int(found.sum()), int((found & named).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("capture", type=Path)
    parser.add_argument("out", type=Path, help="gets both captures and their scenes")
    parser.add_argument("--rooms", type=int, default=10, choices=range(2, 101), metavar="N")
    given, options = parser.parse_known_args()
    frames = [frame for frame in posed_views(given.capture) if not frame.held_out]
    one, room = run(frames, np.zeros((1, 3)), given.out, options)
    step = SPACING * np.linalg.norm(np.ptp(room.state.stored.model.world_centers(), axis=0))
    places = np.array([divmod(number, ROOMS_IN_A_ROW) for number in range(given.rooms)])
    offsets = step * places @ upright_from_world(np.array(room.scene_map.up))[:2]
    all_rooms, building = run(frames, offsets, given.out, options)

    print(machine())
    for number, offset in enumerate(offsets):
        found, named = found_again(things(room), things(building), offset)
        print(
            f"room {number}: {found} of the {len(things(room))} things of one alone, {named} by the same name"
        )
    print(f"{len(things(building))} things in all")
    figures = [
        Figure("run", all_rooms.seconds, "s", "one room", one.seconds, MAX_OVERHEAD * given.rooms),
        Figure("peak memory", all_rooms.gigabytes, "GB", at_most=MAX_GIGABYTES),
    ]
    for stage in STAGES:
        many, single = (SceneFolder(own.path).effort(stage) for own in (building, room))
        if many and single:
            figures.append(Figure(stage, many.seconds, "s", "one room", single.seconds))
    print(*figures, sep="\n")
    exit_if_missed(figures)


if __name__ == "__main__":
    main()
