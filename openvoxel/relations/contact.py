"""The predicates on, in and next to, as soft truth values from 0 to 1.

Every tolerance is a multiple of the shapes' own sizes or resolution, so no unit of length is assumed.
"""

from __future__ import annotations

import numpy as np

from openvoxel.geometry.ramp import ramp
from openvoxel.relations.shapes import Shape

SECTORS = 12
PROBES = 96
# The ring about a footprint in which its support shows, in half sides. Nothing is seen right under it.
RING = (0.5, 1.6)
# An upright sheet, such as a wall, is this many times as high and as long as it is thick.
SHEET_RATIO = 3.0
OVERHANG_WEIGHT = 0.5  # of a base that is not under the thing's middle, and may have been seen only in part
STANDING_WEIGHT, HANGING_WEIGHT = 0.6, 0.55  # against 1 for resting, which has more evidence
FOOT_TOLERANCE, FOOT_SHARE = 1.5, 0.1  # of the grain and of its size: how far a foot may be from its base
WALLS_WITHIN = 2.0  # the farthest that a holder's sides may be, in the thing's own size


def gap(first: Shape, second: Shape) -> float:
    """The distance between two surfaces, leaving out the nearest few points as strays."""
    small, large = sorted((first, second), key=lambda shape: shape.area)
    distances = np.sort(large.tree.query(small.points[:PROBES], eps=0.2)[0])
    return float(distances[len(distances) // 32])


def on(thing: Shape, base: Shape) -> float:
    """How far the thing rests on the base, stands at it, or hangs on it."""
    if (rests := rests_on(thing, base)) >= STANDING_WEIGHT:
        return rests
    return max(rests, STANDING_WEIGHT * _stands_at(thing, base), HANGING_WEIGHT * _hangs_on(thing, base))


def rests_on(thing: Shape, base: Shape) -> float:
    """How far the base surrounds the thing's footprint at the height of the thing's bottom."""
    (bottom, top), resolution = thing.bounds[:, 2], max(thing.resolution, base.resolution)
    tolerance = 1.5 * resolution + 0.15 * (top - bottom)
    if not base.bounds[0, 2] - tolerance <= bottom <= base.bounds[1, 2] + tolerance:
        return 0.0
    middle, axes, halves = thing.footprint
    local = (base.points[:, :2] - middle) @ axes.T / (halves + resolution)
    reach, rise = np.maximum(*np.abs(local.T)), base.points[:, 2] - bottom
    ring = (reach > RING[0]) & (reach < RING[1] + _spacing(base) / (halves[1] + resolution))
    # Where the other rises beside the thing, it is a neighbour and not a support.
    beside = _sectors(local[ring & (rise > 1.5 * tolerance) & (rise < 3 * tolerance)])
    around = ramp((_sectors(local[ring & (np.abs(rise) <= tolerance)]) & ~beside).mean(), 0.25, 0.6)
    # A base that is smaller than the thing shows in no ring.
    beneath = base.center[2] < bottom - resolution and abs(base.bounds[1, 2] - bottom) <= tolerance
    return float(max(around, beneath * ramp((reach < 1).mean(), 0.4, 0.8)))


def _stands_at(thing: Shape, base: Shape) -> float:
    """How far the thing's foot touches the base, at a place where the base does not rise.

    This also holds on a crowded ledge, where no ring of the base shows around the thing.
    """
    (bottom, top), resolution = thing.bounds[:, 2], max(thing.resolution, base.resolution)
    tolerance = FOOT_TOLERANCE * resolution + FOOT_SHARE * thing.size
    foot, reach = (
        thing.points[thing.points[:, 2] <= bottom + 0.25 * (top - bottom)],
        tolerance + _spacing(base),
    )
    distances, nearest = base.tree.query(foot[:PROBES], eps=0.2, distance_upper_bound=2 * reach)
    if distances.min() == np.inf:
        return 0.0
    touched, (middle, axes, halves) = base.points[nearest[distances.argmin()]], base.footprint
    about = np.sort(base.points[np.linalg.norm(base.points[:, :2] - touched[:2], axis=1) < 2 * tolerance, 2])
    rise = (about[int(0.8 * len(about))] - bottom) / (top - bottom + resolution)
    is_over = (
        thing.size < base.size and (np.abs((thing.center[:2] - middle) @ axes.T) < halves + tolerance).all()
    )
    return float(
        ramp(distances.min() / reach, 2, 1) * ramp(rise, 0.6, 0.3) * (1 if is_over else OVERHANG_WEIGHT)
    )


def inside(thing: Shape, holder: Shape) -> float:
    """How far the holder rises on every side of the thing's foot."""
    (bottom, top), resolution = thing.bounds[:, 2], max(thing.resolution, holder.resolution)
    foot = thing.points[thing.points[:, 2] <= bottom + 0.3 * (top - bottom)].mean(axis=0)
    middle, axes, halves = holder.footprint
    if (np.abs((foot[:2] - middle) @ axes.T) > halves).any() or foot[2] < holder.bounds[0, 2] - resolution:
        return 0.0
    if (
        top > holder.bounds[1, 2] - resolution
        and bottom < holder.bounds[0, 2] + resolution
        and thing.area > holder.area
    ):
        return 0.0  # it is the other way about
    offsets, rise = holder.points[:, :2] - foot[:2], holder.points[:, 2] - bottom
    close, knee = (
        np.linalg.norm(offsets, axis=1) < WALLS_WITHIN * thing.size,
        resolution + 0.3 * (top - bottom),
    )
    # Also low down, or a table would hold whatever hangs from its top.
    bands = (rise > -2 * resolution) & (rise <= knee), (rise > knee) & (rise < top - bottom + 3 * resolution)
    around = min(_sectors(offsets[close & band] @ axes.T / halves).mean() for band in bands)
    return float(ramp(around, 0.65, 0.9))


def near(thing: Shape, other: Shape) -> float:
    """How close two things are. It is one half at a gap of about two thirds of the smaller one's size.

    It is lower where one of them rests on the other.
    """
    small, large = sorted((thing.size, other.size))
    closeness = 1 / (1 + (gap(thing, other) / (0.55 * np.sqrt(small * min(large, 2 * small)))) ** 2)
    if closeness < 0.5:
        return float(closeness)
    return float(closeness * (1 - 0.8 * rests_on(other, thing)) * (1 - 0.4 * rests_on(thing, other)))


def _hangs_on(thing: Shape, sheet: Shape) -> float:
    """How far the thing touches a larger upright sheet, such as a wall."""
    halves, height = sheet.footprint[2], np.ptp(sheet.bounds[:, 2])
    if min(2 * halves[0], height) < SHEET_RATIO * 2 * halves[1] or sheet.area < thing.area:
        return 0.0
    return float(ramp(gap(thing, sheet) / (max(thing.resolution, sheet.resolution) + _spacing(sheet)), 3, 1))


def _spacing(shape: Shape) -> float:
    return float(np.sqrt(shape.area / len(shape.points)))


def _sectors(offsets: np.ndarray) -> np.ndarray:
    """[SECTORS] whether any of the [n, 2] offsets points that way."""
    turns = np.arctan2(offsets[:, 1], offsets[:, 0]) / (2 * np.pi) % 1
    return np.bincount((turns * SECTORS).astype(int) % SECTORS, minlength=SECTORS) > 0
