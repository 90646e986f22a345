"""Things as samples of their surface, in a frame whose z is up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from openvoxel.geometry.box import UprightBox, as_point
from openvoxel.geometry.transform import upright_from_world

SAMPLES = 4000
STRAY_SHARE = 0.02  # the share of the points that an extent leaves out on each side
RESOLUTION_VOXELS = 2.0


@dataclass(frozen=True, eq=False)
class Shape:
    """An even sample of an object's surface, in the upright frame."""

    points: np.ndarray  # [n, 3] in random order, so that the first few are a fair sample
    area: float
    resolution: float  # lengths below this are noise

    @classmethod
    def of_voxels(cls, centers: np.ndarray, sizes: np.ndarray) -> Shape:
        area = float(np.square(sizes).sum())
        # Without replacement, each with a chance that follows its area.
        keys = np.random.default_rng(0).exponential(size=len(sizes)) / np.square(sizes)
        first = np.argpartition(keys, min(SAMPLES, len(keys) - 1))[:SAMPLES]
        return cls(centers[first[np.argsort(keys[first])]], area, RESOLUTION_VOXELS * float(np.median(sizes)))

    @classmethod
    def union(cls, shapes: Sequence[Shape]) -> Shape:
        if len(shapes) == 1:
            return shapes[0]
        area = sum(shape.area for shape in shapes)
        points = np.concatenate([s.points[: int(np.ceil(SAMPLES * s.area / area))] for s in shapes])
        resolution = sum(shape.resolution * shape.area for shape in shapes) / area
        return cls(np.random.default_rng(0).permutation(points), area, resolution)

    @cached_property
    def bounds(self) -> np.ndarray:
        """[2, 3] the lowest and the highest corner."""
        return _trimmed_range(self.points)

    @cached_property
    def center(self) -> np.ndarray:
        return self.points.mean(axis=0).clip(*self.bounds)

    @cached_property
    def size(self) -> float:
        """The shape's diameter, whichever way it is turned."""
        return float(np.sqrt(12 * self.points.var(axis=0).sum())) + self.resolution

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)

    @cached_property
    def footprint(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The smallest rectangle under the shape: centre, [2, 2] axes (longer first), half sides."""
        flat = self.points[:500, :2] - self.center[:2]
        reach = np.linalg.norm(flat, axis=1)
        core = flat[reach <= np.quantile(reach, 1 - STRAY_SHARE)] / self.size
        turn = np.radians(cv2.minAreaRect(core.astype(np.float32))[2])
        axes = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        low, high = _trimmed_range(self.points[:, :2] @ axes.T)
        order = np.argsort(low - high)
        return (low + high) / 2 @ axes, axes[order], (high - low)[order] / 2 + self.resolution / 4


def _trimmed_range(values: np.ndarray) -> np.ndarray:
    dropped = int(STRAY_SHARE * len(values))
    return np.sort(values, axis=0)[[dropped, -1 - dropped]]


class Shapes:
    """The shapes of a scene's objects and parts, each made when it is first needed."""

    def __init__(
        self, centers: np.ndarray, sizes: np.ndarray, voxels: Mapping[int, np.ndarray], up: np.ndarray
    ) -> None:
        """``voxels`` holds each id's rows of the world's [N, 3] ``centers`` and [N] ``sizes``."""
        self._centers, self._sizes, self._voxels = centers, sizes, voxels
        self.upright_from_world = upright_from_world(up)
        self._made: dict[int, Shape] = {}

    def of(self, ids: Sequence[int]) -> Shape:
        for id_ in ids:
            if id_ not in self._made:
                rows = self._voxels[id_]
                centers = self._centers[rows] @ self.upright_from_world.T
                self._made[id_] = Shape.of_voxels(centers, self._sizes[rows])
        return Shape.union([self._made[id_] for id_ in ids])

    def upright_box(self, id_: int) -> UprightBox:
        shape = self.of([id_])
        (middle, axes, halves), (bottom, top) = shape.footprint, shape.bounds[:, 2]
        return UprightBox(
            center=as_point(np.append(middle, (bottom + top) / 2) @ self.upright_from_world),
            size=as_point(np.append(2 * halves, top - bottom + shape.resolution / 2)),
            along=as_point(np.append(axes[0], 0) @ self.upright_from_world),
        )
