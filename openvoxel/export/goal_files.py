"""Goals as JSON and as a picture, and their map in the form that ROS's map server reads."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from openvoxel.capture.images import encode_image
from openvoxel.export.destination import check_free, write_all, writing_to
from openvoxel.navigation.floor_map import FloorMap
from openvoxel.navigation.goals import STANDOFF, Goals
from openvoxel.navigation.object_goals import FORMAT, ObjectGoal

JSON, PICTURE, GRID, DESCRIPTION = NAMES = ("goals.json", "goals.png", "map.pgm", "map.yaml")
# With these thresholds, the server reads the three greys as occupied, unknown and free.
OCCUPIED, UNKNOWN, FREE = 0, 205, 254
THRESHOLDS = {"mode": "trinary", "negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.196}
PICTURE_SIZE = 900
REGION, ROBOT, CONNECTED = (240, 140, 30), (20, 110, 230), (200, 235, 200)


def as_document(goals: Goals | ObjectGoal) -> dict[str, Any]:
    if isinstance(goals, ObjectGoal):
        return goals.model_dump(mode="json")
    return {
        "format": FORMAT,
        "class": goals.name,
        "map_from_world": goals.floor_map.map_from_world.tolist(),
        "goals": [*map(asdict, goals.goals)],
    }


def check_destination(folder: Path, *, force: bool) -> None:
    check_free([folder / name for name in NAMES], folder / JSON, FORMAT.encode(), force=force)


def write_goal_files(folder: Path, goals: Goals | ObjectGoal) -> None:
    """Writes the four files. A query without a match has no map, and leaves no picture of an earlier goal."""
    document = json.dumps(as_document(goals), indent=2).encode()
    if isinstance(goals, ObjectGoal) and not goals.ids:
        write_all({folder / JSON: document})
        with writing_to(folder / PICTURE):
            (folder / PICTURE).unlink(missing_ok=True)
        return
    floor_map = goals.floor_map
    description = {
        "image": GRID,
        "resolution": float(floor_map.resolution),
        "origin": [*floor_map.origin.tolist(), 0.0],
        **THRESHOLDS,
        "map_from_world": floor_map.map_from_world.tolist(),
    }
    files = {
        JSON: document,
        PICTURE: encode_image(goal_picture(goals), "PNG"),
        GRID: encode_image(_greys(floor_map), "PPM"),
        DESCRIPTION: yaml.safe_dump(description, sort_keys=False, default_flow_style=None).encode(),
    }
    write_all({folder / name: content for name, content in files.items()})


def _greys(floor_map: FloorMap) -> np.ndarray:
    """The map as a picture, whose lower left corner is the origin."""
    return np.select([floor_map.occupied, floor_map.free], [OCCUPIED, FREE], UNKNOWN).astype(np.uint8)[::-1]


def goal_picture(goals: Goals | ObjectGoal) -> np.ndarray:
    """[H, W, 3] uint8 the floor map, with the regions or the thing, and the robot at each pose.

    For a thing, the floor that the robot can drive to is tinted.
    """
    floor_map = goals.floor_map
    cells = np.dstack([_greys(floor_map)] * 3)
    if isinstance(goals, ObjectGoal):
        cells[goals.connected[::-1]] = CONNECTED
    cells[goals.regions[::-1] > 0] = REGION
    zoom = max(1, PICTURE_SIZE // max(cells.shape))
    picture, scale = cells.repeat(zoom, axis=0).repeat(zoom, axis=1), zoom / floor_map.resolution

    def pixel(x: float, y: float) -> tuple[int, int]:
        right, up = (np.subtract((x, y), floor_map.origin) * scale).round().astype(int).tolist()
        return right, len(picture) - up

    for number, goal in enumerate(goals.goals if isinstance(goals, Goals) else [], 1):
        cv2.putText(
            picture, str(number), pixel(*goal.center), cv2.FONT_HERSHEY_SIMPLEX, 0.8, ROBOT, 2, cv2.LINE_AA
        )
    for pose in goals.poses:
        ahead = pixel(pose.x + STANDOFF * np.cos(pose.yaw), pose.y + STANDOFF * np.sin(pose.yaw))
        cv2.circle(picture, pixel(pose.x, pose.y), round(goals.robot.radius * scale), ROBOT, 2, cv2.LINE_AA)
        cv2.arrowedLine(picture, pixel(pose.x, pose.y), ahead, ROBOT, 2, cv2.LINE_AA, tipLength=0.25)
    return picture
