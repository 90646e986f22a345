"""A frame's nested masks, as one picture and a small table."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from scipy.sparse import coo_array, csr_array

from openvoxel.checkpoints import Checkpoints
from openvoxel.models.protocols import Proposal

MASKS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class Masks:
    """The overlapping masks of one frame, as a label image and a small table.

    The pixels that lie in exactly the same masks form an *atom*. ``atoms`` holds each pixel's atom, and
    ``members`` says which masks hold each atom. One pass over the pixels thus serves all the masks.
    """

    atoms: np.ndarray  # [H, W] unsigned
    members: np.ndarray  # [M, A] bool
    scores: np.ndarray  # [M] the IoU that the segmenter predicts

    @classmethod
    def of(cls, proposals: Sequence[Proposal], shape: tuple[int, ...]) -> Masks:
        atoms, first = np.zeros(shape[0] * shape[1], np.int64), np.zeros(1, np.int64)
        for start in range(0, len(proposals), MASKS_AT_ONCE):
            bits = np.zeros(len(atoms), np.uint16)
            for proposal in proposals[start : start + MASKS_AT_ONCE]:
                bits += bits + proposal.mask.ravel()
            atoms = atoms << MASKS_AT_ONCE | bits
            # Runs of equal pixels leave far fewer to sort.
            runs = np.flatnonzero(np.diff(atoms, prepend=-1))
            _, first, numbers = np.unique(atoms[runs], return_index=True, return_inverse=True)
            atoms, first = np.repeat(numbers, np.diff(runs, append=len(atoms))), runs[first]
        members = np.array([proposal.mask.ravel()[first] for proposal in proposals], bool)
        return cls(
            atoms.astype(np.min_scalar_type(len(first))).reshape(shape),
            members.reshape(len(proposals), len(first)),
            np.array([proposal.score for proposal in proposals], np.float32),
        )

    @classmethod
    def stored(cls, store: Checkpoints, name: str, size: tuple[int, int]) -> Masks | None:
        """The masks that the store holds under this name, or None unless they are sound and of ``size``."""
        return cls.unpacked(store.load(name) or {}, size)

    @classmethod
    def unpacked(cls, arrays: Mapping[str, np.ndarray], size: tuple[int, int]) -> Masks | None:
        with suppress(KeyError, TypeError, ValueError, IndexError, zlib.error):
            count = int(arrays["shape"][2])
            kind = np.min_scalar_type(count)
            pixels = zlib.decompressobj().decompress(
                arrays["atoms"].tobytes(), size[0] * size[1] * kind.itemsize
            )
            atoms, members = np.frombuffer(pixels, kind), np.unpackbits(arrays["members"], axis=1)[:, :count]
            if atoms.max() < members.shape[1] and arrays["scores"].shape == (len(members),):
                return cls(atoms.reshape(size[::-1]), members.astype(bool), arrays["scores"])
        return None

    def packed(self) -> dict[str, np.ndarray]:
        return {
            "shape": np.array([*self.atoms.shape, self.members.shape[1]]),
            "atoms": np.frombuffer(zlib.compress(self.atoms.tobytes()), np.uint8),
            "members": np.packbits(self.members, axis=1),
            "scores": self.scores,
        }

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, row: int) -> np.ndarray:
        """One mask, as [H, W] bool."""
        return self.members[row][self.atoms]

    @cached_property
    def areas(self) -> np.ndarray:
        return self.members @ self._atom_areas

    def with_atoms(self, atoms: np.ndarray) -> Masks:
        return replace(self, atoms=atoms)

    def within(self, kept: np.ndarray) -> Masks:
        """The same masks, but only on the [H, W] ``kept`` pixels."""
        members = np.pad(self.members, ((0, 0), (0, int(self.members.any(axis=0).all()))))
        empty = members.any(axis=0).argmin()
        atoms = np.where(kept, self.atoms, empty).astype(np.min_scalar_type(members.shape[1]))
        return Masks(atoms, members, self.scores)

    def flattened(self, size_bonus: float, least_share: float) -> np.ndarray:
        """[A] one mask for each atom, numbered from 1; 0 = none. The surer and larger mask wins an overlap.

        ``size_bonus`` times the log of its area is added to a mask's score. A mask is dropped if better ones
        leave less than ``least_share`` of it.
        """
        labels, count = np.zeros(self.members.shape[1], np.int32), 0
        for row in np.argsort(-(self.scores + size_bonus * np.log(self.areas.clip(min=1))), kind="stable"):
            free = self.members[row] & (labels == 0)
            if self._atom_areas[free].sum() >= max(1, least_share * self.areas[row]):
                count += 1
                labels[free] = count
        return labels

    def overlaps(self, labels: np.ndarray, count: int) -> csr_array:
        """[M, count] each mask's pixels of each of the [H, W] ``labels``. Those below 0 are left out."""
        shown = labels >= 0
        ones = np.ones(np.count_nonzero(shown), np.float32)
        table = coo_array((ones, (self.atoms[shown], labels[shown])), (self.members.shape[1], count))
        return csr_array(self.members.astype(np.float32)) @ table.tocsr()

    @cached_property
    def _atom_areas(self) -> np.ndarray:
        return np.bincount(self.atoms.ravel(), minlength=self.members.shape[1])


def interior_distance(labels: np.ndarray) -> np.ndarray:
    """[H, W] distance of each pixel from the border of its own region or of the picture."""
    padded = np.pad(labels.astype(np.int32), 1, constant_values=-2)
    inner = padded[1:-1, 1:-1]
    same = (inner == padded[2:, 1:-1]) & (inner == padded[:-2, 1:-1])
    same &= (inner == padded[1:-1, 2:]) & (inner == padded[1:-1, :-2])
    return cv2.distanceTransform(same.astype(np.uint8), cv2.DIST_L2, 5) + 1


def main_box(mask: np.ndarray) -> np.ndarray:
    """[2, 2] the first and last (x, y) of a mask that is not empty, without specks that would stretch it."""
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    x, y, width, height = cv2.boundingRect(pixels)  # labelling takes time by the area
    pieces = cv2.connectedComponentsWithStats(pixels[y : y + height, x : x + width])[2][1:]
    pieces = pieces[pieces[:, 4] >= 0.1 * pieces[:, 4].max()]
    return np.array([pieces[:, :2].min(axis=0), (pieces[:, :2] + pieces[:, 2:4]).max(axis=0) - 1]) + np.array(
        [x, y]
    )
