"""Lens distortion, by COLMAP's camera models. Points on the sensor are in focal lengths from its centre."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from openvoxel.geometry.colmap_library import pycolmap

PANORAMA = "EQUIRECTANGULAR"
# A panorama's sensor is longitude and latitude, which COLMAP counts from a corner.
_PANORAMA_MIDDLE = np.array([np.pi, np.pi / 2])
# In focal lengths. Far from the axis a polynomial folds back, and two rays share one place.
ROUND_TRIP_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Lens:
    """``model`` is COLMAP's name for it; ``coefficients`` are its parameters after the principal point."""

    model: str
    coefficients: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "coefficients", tuple(map(float, self.coefficients)))
        _unit_camera(self)

    @property
    def is_wide(self) -> bool:
        """It can see sideways, where depth along z means nothing. Depth is then along the ray."""
        return not _unit_camera(self).is_perspective_pinhole()

    def rays(self, sensor: np.ndarray) -> np.ndarray:
        """[P, 2] to [P, 3] directions of depth 1, NaN where the lens shows nothing."""
        rays = _unit_camera(self).cam_ray_from_img(sensor + self._middle)
        rays[~(np.abs(self.project(rays) - sensor).max(axis=1) < ROUND_TRIP_TOLERANCE)] = np.nan
        return rays if self.is_wide else rays / rays[:, 2:]

    def project(self, points: np.ndarray) -> np.ndarray:
        """[P, 3] in the camera's frame to [P, 2], NaN where the model has no place for them."""
        return _unit_camera(self).img_from_cam(points).reshape(-1, 2) - self._middle

    @property
    def _middle(self) -> np.ndarray:
        return _PANORAMA_MIDDLE * (self.model == PANORAMA)


@lru_cache(maxsize=1024)
def _unit_camera(lens: Lens) -> Any:
    library = pycolmap()
    if lens.model == "INVALID" or lens.model not in library.CameraModelId.__members__:
        raise ValueError(f"COLMAP has no camera model {lens.model!r}")
    camera = library.Camera.create_from_model_name(1, lens.model, 1.0, 0, 0)
    count = len(camera.extra_params_idxs())
    if len(lens.coefficients) != count or not np.isfinite(lens.coefficients).all():
        raise ValueError(f"the lens {lens.model} takes {count} finite coefficients")
    if lens.model == PANORAMA:
        camera.params = 2 * _PANORAMA_MIDDLE
    else:
        camera.params = [*camera.params[: len(camera.params) - count], *lens.coefficients]
    return camera
