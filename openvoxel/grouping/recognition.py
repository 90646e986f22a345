"""Zero-shot classification of regions, from their crops and their shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from openvoxel.geometry.ramp import ramp
from openvoxel.geometry.transform import upright_from_world
from openvoxel.grouping.best_views import best_observations, membership
from openvoxel.grouping.projection import Keyframe
from openvoxel.grouping.region_graph import RegionGraph, one_hot
from openvoxel.grouping.surface import Surface
from openvoxel.grouping.zones import Zones
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.segmentation.crops import CropEmbedder, is_background

LEVEL_COSINE, UPRIGHT_COSINE = 0.9, 0.3  # between a normal and up
FLAT_SHARES = (0.45, 0.7)  # of a region's area that is level, or upright: from not flat to flat
THIN_RATIOS = (0.25, 0.12)  # of a region's thickness to its width: from not flat to flat
LARGE_SHARES = (0.05, 0.15)  # of a picture: from not large to large


@dataclass(frozen=True, eq=False)
class Moments:
    """Area-weighted sums of each region's geometry and colour. Those of merged regions simply add up."""

    area: np.ndarray  # [R]
    level: np.ndarray  # [R]
    upright: np.ndarray  # [R]
    colour: np.ndarray  # [R, 3] CIELAB
    position: np.ndarray  # [R, 3] with z up
    products: np.ndarray  # [R, 9] the outer product of the position with itself

    @classmethod
    def of(cls, surface: Surface, up: np.ndarray, origin: np.ndarray) -> Moments:
        """The moments of single points. ``origin`` must lie near them, or the products lose their digits."""
        area, slope = surface.sizes**2, np.abs(surface.normals @ up)
        places = (surface.points - origin) @ upright_from_world(up).T
        products = (places[:, :, None] * places[:, None]).reshape(-1, 9)
        vectors = (area[:, None] * values for values in (surface.colours, places, products))
        return cls(area, area * (slope > LEVEL_COSINE), area * (slope < UPRIGHT_COSINE), *vectors)

    def unions(self, members: csr_array) -> Moments:
        return Moments(*(members.T @ getattr(self, field.name) for field in fields(self)))

    def merged(self, labels: np.ndarray) -> Moments:
        return self.unions(one_hot(labels))

    def rows(self, rows: np.ndarray) -> Moments:
        return Moments(*(getattr(self, field.name)[rows] for field in fields(self)))

    def mean(self, sums: np.ndarray) -> np.ndarray:
        return (sums.T / self.area).T

    def covariances(self) -> np.ndarray:
        """[R, 3, 3] the covariance of each region's positions."""
        middles = self.mean(self.position)
        return self.mean(self.products).reshape(-1, 3, 3) - middles[:, :, None] * middles[:, None]


@dataclass(frozen=True, eq=False)
class Recognition:
    probabilities: np.ndarray  # [R, nouns] all 0 for a region that was not looked at
    flatness: np.ndarray  # [R] from 0 to 1: how far it is a large flat surface

    def rows(self, rows: Sequence[int] | np.ndarray) -> Recognition:
        """The recognition of the given rows. The row -1 stands for a region that was not classified."""
        rows = np.asarray(rows, int)
        probabilities = np.zeros((len(rows), self.probabilities.shape[1]), self.probabilities.dtype)
        probabilities[rows >= 0] = self.probabilities[rows[rows >= 0]]
        return Recognition(probabilities, np.append(self.flatness, 0)[rows])

    @property
    def known(self) -> np.ndarray:
        return self.probabilities.sum(axis=1) > 0


@dataclass(frozen=True, eq=False)
class Recogniser:
    """Classifies regions, which are sets of superpoints, from crops of their best views."""

    superpoints: RegionGraph
    moments: Moments
    zones: Zones  # in the frame of the moments
    superpoint_of_voxel: np.ndarray  # [N] -1 = none
    keyframes: Sequence[Keyframe]
    embedder: CropEmbedder
    classifier: NounClassifier

    def recognise(self, regions: Sequence[np.ndarray], views: int, task: str) -> Recognition:
        """Classifies each region from up to ``views`` crops. Every region must show in some keyframe."""
        if not regions:
            return Recognition(np.zeros((0, len(self.classifier.vectors))), np.zeros(0))
        families = {row: own + 1 for row, own in enumerate(regions)}
        seen = [*best_observations(self.keyframes, self.superpoint_of_voxel + 1, families, views).values()]
        backgrounds = [np.mean([is_background(one.mask()) for one in own]) for own in seen]
        flatness = np.maximum(self._flatness(membership(regions, len(self.superpoints))), backgrounds)
        return Recognition(
            self.classifier.probabilities(self.embedder.mean_embeddings(seen, task), flatness), flatness
        )

    def _flatness(self, members: csr_array) -> np.ndarray:
        moments = self.moments.unions(members)
        flat = ramp(moments.mean(np.maximum(moments.level, moments.upright)), *FLAT_SHARES)
        # Poor normals, or a slope, hide a plane from that test.
        spreads = np.sqrt(np.linalg.eigvalsh(moments.covariances()).clip(min=1e-30))
        flat = np.maximum(flat, ramp(spreads[:, 0] / spreads[:, 1], *THIN_RATIOS))
        return flat * ramp(self.superpoints.unions(members).most_pixels / self.frame_pixels, *LARGE_SHARES)

    @cached_property
    def frame_pixels(self) -> float:
        return float(np.median([keyframe.voxels.size for keyframe in self.keyframes]))
