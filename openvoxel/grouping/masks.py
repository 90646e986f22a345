"""A view's nested masks: packed for keeping, and as one picture that stays on the device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import coo_array
from torch import Tensor

from openvoxel.models.roles import Proposal

# A mask that better ones leave less of than this is only their fringe.
MIN_SHARE_LEFT = 0.3
# SAM 2 is surer of a plain part than of the whole it belongs to; this is added for each e-fold of area.
SIZE_BONUS = 0.1
MASKS_AT_ONCE = 32


def pack(proposals: list[Proposal], prefix: str = "") -> dict[str, np.ndarray]:
    return {
        f"{prefix}bits": np.array([np.packbits(proposal.mask) for proposal in proposals], np.uint8),
        f"{prefix}quality": np.array([(proposal.score, proposal.stability) for proposal in proposals]),
    }


@dataclass(frozen=True, eq=False)
class Masks:
    """Pixels that lie in the same masks form an atom. One pass over the atoms then serves all the masks,
    and only small tables cross to the host."""

    atoms: Tensor  # [H, W] int32
    members: np.ndarray  # [M, A] bool
    scores: np.ndarray  # [M]

    @classmethod
    def unpacked(
        cls, packed: dict[str, np.ndarray], shape: tuple[int, ...], device: torch.device | str, *prefixes: str
    ) -> Masks:
        """Those without a prefix, and then those of each of ``prefixes``."""
        pixels = shape[0] * shape[1]
        bits, quality = (
            np.concatenate([packed[prefix + name].reshape(-1, width) for prefix in ("", *prefixes)])
            for name, width in (("bits", -(-pixels // 8)), ("quality", 2))
        )
        shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=device)
        atoms = torch.zeros(pixels, dtype=torch.int64, device=device)
        for some in torch.from_numpy(bits).to(device).split(MASKS_AT_ONCE):
            for mask in (some[..., None] >> shifts & 1).flatten(1)[:, :pixels]:
                atoms = torch.add(mask, atoms, alpha=2)
            # Runs of equal pixels leave far fewer to sort.
            runs, run_of_pixel = atoms.unique_consecutive(return_inverse=True)
            atoms = runs.unique(return_inverse=True)[1][run_of_pixel]
        any_pixel = atoms.new_empty(int(atoms.max()) + 1).scatter_(
            0, atoms, torch.arange(pixels, device=device)
        )
        byte, bit = np.divmod(any_pixel.cpu().numpy(), 8)
        return cls(atoms.int().view(shape), (bits[:, byte] >> (7 - bit) & 1).astype(bool), quality[:, 0])

    def first(self, count: int) -> Masks:
        return Masks(self.atoms, self.members[:count], self.scores[:count])

    def moved(self, sources: np.ndarray) -> Masks:
        """``sources`` [H, W] numbers the pixel that each takes its masks from."""
        return replace(self, atoms=self.atoms.take(torch.from_numpy(sources).to(self.atoms.device)))

    @cached_property
    def flat(self) -> np.ndarray:
        """[A] labels 1..m, 0 = no mask. Where masks overlap, the surer and larger one wins."""
        pixels = self.atoms.flatten().bincount(minlength=self.members.shape[1]).cpu().numpy()
        areas, labels, count = self.members @ pixels, np.zeros(len(pixels), np.int32), 0
        for row in np.argsort(-(self.scores + SIZE_BONUS * np.log(areas)), kind="stable"):
            free = self.members[row] & (labels == 0)
            if pixels[free].sum() >= MIN_SHARE_LEFT * areas[row]:
                count += 1
                labels[free] = count
        return labels

    def winners(self) -> Masks:
        """The masks of :attr:`flat`."""
        labels = np.arange(1, self.flat.max() + 1)
        return Masks(self.atoms, labels[:, None] == self.flat, np.ones(len(labels)))

    def painted(self, by_atom: np.ndarray) -> Tensor:
        """[A] values to [H, W]."""
        return torch.from_numpy(by_atom).to(self.atoms.device)[self.atoms]

    def overlaps(self, known: Tensor, length: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """For ids [H, W], each mask's pixels of each id [M, K], and all the pixels of each [K]."""
        runs, lengths = (self.atoms.long() << 32 | known).unique_consecutive(return_counts=True)
        runs, lengths = torch.stack([runs, lengths]).cpu().numpy()
        atoms, ids = runs >> 32, runs & 0xFFFFFFFF
        table = coo_array(
            (lengths, (atoms, ids)), (self.members.shape[1], max(length, ids.max() + 1))
        ).tocsr()
        return self.members @ table, table.sum(axis=0)
