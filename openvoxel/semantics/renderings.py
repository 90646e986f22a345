"""The default backbone: segments of the geometry, as an image model sees them in shaded renderings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from openvoxel.errors import SceneError
from openvoxel.geometry.points import nearest
from openvoxel.models.roles import RegionEmbedder
from openvoxel.semantics.backbone import Augmentation, Features
from openvoxel.semantics.cloud import Cloud
from openvoxel.semantics.segments import segments
from openvoxel.semantics.shading import shaded
from openvoxel.semantics.viewpoints import viewpoints

LEAST_PIXELS = 50
# All regions of such pictures have much in common, which favours some words. This share of it is taken off.
CENTRING = 0.8


@dataclass(frozen=True)
class Renderings:
    embedder: RegionEmbedder
    views: int

    def features(self, cloud: Cloud, augmentation: Augmentation) -> Features:
        segment = segments(cloud, augmentation)
        sizes, voxel_size = np.bincount(segment), float(np.median(cloud.rasterizer.model.world_sizes()))
        sums: dict[int, np.ndarray] = {}
        for camera in viewpoints(cloud, augmentation, self.views):
            hits = cloud.rasterizer.trace(camera)
            shown = cloud.shown(hits)
            regions = np.where(shown >= 0, segment[shown], len(sizes))
            pixels = np.bincount(regions.ravel(), minlength=len(sizes) + 1)[:-1]
            if not len(clear := np.flatnonzero(pixels > LEAST_PIXELS)):
                continue
            numbers = np.zeros(len(sizes) + 1, np.int64)
            numbers[clear] = 1 + np.arange(len(clear))
            picture = shaded(hits.depth.cpu().numpy(), camera, cloud.up, voxel_size)
            for row, vector in zip(
                clear.tolist(), self.embedder.embed_regions(picture, numbers[regions]), strict=True
            ):
                sums[row] = sums.get(row, 0) + pixels[row] * vector
        if not sums:
            raise SceneError("no rendering shows enough of the scene to label it. Give a denser scan.")
        codes = np.array([vector / np.linalg.norm(vector) for vector in sums.values()], np.float32)
        codes -= CENTRING * np.average(codes, axis=0, weights=np.sqrt(sizes[list(sums)]))
        code_of = np.full(len(sizes), -1, np.int32)
        code_of[list(sums)] = np.arange(len(sums))
        rows = code_of[segment]
        # What no rendering showed is most likely more of what lies next to it.
        hidden, tree = rows < 0, KDTree(cloud.points[rows >= 0], balanced_tree=False)
        rows[hidden] = rows[~hidden][nearest(tree, cloud.points[hidden], 1)[1][:, 0]]
        return Features(rows, codes, np.eye(codes.shape[1], dtype=np.float32))
