"""A few voxels of each group, which is all that the host needs to judge its colour or its shape."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def sampled(values: Tensor, voxel_ids: Tensor, ids: np.ndarray, most: int) -> list[np.ndarray]:
    """For each of ``ids``, up to ``most`` evenly spaced rows of ``values`` [N, ...]."""
    if not len(ids):
        return []
    order, sizes = voxel_ids.argsort(stable=True), voxel_ids.bincount()
    ends, sizes = torch.stack([sizes.cumsum(dim=0), sizes]).cpu().numpy()[:, ids]
    rows = [order[end - size : end : -(-size // most)] for end, size in zip(ends, sizes, strict=True)]
    return np.split(values[torch.cat(rows)].cpu().numpy(), np.cumsum([*map(len, rows)])[:-1])
