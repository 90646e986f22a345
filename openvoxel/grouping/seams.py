"""Mends what masks leave open: far pieces that a group picked up, surfaces seen piecemeal, and legs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from openvoxel.grouping import colours
from openvoxel.grouping.groups import rows_by_id
from openvoxel.grouping.neighbours import STRAY_VOXELS, connected_pieces
from openvoxel.voxels.model import VoxelModel

ACROSS = 8  # pixels between the two sides of a border
OUTLINED_SHARE = 0.25
PLAIN = 0.02  # the share by which a colour changes
SLENDER = 2.5  # a leg's length over its width
UPRIGHT = 0.6  # the cosine between a leg and the cameras' rough up
HIDDEN = 0.4  # of its length, between a leg's end and what it carries
BROAD = 3.0  # in widths of the leg, both ways
LEG_HUE = 0.15  # between the colours' directions; a leg stands in shade, so lightness says nothing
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

    def add(self, known: np.ndarray, masks: Sequence[np.ndarray], color: np.ndarray) -> None:
        """One view's groups, masks and rendering. On a plain surface, a mask may end anywhere."""
        for first, second in ((np.s_[ACROSS:], np.s_[:-ACROSS]), (np.s_[:, ACROSS:], np.s_[:, :-ACROSS])):
            meet = known[first] != known[second]
            pairs, outlined = (known[first][meet], known[second][meet]), np.zeros(meet.sum(), bool)
            for mask in masks:
                outlined |= mask[first][meet] != mask[second][meet]
            outlined &= (np.abs(color[first][meet] - color[second][meet]) > PLAIN * color[first][meet]).any(
                axis=1
            )
            np.add.at(self._pixels, pairs, 1)
            np.add.at(self._outlined, pairs, outlined)

    def unseen(self) -> np.ndarray:
        """[I, I] that their border is none to the segmenter: it is only where one view's sight ended."""
        pixels, outlined = (table + table.T for table in (self._pixels, self._outlined))
        return (outlined <= OUTLINED_SHARE * pixels)[1:, 1:]


def with_legs(model: VoxelModel, ids: np.ndarray, up: np.ndarray) -> np.ndarray:
    """For each id, the broad group of its hue that it stands under as a leg, or else itself.

    SAM 2 outlines a leg alone, and the top that it carries hides the joint. Ids run from the largest group.
    """
    centers, rows = model.centers().cpu().numpy(), rows_by_id(ids, int(ids.max()))
    stride = -(-len(ids) // SAMPLES)
    heads, sampled, sampled_ids = np.arange(len(rows)), centers[::stride], ids[::stride]
    for leg, own in enumerate(rows[2:], 2):
        middle = centers[own].mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(centers[own].T, bias=True))
        axes[:, 2] *= np.sign(axes[:, 2] @ up)
        width, length = np.sqrt(12 * variances[1:].clip(min=0))
        if length <= SLENDER * width or axes[:, 2] @ up < UPRIGHT:
            continue
        local = (sampled - middle) @ axes
        over = (np.hypot(*local[:, :2].T) < width) & (np.abs(local[:, 2] / length - 0.5) < HIDDEN)
        for other in np.unique(sampled_ids[over & (sampled_ids > 0) & (sampled_ids < leg)]).tolist():
            top = local[sampled_ids == other]
            broad = 12 * np.linalg.eigvalsh(np.cov(top[:, :2].T, bias=True))[0] > (BROAD * width) ** 2
            alike = np.linalg.norm(colours.hue(model, own) - colours.hue(model, rows[other])) < LEG_HUE
            if broad and alike and np.quantile(top[:, 2], 0.25) > length / 4:
                heads[leg] = heads[other]
                break
    return heads
