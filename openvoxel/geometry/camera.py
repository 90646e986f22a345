"""The pinhole camera."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

MAX_PIXELS = 1 << 27
# Poses are often stored with few digits, or drift slightly from a true rotation.
ROTATION_TOLERANCE = 0.01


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

    @property
    def position(self) -> np.ndarray:
        return self.world_from_cam[:3, 3]

    @property
    def rotation(self) -> np.ndarray:
        return self.world_from_cam[:3, :3]

    def resized(self, width: int, height: int) -> Camera:
        """The same field of view on another pixel grid."""
        x, y = width / self.width, height / self.height
        return replace(
            self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y
        )

    def has_shape_of(self, width: int, height: int) -> bool:
        """An image of this size is the camera's, enlarged or reduced, give or take a pixel of rounding."""
        return abs(width * self.height - height * self.width) <= self.width + self.height

    def limited_to(self, longest_side: int) -> Camera:
        shrink = min(1.0, longest_side / max(self.width, self.height))
        return self.resized(max(1, round(self.width * shrink)), max(1, round(self.height * shrink)))

    def rays(self) -> np.ndarray:
        """[H, W, 3] world directions, scaled so that depth times direction reaches the point."""
        x = (np.arange(self.width) + 0.5 - self.cx) / self.fx
        y = (np.arange(self.height) + 0.5 - self.cy) / self.fy
        right, down, forward = self.rotation.T
        return x[None, :, None] * right + (y[:, None, None] * down + forward)

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """[H, W] depths along z to [H, W, 3] world points."""
        return self.position + self.rays() * depth[..., None]
