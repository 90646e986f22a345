"""The result of grouping."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Groups:
    voxel_ids: np.ndarray  # [N] int32: 1..count, the largest group first; 0 = none
    # Groups that may be pieces of one thing: they touch, and some mask held both.
    links: np.ndarray  # [L, 2] int32
    link_shares: np.ndarray  # [L] float32: the share of their views in which a mask did
    # For each segmented view, by name: [H, W] uint16, the segmenter's own masks under the ids of the groups
    # that they match. Unlike a rendering, these sit on the photo whatever the error of its pose.
    view_masks: dict[str, np.ndarray]

    @property
    def count(self) -> int:
        return int(self.voxel_ids.max(initial=0))
