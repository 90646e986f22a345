"""How unlike groups are in colour: pieces of one thing are more alike than a thing and what it lies on."""

from __future__ import annotations

import cv2
import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from openvoxel.grouping.samples import sampled
from openvoxel.voxels.harmonics import SH_CONSTANT
from openvoxel.voxels.model import VoxelModel

SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
LAB_WEIGHTS = (0.5, 1.0, 1.0)  # lightness also changes with the light
ALIKE, UNLIKE = 8.0, 16.0
SAMPLES = 2000
DARK = 0.02  # the hue of less is noise


def colours_of(model: VoxelModel, voxel_ids: Tensor, ids: np.ndarray) -> list[np.ndarray]:
    """For each of ``ids``, [S, 3] colours of some of its voxels."""
    return [(sh0 * SH_CONSTANT + 0.5).clip(0, 1) for sh0 in sampled(model.sh0, voxel_ids, ids, SAMPLES)]


def unlikeness(model: VoxelModel, voxel_ids: Tensor, ids: np.ndarray) -> np.ndarray:
    """[I, I] from 0 to 1, for each pair of ``ids``."""
    spreads = np.zeros((len(SHARES), len(ids), 3))
    for index, rgb in enumerate(colours_of(model, voxel_ids, ids)):
        spreads[:, index] = np.quantile(cv2.cvtColor(rgb[None], cv2.COLOR_RGB2LAB)[0], SHARES, axis=0)
    distances = sum(cdist(spread, spread) for spread in spreads * LAB_WEIGHTS) / len(SHARES)
    return np.clip((distances - ALIKE) / (UNLIKE - ALIKE), 0, 1)


def hue(colours: np.ndarray) -> np.ndarray:
    """[3] the direction of the usual one, which shade leaves alone."""
    rgb = np.median(colours, axis=0) + DARK
    return rgb / np.linalg.norm(rgb)
