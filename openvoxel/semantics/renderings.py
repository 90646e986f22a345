"""Regions of a scene as an image model sees them in renderings, and the default backbone on those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from openvoxel.errors import SceneError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.points import nearest
from openvoxel.models.protocols import RegionEmbedder
from openvoxel.semantics.backbone import Augmentation, Features
from openvoxel.semantics.cloud import Cloud
from openvoxel.semantics.segments import segments
from openvoxel.semantics.shading import shaded
from openvoxel.semantics.viewpoints import viewpoints

LEAST_PIXELS = 50
COLOUR_WEIGHT = 1.7  # of a colour rendering's embedding, against 1 for the shaded one
# All regions of such pictures have much in common, which favours some words. This share of it is taken off.
CENTRING = 0.8


def embedded_regions(
    cloud: Cloud,
    cameras: Sequence[Camera],
    region_of_voxel: np.ndarray,
    embedder: RegionEmbedder,
    *,
    colour: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers [R] of the regions that the cameras show, and their [R, D] unit vectors."""
    rasterizer, count = cloud.rasterizer, int(region_of_voxel.max()) + 1
    voxel_size = float(np.median(rasterizer.model.world_sizes()))
    sums: dict[int, np.ndarray] = {}
    for camera in cameras:
        rendered = rasterizer.render(camera) if colour else None
        hits = rendered.hits if rendered else rasterizer.trace(camera)
        regions = np.where(hits.solid.cpu().numpy(), region_of_voxel[hits.voxel.cpu().numpy()], count)
        pixels = np.bincount(regions.ravel(), minlength=count + 1)[:-1]
        if not len(clear := np.flatnonzero(pixels > LEAST_PIXELS)):
            continue
        numbers = np.zeros(count + 1, np.int64)
        numbers[clear] = 1 + np.arange(len(clear))
        vectors = embedder.embed_regions(
            shaded(hits.depth.cpu().numpy(), camera, cloud.up, voxel_size), numbers[regions]
        )
        if rendered:
            on_white = (rendered.color + hits.transmittance[..., None]).clamp(max=1)
            picture = (255 * on_white).byte().cpu().numpy()
            vectors = vectors + COLOUR_WEIGHT * embedder.embed_regions(picture, numbers[regions])
        for row, vector in zip(clear.tolist(), vectors, strict=True):
            sums[row] = sums.get(row, 0) + pixels[row] * vector
    if not sums:
        raise SceneError("no rendering shows enough of the scene to label it.", "Give a denser scan.")
    return np.array([*sums]), np.array(
        [vector / np.linalg.norm(vector) for vector in sums.values()], np.float32
    )


def centred(vectors: np.ndarray, sizes: np.ndarray, share: float) -> np.ndarray:
    """The vectors less a ``share`` of their mean, or large plain classes would win everywhere."""
    return vectors - (share * np.average(vectors, axis=0, weights=np.sqrt(sizes))).astype(np.float32)


@dataclass(frozen=True)
class RenderingBackbone:
    """The default backbone, which needs no trained 3D network.

    It cuts the cloud into segments and renders shaded pictures of the geometry. The image model sees each
    picture once and pools over each segment, so a table top is judged in its surroundings.
    """

    embedder: RegionEmbedder
    views: int

    def features(self, cloud: Cloud, augmentation: Augmentation) -> Features:
        segment, cameras = segments(cloud, augmentation), viewpoints(cloud, augmentation, self.views)
        seen, vectors = embedded_regions(
            cloud, cameras, segment[cloud.point_of_voxel], self.embedder, colour=False
        )
        codes, code_of = (
            centred(vectors, np.bincount(segment)[seen], CENTRING),
            np.full(segment.max() + 1, -1, np.int32),
        )
        code_of[seen] = np.arange(len(seen))
        rows = code_of[segment]
        # What no rendering showed is most likely more of what lies next to it.
        hidden, tree = rows < 0, KDTree(cloud.points[rows >= 0], balanced_tree=False)
        rows[hidden] = rows[~hidden][nearest(tree, cloud.points[hidden], 1)[1][:, 0]]
        return Features(rows, codes, np.eye(codes.shape[1], dtype=np.float32))
