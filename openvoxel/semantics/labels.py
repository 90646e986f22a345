"""A class for each point, and its transfer to other points."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from openvoxel.errors import QueryError
from openvoxel.geometry.points import POINTS_AT_ONCE, nearest

NO_LABEL = -1
MAX_NEIGHBOURS = 200


@dataclass(frozen=True, eq=False)
class Labels:
    """A class and an uncertainty for each of some points."""

    classes: list[str]
    points: np.ndarray = field(repr=False)  # [N, 3] in the capture's world
    labels: np.ndarray = field(repr=False)  # [N] rows of ``classes``
    uncertainty: np.ndarray = field(repr=False)  # [N] in 0..1

    def only(self, keep: np.ndarray) -> Labels:
        if keep.all():
            return self
        return Labels(self.classes, self.points[keep], self.labels[keep], self.uncertainty[keep])

    def at(self, points: np.ndarray, neighbours: int = 1) -> Labels:
        """Each of [P, 3] points takes the most frequent class among its nearest, and in a tie the nearer.

        A point that is not finite gets -1.
        """
        if not 1 <= neighbours <= MAX_NEIGHBOURS:
            raise QueryError(f"a majority is among 1 to {MAX_NEIGHBOURS} neighbours.", "Ask for 1, 25 or 50.")
        points = np.asarray(points, np.float64).reshape(-1, 3)
        labels, uncertainty = np.full(len(points), NO_LABEL), np.ones(len(points), np.float32)
        finite = np.flatnonzero(np.isfinite(points).all(axis=1))
        for start in range(0, len(finite), POINTS_AT_ONCE // 8):
            part = finite[start : start + POINTS_AT_ONCE // 8]
            near, each = nearest(self._tree, points[part], neighbours)[1], np.arange(len(part))
            votes = self.labels[near] + len(self.classes) * each[:, None]
            winners = near[each, np.bincount(votes.ravel())[votes].argmax(axis=1)]
            labels[part], uncertainty[part] = self.labels[winners], self.uncertainty[winners]
        return Labels(self.classes, points, labels, uncertainty)

    def usual_distance(self, points: np.ndarray) -> float:
        """The median distance from these points to the labelled ones, as a share of the latter's extent."""
        finite = points[np.isfinite(points).all(axis=1)]
        distances = self._tree.query(finite[:: -(-len(finite) // 1000)])[0]
        return float(np.median(distances) / (np.linalg.norm(np.ptp(self.points, axis=0)) + 1e-300))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)
