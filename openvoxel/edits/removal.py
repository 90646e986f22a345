"""Takes things out of a voxel model, so that they leave neither an outline nor a hole.

Grouping gives some voxels along a thing's edge to its neighbours, or to nothing: that fringe goes with the
thing. The flat surfaces that it stood on or hid were never seen there, and get a patch of new voxels.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import cv2
import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from openvoxel.edits.patches import SAMPLE_STEP, Patch, patched, shell_voxels
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.inpainting import inpainted
from openvoxel.geometry.points import connected, nearest, surface_normals
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.remainder import Remainder
from openvoxel.scenemap.vocabulary import UNDERFOOT
from openvoxel.voxels.harmonics import SH_CONSTANT, harmonics
from openvoxel.voxels.model import VoxelModel

logger = logging.getLogger(__name__)

# A rendered depth lies about this many voxels behind the level at which a fused density is zero.
PENETRATION = 0.25
SURVEY_SIZE = 160  # pixels of the views that look for real openings


@dataclass(frozen=True)
class RemovalOptions:
    """Lengths are in voxels of the thing's surroundings, unless they are a share of its size."""

    reach: float = 5.0  # most of a piece of fringe lies this near the thing
    farthest: float = 15.0  # and none of it lies this far
    surroundings: float = 0.3  # of the thing's size: how far out flat surfaces are looked for
    floor_distance: float = 1.5  # of the thing's size: the same, for the floor
    opacity: float = 0.2  # share of the light that a voxel of a surface stops
    samples: int = 6000  # voxels of the surroundings that planes are fitted to
    planes: int = 4  # at most, for one thing
    least_share: float = 0.06  # of the surroundings, that a flat surface makes up
    flatness: float = 2.5  # how far a flat surface may depart from its plane
    bend: float = 0.04  # of the thing's size: the same, for a large thing
    alignment: float = 0.85  # cosine between a flat surface's normals and its plane's
    behind: float = 0.1  # share of the thing that may lie behind a surface that it stands on
    co_owner: float = 0.15  # share of a flat surface that an object has, to lend a patch its colours
    rim: float = 3.0  # around a hole, the surface curls up and has the thing's colour, and is made anew
    shade: float = 0.05  # of the thing's size: the same, for a large thing
    widest: float = 1000.0  # a patch that may be wider than this is made of larger voxels
    views: int = 12  # the nearest cameras, which tell a real opening from what the thing hid


@dataclass(frozen=True, eq=False)
class _Plane:
    """A flat surface beside a thing."""

    point: np.ndarray
    normal: np.ndarray  # towards the thing
    owners: np.ndarray  # the ids of the objects that form it, the main one first

    def heights(self, points: np.ndarray) -> np.ndarray:
        return (points - self.point) @ self.normal

    def feet(self, points: np.ndarray) -> np.ndarray:
        """The plane's nearest points."""
        return points - self.heights(points)[:, None] * self.normal


class Remover:
    """Removes things from one scene. Each thing is worked out once, whatever else is removed with it.

    A thing is given as the set of ids, among ``groups``, of its object and its parts. ``structure`` has
    the names of the floors, walls and ceilings, by id.
    """

    def __init__(
        self,
        rasterizer: Rasterizer,
        world_voxels: tuple[np.ndarray, np.ndarray],
        groups: Groups,
        structure: Mapping[int, str],
        cameras: Sequence[Camera],
        options: RemovalOptions | None = None,
    ) -> None:
        self.rasterizer, self.groups, self.cameras = rasterizer, groups, cameras
        self.options, self.model = options or RemovalOptions(), rasterizer.model
        self.centers, self.sizes = world_voxels
        self.structure, self.floors = structure, [id_ for id_, name in structure.items() if name in UNDERFOOT]
        self._removals: dict[frozenset[int], _Removal] = {}

    def kept(self, things: Collection[frozenset[int]]) -> np.ndarray:
        """[N] False for the voxels of the things and of their fringes."""
        kept = np.ones(len(self.model), bool)
        for removal in map(self._removal, things):
            kept[removal.rows] = kept[removal.fringe] = False
        return kept

    def remainder(self, things: Collection[frozenset[int]]) -> Remainder:
        """The scene without the things and their fringes, and with the flat surfaces behind them closed."""
        kept = self.kept(things)
        patches = [patch for thing in things for patch in self._removal(thing).patches]
        return patched(self.model, kept, patches)

    def _removal(self, thing: frozenset[int]) -> _Removal:
        if thing not in self._removals:
            self._removals[thing] = _Removal(self, thing)
        return self._removals[thing]


class _Removal:
    """The fringe and the patches of one thing."""

    def __init__(self, scene: Remover, thing: frozenset[int]) -> None:
        self._scene, self._options, self._ids = scene, scene.options, scene.groups.voxel_ids
        self._thing = thing
        self.rows = np.flatnonzero(np.isin(scene.groups.finest_ids, list(thing)))
        points = scene.centers[self.rows]
        self._size = float(np.linalg.norm(np.ptp(np.quantile(points, [0.02, 0.98], axis=0), axis=0)))
        margin = self._options.surroundings * self._size
        around = self._others_within(points, margin + self._options.farthest * scene.sizes[self.rows].mean())
        # By area, since a fit has many small voxels at edges and few large ones on flat surfaces.
        sizes = scene.sizes[around if len(around) else self.rows]
        self._voxel = float(np.quantile(sizes, 0.5, weights=sizes**2, method="inverted_cdf"))
        self._tolerance = max(self._options.flatness * self._voxel, self._options.bend * self._size)
        self._rim = max(self._options.rim * self._voxel, self._options.shade * self._size)
        # Nothing was behind a floor or a wall.
        is_structure = not thing.isdisjoint(scene.structure)
        self._planes = [] if is_structure else [*self._supports(around)]
        if not is_structure and all(plane.owners[0] not in scene.floors for plane in self._planes):
            # A thing's legs, and the floor close by, may never have been seen.
            around = self._others_within(points, self._options.floor_distance * self._size)
            self._planes += islice(self._supports(around[np.isin(self._ids[around], scene.floors)]), 1)
        self.fringe = self._fringe()
        logger.info(
            "Removing %d: %d voxels, %d of fringe, %d flat surfaces to close",
            *(min(thing), len(self.rows), len(self.fringe), len(self._planes)),
        )

    @cached_property
    def patches(self) -> list[Patch]:
        """A patch for each flat surface, but none for the floor below a table that the thing stood on."""
        closed: dict[_Plane, Patch] = {}
        for plane in self._planes:
            is_covered = any(
                other.normal @ plane.normal > self._options.alignment
                and plane.heights(other.point) > self._rim + self._tolerance
                for other in closed
            )
            if not is_covered and (patch := self._patch(plane)):
                closed[plane] = patch
        return [*closed.values()]

    def _others_within(self, points: np.ndarray, margin: float) -> np.ndarray:
        """The rows of the voxels that are not the thing's, in the box around ``points`` with a margin."""
        rows = np.arange(len(self._ids))
        for axis, (low, high) in enumerate(zip(points.min(axis=0), points.max(axis=0), strict=True)):
            places = self._scene.centers[rows, axis]
            rows = rows[(places > low - margin) & (places < high + margin)]
        return rows[~np.isin(rows, self.rows)]

    def _are_opaque(self, rows: np.ndarray) -> np.ndarray:
        """For each row, whether its voxel is part of a surface, and no haze."""
        opacities = self._scene.model.select(torch.from_numpy(rows)).opacities()
        return opacities.cpu().numpy() >= self._options.opacity

    def _supports(self, around: np.ndarray) -> Iterator[_Plane]:
        """The flat surfaces that the thing lies in front of, by sequential RANSAC. Near voxels count most."""
        scene, options, random = self._scene, self._options, np.random.default_rng(0)
        if len(around := around[self._are_opaque(around)]) < 3:
            return
        own = scene.centers[random.permutation(self.rows)[: options.samples]]
        areas = scene.sizes[around] ** 2
        rows = np.unique(random.choice(around, options.samples, p=areas / areas.sum()))
        points = scene.centers[rows]
        normals = surface_normals(points, nearest(KDTree(points), points, 16)[1])
        distances, reach = nearest(KDTree(own), points, 1)[0][:, 0], options.reach * self._voxel
        weights = (distances + reach) ** -2.0
        weights /= weights.sum()

        def fits(point: np.ndarray, normal: np.ndarray) -> np.ndarray:
            is_level = np.abs(normals @ normal) > options.alignment
            return is_level & (np.abs((points - point) @ normal) < self._tolerance) & (weights > 0)

        for _ in range(options.planes):
            if weights.sum() < options.least_share:
                return
            tried = random.choice(len(rows), 100, p=weights / weights.sum())
            inliers = max((fits(points[i], normals[i]) for i in tried), key=lambda found: weights @ found)
            for _ in range(2):
                point = np.average(points[inliers], axis=0, weights=weights[inliers])
                spread = np.cov(points[inliers].T, aweights=weights[inliers], bias=True)
                normal = np.linalg.eigh(spread)[1][:, 0]
                if weights @ (inliers := fits(point, normal)) < options.least_share:
                    return
            shares = np.bincount(self._ids[rows[inliers]], weights[inliers]) / (weights @ inliers)
            owners = np.argsort(-shares)[: max(1, (shares > options.co_owner).sum())]
            weights = np.where(inliers, 0, weights)
            # A flat piece that hardly reaches past the thing is its fringe.
            if np.median(distances[inliers]) > reach and (
                side := self._front(_Plane(point, normal, owners), own)
            ):
                yield _Plane(point, side * normal, owners)

    def _front(self, plane: _Plane, own: np.ndarray) -> int:
        """1 or -1 for the plane's side that the thing's points ``own`` are on; 0 if it cannot stand there."""
        heights = plane.heights(own)
        eyes = plane.heights(np.reshape([c.position for c in self._cameras_facing(plane.point)], (-1, 3)))
        # A sheet of paper lies in the plane, and only the cameras tell the sides apart.
        is_flush = abs(np.median(heights)) < self._tolerance and len(eyes)
        side = 1 if np.median(eyes if is_flush else heights) > 0 else -1
        is_seen = not len(eyes) or (side * eyes > 0).any()
        return side if is_seen and np.mean(side * heights < -self._tolerance) <= self._options.behind else 0

    def _cameras_facing(self, point: np.ndarray) -> list[Camera]:
        """The nearest cameras that have the point in their picture."""
        cameras = [camera for camera in self._scene.cameras if camera.contains(camera.project(point)[0])]
        return sorted(cameras, key=lambda c: float(np.linalg.norm(c.position - point)))[: self._options.views]

    def _fringe(self) -> np.ndarray:
        """The rows of the pieces of other objects, or of none, that hug the thing and lead nowhere else."""
        scene, options = self._scene, self._options
        own, farthest = scene.centers[self.rows], options.farthest * self._voxel
        rows = self._others_within(own, farthest)
        # Without the flat surfaces, what sticks up from them is a piece of its own.
        for plane in self._planes:
            is_flat = np.abs(plane.heights(scene.centers[rows])) < self._tolerance
            rows = rows[~(is_flat & np.isin(self._ids[rows], plane.owners))]
        tree = KDTree(own, balanced_tree=False, compact_nodes=False)
        distances = tree.query(scene.centers[rows], eps=0.1, distance_upper_bound=farthest)[0]
        rows, distances = rows[distances < farthest], distances[distances < farthest]
        if not len(rows):
            return rows
        points, sizes, ids = scene.centers[rows], scene.sizes[rows], self._ids[rows]
        gaps, neighbours = nearest(KDTree(points, balanced_tree=False), points, 10)
        pieces = connected(
            neighbours, (gaps < sizes[:, None] + sizes[neighbours]) & (ids[:, None] == ids[neighbours])
        )
        hugs = np.bincount(pieces, distances < options.reach * self._voxel) > np.bincount(pieces) / 2
        leads_on = np.bincount(pieces, distances + 2 * np.maximum(sizes, self._voxel) > farthest) > 0
        is_fringe = (hugs & ~leads_on)[pieces]
        # An object that lies mostly there is a thin neighbour, and no fringe.
        counts = np.bincount(self._ids)
        is_neighbour = np.bincount(ids[is_fringe], minlength=len(counts)) > counts / 2
        return rows[is_fringe & ~(is_neighbour[ids] & (ids > 0))]

    def _patch(self, plane: _Plane) -> Patch | None:
        """Looks straight at the plane from afar, and closes the gaps of that picture."""
        scene, voxel, tolerance = self._scene, self._voxel, self._tolerance
        own = scene.centers[self.rows]
        heights, feet = plane.heights(own), plane.feet(own)
        # A thing hides the surface about as far out as it stands up from it.
        shadow = max(min(float(heights.max()), 2 * self._size), self._options.farthest * voxel)
        margin = shadow + self._options.farthest * voxel
        while np.ptp(feet, axis=0).max() + 2 * margin > self._options.widest * voxel:
            voxel *= 2
        camera = _overhead(plane, feet, margin, SAMPLE_STEP * voxel)
        around = self._others_within(feet, 2 * shadow)
        around = around[~np.isin(around, self.fringe)]
        above = plane.heights(scene.centers[around])
        slab = around[np.abs(above) < tolerance + voxel]
        if not len(slab):
            return None
        surface = scene.model.select(torch.from_numpy(slab)).to("cpu")
        eye = next(iter(self._cameras_facing(plane.point)), camera).position
        picture = Rasterizer(_as_seen_along(surface, plane.point - eye)).render(camera)
        colours = (picture.color / (1 - picture.hits.transmittance[..., None]).clamp(min=0.1)).numpy()
        shown, depth = slab[picture.hits.voxel.numpy()], picture.hits.depth.numpy()

        def grown(mask: np.ndarray, length: float) -> np.ndarray:
            distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
            return distances * SAMPLE_STEP * voxel <= length

        within = ~grown(~_hull(camera, self._extent(plane, own)), voxel)
        footprint = grown(_drawn(camera, feet), voxel)
        unseen = (depth == 0) & within & grown(footprint, shadow)
        unseen[unseen] = ~self._seen_through(plane, camera, unseen)
        regions = ndimage.label(grown(unseen, self._options.rim * voxel))[0]
        unseen &= np.isin(regions, regions[footprint])
        # Where something else rises from the plane, the surface is not ours to make anew.
        rising = around[(above > tolerance + voxel) & (above < tolerance + self._options.rim * voxel)]
        rising = rising[self._are_opaque(rising)]
        is_flat = (depth > 0) & ~grown(_drawn(camera, scene.centers[rising]), 2 * voxel)
        touched = unseen | _drawn(camera, feet[heights < tolerance + voxel])
        rim = grown(touched, self._rim) & is_flat & within
        rim &= np.isin(self._ids[shown], [0, plane.owners[0]])
        hole, known = unseen | rim, is_flat & ~rim & np.isin(self._ids[shown], plane.owners)
        # The papers on a removed table lie in one plane too, and are no surface that it hid.
        is_large = (known | rim).sum() > footprint.sum() or plane.owners[0] in scene.structure
        if not (hole.any() and known.any() and is_large):
            return None

        filled = inpainted(np.dstack([colours, depth - np.median(depth[known])]), known, 8)
        level = filled[..., 3] + float(np.median(depth[known])) - PENETRATION * voxel
        is_replaced = camera.values_at(hole, scene.centers[slab]) & np.isin(
            self._ids[slab], [0, plane.owners[0]]
        )
        # It overlaps the surface around it, and runs on under a neighbour's edge, so that no crack is left.
        covered = hole | (grown(hole, 2 * voxel) & known) | (grown(touched, self._rim) & within & (depth > 0))
        patch = shell_voxels(
            camera, level, filled[..., :3], covered, voxel, surface.select(torch.from_numpy(~is_replaced))
        )
        nearest_known = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
        return Patch(
            patch, camera.values_at(shown[tuple(nearest_known)], patch.world_centers()), slab[is_replaced]
        )

    def _extent(self, plane: _Plane, own: np.ndarray) -> np.ndarray:
        """Points of the plane whose convex hull holds a patch, so that no table grows past its edge."""
        owned = self._scene.centers[self._ids == plane.owners[0]]
        points = [owned[np.abs(plane.heights(owned)) < self._tolerance]]
        # A floor lies under all of the thing, and two surfaces meet in the corner that it hides.
        points += [own] * (plane.owners[0] in self._scene.floors)
        for other in self._planes:
            is_across = abs(other.normal @ plane.normal) < self._options.alignment
            if is_across and other.heights(own).min() < self._rim + self._tolerance:
                points.append(other.feet(own) - self._tolerance * other.normal)
        return plane.feet(np.concatenate(points))

    def _seen_through(self, plane: _Plane, overhead: Camera, pixels: np.ndarray) -> np.ndarray:
        """For each of the ``pixels`` [H, W] of the plane, whether a camera saw something beyond it."""
        distance = plane.heights(overhead.position)
        points = overhead.position + distance * overhead.rays()[pixels]
        is_open = np.zeros(len(points), bool)
        for camera in self._cameras_facing(plane.point) if len(points) else []:
            camera = camera.limited_to(SURVEY_SIZE)
            hits = self._scene.rasterizer.trace(camera)
            places, along = camera.project(points)
            beyond = camera.values_at(cv2.erode(hits.depth.cpu().numpy(), np.ones((3, 3))), points) - along
            # Along a slanted ray, the surface itself, or a flat thing on it, can lie far beyond the plane.
            is_own = np.isin(
                self._ids[camera.values_at(hits.voxels(), points)], [*plane.owners, *self._ids[self.rows[:1]]]
            )
            beyond[is_own] *= plane.heights(camera.position) / along[is_own]
            is_open |= camera.contains(places) & (beyond > 2 * self._tolerance)
        return is_open


def _as_seen_along(model: VoxelModel, direction: np.ndarray) -> VoxelModel:
    """The model on black, with the colours of one direction: a fit's are arbitrary where no photo looked."""
    basis = harmonics(
        torch.from_numpy(direction / np.linalg.norm(direction)).float()[None], model.space.sh_degree
    )[0]
    space = model.space.model_copy(update={"sh_degree": 0, "background": "black"})
    return replace(model, sh0=model.sh0 + basis @ model.shs[:, : len(basis)] / SH_CONSTANT, space=space)


def _overhead(plane: _Plane, feet: np.ndarray, margin: float, pixel: float) -> Camera:
    """A distant camera that looks straight at the plane's points ``feet``, and ``margin`` around them."""
    across = np.eye(3)[np.abs(plane.normal).argmin()]
    axes = Camera.looking_at(plane.normal, np.zeros(3), across, (1, 1), 1).rotation[:, :2]
    flat = (feet - plane.point) @ axes
    middle, sides = (
        plane.point + axes @ (flat.min(axis=0) + flat.max(axis=0)) / 2,
        np.ptp(flat, axis=0) + 2 * margin,
    )
    distance, (width, height) = 5 * sides.max(), np.ceil(sides / pixel).astype(int).tolist()
    return Camera.looking_at(
        middle + distance * plane.normal, middle, across, (width, height), distance / pixel
    )


def _drawn(camera: Camera, points: np.ndarray) -> np.ndarray:
    """[H, W] True for the pixels that show one of the points."""
    places, mask = camera.project(points)[0], np.zeros((camera.height, camera.width), bool)
    x, y = places[camera.contains(places)].astype(int).T
    mask[y, x] = True
    return mask


def _hull(camera: Camera, points: np.ndarray) -> np.ndarray:
    """[H, W] True within the points' convex hull."""
    mask = np.zeros((camera.height, camera.width), np.uint8)
    if len(points):
        cv2.fillConvexPoly(mask, cv2.convexHull(camera.project(points)[0].astype(np.int32)), 1)
    return mask > 0
