"""Dense bundle adjustment of RGB-D views: Gauss-Newton steps on all their poses at once.

Points of each view's depth map are compared with the views that overlap it: by their distance from that
view's surface (point to plane), and by their brightness in the two photos. A view has two poses, since many
sensors take depth and colour at different moments. Priors hold what the pictures leave open, such as a slide
along a bare wall. Lengths are in units of the usual distance from a camera to a surface.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.sparse import bsr_array, coo_array
from scipy.sparse.linalg import cg
from scipy.spatial.transform import Rotation

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap

DEPTH, COLOUR = 0, 1  # the rows of a view's poses


@dataclass(frozen=True)
class PoseOptions:
    """A spread is a standard deviation, in radians for a turn and in the unit of length for a shift."""

    depth_size: int = 160  # pixels along the longer side of a depth map
    photo_size: int = 320  # the same for a photo, at the finest level
    points: int = 400  # of a view, for each of the two terms
    partners: int = 14  # views whose points a keyframe is compared with
    tracking_partners: int = 4  # the same for any other frame
    min_overlap: float = 0.05  # the share of a view that an earlier model must fill, for it to hold the view
    max_tracked: int = 2000  # photos that are aligned one by one; the rest move with the nearest keyframes
    # Coarse to fine: the level of the photos' pyramid, the distance from a surface beyond which a point
    # counts little, and the number of steps.
    schedule: tuple[tuple[int, float, int], ...] = ((2, 0.02, 3), (1, 0.006, 4), (0, 0.003, 6))
    max_distance: float = 0.1  # a point that lies further from a surface is on another, or hidden
    min_cosine: float = 0.7  # between the normals of two views of one surface
    max_bend: float = 0.005  # a pixel whose depth departs by this share from its neighbours' is at an edge
    pixel_spread: float = 0.7  # of a place in a photo, in pixels of the level
    max_baseline: float = 0.6  # photos taken further apart show an edge differently, and count less
    brightness_spread: float = 0.03  # of the logarithm of brightness
    # The errors of neighbouring pixels are alike, so all of a view's pairs count as this many measurements.
    measurements: float = 2000.0
    pose_spread: float = 0.015  # of a given pose
    # Pairs that still disagree at the finest level show a sensor's distortion, which would bend the scan.
    # Each such amount of their misfit adds the prior's weight once more. Noise alone gives about this much.
    usual_misfit: float = 0.0006
    rig_spread: float = 0.004  # of the colour camera's place beside the depth camera
    max_step: float = 0.05  # of a pose
    min_motion: float = 1.0  # poses are kept if the first step moves the pictures by fewer pixels
    # The depth's unit is taken to be off if a change of scale explains this share of the corrections,
    scale_share: float = 0.7
    min_travel: float = 0.5  # and if the cameras' spread is this or more. A short sweep tells no scale

    @property
    def steps(self) -> int:
        return sum(steps for _, _, steps in self.schedule)


@dataclass(eq=False)
class View:
    """What the adjustment needs of a frame. The cameras give the intrinsics alone."""

    poses: np.ndarray  # [2, 4, 4] world_from_cam of the depth camera and the colour camera; it is adjusted
    depth_camera: Camera | None = None
    # [H, W, 4] the inverse depth, and a unit normal that is NaN at edges. Both are NaN where unknown.
    surface: np.ndarray | None = None
    far: float = np.inf  # the greatest depth in it. What lies further is taken to be behind a wall
    pyramid: Sequence[tuple[Camera, np.ndarray]] = ()  # the photo's log brightness, NaN where it is hidden

    def add_depth(self, depth: DepthMap, options: PoseOptions) -> None:
        camera = replace(depth.camera.limited_to(options.depth_size), world_from_cam=np.eye(4))
        known = (depth.values > 0).astype(np.float32)
        # A plane's inverse depth is linear in the pixels, so its mean lies on the plane.
        total, share = (
            cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
            for image in (known / np.where(known, depth.values, 1), known)
        )
        inverse = total / np.where(share > 0.5, share, np.nan)
        third = np.full(3, 1 / 3)  # a box filter's running sums would spread NaN along a whole row
        is_flat = np.abs(cv2.sepFilter2D(inverse, -1, third, third) / inverse - 1) < options.max_bend
        across = cv2.Sobel(inverse, -1, 1, 0, scale=camera.fx / 8)
        down = cv2.Sobel(inverse, -1, 0, 1, scale=camera.fy / 8)
        rays = camera.rays().astype(np.float32)
        forward = inverse - across * rays[..., 0] - down * rays[..., 1]
        length = np.where(is_flat, np.sqrt(across**2 + down**2 + forward**2), np.nan)
        length[[0, -1]] = length[:, [0, -1]] = np.nan
        self.depth_camera, self.far = camera, float(depth.values.max()) or np.inf
        self.surface = np.dstack([inverse, across / length, down / length, forward / length])

    def add_photo(self, camera: Camera, photo: np.ndarray, usable: np.ndarray, options: PoseOptions) -> None:
        # In logarithms, another exposure is another offset. The constant calms the noise of dark pixels.
        grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY).astype(np.float32)
        image = np.where(usable, np.log(grey + 25), np.nan)
        if camera.lens:
            pinhole = replace(camera, lens=None)
            pixels = camera.project(pinhole.position + pinhole.rays())[0]
            camera, image = pinhole, _at(image, *np.moveaxis(pixels, -1, 0).astype(np.float32))
        self.pyramid = []
        for level in range(options.schedule[0][0] + 1):
            small = camera.limited_to(max(camera.width, camera.height) >> level)
            reduced = cv2.resize(image, (small.width, small.height), interpolation=cv2.INTER_AREA)
            self.pyramid.append((small, cv2.GaussianBlur(reduced, (3, 3), 0)))


def adjust(
    views: Sequence[View], anchors: Sequence[View], partners: int, options: PoseOptions
) -> Iterator[np.ndarray]:
    """Moves the poses of ``views``, a step for each item that is taken.

    Args:
        views: The views to align. Their present poses are the prior.
        anchors: The views with depth to compare them with. Those that are not among ``views`` stay put.
        partners: How many anchors each view is compared with.

    Yields:
        [V] how far the step moved each view's picture, in radians.
    """
    problem = _Problem(views, anchors, partners, options)
    for level, tolerance, steps in options.schedule:
        problem.choose_pairs(level)
        for _ in range(steps):
            yield problem.step(level, tolerance)


class _Problem:
    """Poses are numbered ``2 * view + DEPTH or COLOUR``. A pose moves by a twist in its own frame."""

    def __init__(
        self, views: Sequence[View], anchors: Sequence[View], partners: int, options: PoseOptions
    ) -> None:
        self._partner_count = partners
        self._options, self._free = options, len(views)
        self._views = [*dict.fromkeys([*views, *anchors])]
        rows = {view: row for row, view in enumerate(self._views)}
        self._anchors = np.array([rows[anchor] for anchor in anchors])
        self._poses = np.concatenate([view.poses for view in self._views])
        self._given = self._poses[: 2 * self._free].copy()
        self._misfit = 0.0  # the mean cost that a pair of depth maps would lose if it could move alone
        self._random = np.random.default_rng(0)
        self._scouts = np.stack([self._on_surface(row, 48) for row in self._anchors])

    def choose_pairs(self, level: int) -> None:
        """Partners are drawn by their overlap. The best alone would be neighbours, and close no loop."""
        self._partners = []
        world = _moved(self._poses[2 * self._anchors], self._scouts[:, :3])
        low, high = np.fmin.reduce(world, axis=2), np.fmax.reduce(world, axis=2)
        for row in range(self._free):
            # In a building, most anchors lie too far away to be worth a look.
            eye = self._poses[2 * row, :3, 3]
            is_near = np.linalg.norm(eye.clip(low, high) - eye, axis=1) < 2 * self._views[row].far
            near = np.flatnonzero(is_near & (self._anchors != row))
            overlap = self._is_visible(row, world[near]).mean(axis=1) if len(near) else np.zeros(0)
            self._partners.append(self._anchors[near[self._drawn(overlap**2, self._partner_count)]])
        used = np.unique(np.concatenate(self._partners))
        self._flat_points = {row: self._on_surface(row, self._options.points) for row in used}
        self._edge_points = {row: self._on_texture(row, level) for row in used if self._views[row].pyramid}
        self._photo_pairs = {}
        for row, own in enumerate(self._partners):
            sources = np.array([source for source in own if source in self._edge_points])
            if self._views[row].pyramid and len(sources):
                points = np.stack([self._edge_points[source] for source in sources])
                seen = self._is_visible(row, _moved(self._poses[2 * sources], points))
                self._photo_pairs[row] = sources, np.where(seen[:, None], points, np.nan)

    def step(self, level: int, tolerance: float) -> np.ndarray:
        options, size = self._options, 12 * self._free
        terms = [*filter(None, [self._depth_term(tolerance), self._photo_term(level)])]
        firmness = (1 + self._misfit / options.usual_misfit * (level == 0)) / options.pose_spread**2
        offsets = _twists(np.linalg.solve(self._given, self._poses[: 2 * self._free]))
        # Both poses of a view are measured from their given ones, so the rig's offset is the difference.
        beside = _adjoints(np.linalg.solve(self._given[COLOUR::2], self._given[DEPTH::2]))
        rig = np.concatenate([-beside, np.broadcast_to(np.eye(6), beside.shape)], axis=2) / options.rig_spread
        prior = rig.swapaxes(1, 2) @ rig + np.diag([firmness] * 6 + [0] * 6)
        terms.append((np.arange(2 * self._free).reshape(-1, 2), prior, prior @ offsets.reshape(-1, 12, 1)))

        blocks, gradient = [], np.zeros(6 * len(self._poses))
        for poses, hessians, gradients in terms:
            columns = (6 * poses[..., None] + np.arange(6)).reshape(len(poses), -1)
            places = np.broadcast_arrays(columns[:, :, None], columns[:, None])
            shape = (len(gradient), len(gradient))
            blocks.append(coo_array((hessians.ravel(), tuple(own.ravel() for own in places)), shape).tocsr())
            gradient += np.bincount(columns.ravel(), gradients.ravel(), len(gradient))
        normal = sum(blocks[1:], blocks[0])[:size, :size].tobsr((12, 12))
        rows = np.arange(self._free + 1)
        own = normal.data[normal.indices == np.repeat(rows[:-1], np.diff(normal.indptr))]
        preconditioner = bsr_array((np.linalg.inv(own), rows[:-1], rows))
        twists = cg(normal, -gradient[:size], rtol=1e-4, maxiter=300, M=preconditioner)[0].reshape(-1, 2, 6)
        twists /= np.maximum(1, np.abs(twists).max(axis=(1, 2), keepdims=True) / options.max_step)
        self._poses[: 2 * self._free] = self._poses[: 2 * self._free] @ _motions(twists.reshape(-1, 6))
        for row in range(self._free):
            self._views[row].poses = self._poses[2 * row : 2 * row + 2].copy()
        return _picture_motion(twists).max(axis=1)

    def _depth_term(self, tolerance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """For each pair: the poses that it moves, and its Hessian and gradient by their twists."""
        options, pairs, sums = self._options, [], []
        for row, sources in enumerate(self._partners):
            view = self._views[row]
            if view.surface is None or view.depth_camera is None or not len(sources):
                continue
            samples = np.stack([self._flat_points[source] for source in sources])
            relative = self._relative(2 * sources, 2 * row).astype(np.float32)
            points = _moved(relative, samples[:, :3])
            found = np.moveaxis(_at(view.surface, *_projected(view.depth_camera, points)), -1, 1)
            normals, behind = np.ascontiguousarray(found[:, 1:]), 1 - 1 / (found[:, 0] * points[:, 2])
            residuals = (normals * points).sum(axis=1) * behind
            facing = (normals * (relative[:, :3, :3] @ samples[:, 3:])).sum(axis=1) > options.min_cosine
            residuals[~facing | (np.abs(behind) > options.max_distance)] = np.nan
            # A sensor's error grows with the square of the depth.
            spread = tolerance * (1 + points[:, 2] ** 2 + samples[:, 2] ** 2) / 3
            sums.append(_robust_sums(_jacobians(points, normals), residuals, spread))
            pairs += [(2 * source, 2 * row) for source in sources]
        if not pairs:
            return None
        poses = np.array(pairs)
        by_poses = np.zeros((len(poses), 6, 12))
        by_poses[..., :6], by_poses[..., 6:] = _adjoints(self._relative(*poses.T)), -np.eye(6)
        total = np.concatenate(sums).astype(float)
        hessians, gradients = total[..., :-1] + np.eye(6), total[..., -1:]
        self._misfit = float((gradients * np.linalg.solve(hessians, gradients)).sum(axis=(1, 2)).mean())
        return self._term(poses, by_poses, sums)

    def _photo_term(self, level: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """As the depth term. A pair moves the source's two poses and the target's colour pose."""
        options, triples, sums = self._options, [], []
        at_home = {
            row: self._brightness(row, level, np.array([row]), points[None])
            for row, points in self._edge_points.items()
        }
        for row, (sources, points) in self._photo_pairs.items():
            there = self._brightness(row, level, sources, points)
            here = np.concatenate([at_home[source] for source in sources])
            spread = np.sqrt(
                options.brightness_spread**2 + options.pixel_spread**2 * (here[:, 1] + there[:, 1]) / 2
            )
            residuals = there[:, 0] - here[:, 0]
            # The exposures differ by what the plainest points say.
            weights = np.fmax(1 / (spread**2 + residuals**2), 0)
            exposure = np.nansum(weights * residuals, axis=1) / (weights.sum(axis=1) + 1e-9)
            jacobians = np.concatenate([there[:, 2:], -here[:, 2:]], axis=1)
            baselines = np.linalg.norm(self._relative(2 * sources, 2 * row)[:, :3, 3:], axis=1, keepdims=True)
            trust = 1 / (1 + (baselines / options.max_baseline) ** 2) ** 2
            sums.append(trust * _robust_sums(jacobians, residuals - exposure[:, None], spread))
            triples += [(2 * source, 2 * row + COLOUR, 2 * source + COLOUR) for source in sources]
        if not triples:
            return None
        poses = np.array(triples)
        by_poses = np.zeros((len(poses), 12, 18))
        by_poses[..., :6] = _adjoints(self._relative(poses[:, :1], poses[:, 1:])).reshape(-1, 12, 6)
        by_poses[..., 6:] = -np.eye(12)
        return self._term(poses, by_poses, sums)

    def _term(
        self, poses: np.ndarray, by_poses: np.ndarray, sums: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """``by_poses`` takes the poses' twists to those of the points, as the cameras see them."""
        left = (
            by_poses.swapaxes(1, 2)
            @ np.concatenate(sums)
            * (self._options.measurements / self._partner_count)
        )
        return poses, left[..., :-1] @ by_poses, left[..., -1]

    def _brightness(self, row: int, level: int, sources: np.ndarray, points: np.ndarray) -> np.ndarray:
        """[K, 8, S] in a view's photo: the brightness, its squared slope, and its Jacobian."""
        camera, image = self._views[row].pyramid[level]
        points = _moved(self._relative(2 * sources, 2 * row + COLOUR).astype(np.float32), points)
        x, y = _projected(camera, points)
        left, right, above, below = _at(
            image, np.vstack([x - 0.5, x + 0.5, x, x]), np.vstack([y, y, y - 0.5, y + 0.5])
        ).reshape(4, *x.shape)
        across, down = (right - left) * camera.fx, (below - above) * camera.fy
        forward = -(across * points[:, 0] + down * points[:, 1]) / points[:, 2]
        gradients = np.stack([across, down, forward], axis=1) / points[:, 2:]
        values = np.stack(
            [(left + right + above + below) / 4, (right - left) ** 2 + (below - above) ** 2], axis=1
        )
        return np.concatenate([values, _jacobians(points, gradients)], axis=1)

    def _relative(self, sources: np.ndarray, targets: np.ndarray | int) -> np.ndarray:
        return np.linalg.inv(self._poses[targets]) @ self._poses[sources]

    def _is_visible(self, row: int, world: np.ndarray) -> np.ndarray:
        """[K, S] for [K, 3, S] points: in the view's picture, and not behind its surface or at an edge."""
        view = self._views[row]
        points = _moved(np.linalg.inv(self._poses[2 * row]), world).astype(np.float32)
        camera = view.depth_camera or view.pyramid[0][0]
        x, y = _projected(camera, points)
        inside = (x > 0) & (x < camera.width) & (y > 0) & (y < camera.height)
        if view.surface is None:
            return inside
        inverse, normal = np.moveaxis(_at(view.surface, x, y)[..., :2], -1, 0)
        is_clear = np.isfinite(normal) & (inverse * points[:, 2] < 1 + self._options.max_distance)
        return inside & (is_clear | np.isnan(inverse) & (points[:, 2] < view.far))

    def _on_surface(self, row: int, count: int) -> np.ndarray:
        """[6, count] points and normals. Rare normals are favoured, as they hold what a floor cannot."""
        samples = self._candidates(row, 4 * count)
        bins = (np.rint(2 * samples[3:].T + 2) @ (25, 5, 1)).astype(int)
        return _padded(samples[:, self._drawn(np.bincount(bins)[bins] ** -0.7, count)], count)

    def _on_texture(self, row: int, level: int) -> np.ndarray:
        """[3, S] points of the surface at which the view's photo changes."""
        count = self._options.points
        points = self._candidates(row, 12 * count)[:3]
        slopes = self._brightness(row, level, np.array([row]), _padded(points, 12 * count)[None])[0, 1]
        weights = np.fmax(slopes / (slopes + self._options.brightness_spread**2), 0)
        return _padded(points[:, self._drawn(weights, count)], count)

    def _candidates(self, row: int, limit: int) -> np.ndarray:
        """[6, P] points and normals of a view's surface, in its depth camera's frame."""
        surface, camera = self._views[row].surface, self._views[row].depth_camera
        assert surface is not None and camera is not None
        known = np.flatnonzero(np.isfinite(surface[..., 1]))
        known = self._random.choice(known, min(limit, len(known)), replace=False)
        (y, x), (inverse, *normal) = np.divmod(known, camera.width), surface.reshape(-1, 4)[known].T
        ray = (x + 0.5 - camera.cx) / camera.fx, (y + 0.5 - camera.cy) / camera.fy, 1
        return np.array([*(along / inverse for along in ray), *normal], np.float32)

    def _drawn(self, weights: np.ndarray, limit: int) -> np.ndarray:
        """Rows drawn without replacement, by their weights."""
        rows = np.flatnonzero(weights)
        return rows[np.argsort(self._random.exponential(size=len(rows)) / weights[rows])[:limit]]


def _picture_motion(twists: np.ndarray) -> np.ndarray:
    """[...] about how far [..., 6] twists of a camera move a surface at the usual distance, in radians."""
    shift, turn = twists[..., :3], twists[..., 3:]
    return np.hypot(
        np.linalg.norm(shift + np.cross(turn, (0, 0, 1)), axis=-1), 0.4 * np.linalg.norm(turn, axis=-1)
    )


def _robust_sums(jacobians: np.ndarray, residuals: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """[K, J, J + 1] the means of J'WJ and J'Wr under Cauchy's loss, for [K, J, S] and [K, S]. NaN is none."""
    rows = np.concatenate([jacobians, residuals[:, None]], axis=1)
    rows /= np.sqrt(spread**2 + residuals**2)[:, None]
    rows[np.isnan(rows)] = 0
    return rows[:, :-1] @ rows.swapaxes(1, 2) / rows.shape[2]


def _jacobians(points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """[K, 6, S] by a twist of [K, 3, S] points, for a function with these gradients there."""
    (x, y, z), (a, b, c) = points.swapaxes(0, 1), gradients.swapaxes(0, 1)
    return np.stack([a, b, c, y * c - z * b, z * a - x * c, x * b - y * a], axis=1)


def _moved(transforms: np.ndarray, points: np.ndarray) -> np.ndarray:
    return transforms[..., :3, :3] @ points + transforms[..., :3, 3:]


def _projected(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[K, S] columns and rows of [K, 3, S] points in the camera's frame; NaN behind it."""
    z = np.where(points[:, 2] > 1e-3, points[:, 2], np.nan)
    return points[:, 0] / z * camera.fx + camera.cx, points[:, 1] / z * camera.fy + camera.cy


def _at(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bilinear values at [K, S] places, NaN outside the picture."""
    columns, rows = (np.fmax(np.minimum(own - 0.5, 1e4), -2).astype(np.float32, copy=False) for own in (x, y))
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderValue=(np.nan,) * 4)


def _padded(columns: np.ndarray, count: int) -> np.ndarray:
    padded = np.full((len(columns), count), np.nan, np.float32)
    padded[:, : columns.shape[1]] = columns
    return padded


def _adjoints(transforms: np.ndarray) -> np.ndarray:
    """[..., 6, 6] take a twist, which is a shift and then a turn, to the frame that a transform leads to."""
    rotations, adjoints = transforms[..., :3, :3], np.zeros((*transforms.shape[:-2], 6, 6))
    adjoints[..., :3, :3] = adjoints[..., 3:, 3:] = rotations
    adjoints[..., :3, 3:] = np.cross(transforms[..., :3, 3:], rotations, axis=-2)
    return adjoints


def _motions(twists: np.ndarray) -> np.ndarray:
    motions = np.tile(np.eye(4), (len(twists), 1, 1))
    motions[:, :3, :3], motions[:, :3, 3] = Rotation.from_rotvec(twists[:, 3:]).as_matrix(), twists[:, :3]
    return motions


def _twists(motions: np.ndarray) -> np.ndarray:
    return np.hstack([motions[:, :3, 3], Rotation.from_matrix(motions[:, :3, :3]).as_rotvec()])
