"""Keeps what a user's masks hide from the models, from thumbnails and from the votes on voxels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from openvoxel.capture.views import View
from openvoxel.raster.rasterizer import Hits, Rasterizer
from openvoxel.reconstruct.masking import usable_pixels

BLANK = np.uint8(128)


def masked_photo(view: View) -> np.ndarray:
    """[H, W, 3] uint8, grey where it is hidden."""
    return np.where(usable_pixels(view)[..., None], view.photo(), BLANK) if view.mask_path else view.photo()


def masked_hits(rasterizer: Rasterizer, view: View) -> Hits:
    """A hidden pixel meets no surface."""
    hits = rasterizer.trace(view.camera)
    if view.mask_path is None:
        return hits
    usable = torch.from_numpy(usable_pixels(view)).to(rasterizer.device)
    return replace(hits, transmittance=hits.transmittance.where(usable, 1))
