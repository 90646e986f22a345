"""Catches depth in the wrong unit and poses in the wrong axes, which would fuse into nonsense."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from openvoxel.capture.views import View
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera

VIEWS = 32
SIZE = 48
TOLERANCE = 0.03  # of the depth
# From millimetres: metres, centimetres, TUM's fifths, tenths, and the reverse mistake.
UNIT_FACTORS = (1, 1000, 10, 0.2, 0.1, 0.001)
# Views need not overlap, so low agreement alone proves nothing; only a far better reading does.
MIN_RATIO = 2.0
MIN_AGREEMENT = 0.1


def check_agreement(views: Sequence[View]) -> None:
    small = [view.limited_to(SIZE).depth() for view in views[:: -(-len(views) // VIEWS)]]
    depths = [depth.values for depth in small]
    cameras = {False: [depth.camera for depth in small]}
    cameras[True] = [replace(c, world_from_cam=c.world_from_cam * [1, -1, -1, 1]) for c in cameras[False]]
    readings = {
        (factor, flipped): _agreement(cameras[flipped], [depth * factor for depth in depths])
        for factor, flipped in product(UNIT_FACTORS, cameras)
    }
    factor, flipped = best = max(readings, key=readings.__getitem__)
    if readings[best] < max(MIN_AGREEMENT, MIN_RATIO * readings[1, False]):
        return
    remedies = [f"pass --set build.depth_unit={views[0].depth_unit * factor:g}"] * (factor != 1)
    remedies += ["negate the y and z columns of each pose (OpenCV axes to OpenGL's)"] * flipped
    raise CaptureError(
        f"the depth maps in {views[0].depth_path and views[0].depth_path.parent} contradict each other "
        f"as read. They agree if you {' and '.join(remedies)}."
    )


def _agreement(cameras: list[Camera], depths: list[np.ndarray]) -> float:
    """In how many other views a measured point is measured again, on average."""
    clouds = [camera.unproject(depth)[depth > 0] for camera, depth in zip(cameras, depths, strict=True)]
    points, source = np.concatenate(clouds), np.repeat(np.arange(len(clouds)), [len(c) for c in clouds])
    confirmed = 0
    for index, (camera, depth) in enumerate(zip(cameras, depths, strict=True)):
        pixels, z = camera.project(points)
        seen = (source != index) & camera.contains(pixels)
        columns, rows = pixels[seen].astype(int).T
        measured = depth[rows, columns]
        confirmed += int((np.abs(measured - z[seen]) < TOLERANCE * z[seen]).sum())
    return confirmed / max(1, len(points))
