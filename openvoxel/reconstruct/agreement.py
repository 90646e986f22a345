"""Catches depth in the wrong unit and poses in the wrong convention, which would fuse into nonsense."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from openvoxel.capture.misreadings import MENDINGS, MIN_RATIO, mended
from openvoxel.capture.views import View
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera

VIEWS = 32
SIZE = 48
TOLERANCE = 0.03  # of the depth
# From millimetres: metres, centimetres, TUM's fifths, tenths, and the reverse mistake.
UNIT_FACTORS = (1, 1000, 10, 0.2, 0.1, 0.001)
# Poses from structure from motion have any scale.
OTHER_FACTORS = np.geomspace(1 / 30, 30, 120)
SEARCH_STRIDE = 40  # among the points
# Views need not overlap, so low agreement alone proves nothing; only a far better reading does.
MIN_AGREEMENT = 0.1


def check_agreement(views: Sequence[View]) -> None:
    small = [view.limited_to(SIZE).depth() for view in views[:: -(-len(views) // VIEWS)]]
    cameras, depths = [depth.camera for depth in small], [depth.values for depth in small]
    poses = [("", cameras), *((remedy, [mended(c, mend) for c in cameras]) for remedy, mend in MENDINGS)]
    readings = [(factor, *posed) for factor, posed in product(UNIT_FACTORS, poses)]
    readings.append(
        (float(OTHER_FACTORS[_agreement(cameras, depths, OTHER_FACTORS, SEARCH_STRIDE).argmax()]), *poses[0])
    )
    scores = np.array([_agreement(posed, depths, np.array([factor]), 3)[0] for factor, _, posed in readings])
    # The plainest of those that do about equally well.
    factor, remedy, _ = readings[(scores >= 0.9 * scores.max()).argmax()]
    if scores.max() < max(MIN_AGREEMENT, MIN_RATIO * scores[0]):
        return
    unit = f"pass --set build.depth_unit={views[0].depth_unit * factor:.3g}" * (factor != 1)
    unit += ", or the exact figure near it" * (factor not in UNIT_FACTORS)
    raise CaptureError(
        f"the depth maps in {views[0].depth_path and views[0].depth_path.parent} contradict each other "
        f"as read. They agree if you {' and '.join(filter(None, [unit, remedy]))}."
    )


def _agreement(
    cameras: list[Camera], depths: list[np.ndarray], factors: np.ndarray, stride: int
) -> np.ndarray:
    """For each factor on the depth: in how many other views a point is measured again, on average."""
    rays = [
        (camera.rays() * depth[..., None])[depth > 0][::stride]
        for camera, depth in zip(cameras, depths, strict=True)
    ]
    source = np.repeat(np.arange(len(rays)), [len(own) for own in rays])
    points = np.array([camera.position for camera in cameras])[source] + factors[
        :, None, None
    ] * np.concatenate(rays)
    confirmed = np.zeros(len(factors))
    for index, (camera, depth) in enumerate(zip(cameras, depths, strict=True)):
        pixels, z = camera.project(points)
        seen = (source != index) & camera.contains(pixels)
        which, (columns, rows) = seen.nonzero()[0], pixels[seen].astype(int).T
        agrees = np.abs(factors[which] * depth[rows, columns] - z[seen]) < TOLERANCE * z[seen]
        confirmed += np.bincount(which[agrees], minlength=len(factors))
    return confirmed / max(1, len(source))
