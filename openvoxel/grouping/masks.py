"""A view's nested masks: as one label a pixel, and packed for keeping."""

from __future__ import annotations

import numpy as np

from openvoxel.models.roles import Proposal

# A mask that better ones leave less of than this is only their fringe.
MIN_SHARE_LEFT = 0.3
# SAM 2 is surer of a plain part than of the whole it belongs to; this is added for each e-fold of area.
SIZE_BONUS = 0.1


def _preference(proposal: Proposal) -> float:
    return proposal.score + SIZE_BONUS * np.log(np.count_nonzero(proposal.mask))


def flatten(proposals: list[Proposal], shape: tuple[int, ...]) -> np.ndarray:
    """[H, W] labels 1..m, 0 = no mask. Where masks overlap, the surer and larger one wins."""
    labels = np.zeros(shape, np.int32)
    count = 0
    for proposal in sorted(proposals, key=_preference, reverse=True):
        free = proposal.mask & (labels == 0)
        if np.count_nonzero(free) >= MIN_SHARE_LEFT * np.count_nonzero(proposal.mask):
            count += 1
            labels[free] = count
    return labels


def pack(proposals: list[Proposal], prefix: str = "") -> dict[str, np.ndarray]:
    return {
        f"{prefix}bits": np.array([np.packbits(proposal.mask) for proposal in proposals], np.uint8),
        f"{prefix}quality": np.array([(proposal.score, proposal.stability) for proposal in proposals]),
    }


def unpack(packed: dict[str, np.ndarray], shape: tuple[int, ...], prefix: str = "") -> list[Proposal]:
    return [
        Proposal(np.unpackbits(bits, count=shape[0] * shape[1]).view(bool).reshape(shape), *quality)
        for bits, quality in zip(packed[f"{prefix}bits"], packed[f"{prefix}quality"].tolist(), strict=True)
    ]
