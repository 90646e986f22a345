"""Rigid registration of two point clouds: FPFH matches give candidate motions, and ICP refines one.

Lengths are in units of the clouds' point spacing. Normals may have either sign, since voxels from a mesh or
from photos do not say which side of a surface is the outer one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import RigidTransform, Rotation

from openvoxel.geometry.points import nearest, surface_normals

ROWS_AT_ONCE = 1 << 12
BINS = 11  # of each of FPFH's three angles


@dataclass(frozen=True)
class MatchOptions:
    """The thresholds of matching and of ICP. Lengths are in point spacings."""

    normal_neighbours: int = 16
    feature_neighbours: int = 64
    colour_weight: float = 0.5  # of colours from 0 to 1 in a descriptor, beside histograms of length 1
    min_bend: float = 0.15  # the mean squared sine between a keypoint's normal and those around it
    matches: int = 2000  # keypoints of the source that are matched
    # Two matches are compatible if both clouds give their points the same distance and angles:
    max_stretch: float = 2.0
    max_cosine_gap: float = 0.25
    min_baseline: float = 5.0  # nearer points have alike descriptors, so their agreement says nothing
    seeds: int = 300  # matches from each of which a motion is grown
    clique: int = 20  # the most compatible matches of a seed, which give its first motion
    inlier_distance: float = 3.0
    icp_points: int = 3000
    icp_reaches: tuple[float, ...] = (6, 3, 1.5)  # the longest pairs, from coarse to fine
    icp_steps: int = 12  # at most, for each reach
    icp_settled: float = 0.02  # the share of the reach under which a step ends it
    icp_min_cosine: float = 0.8  # between a pair's normals


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points about one unit apart, with normals and, if known, colours from 0 to 1."""

    points: np.ndarray  # [P, 3]
    colours: np.ndarray | None  # [P, 3]
    options: MatchOptions

    @classmethod
    def of(cls, points: np.ndarray, colours: np.ndarray | None, options: MatchOptions) -> Cloud:
        """Averages the ``points``, of which there must be some, within each unit cube."""
        cells = np.floor(points - points.min(axis=0)).astype(np.int64)
        keys = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
        _, cell_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
        mean = csr_array((1 / counts[cell_of], (cell_of, np.arange(len(points)))))
        return cls(mean @ points, None if colours is None else mean @ colours, options)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)

    @cached_property
    def normals(self) -> np.ndarray:
        """[P, 3] unit vectors of either sign."""
        rows = nearest(self.tree, self.points, self.options.normal_neighbours)[1]
        return surface_normals(self.points, rows)

    def keypoints(self, *, coloured: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the points that lie on no plane, and their descriptors.

        A descriptor is a Fast Point Feature Histogram (Rusu et al., ICRA 2009) of angles that ignore the
        normals' signs. If ``coloured``, the mean colour around the point follows it.
        """
        distances, rows = nearest(self.tree, self.points, self.options.feature_neighbours + 1)
        distances, rows = distances[:, 1:], rows[:, 1:]
        histograms, bend = np.zeros((len(rows), 3 * BINS), np.float32), np.zeros(len(rows))
        for start in range(0, len(rows), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            own, others = self.normals[some, None], self.normals[rows[some]]
            ways = (self.points[rows[some]] - self.points[some, None]) / distances[some, :, None]
            pairs = (own, others), (own, ways), (others, ways)
            cosines = np.abs([np.einsum("pki,pki->pk", *pair) for pair in pairs]).clip(max=1)
            bend[some] = 1 - np.square(cosines[0]).mean(axis=1)
            bins = (np.arccos(cosines) * (2 * BINS / np.pi)).astype(int).clip(max=BINS - 1)
            bins += BINS * (np.arange(3)[:, None, None] + 3 * np.arange(bins.shape[1])[:, None])
            histograms[some] = np.bincount(bins.ravel(), minlength=histograms[some].size).reshape(
                -1, 3 * BINS
            )
        chosen = np.flatnonzero(bend > self.options.min_bend)
        weights = 1 / distances[chosen].clip(min=1)
        weights /= weights.sum(axis=1, keepdims=True)
        starts = rows.shape[1] * np.arange(len(chosen) + 1)
        around = csr_array((weights.ravel(), rows[chosen].ravel(), starts), (len(chosen), len(rows)))
        # By their roots, so that the Euclidean distance between histograms is Hellinger's.
        parts = [np.sqrt((histograms[chosen] + around @ histograms) / (6 * rows.shape[1]))]
        if coloured and self.colours is not None:
            parts.append(self.options.colour_weight * (around @ self.colours))
        return chosen, np.hstack(parts, dtype=np.float32)


def candidate_motions(source: Cloud, target: Cloud) -> Iterator[RigidTransform]:
    """Motions that may take ``source`` onto ``target``, the one that most matches agree with first.

    Each grows from one match and those most compatible with it, by the second-order measure of SC2-PCR (Chen
    et al., https://arxiv.org/abs/2203.14453). Unlike RANSAC, that needs no luck where few matches are right,
    and it gives the rivals of the best motion too.
    """
    options, (ours, theirs) = source.options, _matches(source, target)
    here, there = source.points[ours], target.points[theirs]
    baselines = cdist(here, here)
    cosines = [np.abs(own @ own.T) for own in (source.normals[ours], target.normals[theirs])]
    compatible = np.abs(baselines - cdist(there, there)) < options.max_stretch
    compatible &= np.abs(cosines[0] - cosines[1]) < options.max_cosine_gap
    compatible &= baselines > options.min_baseline
    graph = compatible.astype(np.float32)
    second_order = graph * (graph @ graph)
    strength, found = second_order.sum(axis=1), []
    for _ in range(options.seeds):
        if not strength.any():
            break
        seed = strength.argmax()
        inliers = np.argsort(-second_order[seed])[: min(options.clique, np.count_nonzero(second_order[seed]))]
        strength[seed] = 0
        for _ in range(3):
            if len(inliers) >= 3:
                turn, shift = _kabsch(here[inliers], there[inliers])
                inliers = np.flatnonzero(_lengths(here @ turn.T + shift - there) < options.inlier_distance)
        if len(inliers) >= 3:
            found.append((len(inliers), turn, shift))
            strength[inliers] = 0
    for _, turn, shift in sorted(found, key=lambda own: -own[0]):
        yield RigidTransform.from_components(shift, Rotation.from_matrix(turn))


def icp(source: Cloud, target: Cloud, motion: RigidTransform) -> RigidTransform:
    """Refines the ``motion`` of ``source`` by point-to-plane ICP (Chen and Medioni, 1992)."""
    options = source.options
    rows = _sample(len(source.points), options.icp_points)
    for reach in options.icp_reaches:
        for _ in range(options.icp_steps):
            points = motion.apply(source.points[rows])
            step = _icp_step(points, motion.rotation.apply(source.normals[rows]), target, reach)
            motion = step * motion
            if _lengths(step.apply(points) - points).mean() < options.icp_settled * reach:
                break
    return motion


def _icp_step(points: np.ndarray, normals: np.ndarray, target: Cloud, reach: float) -> RigidTransform:
    distances, partners = target.tree.query(points, distance_upper_bound=reach)
    paired = np.flatnonzero(np.isfinite(distances))
    facing = np.abs((normals[paired] * target.normals[partners[paired]]).sum(axis=1))
    if not len(paired := paired[facing > target.options.icp_min_cosine]):
        return RigidTransform.identity()
    points, normals = points[paired], target.normals[partners[paired]]
    middle, gaps = points.mean(axis=0), ((target.points[partners[paired]] - points) * normals).sum(axis=1)
    jacobian = np.hstack([normals, np.cross(points - middle, normals)])
    weighted = jacobian.T / (1 + (2 * gaps / reach) ** 2)  # Cauchy's loss
    twist = np.linalg.solve(weighted @ jacobian + np.eye(6), weighted @ gaps)
    turn = Rotation.from_rotvec(twist[3:])
    return RigidTransform.from_components(middle + twist[:3] - turn.apply(middle), turn)


def _matches(source: Cloud, target: Cloud) -> tuple[np.ndarray, np.ndarray]:
    """The rows of keypoints of the source, and of the target's keypoints that are most like them."""
    coloured = source.colours is not None and target.colours is not None
    (ours, queries), (theirs, known) = (own.keypoints(coloured=coloured) for own in (source, target))
    if not len(ours) or not len(theirs):
        return ours[:0], theirs[:0]
    rows, halves = _sample(len(ours), source.options.matches), np.square(known).sum(axis=1) / 2
    batches = np.array_split(queries[rows], -(-len(rows) * len(known) // ROWS_AT_ONCE**2))
    return ours[rows], theirs[np.concatenate([(some @ known.T - halves).argmax(axis=1) for some in batches])]


def _kabsch(here: np.ndarray, there: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The turn and the shift that take some points nearest to others. SciPy's classes are too slow here."""
    start, end = here.mean(axis=0), there.mean(axis=0)
    left, _, right = np.linalg.svd((there - end).T @ (here - start))
    left[:, 2] *= np.linalg.det(left @ right)
    return left @ right, end - left @ right @ start


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def _sample(count: int, limit: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:limit]
