"""Lenses: COLMAP's models and three more. Points on the sensor are in focal lengths from its centre."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from openvoxel.geometry.colmap_library import pycolmap

PANORAMA = "EQUIRECTANGULAR"
BROWN, F_THETA, EQUAL_AREA = "BROWN", "F_THETA", "EQUAL_AREA"
# A panorama's sensor is longitude and latitude, which COLMAP counts from a corner.
_PANORAMA_MIDDLE = np.array([np.pi, np.pi / 2])
# In focal lengths. Far from the axis a polynomial folds back, and two rays share one place.
ROUND_TRIP_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Lens:
    """``model`` is COLMAP's name for it; ``coefficients`` are its parameters after the principal point.

    Those that COLMAP lacks are ``BROWN`` (k1 to k4, p1, p2), ``F_THETA`` (c0, c2, c3, c4) and ``EQUAL_AREA``.
    """

    model: str
    coefficients: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "coefficients", tuple(map(float, self.coefficients)))
        _model(self)

    @property
    def is_wide(self) -> bool:
        """It can see sideways, where depth along z means nothing. Depth is then along the ray."""
        return _model(self).is_wide

    @property
    def is_panorama(self) -> bool:
        return self.model in (PANORAMA, EQUAL_AREA)

    def rays(self, sensor: np.ndarray) -> np.ndarray:
        """[P, 2] to [P, 3] directions of depth 1, NaN where the lens shows nothing."""
        rays = _model(self).rays(sensor)
        rays[~(np.abs(self.project(rays) - sensor).max(axis=1) < ROUND_TRIP_TOLERANCE)] = np.nan
        return rays if self.is_wide else rays / rays[:, 2:]

    def project(self, points: np.ndarray) -> np.ndarray:
        """[P, 3] in the camera's frame to [P, 2], NaN where the model has no place for them."""
        return _model(self).project(points)


class _Model(Protocol):
    is_wide: bool

    def rays(self, sensor: np.ndarray) -> np.ndarray:
        """Of length 1, where the lens is wide."""

    def project(self, points: np.ndarray) -> np.ndarray: ...


@lru_cache(maxsize=1024)
def _model(lens: Lens) -> _Model:
    if lens.model not in _OWN_MODELS:
        return _Colmap(lens)
    make, count = _OWN_MODELS[lens.model]
    _check_coefficients(lens, count)
    return make(*lens.coefficients)


def _check_coefficients(lens: Lens, count: int) -> None:
    if len(lens.coefficients) != count or not np.isfinite(lens.coefficients).all():
        raise ValueError(f"the lens {lens.model} takes {count} finite coefficients")


class _Colmap:
    def __init__(self, lens: Lens) -> None:
        library = pycolmap()
        if lens.model == "INVALID" or lens.model not in library.CameraModelId.__members__:
            raise ValueError(f"COLMAP has no camera model {lens.model!r}")
        camera = library.Camera.create_from_model_name(1, lens.model, 1.0, 0, 0)
        _check_coefficients(lens, count := len(camera.extra_params_idxs()))
        if lens.model == PANORAMA:
            camera.params = 2 * _PANORAMA_MIDDLE
        else:
            camera.params = [*camera.params[: len(camera.params) - count], *lens.coefficients]
        self._camera, self._middle = camera, _PANORAMA_MIDDLE * (lens.model == PANORAMA)
        self.is_wide = not camera.is_perspective_pinhole()

    def rays(self, sensor: np.ndarray) -> np.ndarray:
        return self._camera.cam_ray_from_img(sensor + self._middle)

    def project(self, points: np.ndarray) -> np.ndarray:
        return self._camera.img_from_cam(points).reshape(-1, 2) - self._middle


class _Brown:
    """OpenCV's distortion with a fourth radial term, of r^8, as Metashape and RealityCapture have it."""

    is_wide = False
    _NEWTON_STEPS, _NUDGE = 20, 1e-6

    def __init__(self, k1: float, k2: float, k3: float, k4: float, p1: float, p2: float) -> None:
        self._radial, self._tangential = (k4, k3, k2, k1, 1), np.array([p2, p1])

    def rays(self, sensor: np.ndarray) -> np.ndarray:
        plane = sensor.astype(float)
        with np.errstate(all="ignore"):
            for _ in range(self._NEWTON_STEPS):
                here = self._distorted(plane)
                (a, c), (b, d) = (
                    (self._distorted(plane + step) - here).T for step in self._NUDGE * np.eye(2)
                )
                x, y = (sensor - here).T
                plane += self._NUDGE * (np.array([d * x - b * y, a * y - c * x]) / (a * d - b * c)).T
        return np.column_stack([plane, np.ones(len(plane))])

    def project(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._distorted(points[:, :2] / np.where(points[:, 2:] > 0, points[:, 2:], np.nan))

    def _distorted(self, plane: np.ndarray) -> np.ndarray:
        square = (plane**2).sum(axis=1, keepdims=True)
        gain = np.polyval(self._radial, square) + 2 * (plane @ self._tangential)[:, None]
        return plane * gain + square * self._tangential


class _FTheta:
    """A fisheye whose angle from the axis is c0 + r + c2 r^2 + c3 r^3 + c4 r^4, at r on the sensor."""

    is_wide = True

    def __init__(self, c0: float, c2: float, c3: float, c4: float) -> None:
        self._polynomial = (c4, c3, c2, 1, c0)
        radii = np.linspace(0, 2 * np.pi, 8192)
        angles = np.polyval(self._polynomial, radii)
        rising = np.logical_and.accumulate(np.diff(angles, prepend=-np.inf) > 0)
        self._angles, self._radii = angles[rising], radii[rising]

    def rays(self, sensor: np.ndarray) -> np.ndarray:
        angle = np.polyval(self._polynomial, np.hypot(*sensor.T))
        return np.column_stack([_towards(sensor, np.sin(angle)), np.cos(angle)])

    def project(self, points: np.ndarray) -> np.ndarray:
        angle = np.arctan2(np.hypot(points[:, 0], points[:, 1]), points[:, 2])
        return _towards(points, np.interp(angle, self._angles, self._radii, right=np.nan))


def _towards(points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[P, 2] of these lengths, in the directions of the points' x and y."""
    turn = np.arctan2(points[:, 1], points[:, 0])
    return np.column_stack([lengths * np.cos(turn), lengths * np.sin(turn)])


class _EqualArea:
    """A panorama whose sensor is the longitude and the sine of the latitude."""

    is_wide = True

    def rays(self, sensor: np.ndarray) -> np.ndarray:
        longitude, down = sensor.T
        level = np.sqrt((1 - down**2).clip(min=0))
        return np.column_stack([level * np.sin(longitude), down, level * np.cos(longitude)])

    def project(self, points: np.ndarray) -> np.ndarray:
        x, y, z = points.T
        return np.column_stack([np.arctan2(x, z), np.sin(np.arctan2(y, np.hypot(x, z)))])


# With the number of their coefficients.
_OWN_MODELS: dict[str, tuple[Callable[..., _Model], int]] = {
    BROWN: (_Brown, 6),
    F_THETA: (_FTheta, 4),
    EQUAL_AREA: (_EqualArea, 0),
}
