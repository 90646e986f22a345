"""Mends what masks leave open: far pieces that a group picked up, surfaces seen piecemeal, legs and edges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openvoxel.grouping.colours import colours_of, hue, unlikeness
from openvoxel.grouping.masks import Masks
from openvoxel.grouping.neighbours import STRAY_VOXELS, connected_pieces
from openvoxel.grouping.samples import sampled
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
SAMPLES, ROD_SAMPLES = 500_000, 50_000

_SIDES: tuple[tuple[Any, Any], ...] = (
    (np.s_[ACROSS:], np.s_[:-ACROSS]),
    (np.s_[:, ACROSS:], np.s_[:, :-ACROSS]),
)


def without_foreign_pieces(model: VoxelModel, ids: Tensor, neighbours: Tensor) -> Tensor:
    """A piece that lies apart from its group's largest and has other colours gets a new id.

    A mask of the background brushes a thing's rim, and from another side that rim claims a whole face.
    """
    pieces = connected_pieces(ids, neighbours)
    counts = pieces.bincount()
    owners = ids.new_zeros(len(counts)).scatter_(0, pieces, ids)
    large = ((counts >= STRAY_VOXELS) & (owners > 0)).nonzero()[:, 0]
    large = large[counts[large].argsort(descending=True, stable=True)]
    numbers, groups = torch.stack([large, owners[large].long()]).cpu().numpy()
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    foreign = numbers[unlikeness(model, pieces, numbers)[np.arange(len(numbers)), first[group]] == 1]
    owners[torch.from_numpy(foreign)] = ids.max() + 1 + torch.arange(len(foreign)).to(ids)
    return owners[pieces]


def colour_changes(color: Tensor) -> list[Tensor]:
    """Where a rendering differs between the sides of a border. On a plain surface a mask may end anywhere."""
    return [
        ((color[first] - color[second]).abs() > PLAIN * color[first]).any(dim=2) for first, second in _SIDES
    ]


class Borders:
    """Where groups meet in the pictures, and how much of that some mask's edge follows."""

    def __init__(self, count: int, device: torch.device) -> None:
        self._pixels = torch.zeros(
            count + 1, count + 1, 2, dtype=torch.int64, device=device
        )  # plain, outlined

    def add(self, known: Tensor, masks: Masks, changes: list[Tensor]) -> None:
        """One view's groups, masks and :func:`colour_changes`."""
        kinds = masks.painted(
            np.unique(np.packbits(masks.members, axis=0), axis=1, return_inverse=True)[1].ravel()
        )
        for (first, second), changed in zip(_SIDES, changes, strict=True):
            meet = (known[first] != known[second]).nonzero(as_tuple=True)
            outlined = changed[meet] & (kinds[first][meet] != kinds[second][meet])
            cells = known[first][meet].long(), known[second][meet].long(), outlined.long()
            self._pixels.index_put_(cells, self._pixels.new_ones(()), accumulate=True)

    def unseen(self) -> np.ndarray:
        """[I, I] that their border is none to the segmenter: it is only where one view's sight ended."""
        pixels = (self._pixels + self._pixels.transpose(0, 1))[1:, 1:].cpu().numpy()
        return pixels[..., 1] <= OUTLINED_SHARE * pixels.sum(axis=2)


def with_legs_and_edges(model: VoxelModel, ids: Tensor, up: np.ndarray) -> np.ndarray:
    """For each id, the broad top of its hue whose leg or edge it is, or else itself.

    SAM 2 outlines these alone, and a top hides its legs' joints. Ids run from the largest group.
    """
    centers, present = model.centers(), np.arange(1, int(ids.max()) + 1)
    hues = dict(enumerate(map(hue, colours_of(model, ids, present)), 1))
    stride = -(-len(ids) // SAMPLES)
    heads, spread, spread_ids = (
        np.r_[0, present],
        centers[::stride].cpu().numpy(),
        ids[::stride].cpu().numpy(),
    )
    for id_, points in enumerate(sampled(centers, ids, present[1:], ROD_SAMPLES), 2):
        rod = _Rod.of(points, up)
        # Two lumps far apart have a rod's extents too.
        if rod.length <= SLENDER * rod.width or not rod.is_spanned((points - rod.middle) @ rod.axes[:, 2]):
            continue
        local = (spread - rod.middle) @ rod.axes
        near = (np.hypot(*local[:, :2].T) < rod.width) & (np.abs(local[:, 2]) < (0.5 + HIDDEN) * rod.length)
        for other in np.unique(spread_ids[near & (spread_ids > 0) & (spread_ids < id_)]).tolist():
            top, by_it = local[spread_ids == other], local[near & (spread_ids == other), 2]
            fits = rod.carries(top, by_it) if rod.up[2] >= UPRIGHT else rod.borders(top, by_it)
            if fits and np.linalg.norm(hues[id_] - hues[other]) < SAME_HUE:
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
