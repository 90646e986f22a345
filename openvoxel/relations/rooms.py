"""Divides a scene into storeys and rooms.

Storeys are peaks in the heights of the upward-facing surface, as in HOV-SG (https://arxiv.org/abs/2403.17846).
On each, the distance from the walls is divided into its basins. Two basins stay apart if the pass between
them is as narrow as a doorway, which is the idea of Hydra (https://arxiv.org/abs/2201.13360).
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import count, product

import cv2
import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from openvoxel.geometry.box import as_point
from openvoxel.geometry.points import clusters, components
from openvoxel.geometry.transform import moved
from openvoxel.scenemap.entries import UNKNOWN_ROOM, Room
from openvoxel.scenemap.hierarchy import rows_by_id
from openvoxel.scenemap.rooms import RoomLocator
from openvoxel.voxels.model import VoxelModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RoomOptions:
    """The thresholds of room segmentation. Lengths are in metres, and areas in square metres."""

    camera_height: float = 1.4  # above the floor, which stands in for a scale that is not known
    spacing: float = 0.04  # between the samples of one layer of voxels
    cell: float = 0.06  # the side of the plan's cells
    coarsest: float = 0.25  # the largest voxels that still show a doorway
    apart: float = 1.0  # the gap from which two pieces of a scene are divided each by itself
    level: float = 0.8  # the least cosine between a floor's normal and up
    upright: float = 0.5  # the largest such cosine of a wall
    floor_band: float = 0.1  # to either side of a floor's height
    furniture: float = 1.3  # the greatest height of a top that may be larger than the floor that was seen
    floor_share: float = 0.2  # of such a top's area, which the floor under it has at least
    headroom: float = 2.0  # the least height of a storey, and of a doorway
    least_storey: float = 4.0  # the floor that a further storey needs
    standing_height: float = 0.8  # from here up, a storey has walls or furniture, and a roof has none
    least_standing: float = 1.0  # the area of those
    wall_height: float = 1.4  # an upright surface bounds a room if it reaches this high
    wall_span: float = 0.7  # and is at least this tall
    wall_foot: float = 0.2  # from here up, so does whatever is known to be a wall
    least_wall: float = 0.7  # the extent of the shortest wall; a lamp or a column is shorter
    closing: float = 0.5  # the widest gap in what was seen that is taken for floor
    doorway: float = 1.5  # the widest opening between two rooms
    threshold: float = 1.0  # the distance from an opening within which the space widens on both sides
    widening: float = 1.5  # the least width there, as a multiple of the opening's
    door: float = 1.2  # an opening up to this wide may lead into a hallway
    hallway_widening: float = 1.25  # the least width of that hallway, as a multiple of the door's
    least_room: float = 1.5  # the area of the smallest room
    least_floor: float = 0.5  # that was seen in any room
    enclosed: float | None = 0.5  # the least share of wall in the border of a room that no camera entered
    same_room: float = 0.5  # the share of the smaller area that a room has in common with its earlier self


@dataclass(frozen=True, eq=False)
class Samples:
    """An even sample of a scene's surface, in metres, with z up."""

    points: np.ndarray  # [P, 3]
    normals: np.ndarray  # [P, 3] unit vectors into free space, or zero inside a solid
    on_wall: np.ndarray  # [P] whether a point is known to lie on a wall
    spacing: float

    @classmethod
    def of(
        cls, model: VoxelModel, points: np.ndarray, on_wall: np.ndarray, frame: np.ndarray, spacing: float
    ) -> Samples:
        """Samples the voxels, whose centres in the world are ``points``. ``frame`` [4, 4] leads to metres."""
        scale = np.linalg.norm(frame[2, :3])
        sizes = model.world_sizes() * scale
        rows = np.flatnonzero(
            np.random.default_rng(0).random(len(sizes), np.float32) < (sizes / spacing) ** 2
        )
        normals = model.normals(rows) @ frame[:3, :3].T / scale
        spacing = max(spacing, float(np.median(sizes[rows]))) if len(rows) else spacing
        return cls(moved(points[rows], frame), normals, on_wall[rows], spacing)

    def are_upright(self, options: RoomOptions) -> np.ndarray:
        return (np.abs(self.normals[:, 2]) < options.upright) & self.normals.any(axis=1)

    def __getitem__(self, chosen: np.ndarray) -> Samples:
        return replace(self, **{own.name: getattr(self, own.name)[chosen] for own in fields(self)[:3]})


@dataclass(frozen=True, eq=False)
class Region:
    """A room as it was found, in the samples' frame."""

    outline: np.ndarray  # [n, 2]
    center: np.ndarray  # [3] on its floor
    area: float
    level: float  # the height of its storey


def find_rooms(
    model: VoxelModel,
    centers: np.ndarray,
    on_wall: np.ndarray,
    camera_positions: np.ndarray,
    floor_from_world: np.ndarray,
    metres_per_unit: float | None,
    earlier: Sequence[Room] = (),
    options: RoomOptions | None = None,
) -> list[Room]:
    """Finds the rooms of a scene, on all its storeys.

    Args:
        centers: [N, 3] the voxels' centres in the world.
        on_wall: [N] whether each voxel is known to be a wall's, which counts even where it was seen only low.
        camera_positions: [F, 3] in the world. A space that was only glimpsed from outside is no room.
        floor_from_world: [4, 4] to the frame in which the rooms are given, whose z is up.
        metres_per_unit: the world's scale. If it is not known, the cameras' height stands in for the scale.
        earlier: the scene's rooms before it was updated. A room that is found again keeps its id.

    Returns:
        The rooms, which have no names yet. The list is empty unless there are several.
    """
    options = options or RoomOptions()
    cameras = moved(camera_positions, floor_from_world)
    if metres_per_unit:
        scale = metres_per_unit / float(np.linalg.norm(floor_from_world[2, :3]))
    else:
        if not (heights := cameras[cameras[:, 2] > 0, 2]).size:
            return []
        # With a guessed scale, the gaps between furniture can pass for rooms that were seen from outside.
        options = replace(options, enclosed=None)
        # Those of the floor's own storey are the lowest, and those of the next are about three times as high.
        scale = options.camera_height / float(np.median(heights[heights < 2 * np.quantile(heights, 0.15)]))
    samples = Samples.of(model, centers, on_wall, floor_from_world * scale, options.spacing)
    # The frames of an update need not show the earlier rooms.
    middles = np.reshape([(*own.center, 1) for own in earlier], (-1, 4)) @ floor_from_world[:3].T
    visits = np.r_[cameras * scale, middles * scale + [0, 0, options.camera_height]]
    regions = segment(samples, visits, options)
    levels = np.unique([region.level for region in regions])
    storeys = np.cumsum(np.diff(levels, prepend=levels[:1]) > options.furniture)
    logger.info("Found %d rooms on %d storeys.", len(regions), len({*storeys}))
    if len(regions) < 2:
        return []
    world_from_floor = np.linalg.inv(floor_from_world)
    rooms = [
        Room(
            id=1,
            name=UNKNOWN_ROOM,
            category=UNKNOWN_ROOM,
            confidence=0,
            storey=int(storeys[np.searchsorted(levels, region.level)]),
            floor_height=region.center[2] / scale,
            area=region.area / scale**2,
            center=as_point((world_from_floor @ np.append(region.center / scale, 1))[:3]),
            outline=(region.outline / scale).tolist(),
        )
        for region in regions
    ]
    rooms.sort(key=lambda room: (room.storey, -room.area))
    return _numbered(rooms, earlier, floor_from_world, options)


def segment(samples: Samples, cameras: np.ndarray, options: RoomOptions) -> list[Region]:
    """The rooms of a sampled surface. ``cameras`` [F, 3] are positions in its frame."""
    if not len(samples.points) or samples.spacing > options.coarsest:
        return []
    options, regions = replace(options, cell=max(options.cell, 1.5 * samples.spacing)), list[Region]()
    for piece in _pieces(samples, options):
        levels, heights = _storey_levels(piece, cameras, options), piece.points[:, 2]
        for level in levels:
            storey = piece[(heights > level - options.furniture / 2) & (heights < level + options.headroom)]
            is_on_it = np.searchsorted(levels[1:], cameras[:, 2]) == levels.index(level)
            regions += _Plan(storey, level, options).regions(cameras[is_on_it])
    return regions


def _pieces(samples: Samples, options: RoomOptions) -> Iterator[Samples]:
    """The pieces of a scene that lie apart, so that no plan spans the emptiness between them."""
    cells, cell = _cells(samples.points[:, :2], options.apart)
    piece = clusters(cells, 1.5)
    for rows in rows_by_id(piece[cell], piece.max()):
        if len(rows) * samples.spacing**2 >= options.least_room:
            yield samples[rows]


def _cells(points: np.ndarray, side: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells of a grid that hold any of the points, and each point's row among those."""
    steps = np.floor(points / side).astype(np.int64)
    steps -= steps.min(axis=0)
    keys = np.ravel_multi_index(tuple(steps.T), steps.max(axis=0) + 1)
    _, firsts, cell = np.unique(keys, return_index=True, return_inverse=True)
    return steps[firsts], cell


def _area(points: np.ndarray, options: RoomOptions) -> float:
    """The area of a surface, however many layers of voxels it has."""
    return len(_cells(points, 2 * options.cell)[0]) * (2 * options.cell) ** 2 if len(points) else 0.0


def _floor_height(level: np.ndarray, options: RoomOptions) -> float:
    """The height of the densest level of [n, 3] points or, if that is a top, of the floor under it."""
    heights = np.sort(level[:, 2])
    band = options.floor_band
    crowds = np.searchsorted(heights, heights + band) - np.searchsorted(heights, heights - band)
    is_floor = heights > heights[crowds.argmax()] - options.furniture
    lowest = heights[is_floor & (crowds >= options.floor_share * crowds.max())][0]
    peak = heights[np.where((heights >= lowest) & (heights < lowest + 2 * band), crowds, 0).argmax()]
    return float(np.median(heights[np.abs(heights - peak) <= band]))


def _storey_levels(piece: Samples, cameras: np.ndarray, options: RoomOptions) -> list[float]:
    """The floors' heights, lowest first. A top, a landing or a ramp is within a headroom of some floor."""
    level, levels = piece.points[piece.normals[:, 2] > options.level], list[float]()
    upright = piece.points[piece.are_upright(options)]
    while len(level):
        height = _floor_height(level, options)
        rise, over = level[:, 2] - height, upright[:, 2] - height
        floor = _area(level[np.abs(rise) <= options.floor_band, :2], options)
        if floor < (options.least_storey if levels else options.least_floor):
            break
        standing = _area(upright[(over > options.standing_height) & (over < options.headroom)], options)
        is_storey = standing >= options.least_standing and (not levels or (cameras[:, 2] > height).any())
        levels += [height] if is_storey else []
        level = level[np.abs(rise) > (options.headroom if is_storey else options.floor_band)]
    return sorted(levels)


class _Plan:
    """One storey from above, on a grid that runs along its walls."""

    def __init__(self, samples: Samples, level: float, options: RoomOptions) -> None:
        self._level, self._options = level, options
        rise, is_upright = samples.points[:, 2] - level, samples.are_upright(options)
        # Times four, since a quarter turn is as good.
        turn = np.angle(((samples.normals[is_upright, :2] @ [1, 1j]) ** 4).sum()) / 4
        self._axes = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        self._origin = (samples.points[:, :2] @ self._axes.T).min(axis=0) - 2 * options.closing
        cells = self._cells_at(samples.points)
        self._shape = tuple(cells.max(axis=0) + self._steps(2 * options.closing))

        # A wall is tall in one place, unlike a lamp, a lintel or the steps of a staircase.
        is_upright &= rise > options.wall_foot
        tops, bottoms = np.full(self._shape, -np.inf), np.full(self._shape, np.inf)
        np.maximum.at(tops, tuple(cells[is_upright].T), rise[is_upright])
        np.minimum.at(bottoms, tuple(cells[is_upright].T), rise[is_upright])
        tall = np.argwhere((tops > options.wall_height) & (tops - bottoms >= options.wall_span))
        known = cells[is_upright & samples.on_wall]
        self._walls = self._long_ones(self._closed(np.r_[tall, known], 2 * options.cell))
        self._free = _filled(self._closed(cells, options.closing)) & ~self._walls
        is_floor = (samples.normals[:, 2] > options.level) & (np.abs(rise) < options.furniture / 2)
        self._floor_points, self._floor_cells = samples.points[is_floor], tuple(cells[is_floor].T)
        self._floor = self._closed(cells[is_floor], 2 * options.cell)

    def regions(self, cameras: np.ndarray) -> Iterator[Region]:
        labels = self._labels(cameras)
        floors = rows_by_id(labels[self._floor_cells], labels.max())
        for number, window in enumerate(ndimage.find_objects(labels), 1):
            if window and len(floors[number]):
                corner = np.array([own.start - 1 for own in window])
                yield self._region(
                    np.pad(labels[window] == number, 1), corner, self._floor_points[floors[number]]
                )

    def _labels(self, cameras: np.ndarray) -> np.ndarray:
        """A number from 1 on the cells of each room."""
        options = self._options
        # What was not seen bounds nothing, or a scan's ragged edge would make doorways.
        clearance = (_distances(~self._walls)[self._free] + 0.5) * options.cell
        basin, peaks, passes = _basins(self._free, clearance)
        tree = KDTree(np.argwhere(self._free), balanced_tree=False)
        totals, merged = self._totals(basin, tree, cameras), DisjointSet(range(len(peaks)))

        def is_room(root: int) -> bool:
            area, floor, walled, unseen, visits = totals[root]
            is_known = visits or (options.enclosed and walled >= options.enclosed * (walled + unseen))
            return bool(area >= options.least_room and floor >= options.least_floor and is_known)

        def widens(half_width: float, sides: np.ndarray) -> bool:
            least = options.hallway_widening if 2 * half_width <= options.door else options.widening
            return bool(sides.min() >= least * half_width and sides.max() >= options.widening * half_width)

        def is_doorway(first: int, second: int, saddle: int) -> bool:
            if 2 * clearance[saddle] > options.doorway or not widens(
                clearance[saddle], peaks[[first, second]]
            ):
                return False
            # A doorway is short, unlike a hallway that is as narrow.
            near = np.array(tree.query_ball_point(tree.data[saddle], self._steps(options.threshold)))
            roots = np.array([merged[own] for own in basin[near].tolist()])
            sides = [clearance[near[roots == own]].max() for own in (first, second)]
            return widens(clearance[saddle], np.array(sides))

        # First across all that is no doorway. Then a niche or a glimpse joins the room that it opens into.
        for last_round, (first, second, saddle) in product((False, True), passes):
            first, second = merged[first], merged[second]
            if first == second:
                continue
            if not (is_room(first) and is_room(second) if last_round else is_doorway(first, second, saddle)):
                merged.merge(first, second)
                peaks[merged[first]] = max(peaks[first], peaks[second])
                totals[merged[first]] = totals[first] + totals[second]
        labels = np.zeros(self._shape, np.int32)
        roots = [merged[own] for own in range(len(peaks))]
        labels[self._free] = np.array([root + 1 if is_room(root) else 0 for root in roots], int)[basin]
        return labels

    def _totals(self, basin: np.ndarray, tree: KDTree, cameras: np.ndarray) -> np.ndarray:
        """[B, 5] each basin's area, seen floor, border on walls, border on the unseen, and cameras."""
        free, cell, around = self._free, self._options.cell, np.ones((3, 3), np.uint8)
        walled, unseen = (
            cv2.dilate(own.view(np.uint8), around)[free] for own in (self._walls, ~self._walls & ~free)
        )
        # The floor under a camera is often not seen.
        reach = self._steps(self._options.apart)
        nearest = tree.query(self._cells_at(cameras), distance_upper_bound=reach)[1]
        visits = np.bincount(nearest, minlength=len(basin) + 1)[:-1]
        columns = np.full(len(basin), cell**2), self._floor[free] * cell**2, walled, unseen, visits
        return np.stack([np.bincount(basin, own) for own in columns], axis=1)

    def _region(self, mask: np.ndarray, corner: np.ndarray, floor: np.ndarray) -> Region:
        contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        contour = max(contours, key=cv2.contourArea)
        outline = self._places(corner + cv2.approxPolyDP(contour, 1, closed=True)[:, 0, ::-1])
        if len(outline) < 3:
            outline = self._places(corner + cv2.boxPoints(cv2.minAreaRect(contour))[:, ::-1])
        is_clockwise = cv2.contourArea((outline - outline[0]).astype(np.float32), oriented=True) < 0
        depths = _distances(mask)
        deepest = np.argwhere(depths >= depths.max() - 1)
        middle = deepest[np.linalg.norm(deepest - deepest.mean(axis=0), axis=1).argmin()]
        center = np.append(self._places(corner + middle), _floor_height(floor, self._options))
        area = float(mask.sum() * self._options.cell**2)
        return Region(outline[:: -1 if is_clockwise else 1], center, area, self._level)

    def _closed(self, cells: np.ndarray, gap: float) -> np.ndarray:
        """The mask of these [n, 2] cells, with the gaps between them closed up to this width."""
        mask = np.zeros(self._shape, np.uint8)
        mask[tuple(cells.T)] = 1
        return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, self._square(gap)).view(bool)

    def _square(self, side: float) -> np.ndarray:
        return np.ones((self._steps(side) | 1,) * 2, np.uint8)

    def _long_ones(self, walls: np.ndarray) -> np.ndarray:
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(walls.view(np.uint8))
        extents = boxes[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
        return walls & (extents >= self._steps(self._options.least_wall))[labels]

    def _steps(self, length: float) -> int:
        return round(length / self._options.cell)

    def _cells_at(self, points: np.ndarray) -> np.ndarray:
        return np.floor((points[:, :2] @ self._axes.T - self._origin) / self._options.cell).astype(int)

    def _places(self, cells: np.ndarray) -> np.ndarray:
        return (self._origin + (cells + 0.5) * self._options.cell) @ self._axes


def _filled(mask: np.ndarray) -> np.ndarray:
    """The mask with its holes filled. Its border must be empty."""
    labels = cv2.connectedComponents((~mask).view(np.uint8), connectivity=4)[1]
    return labels != labels[0, 0]


def _distances(mask: np.ndarray) -> np.ndarray:
    """The distance in cells from each cell to the nearest that is not in the mask."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def _basins(free: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[list[int]]]:
    """The watershed of the ``heights`` [C] on the free cells.

    Returns:
        Each cell's basin, each basin's peak, and the highest pass between each two basins, highest first.
        A pass is the two basins, and the row of its saddle.
    """
    own, (x, y) = np.arange(len(heights)), np.nonzero(free)
    rows = np.full(free.shape, -1, np.int32)
    rows[free] = own
    # Only along the axes, since a diagonal step would slip through a thin wall.
    around = np.stack([own, rows[x + 1, y], rows[x, y + 1], rows[x - 1, y], rows[x, y - 1]], axis=1)
    around = np.where(around < 0, own[:, None], around)
    ranks = np.argsort(np.argsort(heights, kind="stable"))
    basin = components(len(own), np.c_[own, around[own, ranks[around].argmax(axis=1)]])
    peaks = np.zeros(basin.max(initial=-1) + 1)
    np.maximum.at(peaks, basin, heights)
    pairs = np.c_[own.repeat(2), around[:, 1:3].ravel()]
    pairs = pairs[basin[pairs[:, 0]] != basin[pairs[:, 1]]]
    pairs = pairs[np.argsort(-heights[pairs].min(axis=1), kind="stable")]
    pairs = pairs[np.sort(np.unique(np.sort(basin[pairs]), axis=0, return_index=True)[1])]
    saddles = pairs[np.arange(len(pairs)), heights[pairs].argmin(axis=1)]
    return basin, peaks, np.c_[basin[pairs], saddles].tolist()


def _numbered(
    rooms: Sequence[Room], earlier: Sequence[Room], floor_from_world: np.ndarray, options: RoomOptions
) -> list[Room]:
    """Gives each room the id of the earlier room that it shares most floor with, or else a new one."""
    ids: dict[int, int] = {}
    if earlier:
        locator, shared = RoomLocator(rooms, floor_from_world), []
        for old in earlier:
            outline = np.array(old.outline)
            grid = np.stack(
                np.meshgrid(*np.linspace(outline.min(axis=0), outline.max(axis=0), 16).T), axis=-1
            )
            places = np.c_[grid.reshape(-1, 2), np.full(16**2, old.floor_height), np.ones(16**2)]
            points = (places @ np.linalg.inv(floor_from_world).T)[:, :3]
            points = points[RoomLocator([old], floor_from_world).distances(points)[:, 0] <= 0]
            shares = (locator.distances(points) <= 0).sum(axis=0) / max(1, len(points))
            # Storeys are numbered anew when a lower one is added, so their heights are compared.
            storey = min(rooms, key=lambda room: abs(room.floor_height - old.floor_height)).storey
            shared += [
                (share * old.area, row, old.id)
                for row, (room, share) in enumerate(zip(rooms, shares, strict=True))
                if room.storey == storey and share * old.area >= options.same_room * min(old.area, room.area)
            ]
        for _, row, id_ in sorted(shared, reverse=True):
            if row not in ids and id_ not in ids.values():
                ids[row] = id_
    unused = count(max((room.id for room in earlier), default=0) + 1)
    return [room.model_copy(update={"id": ids.get(row) or next(unused)}) for row, room in enumerate(rooms)]
