"""Makes the floor map of one storey from a scene's voxels."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from openvoxel.errors import SceneError
from openvoxel.geometry.points import nearest, surface_normals
from openvoxel.geometry.transform import moved, upright_from_world
from openvoxel.messages import Message
from openvoxel.navigation.floor_map import FLOOR_BAND, FloorMap
from openvoxel.navigation.ground import Ground
from openvoxel.semantics.cloud import cell_means, cells_of

logger = logging.getLogger(__name__)

MAX_CELLS = 4000**2
VOXELS_AT_ONCE = 1 << 16
CHECK_SCALE = Message(
    "Check {option:metres_per_unit}, and that the scan shows the floor; {setting:label.up=X,Y,Z} says what "
    "is up."
)


@dataclass(frozen=True)
class MappingOptions:
    """The thresholds of a floor map. Lengths are in metres."""

    resolution: float = 0.025  # of the map, or a multiple of it for coarse voxels
    coarsest: float = 0.1  # voxels that a robot can drive by
    margin: float = 1.0  # of the map, around the floor
    spacing: float = 0.05  # of the sample in which level surfaces are found
    shell: float = 3.0  # voxels: how thick a scanned surface may be
    neighbours: int = 16  # in that sample, which give a point's normal
    level: float = 0.95  # the cosine between a level surface's normal and up
    least_floor: float = 0.5  # square metres
    # Of the largest level surface, which may be a ceiling or a table. Less, lower down, is a reflection.
    least_share: float = 0.15
    # Of the points in the band, the nearest, in each round of the fit: a ramp's foot must not tilt the plane.
    fitted_shares: tuple[float, ...] = (1, 1, 1, *[0.7] * 10)
    slab: float = 0.12  # to either side of a storey's given height lies its floor, and not the ceiling below
    ledge: float = 0.12  # a change of height across a speck of unseen floor that no ramp explains


OPTIONS = MappingOptions()


def map_floor(
    centers: np.ndarray,
    sizes: np.ndarray,
    guessed: np.ndarray,
    up: np.ndarray,
    metres_per_unit: float,
    robot_height: float,
    storey: np.ndarray | None = None,
) -> FloorMap:
    """Maps one storey of a scene.

    Args:
        centers: [N, 3] of the voxels, in the world.
        sizes: [N] their sides there.
        guessed: [N] whether no sensor measured a voxel. Such a hole may be a black thing's footprint.
        up: a unit vector in the world, which the floor's own normal corrects.
        metres_per_unit: the world's scale.
        robot_height: in metres. What is higher above the floor is no obstacle.
        storey: [3] a world point on the storey's floor. By default the lowest storey is mapped.

    Raises:
        SceneError: if the scene has no floor at this scale.
    """
    size = _checked_size(sizes[:: len(sizes) // 1000 + 1] * metres_per_unit)
    spacing = max(OPTIONS.spacing, (OPTIONS.shell - 1) * size)
    sample, sample_sizes = _even_sample(centers, sizes, spacing / metres_per_unit)
    neighbours = nearest(KDTree(sample, balanced_tree=False), sample, OPTIONS.neighbours)[1]
    level = sample[np.abs(surface_normals(sample, neighbours) @ up) > OPTIONS.level]
    own = level if storey is None else level[np.abs((level - storey) @ up) * metres_per_unit < OPTIONS.slab]
    map_from_world = _levelled(own * metres_per_unit, up, spacing) @ np.diag([*[metres_per_unit] * 3, 1])
    ground, sample = Ground.of(moved(level, map_from_world), spacing), moved(sample, map_from_world)
    sample = ground.flattened(sample)
    on_floor = np.abs(sample[:, 2]) <= FLOOR_BAND
    # A cell smaller than the voxels would leave gaps in an obstacle.
    size = _checked_size(sample_sizes[on_floor] * metres_per_unit)
    resolution = OPTIONS.resolution * max(1.0, np.ceil(size / OPTIONS.resolution))
    # The plane may have settled on a lower layer of the floor's voxels.
    shell = sample[np.abs(sample[:, 2]) <= max(FLOOR_BAND, OPTIONS.shell * size)]
    columns = cells_of((shell[:, :2] - shell[:, :2].min(axis=0)) / spacing)
    map_from_world[2, 3] -= np.median(ndimage.maximum(shell[:, 2], columns, np.arange(columns.max() + 1)))
    low, high = np.quantile(sample[on_floor, :2], [0.001, 0.999], axis=0)
    low, high = low - OPTIONS.margin, high + OPTIONS.margin
    origin, sides = np.floor(low / resolution) * resolution, np.ceil((high - low) / resolution)
    if sides.prod() > MAX_CELLS:
        raise SceneError(f"the floor would be {(high - low).max():,.0f} m wide.", CHECK_SCALE)
    nothing = np.zeros(sides[::-1].astype(int), bool)
    headroom = np.full(nothing.shape, np.inf)
    blank = FloorMap(map_from_world, ground, origin, resolution, headroom, nothing, nothing, robot_height)
    return _with_voxels(blank, centers, guessed, max(FLOOR_BAND, OPTIONS.shell / 2 * size))


def _checked_size(sizes: np.ndarray) -> float:
    if (size := float(np.median(sizes))) > OPTIONS.coarsest:
        raise SceneError(f"the voxels are {size:.2g} m wide, too coarse to drive by.", CHECK_SCALE)
    return size


def _even_sample(centers: np.ndarray, sizes: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the voxels in each cube of side ``spacing``, and the size of one of them."""
    # A few voxels in a cube will do, so the rest are not sorted.
    quarters = np.square(2 * sizes / spacing).clip(max=1).cumsum().astype(np.int64)
    rows = np.flatnonzero(np.diff(quarters, prepend=-1))
    points = centers[rows]
    cell = cells_of((points - points.min(axis=0)) / spacing)
    own_sizes = np.empty(cell.max() + 1)
    own_sizes[cell] = sizes[rows]
    return cell_means(points, cell), own_sizes


def _levelled(level: np.ndarray, up: np.ndarray, spacing: float) -> np.ndarray:
    """[4, 4] the frame of a plane fitted to the lowest large surface among the level points."""
    heights = np.sort(level @ up)
    within = np.searchsorted(heights, heights + FLOOR_BAND) - np.searchsorted(heights, heights - FLOOR_BAND)
    least = max(3, OPTIONS.least_floor / spacing**2, OPTIONS.least_share * within.max(initial=0))
    if not (within >= least).any():
        raise SceneError(
            f"the scene has no level surface of {OPTIONS.least_floor} square metres.", CHECK_SCALE
        )
    lowest = heights[np.argmax(within >= least)]
    fitted, height = up, heights[np.where(heights < lowest + 2 * FLOOR_BAND, within, 0).argmax()]
    for share in OPTIONS.fitted_shares:
        off = np.abs(level @ fitted - height)
        floor = level[off <= np.quantile(off[off <= FLOOR_BAND], share)]
        normal = np.linalg.eigh(np.cov(floor.T))[1][:, 0]
        fitted = normal * np.sign(normal @ up) if abs(normal @ up) > OPTIONS.level else fitted
        height = floor.mean(axis=0) @ fitted
    frame = np.eye(4)
    frame[:3, :3], frame[2, 3] = upright_from_world(fitted), -height
    return frame


def _with_voxels(blank: FloorMap, centers: np.ndarray, guessed: np.ndarray, band: float) -> FloorMap:
    """The map with each voxel as floor, within ``band`` of it, or as an obstacle. No thin thing is missed."""
    shape = blank.seen.shape
    floors, headroom = np.full(shape, np.nan), np.full(shape, np.inf)
    seen = np.zeros(shape, bool)
    for start in range(0, len(centers), VOXELS_AT_ONCE):
        points = blank.from_world(centers[start : start + VOXELS_AT_ONCE])
        inside, cells = blank.cells(points)
        cells = np.ravel_multi_index(tuple(cells), shape)
        new = np.unravel_index(np.unique(cells[np.isnan(floors.take(cells))]), shape)
        floors[new] = blank.ground.height_at(blank.middles(np.column_stack(new)))
        heights = points[inside, 2] - floors.take(cells)
        np.minimum.at(headroom.ravel(), cells, np.where(heights > band, heights, np.inf))
        is_measured = ~guessed[start : start + VOXELS_AT_ONCE][inside]
        seen.put(cells[is_measured & (np.abs(heights) <= band)], True)
    # The drop is measured across as much unseen floor as a robot drives over.
    highest = ndimage.maximum_filter(np.where(seen, floors, -np.inf), blank.hole_window)
    lowest = ndimage.minimum_filter(np.where(seen, floors, np.inf), blank.hole_window)
    seen = ndimage.binary_closing(seen, np.ones((2, 2)))
    logger.info("The map has %d x %d cells of %g m, %d of them floor.", *shape, blank.resolution, seen.sum())
    return replace(blank, headroom=headroom, seen=seen, ledges=seen & (highest - lowest > OPTIONS.ledge))
