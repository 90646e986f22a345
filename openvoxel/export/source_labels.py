"""Carries the voxels' ids to the Gaussians, faces or points that a scene was made from: its elements.

1. Each view's picture of ids votes for the elements that it shows on the voxels' surface.
2. Ids spread along the surface to the elements without votes. Those not reached take a nearby voxel's.
3. Crumbs, which are tiny separate pieces of an object, lose their ids, and the others spread again.
4. What is still left goes with the object that encloses and hides it. Floaters belong to none.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from openvoxel.capture.frames import evenly_spaced
from openvoxel.capture.surfaces import Surface
from openvoxel.geometry.box import as_point
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.points import components, finite_faces, nearest, surface_normals, triangle_areas
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster import GaussianRasterizer, Rasterizer
from openvoxel.raster.triangles import rasterize
from openvoxel.reconstruct.virtual.renderers import centred_blobs
from openvoxel.scenemap.groups import Groups
from openvoxel.splats import Gaussians

logger = logging.getLogger(__name__)

UNKNOWN = -1
# An object's hull is its extent along these: the axes, and the diagonals of a cube and of its faces.
_HULL_AXES = np.array(
    [np.divide(a, np.linalg.norm(a)) for a in product((1, 0, -1), repeat=3) if a > (0, 0, 0)]
)


@dataclass(frozen=True)
class LabelOptions:
    """Lengths are in voxels."""

    views: int = 128  # that vote, at most
    view_size: int = 480  # pixels along their longer side
    tolerance: float = 1.5  # an element whose depth is this near a surface's lies on it
    gap: float = 4.0  # elements this near each other are neighbours
    sigmas: float = 1.0  # standard deviations that a Gaussian adds to each of those two
    least_weight: float = 0.05  # pixels of blending weight, below which an element counts as unseen
    majority: float = 0.5  # of all the weight that an element was seen with, which its object must have
    margin: int = 2  # pixels around an object in which what lies behind it does not vote
    neighbours: int = 12  # of a Gaussian, at most
    crumb_area: float = 400.0  # square voxels. A smaller separate piece is a crumb,
    crumb_share: float = 0.01  # if it is also under this share of its object's area
    spread: float = 150.0  # how far ids spread among Gaussians. A step counts as its length squared
    climb: float = 4.0  # and its part across the surface, at either end, as this many times as long
    open_share: float = 0.1  # of the views: a place that more of them see is not inside anything


@dataclass(frozen=True, eq=False)
class _View:
    """What the voxels show to one camera."""

    camera: Camera
    ids: np.ndarray  # [H, W] the smallest part or else the object, 0 for none, -1 where there is no surface
    depth: np.ndarray  # [H, W] 0 where there is no surface
    voxel_size: np.ndarray  # [H, W] or the pixel's width there, if that is more

    def without_spill(self, whole_of: np.ndarray, margin: int) -> _View:
        """Without the ids of pixels that have a nearer object close by, whose Gaussians spill over there."""
        wholes, depth = whole_of[self.ids.clip(min=0)], np.where(self.ids < 0, np.inf, self.depth)
        others, depths = (sliding_window_view(np.pad(x, margin, "edge"), x.shape) for x in (wholes, depth))
        return replace(
            self, ids=np.where(((others != wholes) & (depths < depth)).any(axis=(0, 1)), -1, self.ids)
        )


@dataclass(frozen=True, eq=False)
class _Graph:
    """Nodes that each stand for one element, or for several that lie together and have one id."""

    node_of: np.ndarray  # [E] each element's node
    places: np.ndarray  # [N, 3]
    areas: np.ndarray  # [N]
    edges: np.ndarray  # [K, 2] nodes that touch
    costs: np.ndarray  # [K] of going along an edge
    spread: float  # the cost up to which an id spreads


# One view's votes: their elements, ids and weights, and whether the element lies on the surface that voted.
_Votes = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# Says for places and objects, in pairs, whether the object's hull holds the place.
_HullTest = Callable[[np.ndarray, np.ndarray], np.ndarray]


def label_source(
    source: Gaussians | Surface,
    voxels: Rasterizer,
    groups: Groups,
    cameras: Sequence[Camera],
    progress: Progress,
    options: LabelOptions = LabelOptions(),
) -> np.ndarray:
    """The id of each Gaussian of a splat, each face of a mesh or each point of a cloud.

    Args:
        source: The model, in the voxels' world.
        voxels: Renders the scene's voxels.
        groups: The ids of those voxels.
        cameras: The views that the voxels were made from.
        progress: Is told of each view.
        options: The thresholds.

    Returns:
        [E] int32 the smallest part, or else the object. It is 0 for floaters, for whatever else belongs to
        no object, and for elements that are not finite.
    """
    if isinstance(source, Surface) and len(source.faces):
        elements: _Faces | _Blobs = _Faces(source, options)
    else:
        elements = _Blobs(source, voxels.device, options)
    whole_of = np.array([*map(groups.whole_of, range(groups.last_id + 1))], np.int32)
    sizes = voxels.model.world_sizes().astype(np.float32)
    voxel, is_shown, views = float(np.median(sizes)), np.zeros(len(sizes), bool), []
    for row in evenly_spaced(len(cameras), options.views):
        hits = voxels.trace(camera := cameras[row].limited_to(options.view_size))
        shown, depth = hits.voxels(), hits.depth.cpu().numpy()
        is_shown[shown[shown >= 0]] = True
        ids = np.where(shown < 0, -1, groups.finest_ids[shown]).astype(np.int32)
        views.append(_View(camera, ids, depth, np.maximum(sizes[shown], depth / np.float32(camera.fx))))
    voted = _voted(elements, progress.track("Labelling the source", views), whole_of, options)

    graph, gap = elements.graph(voted, voxel), options.gap * voxel
    ids = np.empty(len(graph.places), np.int32)
    ids[graph.node_of] = voted
    shown_voxels = voxels.model.world_centers()[is_shown], groups.finest_ids[is_shown]
    ids = _with_nearest(graph, _spread(graph, ids), *shown_voxels, gap)
    is_crumb = _crumbs(graph, np.append(whole_of, UNKNOWN)[ids], voxel, options)
    ids = _spread(graph, np.where(is_crumb, UNKNOWN, ids))
    ids = _with_nearest(graph, ids, graph.places[ids != UNKNOWN], ids[ids != UNKNOWN], gap)
    if (left := ids == UNKNOWN).any():
        is_in_hull = _hull_test(graph.places[~left], whole_of[ids[~left]], len(whole_of), voxel)
        ids[left] = _enclosing(graph.places[left], views, whole_of, is_in_hull, options.open_share)
    labels = np.zeros(elements.count, np.int32)
    labels[elements.rows] = ids[graph.node_of].clip(min=0)
    logger.info(
        "of %d elements, %d were seen, %d were crumbs, and %d belong to no object",
        *(len(labels), np.sum(voted != UNKNOWN), is_crumb[graph.node_of].sum(), np.sum(labels == 0)),
    )
    return labels


class _Blobs:
    """The elements of a splat, or those of a cloud with a Gaussian on each point."""

    def __init__(self, source: Gaussians | Surface, device: torch.device, options: LabelOptions) -> None:
        self._options, self._origin = options, np.zeros(3)
        if isinstance(source, Gaussians):
            self.count, self.rows = len(source), np.flatnonzero(source.drawable())
            gaussians = replace(source, sh_rest=source.sh_rest[:, :0]).select(self.rows)  # saves memory
        else:
            self.count, self.rows = len(source.points), np.flatnonzero(np.isfinite(source.points).all(axis=1))
            gaussians, self._origin = centred_blobs(source.points[self.rows])
        self._rasterizer, self._means = GaussianRasterizer(gaussians, device), gaussians.means
        # The middle axis, so that neither a needle's length nor a disc's thinness counts.
        self._reach = options.sigmas * np.median(gaussians.scales(), axis=1)

    def votes(self, view: _View) -> _Votes:
        camera = ScaleAndShift(1, as_point(-self._origin)).camera(view.camera)
        values = torch.from_numpy(np.dstack([view.depth, view.voxel_size]))
        lifted = self._rasterizer.lift(camera, torch.from_numpy(view.ids), values=values)
        rows, ids, weights, sums = (tensor.cpu().numpy() for tensor in vars(lifted).values())
        depth, voxel = sums.T / weights.clip(min=1e-12)
        # A floater before a surface, and whatever shines through it, shares its pixels but not its depth.
        off = np.abs(camera.project(self._means[rows])[1] - depth)
        is_there = off <= self._options.tolerance * voxel + self._reach[rows]
        return rows, ids, weights, is_there

    def graph(self, ids: np.ndarray, voxel: float) -> _Graph:
        """Gaussians with one id in one voxel share a node, so that a dense clump is no island."""
        cells = np.floor(self._means / voxel + 0.5)
        first, node_of = _distinct(np.column_stack([cells, ids]))
        places, reach = self._means[first] + self._origin, np.zeros(len(first), np.float32)
        np.maximum.at(reach, node_of, self._reach)
        gaps, others = nearest(KDTree(places, balanced_tree=False), places, self._options.neighbours + 1, 0.5)
        touch = gaps < self._options.gap * voxel + reach[:, None] + reach[others]
        edges = np.column_stack([touch.nonzero()[0].astype(np.int32), others[touch]])
        areas = np.square(gaps[:, min(4, gaps.shape[1] - 1)].clip(voxel, self._options.gap * voxel))
        # Many short steps along a surface cost less than one leap from the surface beside it.
        normals, costs = surface_normals(places, others), np.square(gaps / voxel)
        for rank, rows in enumerate(others.T):
            steps = (places[rows] - places) * (self._options.climb / voxel)
            costs[:, rank] += sum(np.einsum("ni,ni->n", steps, own) ** 2 for own in (normals, normals[rows]))
        return _Graph(node_of, places, areas, edges, costs[touch], self._options.spread)


class _Faces:
    """The elements of a mesh."""

    def __init__(self, mesh: Surface, options: LabelOptions) -> None:
        self.count = len(mesh.faces)
        self.rows = finite_faces(mesh.points, mesh.faces)
        self._points, self._faces, self._options = np.nan_to_num(mesh.points), mesh.faces[self.rows], options

    def votes(self, view: _View) -> _Votes:
        drawn = rasterize(self._points, self._faces, view.camera)
        is_there = np.abs(drawn.depth - view.depth) <= self._options.tolerance * view.voxel_size
        both = (drawn.face >= 0) & (view.ids >= 0)
        return drawn.face[both], view.ids[both], np.ones(both.sum(), np.float32), is_there[both]

    def graph(self, ids: np.ndarray, voxel: float) -> _Graph:
        """Faces that share an edge touch, also across a texture's seam, where the vertices are doubled."""
        corners, welded = self._points[self._faces], _distinct(self._points)[1][self._faces]
        sides = np.sort(np.dstack([welded, np.roll(welded, 1, axis=1)]), axis=2).reshape(-1, 2)
        first, side_of = _distinct(sides)
        edges = np.column_stack([np.arange(len(sides)), first[side_of]]) // 3
        places = corners.mean(axis=1)
        lengths = np.linalg.norm(places[edges[:, 0]] - places[edges[:, 1]], axis=1)
        return _Graph(np.arange(len(places)), places, triangle_areas(corners), edges, lengths, np.inf)


def _voted(
    elements: _Faces | _Blobs, views: Iterable[_View], whole_of: np.ndarray, options: LabelOptions
) -> np.ndarray:
    """[E] each element's id by the views' votes, or UNKNOWN."""
    seen = np.zeros(len(elements.rows))
    votes = csr_array((len(seen), len(whole_of)), dtype=np.float32)
    for view in views:
        rows, ids, weights, is_there = elements.votes(view.without_spill(whole_of, options.margin))
        votes += csr_array((weights[is_there], (rows[is_there], ids[is_there])), votes.shape)
        seen += np.bincount(rows, weights, len(seen))
    return _elected(votes, whole_of, (options.majority * seen).clip(min=options.least_weight))


def _distinct(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows, and each row's set. np.unique takes ten times as long on rows."""
    order = np.lexsort(table.T)
    is_first = np.append(True, np.diff(table[order], axis=0).any(axis=1))
    sets = np.empty(len(table), np.int64)
    sets[order] = is_first.cumsum() - 1
    return order[is_first], sets


def _best_columns(votes: coo_array, least: np.ndarray | float) -> np.ndarray:
    """For each row, the column of its largest vote, or UNKNOWN if that is under ``least``."""
    (rows, columns), most = votes.coords, np.full(votes.shape[0], least, votes.dtype)
    np.maximum.at(most, rows, votes.data)
    best, is_best = np.full(len(most), UNKNOWN, np.int32), votes.data == most[rows]
    np.maximum.at(best, rows[is_best], columns[is_best])
    return best


def _elected(votes: csr_array, whole_of: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """[E] the object with most votes, its parts' included, and then the part of it with most."""
    each = votes.tocoo()
    rows, ids = each.coords
    wholes = _best_columns(csr_array((each.data, (rows, whole_of[ids])), votes.shape).tocoo(), least)
    within = whole_of[ids] == wholes[rows]
    return _best_columns(coo_array((each.data[within], (rows[within], ids[within])), votes.shape), 0)


def _crumbs(graph: _Graph, wholes: np.ndarray, voxel: float, options: LabelOptions) -> np.ndarray:
    """[N] whether a node is in a tiny piece of its object. An object's largest piece is never one."""
    pieces = components(len(wholes), graph.edges[np.equal(*wholes[graph.edges.T])])
    areas, owners = graph.areas * (wholes != UNKNOWN) / voxel**2, wholes.clip(min=0)
    piece_areas, totals = np.bincount(pieces, areas)[pieces], np.bincount(owners, areas)
    largest = np.zeros(len(totals))
    np.maximum.at(largest, owners, piece_areas)
    least = np.minimum(options.crumb_share * totals, largest).clip(max=options.crumb_area)
    least[0] = options.crumb_area
    return (wholes != UNKNOWN) & (piece_areas < least[owners])


def _with_nearest(
    graph: _Graph, ids: np.ndarray, places: np.ndarray, their_ids: np.ndarray, gap: float
) -> np.ndarray:
    """The ids, with each unknown node given that of the nearest of the ``places`` within ``gap``."""
    if len(left := np.flatnonzero(ids == UNKNOWN)) and len(places):
        rows = KDTree(places, balanced_tree=False).query(graph.places[left], distance_upper_bound=gap)[1]
        ids = ids.copy()
        ids[left] = np.append(their_ids, UNKNOWN)[rows]
    return ids


def _spread(graph: _Graph, ids: np.ndarray) -> np.ndarray:
    """The ids, with each unknown node given that of the known one which is nearest along the edges."""
    is_known = ids != UNKNOWN
    is_needed = ~is_known[graph.edges].all(axis=1)
    first, second = graph.edges[is_needed].T
    ends = np.union1d(first, second)
    if not len(starts := ends[is_known[ends]]):
        return ids
    costs = graph.costs[is_needed].astype(float) + np.finfo(float).tiny  # a cost of zero would be no edge
    origins = dijkstra(
        csr_array((costs, (first.astype(np.int32), second.astype(np.int32))), (len(ids), len(ids))),
        directed=False,
        indices=starts,
        return_predecessors=True,
        limit=graph.spread,
        min_only=True,
    )[2]
    return np.where(is_known | (origins < 0), ids, ids[origins.clip(min=0)])


def _enclosing(
    places: np.ndarray, views: Sequence[_View], whole_of: np.ndarray, is_in_hull: _HullTest, open_share: float
) -> np.ndarray:
    """[P] for each place, the id that hides it in most views, of the objects whose hulls hold it."""
    hiders = csr_array((len(places), len(whole_of)), dtype=np.float32)
    in_view, in_the_open = np.zeros((2, len(places)), np.int32)
    for view in views:
        pixels, depth = view.camera.project(places)
        rows = np.flatnonzero(view.camera.contains(pixels))
        x, y = pixels[rows].astype(int).T
        is_hidden = (view.ids[y, x] >= 0) & (view.depth[y, x] < depth[rows] + view.voxel_size[y, x])
        in_view[rows] += 1
        in_the_open[rows[~is_hidden]] += 1
        rows, ids = rows[is_hidden], view.ids[y, x][is_hidden]
        hiders += csr_array((np.ones(len(rows), np.float32), (rows, ids)), hiders.shape)
    votes = hiders.tocoo()
    rows, ids = votes.coords
    votes.data *= (in_the_open <= open_share * in_view)[rows] & is_in_hull(places[rows], whole_of[ids])
    return _elected(votes.tocsr(), whole_of, 1)


def _hull_test(points: np.ndarray, wholes: np.ndarray, count: int, margin: float) -> _HullTest:
    """The hulls are those of the ``points`` of each of ``count`` objects."""
    low, high = np.full((len(_HULL_AXES), count), np.inf), np.full((len(_HULL_AXES), count), -np.inf)
    for axis, lows, highs in zip(_HULL_AXES, low, high, strict=True):
        np.minimum.at(lows, wholes, points @ axis - margin)
        np.maximum.at(highs, wholes, points @ axis + margin)

    def holds(places: np.ndarray, objects: np.ndarray) -> np.ndarray:
        inside = np.ones(len(places), bool)
        for axis, lows, highs in zip(_HULL_AXES, low, high, strict=True):
            inside &= ((along := places @ axis) >= lows[objects]) & (along <= highs[objects])
        return inside

    return holds
