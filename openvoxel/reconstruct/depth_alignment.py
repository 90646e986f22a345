"""Finds each depth map's own scale and shift, for depth from a monocular network.

The poses are held. Gauss-Newton steps make each map agree with the points of the views that overlap it, and
with its landmarks. Those also give the start, and settle what the maps alone cannot: all cameras agree on a
plane at any height. Errors within one map are not corrected.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.ndimage import map_coordinates
from scipy.sparse.linalg import spsolve
from scipy.stats import siegelslopes

from openvoxel.geometry.depth_map import DepthMap
from openvoxel.progress import Progress
from openvoxel.reconstruct.consistency import Consistency, thinned


@dataclass(frozen=True)
class AlignmentOptions:
    points: int = 600  # of each map, and of its landmarks
    partners: int = 10  # views whose points a map is compared with
    min_landmarks: int = 12  # to start a map from
    steps: int = 24
    # Residuals beyond these, as a share of the map's median, count little: in the first step and the last.
    outlier: tuple[float, float] = (0.2, 0.01)
    damping: float = 1.0  # holds what nothing decides, with the weight of so many points
    max_step: float = 0.1  # as a share of the map's median
    tolerance: float = 0.01  # as a share of the depth, within which the forms are compared
    # A simpler form is taken if the views confirm this share of what they do for the best. Where the cameras
    # stand close together, a needless shift would take up the poses' errors and stretch the scene.
    nearly_as_good: float = 0.9


@dataclass(frozen=True)
class DepthCurve:
    """depth ** power_out = scale * value ** power_in + shift"""

    power_in: int = 1
    power_out: int = 1
    has_shift: bool = True
    scale: float = 1.0
    shift: float = 0.0

    def depth(self, values: np.ndarray) -> np.ndarray:
        """The depths for a map's values. 0 stays unknown, and so is what would lie behind the camera."""
        linear = self.scale * _power(values, self.power_in) + self.shift
        return np.nan_to_num(_power(linear, self.power_out)).astype(np.float32)

    def applied(self, depth: DepthMap) -> DepthMap:
        return replace(depth, values=self.depth(depth.values))


# What networks write, simplest first: depth without a shift, depth, disparity, and a disparity's reciprocal.
FORMS = (DepthCurve(has_shift=False), DepthCurve(), DepthCurve(1, -1), DepthCurve(-1, -1))


def align(
    depths: Sequence[DepthMap],
    landmarks: Sequence[np.ndarray],
    factor: float,
    options: AlignmentOptions,
    progress: Progress,
) -> list[DepthCurve]:
    """A curve for each of some small maps, none of them empty, with [P, 3] world points that its view shows.

    Without landmarks, all maps start from depth times ``factor``, and only their scales are sought.
    """
    results, scores = [], []
    for form in progress.track("Aligning depth", FORMS):
        starts = [_from_landmarks(form, *pair, options) for pair in zip(depths, landmarks, strict=True)]
        lines = [(curve.scale, curve.shift) for curve in starts if curve]
        if form.has_shift and not lines:
            continue
        scale, shift = np.median(lines or [(factor, 0)], axis=0)
        usual = replace(form, scale=scale, shift=shift)
        results.append(refined([curve or usual for curve in starts], depths, landmarks, options))
        found = Consistency.of(applied(results[-1], depths), options.tolerance)
        scores.append(found.confirmed.sum() * (1 - found.conflict))
    return results[np.argmax(np.array(scores) >= options.nearly_as_good * max(scores))]


def applied(curves: Sequence[DepthCurve], depths: Sequence[DepthMap]) -> list[DepthMap]:
    return [curve.applied(depth) for curve, depth in zip(curves, depths, strict=True)]


def _from_landmarks(
    form: DepthCurve, depth: DepthMap, landmarks: np.ndarray, options: AlignmentOptions
) -> DepthCurve | None:
    """The curve through the landmarks. None if they are too few, or the map does not have this form."""
    values, wanted = _compared(form, depth, thinned(landmarks, options.points))
    known = np.isfinite(values + wanted)
    if known.sum() < options.min_landmarks or not np.ptp(values[known]):
        return None
    values, wanted = values[known], wanted[known]
    scale, shift = siegelslopes(wanted, values) if form.has_shift else (np.median(wanted / values), 0)
    return replace(form, scale=float(scale), shift=float(shift)) if scale > 0 else None


def refined(
    curves: Sequence[DepthCurve],
    depths: Sequence[DepthMap],
    landmarks: Sequence[np.ndarray],
    options: AlignmentOptions,
) -> list[DepthCurve]:
    """Better curves of the same form, for small maps of which none is empty."""
    problem = _Problem(curves[0], depths, landmarks, options)
    lines = np.array([(curve.scale, curve.shift) for curve in curves])
    for outlier in np.geomspace(*options.outlier, options.steps):
        lines = problem.step(lines, outlier)
    return [replace(curves[0], scale=scale, shift=shift) for scale, shift in lines.tolist()]


class _Problem:
    """A map's line is its curve's scale and shift. Both move in units of the scale, and of the map's median.

    A residual's unit is the geometric mean of the map's and the world's, since both values and poses have
    errors. In the world's unit alone flattened maps would agree best, and in the map's, stretched ones.
    """

    def __init__(
        self,
        form: DepthCurve,
        depths: Sequence[DepthMap],
        landmarks: Sequence[np.ndarray],
        options: AlignmentOptions,
    ) -> None:
        self._form, self._depths, self._options = form, depths, options
        self._landmarks = [thinned(points, options.points) for points in landmarks]
        rows = [thinned(np.dstack([d.camera.rays(), d.values])[d.values > 0], options.points) for d in depths]
        # Small maps repeat their points, so that all stack.
        samples = np.stack([np.resize(own, (options.points, 4)) for own in rows])
        self._rays, self._values = samples[..., :3], _power(samples[..., 3], form.power_in)
        self._medians = np.median(self._values, axis=1)
        self._origins = np.array([depth.camera.position for depth in depths])[:, None]
        self._partners: list[np.ndarray] = []

    def step(self, lines: np.ndarray, outlier: float) -> np.ndarray:
        units = lines[:, 0] * self._medians
        linear = lines[:, :1] * self._values + lines[:, 1:]
        nudge = 0.01
        points, nudged = (
            self._origins + self._rays * _power(own, self._form.power_out)[..., None]
            for own in (linear, linear + nudge * units[:, None])
        )
        self._partners = self._partners or self._find_partners(points)
        blocks, places, gradient = [], [], np.zeros(lines.size)
        for index, partners in enumerate(self._partners):
            # [partners + 1, points]: the last row is of the landmarks, which do not move.
            marks = np.full((1, *points.shape[1:]), np.nan)
            marks[0, : len(self._landmarks[index])] = self._landmarks[index]
            both = np.stack([np.concatenate([own[partners], marks]) for own in (points, nudged)])
            values, wanted = _compared(self._form, self._depths[index], both)
            implied = (wanted - lines[index, 1]) / units[index]
            residual, moved = values / self._medians[index] - implied
            by_source = (moved - residual) / nudge
            sources = np.append(partners, index)
            relative = self._values[sources] / self._medians[sources, None]
            by_own = implied[0] + residual / 2, np.ones_like(residual)
            jacobian = np.stack([by_source * relative, by_source, *by_own], axis=2)
            jacobian[..., 1::2] *= self._form.has_shift
            # Where the map is steep, as at an edge, the other's noise makes a large residual.
            variance = 1 + by_source**2
            weight = 1 / variance / (1 + residual**2 / variance / outlier**2) ** 2
            jacobian, residual, weight = map(np.nan_to_num, (jacobian, residual, weight))
            weighted = (jacobian * weight[..., None]).swapaxes(1, 2)
            pairs = np.stack([sources, np.full_like(sources, index)], axis=1)
            columns = (2 * pairs[..., None] + [0, 1]).reshape(-1, 4)
            blocks.append(weighted @ jacobian)
            places.append(columns)
            np.add.at(gradient, columns, (weighted @ residual[..., None])[..., 0])
        # Sparse, since a map is tied to its partners alone, however many there are.
        columns = np.concatenate(places)
        at = columns.repeat(4, axis=1).ravel(), np.tile(columns, 4).ravel()
        normal = sparse.csc_array((np.concatenate(blocks).ravel(), at), (lines.size, lines.size))
        change = -spsolve(normal + self._options.damping * sparse.eye_array(lines.size), gradient).reshape(
            -1, 2
        )
        change /= np.maximum(1, np.abs(change).max(axis=1, keepdims=True) / self._options.max_step)
        return lines + change * np.stack([lines[:, 0], units], axis=1)

    def _find_partners(self, points: np.ndarray) -> list[np.ndarray]:
        """Of the views that overlap each, those from which it learns most: the ones that stand apart."""
        partners = []
        for depth in self._depths:
            camera = depth.camera
            shared = camera.contains(camera.project(points[:, ::10])[0]).mean(axis=1)
            apart = np.linalg.norm(self._origins[:, 0] - camera.position, axis=1)
            worth = shared**2 * np.minimum(apart, np.median(apart))
            partners.append(np.argsort(-worth)[: min(self._options.partners, np.count_nonzero(worth))])
        return partners


def _compared(form: DepthCurve, depth: DepthMap, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two sides of the curve at [..., 3] points: the map's values and their depths. NaN where unknown."""
    pixels, z = depth.camera.project(points)
    places = np.moveaxis(np.nan_to_num(pixels[..., ::-1] - 0.5, nan=-1), -1, 0)
    values = map_coordinates(_power(depth.values, form.power_in), places, order=1, cval=np.nan)
    return values, _power(z, form.power_out)


def _power(values: np.ndarray, power: int) -> np.ndarray:
    return np.where(values > 0, values, np.nan).astype(float) ** power
