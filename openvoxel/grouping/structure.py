"""Tells the floor, walls and ceiling from things, and splits the walls into planes."""

from __future__ import annotations

import numpy as np

from openvoxel.grouping.options import ConsensusOptions
from openvoxel.grouping.recognition import Moments, Recognition
from openvoxel.grouping.region_graph import one_hot
from openvoxel.grouping.surface import Surface
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.vocabulary import STRUCTURE, UNDERFOOT

THING, FLOOR, WALL, CEILING = range(4)
NAMES = {FLOOR: "floor", WALL: "wall", CEILING: "ceiling"}
UNUSUAL_ODDS = 0.1  # of a floor off the floor's height, or of a wall that is not upright
SURE_FLOOR = 0.4  # the probability from which a level region tells the floor's height
LEAST_SHARE = 0.01  # of some picture, which a floor, a wall or a ceiling fills
EITHER_SIDE = 0.1  # the share of the cameras from which a side of a surface was passed
# These two lengths are shares of the cameras' height above the floor:
FLOOR_THICKNESS = 0.08  # twice as much for a large flat surface, over which poses drift
WELL_BELOW = 0.15
LARGE_LEVEL = 0.1  # the share of all level surfaces from which one is large
MOST_BELOW = 0.1  # the share of all surfaces that may lie well below a floor
# A wall is a plane:
SAME_HEADING = np.cos(np.radians(20))
WALL_THICKNESS = 6.0  # in the points' sizes, to either side
LEAST_WALL = 0.004  # the least share of its zone's surfaces that a wall's plane holds


def kinds(
    recognition: Recognition,
    moments: Moments,
    camera_positions: np.ndarray,
    eye: float,
    classifier: NounClassifier,
    options: ConsensusOptions,
) -> tuple[np.ndarray, np.ndarray]:
    """[R] the kind (THING, FLOOR, WALL or CEILING) of each region of a zone, and [R] the confidence in it.

    The classifier's probabilities are weighted by where a region lies and which way it faces. ``moments`` and
    ``camera_positions`` [F, 3] have z up, and ``eye`` is the cameras' usual z.
    """
    wholes = classifier.as_wholes(recognition.probabilities) * recognition.known[:, None]
    floor, wall, ceiling = (wholes @ classifier.named(*names) for names in (UNDERFOOT, ["wall"], ["ceiling"]))
    level, upright = moments.mean(moments.level) > 0.4, moments.mean(moments.upright) > 0.5
    heights, floor_odds = moments.mean(moments.position)[:, 2] - eye, np.zeros(len(floor))

    def lies_at(height: float) -> np.ndarray:
        off_floor = np.sqrt((heights - height) ** 2 + moments.covariances()[:, 2, 2].clip(min=0))
        return off_floor < FLOOR_THICKNESS * (1 + recognition.flatness) * -height

    if height := _floor_height(heights, moments.area, floor * (level & (floor > SURE_FLOOR))):
        floor_odds = np.where(lies_at(height), options.floor_odds, level * UNUSUAL_ODDS)
        # In a room, a large plain surface is structure unless it is known to be something else.
        plain = options.plain_surface * recognition.flatness
        floor, wall, ceiling = floor + plain / 4, wall + plain, ceiling + plain * ~upright
    elif height := _height_under_furniture(heights, moments.area * level * recognition.flatness):
        floor, floor_odds = floor + options.plain_surface * level, lies_at(height) * options.floor_odds
    wall_odds = np.where(upright, options.wall_odds, UNUSUAL_ODDS)
    wall_odds *= options.free_standing ** (
        recognition.flatness * _stands_free(moments, camera_positions, eye)
    )
    odds = np.stack(
        [
            ((wholes * ~classifier.called(STRUCTURE)) @ classifier.kind_of).max(axis=1),
            floor * floor_odds,
            wall * wall_odds,
            ceiling * (heights > 0) * np.where(upright, 1, options.wall_odds),
        ],
        axis=1,
    )
    return odds.argmax(axis=1), odds.max(axis=1) / odds.sum(axis=1).clip(min=1e-30)


def _stands_free(moments: Moments, camera_positions: np.ndarray, eye: float) -> np.ndarray:
    """[R] whether a region is low and was seen from both sides, as the back of a chair is and no wall."""
    middles, covariances = moments.mean(moments.position), moments.covariances()
    normals = np.linalg.eigh(covariances[:, :2, :2])[1][:, :, 0]
    ahead = (np.einsum("rfi,ri->rf", camera_positions[:, :2] - middles[:, None, :2], normals) > 0).mean(
        axis=1
    )
    tops = middles[:, 2] + 2 * np.sqrt(covariances[:, 2, 2].clip(min=0))
    return (tops < eye) & (np.minimum(ahead, 1 - ahead) > EITHER_SIDE)


def _floor_height(heights: np.ndarray, areas: np.ndarray, chances: np.ndarray) -> float | None:
    """The floor's height. None if no level region looks like a floor, or much lies below it (a table)."""
    order = np.argsort(heights)
    totals = np.cumsum((areas * chances * (heights < 0))[order])
    if not totals[-1]:
        return None
    height = float(heights[order[np.searchsorted(totals, totals[-1] / 2)]])
    below = areas[heights < height - WELL_BELOW * -height].sum()
    return height if below < MOST_BELOW * areas.sum() else None


def _height_under_furniture(heights: np.ndarray, areas: np.ndarray) -> float | None:
    """The height of the lowest large level surface, if another stands well above it.

    Such a surface is a floor, whatever the classifier says.
    """
    large = np.sort(heights[(areas > LARGE_LEVEL * areas.sum()) & (heights < 0)])
    return float(large[0]) if len(large) and large[-1] > large[0] * (1 - 2 * WELL_BELOW) else None


def storeys(on_it: np.ndarray, homes: np.ndarray, moments: Moments, eyes: np.ndarray) -> np.ndarray:
    """[S] a number for the storey of each superpoint that is ``on_it``, a floor or else a ceiling.

    ``homes`` [S] are the superpoints' zones. Those of two zones are one if their heights differ by less than
    half of their distance from the cameras.
    """
    areas, sums = (
        np.bincount(homes, own * on_it, len(eyes)) for own in (moments.area, moments.position[:, 2])
    )
    zones, numbers = np.flatnonzero(areas), np.zeros(len(eyes), int)
    if len(zones):
        heights = sums[zones] / areas[zones]
        steps = np.diff(np.sort(heights)) > np.median(np.abs(eyes[zones] - heights)) / 2
        numbers[zones[np.argsort(heights)][1:]] = steps.cumsum()
    return numbers[homes]


def wall_planes(
    is_wall: np.ndarray,
    homes: np.ndarray,
    superpoints: np.ndarray,
    edges: np.ndarray,
    surface: Surface,
    up: np.ndarray,
) -> np.ndarray:
    """[S] a number from 0 for the plane of each superpoint of a wall, and -1 for the others.

    A plane lies within one of the superpoints' zones, ``homes`` [S].
    """
    sums, areas = one_hot(superpoints).T, surface.sizes[:, None] ** 2
    area = (sums @ areas)[:, 0]
    centers, sizes = (sums @ (areas * values) / area[:, None] for values in (surface.points, np.sqrt(areas)))
    # Normals have either sign, so their mean is the main axis of their products.
    level = surface.normals - np.outer(surface.normals @ up, up)
    spreads, axes = np.linalg.eigh(
        (sums @ (areas[..., None] * level[..., None] * level[:, None]).reshape(-1, 9)).reshape(-1, 3, 3)
    )
    normals, planes = axes[:, :, 2], np.full(len(area), -1)
    walls, count = np.flatnonzero(is_wall)[np.argsort(-spreads[is_wall, 2], kind="stable")], 0
    for zone, zone_area in enumerate(np.bincount(homes, area)):
        untried = walls[homes[walls] == zone]
        while len(untried):
            normal, offsets = normals[untried[0]], centers[untried] - centers[untried[0]]
            on_it = np.abs(normals[untried] @ normal) > SAME_HEADING
            on_it &= np.abs(offsets @ normal) < WALL_THICKNESS * sizes[untried, 0]
            if area[untried[on_it]].sum() >= LEAST_WALL * zone_area:
                planes[untried[on_it]], count = count, count + 1
            untried = untried[~on_it]
    # Ledges and reveals belong to the wall that they touch.
    first, second = np.concatenate([edges, edges[:, ::-1]]).T
    while (grown := is_wall[first] & (planes[first] < 0) & (planes[second] >= 0)).any():
        planes[first[grown]] = planes[second[grown]]
    return planes


def kind_named(name: str) -> int:
    return next((kind for kind, own in NAMES.items() if own == name), FLOOR)  # the ground is a floor
