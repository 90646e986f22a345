"""Mends what masks leave open: far pieces that a group picked up, surfaces seen piecemeal, legs and edges."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from openvoxel.grouping import colours
from openvoxel.grouping.hierarchy import rows_by_id
from openvoxel.grouping.masks import Masks
from openvoxel.grouping.neighbours import STRAY_VOXELS, connected_pieces
from openvoxel.voxels.model import VoxelModel

ACROSS = 8  # pixels between the two sides of a border
OUTLINED_SHARE = 0.25
PLAIN = 0.02  # the share by which a colour changes
SLENDER = 2.5  # a leg's length over its width
EDGE_SLENDER = 6.0  # more, or a chair's back that is pushed against a table would pass
CORE = 0.9
UPRIGHT = 0.6  # the cosine between a leg and the cameras' rough up
HIDDEN = 0.4  # of its length, between a leg's end and what it carries
BROAD = 3.0  # in widths of the leg, both ways
SAME_HUE = 0.15  # between the colours' directions; a leg stands in shade, so lightness says nothing
SAMPLES = 500_000


def without_foreign_pieces(model: VoxelModel, ids: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """A piece that lies apart from its group's largest and has other colours gets a new id.

    A mask of the background brushes a thing's rim, and from another side that rim claims a whole face.
    """
    pieces = connected_pieces(ids, neighbours) + 1
    sizes, owners = np.bincount(pieces), np.zeros(pieces.max() + 1, ids.dtype)
    owners[pieces] = ids
    large = np.flatnonzero((sizes >= STRAY_VOXELS) & (owners > 0))
    large = large[np.argsort(-sizes[large], kind="stable")]
    _, first, group = np.unique(owners[large], return_index=True, return_inverse=True)
    foreign = large[colours.unlikeness(model, pieces, large)[np.arange(len(large)), first[group]] == 1]
    owners[foreign] = ids.max() + 1 + np.arange(len(foreign))
    return owners[pieces]


class Borders:
    """Where groups meet in the pictures, and how much of that some mask's edge follows."""

    def __init__(self, count: int) -> None:
        self._pixels, self._outlined = np.zeros((2, count + 1, count + 1), np.int64)

    def add(self, known: Tensor, masks: Masks, color: Tensor) -> None:
        """One view's groups, masks and rendering. On a plain surface, a mask may end anywhere."""
        side = len(self._pixels)
        kinds = masks.painted(
            np.unique(np.packbits(masks.members, axis=0), axis=1, return_inverse=True)[1].ravel()
        )
        for first, second in ((np.s_[ACROSS:], np.s_[:-ACROSS]), (np.s_[:, ACROSS:], np.s_[:, :-ACROSS])):
            meet, pairs = known[first] != known[second], known[first].long() * side + known[second]
            changes = ((color[first] - color[second]).abs() > PLAIN * color[first]).any(dim=2)
            outlined = meet & changes & (kinds[first] != kinds[second])
            for table, pixels in ((self._pixels, meet), (self._outlined, outlined)):
                table += pairs[pixels].bincount(minlength=side**2).view(side, side).cpu().numpy()

    def unseen(self) -> np.ndarray:
        """[I, I] that their border is none to the segmenter: it is only where one view's sight ended."""
        pixels, outlined = (table + table.T for table in (self._pixels, self._outlined))
        return (outlined <= OUTLINED_SHARE * pixels)[1:, 1:]


def with_legs_and_edges(model: VoxelModel, ids: np.ndarray, up: np.ndarray) -> np.ndarray:
    """For each id, the broad top of its hue whose leg or edge it is, or else itself.

    SAM 2 outlines these alone, and a top hides its legs' joints. Ids run from the largest group.
    """
    centers, rows = model.centers().cpu().numpy(), rows_by_id(ids, int(ids.max()))
    stride = -(-len(ids) // SAMPLES)
    heads, sampled, sampled_ids = np.arange(len(rows)), centers[::stride], ids[::stride]
    for id_, own in enumerate(rows[2:], 2):
        rod = _Rod.of(centers[own], up)
        # Two lumps far apart have a rod's extents too.
        if rod.length <= SLENDER * rod.width or not rod.is_spanned(
            (centers[own] - rod.middle) @ rod.axes[:, 2]
        ):
            continue
        local = (sampled - rod.middle) @ rod.axes
        near = (np.hypot(*local[:, :2].T) < rod.width) & (np.abs(local[:, 2]) < (0.5 + HIDDEN) * rod.length)
        for other in np.unique(sampled_ids[near & (sampled_ids > 0) & (sampled_ids < id_)]).tolist():
            top, by_it = local[sampled_ids == other], local[near & (sampled_ids == other), 2]
            fits = rod.carries(top, by_it) if rod.up[2] >= UPRIGHT else rod.borders(top, by_it)
            if fits and np.linalg.norm(colours.hue(model, own) - colours.hue(model, rows[other])) < SAME_HUE:
                heads[id_] = heads[other]
                break
    return heads


@dataclass(frozen=True)
class _Rod:
    """A group in a frame of its own, whose z runs along it and upwards."""

    middle: np.ndarray
    axes: np.ndarray
    up: np.ndarray  # in that frame
    width: float
    length: float

    @classmethod
    def of(cls, points: np.ndarray, up: np.ndarray) -> _Rod:
        # Without the fringe that it picked up from its neighbours.
        aside = np.linalg.norm((points - points.mean(axis=0)) @ _extents(points)[1][:, :2], axis=1)
        points = points[aside <= np.quantile(aside, CORE)]
        sides, axes = _extents(points)
        axes = axes * np.copysign(1, up @ axes)
        return cls(points.mean(axis=0), axes, up @ axes, sides[1], sides[2])

    def is_spanned(self, along: np.ndarray) -> bool:
        return bool(
            np.histogram(along, 10, (-self.length / 2, self.length / 2))[0].astype(bool).mean() >= 0.8
        )

    def carries(self, top: np.ndarray, by_it: np.ndarray) -> bool:
        """``top`` [P, 3] is another group, and ``by_it`` the z of those of its points that are near."""
        reaches = by_it.max() > (0.5 - HIDDEN) * self.length
        broad = _extents(top[:, :2])[0][0] > BROAD * self.width
        return bool(reaches and broad and np.quantile(top[:, 2], 0.25) > self.length / 4)

    def borders(self, top: np.ndarray, by_it: np.ndarray) -> bool:
        """It runs along the top, just below. What lies on a top is above it."""
        if self.length < EDGE_SLENDER * self.width:
            return False
        sides, axes = _extents(top)
        level = axes[:, 0] @ self.up
        below = np.median(top @ axes[:, 0]) * np.sign(level) > 0
        return bool(
            self.is_spanned(by_it) and below and abs(level) >= UPRIGHT and sides[1] > BROAD * self.width
        )


def _extents(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sides of a box that would spread as they do, the shortest first, and its axes as columns."""
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    return np.sqrt(12 * variances.clip(min=0)), axes
