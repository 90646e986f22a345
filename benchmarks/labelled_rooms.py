"""Labels generated rooms from depth alone under each of UTTO's ablations, and scores their goals.

python benchmarks/labelled_rooms.py FOLDER
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
from point_job import ABLATIONS
from timing import machine

from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.cli.terminal import print_table, showing_progress
from openvoxel.evaluation.class_scores import Confusion
from openvoxel.navigation.floor_map import FLOOR_BAND
from openvoxel.navigation.goals import MIN_AREA, STANDOFF, Pose, Robot, find_goals
from openvoxel.navigation.mapping import MappingOptions
from openvoxel.pipeline import runner
from openvoxel.pipeline.navigating import Navigator
from openvoxel.pipeline.request import Request
from openvoxel.scene import Scene
from openvoxel.synthetic.room import Room

ROWS: dict[str, dict[str, Any]] = ABLATIONS | {
    "without reliability weights": {"reliability": False},
    "without the geometric graph": {"geometric_weight": 0},
}


def is_hit(pose: Pose | None, name: str, room: Room, robot: Robot) -> bool:
    """The paper's valid region: the class from above, grown by 30 cm, where a robot fits; to one cell."""
    if pose is None:
        return False
    place = np.array(pose.position[:2])
    near = min(thing.distance_from(place) for thing in room.things if thing.name == name)
    clear = min(thing.distance_from(place, FLOOR_BAND, robot.height) for thing in room.things)
    return near <= STANDOFF + MappingOptions.resolution and clear >= robot.radius - MappingOptions.resolution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12], help="0 to 2 set the defaults")
    arguments, robot = parser.parse_args(), Robot()
    tables: dict[str, list[Confusion]] = defaultdict(list)
    hits: dict[str, list[bool]] = defaultdict(list)
    rooms = {seed: Room.generate(seed) for seed in arguments.seeds}
    classes = sorted({name for room in rooms.values() for name in room.classes})
    for seed, room in rooms.items():
        capture, folder = arguments.folder / f"room-{seed}", arguments.folder / f"room-{seed}.ovx"
        room.write(capture)
        points, own = room.labelled_points()
        truth = np.searchsorted(classes, room.classes)[own]
        with showing_progress() as progress:
            runner.run(Request(folder, ["build"], capture, changes={"build.depth_only": True}), progress)
            scene = Scene(folder, progress=progress)
            utto = scene.labeller(None, None).utto(MemoryCheckpoints())
            floor_map = Navigator(scene.labeller(None, 1)).floor_map(robot)
            for row, changes in ROWS.items():
                labels = utto.label(classes, scene.settings.label.model_copy(update=changes))
                tables[row].append(Confusion.of(truth, labels.at(points).labels, len(classes)))
                for name in room.classes[2:]:  # the furniture
                    found = labels.points[labels.labels == classes.index(name)]
                    goals = find_goals(name, found, floor_map, robot, MIN_AREA).goals
                    hits[row] += [is_hit(goal.pose, name, room, robot) for goal in goals] or [False]
    print(machine())
    totals = {row: reduce(add, each) for row, each in tables.items()}
    rows = [
        (
            row,
            *(f"{v:.1f}" for v in (t.accuracy, t.mean_iou, t.mean_accuracy)),
            f"{sum(hits[row])} of {len(hits[row])}",
        )
        for row, t in totals.items()
    ]
    print_table(["", "points right", "mIoU", "mAcc", "goal hits"], rows)


if __name__ == "__main__":
    main()
