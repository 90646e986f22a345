"""Makes a hierarchy in 3D of the masks that nest inside objects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.grouping.masks import Masks
from openvoxel.raster.rasterizer import Rasterizer

INSIDE_SHARE = 0.8  # of a part's mask lies on its object
MAX_SHARE = 0.7  # of the object's pixels or voxels; more is the object itself
MIN_PIXELS = 20
SEEN_WEIGHT = 0.05  # a voxel of less blending weight in a view is hidden there
SAME_IOU = 0.65  # of two views' masks, on the voxels that both views see
MIN_OVERLAP = 0.25  # of the smaller of the two
MIN_VIEWS = 2
REPEAT_IOU = 0.7
NESTED_SHARE = 0.7
MOST_OF_AN_OBJECT = 16


@dataclass(frozen=True, eq=False)
class Part:
    whole: int
    voxels: np.ndarray  # sorted rows
    worth: float  # the pixels of all its masks, with each view counting for less as it grows


@dataclass(frozen=True, eq=False)
class _Sighting:
    view: int
    voxels: np.ndarray
    pixels: int


class PartFinder:
    def __init__(self, rasterizer: Rasterizer, voxel_ids: Tensor) -> None:
        self._rasterizer, self._ids = rasterizer, voxel_ids
        self._sightings: dict[int, list[_Sighting]] = defaultdict(list)
        self._seen: list[Tensor] = []

    def add(self, camera: Camera, known: Tensor, masks: Masks) -> None:
        """One view: its objects [H, W], and its masks on the same pixels."""
        shared, areas = masks.overlaps(known)
        wholes, pixels = shared.argmax(axis=1), shared.sum(axis=1)
        nested = (wholes > 0) & (pixels >= MIN_PIXELS) & (pixels <= MAX_SHARE * areas[wholes])
        nested &= shared.max(axis=1) >= INSIDE_SHARE * pixels
        # What the picture's edge cuts off would make a part of any patch of a surface.
        rim = torch.cat([masks.atoms[[0, -1]].flatten(), masks.atoms[:, [0, -1]].flatten()])
        nested &= ~masks.members[:, rim.unique().cpu().numpy()].any(axis=1)
        lifted = self._rasterizer.lift(camera, labels=masks.atoms)
        voxels, rows = lifted.voxel.unique_consecutive(return_inverse=True)
        weights = lifted.weight.double()  # so that the order of a sum does not show
        totals = weights.new_zeros(len(voxels)).index_add_(0, rows, weights)
        seen, view, chosen = totals >= SEEN_WEIGHT, len(self._seen), np.flatnonzero(nested)
        self._seen.append(voxels[seen].int())

        # Every pair of a chosen mask and a lifted row that it holds.
        holds = torch.from_numpy(masks.members[chosen].T.copy()).to(rows.device)
        held = (holds.any(dim=1)[lifted.label] & seen[rows]).nonzero()[:, 0]
        which, mask = holds[lifted.label[held]].nonzero().T
        pairs, pair = (mask << 32 | rows[held[which]]).unique(return_inverse=True)
        inside = weights.new_zeros(len(pairs)).index_add_(0, pair, weights[held[which]])
        mask, row = pairs >> 32, pairs & 0xFFFFFFFF
        own = self._ids[voxels[row]] == torch.from_numpy(wholes[chosen]).to(rows.device)[mask]
        found = torch.stack([mask, voxels[row]])[:, own & (inside > totals[row] / 2)].cpu().numpy()
        starts = np.searchsorted(found[0], np.arange(len(chosen) + 1))
        for number, start, end in zip(chosen, starts[:-1], starts[1:], strict=True):
            if end > start:
                sighting = _Sighting(view, found[1, start:end].copy(), int(pixels[number]))
                self._sightings[int(wholes[number])].append(sighting)

    def parts(self) -> list[Part]:
        """Those that several views agree on."""
        return [part for whole in sorted(self._sightings) for part in self._agreed(whole)]

    def _seen_in(self, views: np.ndarray, voxels: np.ndarray) -> np.ndarray:
        """[views, voxels] bool. Each of the views sees something."""
        wanted, rows = torch.from_numpy(voxels).to(self._seen[0]), [self._seen[view] for view in views]
        found = [seen[torch.searchsorted(seen, wanted).clamp(max=len(seen) - 1)] == wanted for seen in rows]
        return torch.stack(found).cpu().numpy()

    def _agreed(self, whole: int) -> Iterator[Part]:
        sightings = self._sightings[whole]
        voxels = np.unique(np.concatenate([sighting.voxels for sighting in sightings]))
        views = np.array([sighting.view for sighting in sightings])
        columns = [np.searchsorted(voxels, sighting.voxels) for sighting in sightings]
        sizes = np.array([*map(len, columns)])
        inside = csr_array(
            (np.ones(sizes.sum(), np.float32), np.concatenate(columns), np.r_[0, sizes.cumsum()])
        )
        distinct, view_rows = np.unique(views, return_inverse=True)
        seen = self._seen_in(distinct, voxels)
        shared = (inside @ inside.T).toarray()
        seen_by_other = (inside @ seen.T.astype(np.float32))[:, view_rows]
        same = shared >= SAME_IOU * (seen_by_other + seen_by_other.T - shared)
        same &= shared >= MIN_OVERLAP * np.minimum.outer(sizes, sizes)
        free = np.ones(len(sightings), bool)
        while free.any():
            members = np.flatnonzero(same[np.where(free, same @ free.astype(int), -1).argmax()] & free)
            free[members] = False
            members = members[np.unique(views[members], return_index=True)[1]]
            if len(members) >= min(MIN_VIEWS, len(self._seen)):
                votes, voters = inside[members].sum(axis=0), seen[view_rows[members]].sum(axis=0)
                worth = sum(sightings[member].pixels ** 0.25 for member in members)
                yield Part(whole, voxels[(votes > 0) & (2 * votes >= voters)], worth)


def nest(parts: Sequence[Part], voxel_ids: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's smallest part or 0, and each part's parent. The parts' ids follow the objects'."""
    sizes, first = np.bincount(voxel_ids), int(voxel_ids.max(initial=0)) + 1
    kept: dict[int, list[Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: -part.worth):
        siblings = kept[part.whole]
        fits = len(siblings) < MOST_OF_AN_OBJECT and sum(map(len, kept.values())) < limit
        small = 0 < len(part.voxels) <= MAX_SHARE * sizes[part.whole]
        if fits and small and not any(_repeats(part, other) for other in siblings):
            siblings.append(part)

    labels = np.zeros(len(voxel_ids), np.int32)
    parents: list[int] = []
    for whole in sorted(kept):
        placed: dict[int, Part] = {}
        # From small to large, so that none is painted over.
        for part in sorted(kept[whole], key=lambda part: len(part.voxels)):
            free = part.voxels[labels[part.voxels] == 0]
            if len(free):
                labels[free] = id_ = first + len(parents)
                for child, smaller in placed.items():
                    if parents[child - first] == whole and _shared(part, smaller) >= NESTED_SHARE * len(
                        smaller.voxels
                    ):
                        parents[child - first] = id_
                placed[id_] = part
                parents.append(whole)
    return labels, np.array(parents, np.int32)


def _shared(first: Part, second: Part) -> int:
    return len(np.intersect1d(first.voxels, second.voxels, assume_unique=True))


def _repeats(first: Part, second: Part) -> bool:
    shared = _shared(first, second)
    return shared > REPEAT_IOU * (len(first.voxels) + len(second.voxels) - shared)
