"""Changes a model's densities by a factor, as a change of its unit of length needs."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from openvoxel.voxels.model import KNEE, VoxelModel, deactivate


def rescaled_density(model: VoxelModel, factor: float) -> Tensor:
    """[M] raw densities that activate to about ``factor`` times the model's.

    Raw values are interpolated before they are activated, so no choice is exact everywhere. The dense
    corners are. The clear corners of a voxel that holds a surface are set to keep it in its place.
    """
    if factor == 1:
        return model.density
    corners = model.density[model.corner_rows]  # [N, 8]
    opaque = deactivate(1 / (model.space.density_scale * model.sizes().float()))[:, None]
    densest = corners.amax(dim=1, keepdim=True)
    steepening = (_times(densest, factor) - _times(opaque, factor)) / (densest - opaque)
    in_place = _times(opaque, factor) + (corners - opaque) * steepening
    before_surface = (corners < opaque) & (densest > opaque + 0.01)
    rows = model.corner_rows[before_surface].long()
    exact = _times(model.density, factor)
    return exact.scatter_reduce(0, rows, in_place[before_surface], "mean", include_self=False)


def _times(raw: Tensor, factor: float) -> Tensor:
    """Through the logarithm, since a clear corner's density is too small for a float."""
    log_density = torch.where(raw > KNEE, (raw / KNEE).log(), raw / KNEE - 1) + math.log(factor)
    return KNEE * torch.where(log_density > 0, log_density.exp(), log_density + 1)
