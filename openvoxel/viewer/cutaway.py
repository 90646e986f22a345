"""Takes ceilings and near walls out of the way of someone who looks into a room from outside.

It goes by shape alone, so it serves scenes without objects, and takes curtains and pictures with their wall.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from openvoxel.geometry.transform import upright_from_world
from openvoxel.voxels.model import VoxelModel

SAMPLES = 400_000
MAX_COLUMNS = 512  # along a side of the plan


@dataclass(frozen=True)
class CutawayOptions:
    """Heights are shares of a storey's height, from its floor."""

    layers: int = 16  # of cubic cells in a storey
    lid: float = 0.8  # above this lies the ceiling, with what hangs from it
    knee: float = 0.12  # a wall is cut down to this, so that the room keeps its outline
    min_roofed: float = 0.05  # the share of the plan that has a ceiling above clear space
    min_wall: float = 0.5  # the share of a column's cells that a wall fills
    min_agreement: float = 0.35  # the length of the mean normal. A wall with two sides has none, and stays
    grazing: float = 0.1  # the cosine by which the eye must be behind a wall


@dataclass(frozen=True, eq=False)
class Cutaway:
    """Which voxels are in the way, for any place of the eye. Heights are along the world's up."""

    up: np.ndarray
    heights: np.ndarray  # [N]
    floors: list[float]  # the height of each storey's floor
    lids: list[float | None]  # the height at which each storey is opened; None without a ceiling
    wall_rows: np.ndarray  # [W] the voxels of walls, ascending
    wall_points: np.ndarray  # [W, 3] in the world
    inward: np.ndarray  # [W, 3] level unit vectors, into the room
    options: CutawayOptions

    @classmethod
    def of(
        cls,
        model: VoxelModel,
        centers: np.ndarray,
        up: np.ndarray,
        floors: Sequence[float],
        options: CutawayOptions,
    ) -> Cutaway:
        """``floors`` are the heights of the storeys, lowest first, or none if there is only one."""
        turn, step = upright_from_world(up), 1 + len(centers) // SAMPLES
        sample, normals = centers[::step] @ turn.T, model.normals(np.s_[::step]) @ turn.T
        heights = centers @ up
        bottom, top = np.quantile(sample[:, 2], (0.005, 0.995))
        floors = [*floors] or [float(bottom)]
        lids: list[float | None] = []
        inward = np.zeros((len(centers), 2), np.float32)
        for floor, ceiling in zip(floors, [*floors[1:], top], strict=True):
            height = ceiling - floor
            own = (sample[:, 2] >= floor) & (sample[:, 2] < ceiling)
            if not own.any():
                lids.append(None)
                continue
            columns = _Columns(sample[own] - (0, 0, floor), normals[own], height, options)
            lids.append(float(floor + options.lid * height) if ceiling < top or columns.is_roofed() else None)
            rows = np.flatnonzero(heights > floor + options.knee * height)
            inward[rows] = columns.walls()[columns.at(centers[rows] @ turn[:2].T)]
        rows = np.flatnonzero((inward[:, 0] != 0) | (inward[:, 1] != 0))
        return cls(up, heights, floors, lids, rows, centers[rows], inward[rows] @ turn[:2], options)

    def in_the_way(self, eye: np.ndarray, storey: int) -> np.ndarray:
        """[N] whether a voxel is cut away for someone who looks at this storey. points.js does the same."""
        lid = self.lids[storey]
        cut = (
            self.heights > lid
            if lid is not None and eye @ self.up > lid
            else np.zeros(len(self.heights), bool)
        )
        to_eye = eye - self.wall_points
        distances = np.sqrt(np.einsum("wi,wi->w", to_eye, to_eye))
        cut[self.wall_rows] |= np.einsum("wi,wi->w", to_eye, self.inward) < -self.options.grazing * distances
        return cut


class _Columns:
    """One storey as columns of cells on a plan. Points are upright, with z from its floor."""

    def __init__(
        self, points: np.ndarray, normals: np.ndarray, height: float, options: CutawayOptions
    ) -> None:
        self._options, self._normals, self._levels = options, normals, points[:, 2] / height
        self._low, high = np.quantile(points[:, :2], (0.001, 0.999), axis=0)
        self._cell = max(height / options.layers, (high - self._low).max() / MAX_COLUMNS)
        self._shape = ((high - self._low) / self._cell).astype(int) + 1
        self._columns = self.at(points[:, :2])
        self._middle = (np.median(points[:, :2], axis=0) - self._low) / self._cell
        self._filled = np.zeros((self._shape.prod(), options.layers), bool)
        self._filled[self._columns, (self._levels * options.layers).astype(int)] = True

    def at(self, places: np.ndarray) -> np.ndarray:
        """[P] the columns of [P, 2] places. Those beyond the plan take the nearest."""
        x, y = ((places - self._low) / self._cell).astype(np.int32).T
        return np.ravel_multi_index((x, y), self._shape, mode="clip")

    def is_roofed(self) -> bool:
        """Whether there is a ceiling. The top of a table or a statue faces up, and is none."""
        options, filled = self._options, self._filled
        lid = round(options.lid * options.layers)
        is_clear = ~filled[:, options.layers // 2 : lid - 1].any(axis=1)
        roofed = np.asarray(filled[:, lid:].any(axis=1) & is_clear)
        rise = self._normals[(self._levels > options.lid) & roofed[self._columns], 2].sum()
        return bool(roofed.sum() > options.min_roofed * filled.any(axis=1).sum() and rise <= 0)

    def walls(self) -> np.ndarray:
        """[columns, 2] the direction of each wall that faces the middle, and zeros elsewhere."""
        options = self._options
        standing = (self._levels > options.knee) & (self._levels < options.lid)
        sums = [
            np.bincount(self._columns[standing], weights, len(self._filled)).reshape(self._shape)
            for weights in (*self._normals[standing, :2].T, np.ones(standing.sum()))
        ]
        x, y, count = (ndimage.gaussian_filter(plane, 1.5) for plane in sums)
        length = np.hypot(x, y)
        to_middle = self._middle[:, None, None] - np.indices(self._shape)
        # A wall that leans, or runs between two columns, fills them only together.
        filled = ndimage.maximum_filter(self._filled.reshape(*self._shape, -1), (2, 2, 1))
        is_wall = ndimage.maximum_filter(filled.mean(axis=2) > options.min_wall, 3)
        is_wall &= (length > options.min_agreement * count) & (x * to_middle[0] + y * to_middle[1] > 0)
        return (np.dstack([x, y]) / np.where(is_wall, length, np.inf)[..., None]).reshape(-1, 2)
