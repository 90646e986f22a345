"""Keeps a surface to ``build.max_voxels``, by the size of its voxels."""

from __future__ import annotations

import math

from openvoxel.errors import CaptureError
from openvoxel.settings import MAX_VOXELS, BuildSettings

MARGIN = 1.04  # on the count, so that the next attempt is the last
VOXELS_A_ROOM = 6_000_000  # unless the settings give a limit


def most_voxels(settings: BuildSettings, rooms: float = 1.0) -> int:
    """The limit for a capture whose area is that of so many ``rooms``."""
    return settings.max_voxels or min(round(VOXELS_A_ROOM * rooms), MAX_VOXELS)


def coarser(size: float, count: float | None, settings: BuildSettings, rooms: float = 1.0) -> float:
    """The size to try after one that gave ``count`` voxels, or too many to count."""
    limit = most_voxels(settings, rooms)
    if settings.voxel_size:
        raise CaptureError(
            f"voxels of size {size:g} would number more than {limit:,}.",
            "Raise build.voxel_size or build.max_voxels.",
        )
    return size * math.sqrt(2 if count is None else MARGIN * count / limit)
