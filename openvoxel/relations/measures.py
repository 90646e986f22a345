"""The fields of an entry that are measured on its own voxels."""

from __future__ import annotations

from typing import Any

import numpy as np

from openvoxel.geometry.box import Box, as_point
from openvoxel.relations.shapes import Shapes
from openvoxel.scenemap.rooms import RoomLocator

# A box leaves out this share of a group's voxels on each side, which are mostly strays.
STRAY_SHARE = 0.005


def measures(
    id_: int, shapes: Shapes, centers: np.ndarray, sizes: np.ndarray, locator: RoomLocator | None
) -> dict[str, Any]:
    """The place, the boxes and the room of one id. Without a floor, ``locator`` is None."""
    (center, box), room, above_floor = _extent(centers, sizes), None, None
    if locator:
        up, bottom = shapes.upright_from_world[2], shapes.of([id_]).bounds[0, 2]
        foot = center + (bottom - center @ up) * up
        # Low down, so that a staircase belongs to the storey on which it stands.
        room = locator.room_at((center + foot) / 2)
        height = locator.in_floor_frame(foot)[2] - (room.floor_height if room else 0)
        above_floor = float(height / np.linalg.norm(locator.floor_from_world[2, :3]))
    return {
        "center": as_point(center),
        "box": box,
        "upright_box": shapes.upright_box(id_),
        "above_floor": above_floor,
        "room": room.id if room else None,
        "voxels": len(centers),
    }


def _extent(centers: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, Box]:
    low = np.quantile(centers - sizes[:, None] / 2, STRAY_SHARE, axis=0)
    high = np.quantile(centers + sizes[:, None] / 2, 1 - STRAY_SHARE, axis=0)
    return np.average(centers.clip(low, high), axis=0, weights=sizes**2), Box(as_point(low), as_point(high))
