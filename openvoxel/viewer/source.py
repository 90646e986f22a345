"""Renders the splat, mesh or cloud that a scene was made from, which is finer than its voxels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from openvoxel.capture.frames import evenly_spaced
from openvoxel.capture.surfaces import Surface
from openvoxel.geometry.box import as_point
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.raster.gaussians import GaussianRasterizer
from openvoxel.reconstruct.virtual.renderers import MeshRenderer, centred_blobs
from openvoxel.splats import Gaussians
from openvoxel.viewer.renderer import Layer

TREE_VOXELS = 1_000_000
STRAY_FROM = 0.1  # of the scene's radius. What is farther from every voxel is a floater or the sky


class SourceRenderer:
    """Each Gaussian, face or point goes with its nearest voxel, and is left out when that is."""

    def __init__(
        self, source: Gaussians | Surface, centers: np.ndarray, radius: float, device: torch.device
    ) -> None:
        self._device, self._origin = device, np.zeros(3)
        if isinstance(source, Surface) and not len(source.faces):
            assert source.appearance is not None
            finite = np.isfinite(source.points).all(axis=1)
            source, self._origin = centred_blobs(source.points[finite], source.appearance.colours[finite])
        self._source = source
        places = source.means if isinstance(source, Gaussians) else source.points[source.faces].mean(axis=1)
        rows = np.array(evenly_spaced(len(centers), TREE_VOXELS))
        tree = KDTree(centers[rows] - self._origin, balanced_tree=False, compact_nodes=False)
        finite = np.isfinite(places).all(axis=1)
        self._voxels = np.full(len(places), -1)
        found = tree.query(places[finite], eps=1, distance_upper_bound=STRAY_FROM * radius, workers=-1)[1]
        self._voxels[finite] = np.append(rows, -1)[found]

    def render(self, camera: Camera, gone: np.ndarray) -> Layer:
        """The picture without what goes with the voxels where ``gone`` [N] is true."""
        source, shown = self._source, ~np.append(gone, True)[self._voxels]
        if isinstance(source, Gaussians):
            moved = ScaleAndShift(1, as_point(-self._origin)).camera(camera)
            picture = GaussianRasterizer(source.select(shown), self._device).render(moved)
            return Layer(picture.color.cpu().numpy(), picture.alpha.cpu().numpy())
        assert source.appearance is not None
        appearance = replace(source.appearance, face_textures=source.appearance.face_textures[shown])
        colour, depth = MeshRenderer(
            replace(source, faces=source.faces[shown], appearance=appearance)
        ).render(camera)
        opacity = (depth > 0).astype(np.float32)
        return Layer(colour * opacity[..., None], opacity)
