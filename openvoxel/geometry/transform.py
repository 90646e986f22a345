"""From a capture's world to the frame that the voxels live in, and to one that stands upright."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from openvoxel.geometry.camera import Camera

# Between camera axes: OpenGL's y is up and its z is back. It is its own inverse.
OPENGL_FROM_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])


@dataclass(frozen=True)
class ScaleAndShift:
    """``scale * x + shift`` in float64. It never rotates, so directions are the same on both sides."""

    scale: float = 1.0
    shift: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def inverse(self) -> ScaleAndShift:
        x, y, z = (-offset / self.scale for offset in self.shift)
        return ScaleAndShift(1 / self.scale, (x, y, z))

    def points(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points, dtype=np.float64) * self.scale + self.shift

    def camera(self, camera: Camera) -> Camera:
        pose = camera.world_from_cam.copy()
        pose[:3, 3] = self.points(camera.position)
        return replace(camera, world_from_cam=pose)


def moved(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """[..., 3] points after an affine [4, 4] transform."""
    return points @ transform[:3, :3].T + transform[:3, 3]


def upright_from_world(up: np.ndarray) -> np.ndarray:
    """[3, 3] the rotation whose z is ``up``. It leaves a world with z up as it is."""
    side = np.cross(np.eye(3)[(np.abs(up).argmax() + 2) % 3], up)
    side /= np.linalg.norm(side)
    return np.array([side, np.cross(up, side), up])
