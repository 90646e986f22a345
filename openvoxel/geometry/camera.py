"""A camera: a pose, a pixel grid and, unless it is a pinhole, a lens."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from openvoxel.geometry.lens import PANORAMA, Lens

MAX_PIXELS = 1 << 27
# Poses are often stored with few digits, or drift slightly from a true rotation.
ROTATION_TOLERANCE = 0.01
# Of the aspect ratio. ScanNet's 1296x968 is commonly stretched to 640x480, by 0.4%.
STRETCH_TOLERANCE = 0.005
# A lens is inverted at this many places along each side, and interpolated between them.
LENS_NODES = 129


@dataclass(frozen=True, eq=False)
class Camera:
    """OpenCV axes: x right, y down, z forward. The top left pixel's centre is at (0.5, 0.5)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_from_cam: np.ndarray  # [4, 4]
    lens: Lens | None = None

    def __post_init__(self) -> None:
        if min(self.width, self.height) < 1 or self.width * self.height > MAX_PIXELS:
            raise ValueError(f"an image must have 1 to {MAX_PIXELS:,} pixels")
        if not np.isfinite([self.fx, self.fy, self.cx, self.cy]).all() or min(self.fx, self.fy) <= 0:
            raise ValueError("the intrinsics must be finite and the focal lengths positive")
        pose = np.array(self.world_from_cam, dtype=np.float64)
        if pose.shape != (4, 4) or not np.isfinite(pose).all():
            raise ValueError("the pose must be a 4x4 matrix of finite numbers")
        left, scales, right = np.linalg.svd(pose[:3, :3])
        rigid = np.abs(scales - 1).max() < ROTATION_TOLERANCE and np.allclose(pose[3], [0, 0, 0, 1])
        if not rigid or np.linalg.det(pose[:3, :3]) < 0:
            raise ValueError("the pose must be a rotation with a translation in its last column")
        # A true rotation is left alone, so that a camera survives storage bit for bit.
        if np.abs(scales - 1).max() > 1e-12:
            pose[:3, :3] = left @ right
        object.__setattr__(self, "world_from_cam", pose)

    @classmethod
    def looking_at(
        cls, eye: np.ndarray, target: np.ndarray, up: np.ndarray, size: tuple[int, int], focal: float
    ) -> Camera:
        """A camera of ``size`` (width, height) at ``eye``, with ``target`` in the middle of its picture."""
        forward = np.subtract(target, eye) / np.linalg.norm(np.subtract(target, eye))
        right = np.cross(forward, up) / np.linalg.norm(np.cross(forward, up))
        world_from_cam = np.eye(4)
        world_from_cam[:3] = np.stack([right, np.cross(forward, right), forward, eye], axis=1)
        return cls(*size, focal, focal, size[0] / 2, size[1] / 2, world_from_cam)

    @classmethod
    def panorama(cls, width: int, height: int, world_from_cam: np.ndarray) -> Camera:
        """Sees all around, with longitude across the picture and latitude down it."""
        focal = width / (2 * np.pi), height / np.pi
        return cls(width, height, *focal, width / 2, height / 2, world_from_cam, Lens(PANORAMA))

    @property
    def position(self) -> np.ndarray:
        return self.world_from_cam[:3, 3]

    @property
    def rotation(self) -> np.ndarray:
        return self.world_from_cam[:3, :3]

    @property
    def intrinsics(self) -> Hashable:
        """All but the pose. Cameras in which it is equal have the same rays in their own frames."""
        return self.width, self.height, self.fx, self.fy, self.cx, self.cy, self.lens

    def resized(self, width: int, height: int) -> Camera:
        """The same field of view on another pixel grid."""
        x, y = width / self.width, height / self.height
        return replace(
            self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y
        )

    def has_shape_of(self, width: int, height: int) -> bool:
        """An image of this size is the camera's, enlarged or reduced, give or take some rounding."""
        slack = max(self.width + self.height, STRETCH_TOLERANCE * height * self.width)
        return abs(width * self.height - height * self.width) <= slack

    def limited_to(self, longest_side: int) -> Camera:
        return self.resized(*size_within((self.width, self.height), longest_side))

    def quarter_turns(self, up: np.ndarray) -> int:
        """How often ``np.rot90`` must turn its picture for the world's ``up`` to be at the top."""
        x, y, _ = up @ self.rotation
        # Looking straight down, any side may be the top.
        return round(np.arctan2(x, -y) / (np.pi / 2)) % 4 if np.hypot(x, y) > 0.25 else 0

    def rays(self) -> np.ndarray:
        """[H, W, 3] world directions, scaled so that depth times direction reaches the point."""
        if self.lens:
            return self.lens_rays() @ self.rotation.T
        x = (np.arange(self.width) + 0.5 - self.cx) / self.fx
        y = (np.arange(self.height) + 0.5 - self.cy) / self.fy
        right, down, forward = self.rotation.T
        return x[None, :, None] * right + (y[:, None, None] * down + forward)

    def ray_lengths(self) -> np.ndarray:
        """[H, W] float32 distance along the ray for each unit of depth."""
        if self.lens:
            return np.sqrt(np.einsum("hwi,hwi->hw", *[self.lens_rays()] * 2))
        x = (np.arange(self.width, dtype=np.float32) + 0.5 - self.cx) / self.fx
        y = (np.arange(self.height, dtype=np.float32) + 0.5 - self.cy) / self.fy
        return np.sqrt(1 + x**2 + y[:, None] ** 2, dtype=np.float32)

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """[H, W] depths along z to [H, W, 3] world points."""
        return self.position + self.rays() * depth[..., None]

    def lens_rays(self) -> np.ndarray:
        """[H, W, 3] float32 rays in the camera's frame, NaN where the lens shows nothing. Read-only."""
        return _lens_rays(self.lens, (self.width, self.fx, self.cx), (self.height, self.fy, self.cy))

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[..., 3] world points to [..., 2] places in the picture and [...] depths.

        A point that the camera cannot see is at NaN or outside the picture.
        """
        local = (points.reshape(-1, 3) - self.position) @ self.rotation
        depth = np.linalg.norm(local, axis=1) if self.lens and self.lens.is_wide else local[:, 2]
        if self.lens:
            sensor = self.lens.project(local)
            # Beyond the rim of the picture, a polynomial can fold back into it.
            sensor[local[:, 2] < self._least_cosine * np.linalg.norm(local, axis=1)] = np.nan
        else:
            sensor = local[:, :2] / np.where(depth > 0, depth, np.nan)[:, None]
        pixels = sensor * (self.fx, self.fy) + (self.cx, self.cy)
        return pixels.reshape(*points.shape[:-1], 2), depth.reshape(points.shape[:-1])

    def values_at(self, picture: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A picture's pixels at [..., 3] world points. Beyond the picture, it continues as at its edge."""
        pixels = np.nan_to_num(self.project(points)[0]).clip(0, (self.width - 1, self.height - 1))
        return picture[pixels[..., 1].astype(int), pixels[..., 0].astype(int)]

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """[...] bool for [..., 2] places."""
        x, y = pixels[..., 0], pixels[..., 1]
        return (x >= 0) & (x < self.width) & (y >= 0) & (y < self.height)

    @cached_property
    def _least_cosine(self) -> float:
        """Of the angle from the axis to a little past the picture's corners."""
        rays = self.limited_to(32).lens_rays()
        widest = np.nanmax(np.arctan2(np.hypot(rays[..., 0], rays[..., 1]), rays[..., 2]), initial=0)
        return float(np.cos(min(np.pi, 1.1 * widest)))


def size_within(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    shrink = min(1.0, longest_side / max(size))
    return max(1, round(size[0] * shrink)), max(1, round(size[1] * shrink))


@lru_cache(maxsize=4)
def _lens_rays(lens: Lens, *axes: tuple[int, float, float]) -> np.ndarray:
    """``axes`` are the pixel count, focal length and principal point, across and then down."""
    import torch

    nodes = [(np.linspace(0.5, count - 0.5, min(count, LENS_NODES)) - c) / f for count, f, c in axes]
    sensor = np.stack(np.meshgrid(*nodes), axis=-1)
    coarse = torch.from_numpy(lens.rays(sensor.reshape(-1, 2))).float().view(1, *sensor.shape[:2], 3)
    size = (axes[1][0], axes[0][0])
    fine = torch.nn.functional.interpolate(
        coarse.permute(0, 3, 1, 2), size, mode="bilinear", align_corners=True
    )
    return fine[0].permute(1, 2, 0).contiguous().numpy()
