"""A first guess at a view's depth, from its landmarks and its neighbours. Lengths are in the scene frame.

Each neighbour is warped onto the view by the guess so far, and optical flow finds what is left. Unlike a
search along epipolar lines, that copes with slanted surfaces, any lens and slightly wrong poses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import nearest_depth
from openvoxel.geometry.triangulation import triangulate
from openvoxel.reconstruct.fitting.depth_completion import complete_depth

FARTHEST = 24.0  # the depth of the background


@dataclass(frozen=True)
class StereoOptions:
    neighbours: int = 5
    # For each round of warping and matching, how often the photos are halved for the optical flow.
    flow_levels: tuple[int, ...] = (1, 0)
    best_angle: float = 0.15  # radians between two views of a point
    min_leverage: float = 0.02  # radians that a match moves for each unit of inverse depth
    # A match may miss its epipolar line by this many times what its pair usually does, within these pixels.
    miss_factor: float = 2.5
    miss_pixels: tuple[float, float] = (0.75, 4.0)
    min_correlation: float = 0.6  # of the windows around a match
    window: int = 5  # pixels a side
    noise_variance: float = 1.0  # of grey levels; flatter windows correlate with nothing
    tolerance: float = 0.015  # as a share of the inverse depth, within which two neighbours agree


OPTIONS = StereoOptions()


@dataclass(frozen=True)
class Photo:
    camera: Camera
    grey: np.ndarray  # [H, W] uint8
    usable: np.ndarray  # [H, W] bool

    @cached_property
    def rays(self) -> np.ndarray:
        return self.camera.rays().astype(np.float32)


def neighbours(camera: Camera, landmarks: np.ndarray, others: Sequence[Camera]) -> list[int]:
    """Indices of the views that see the most of these points from a useful angle and a like distance."""
    points = landmarks[:: max(1, len(landmarks) // 100)]
    own = points - camera.position
    own_range = np.linalg.norm(own, axis=1)

    def worth(other: Camera) -> float:
        theirs = points - other.position
        their_range = np.linalg.norm(theirs, axis=1)
        angle = (
            np.linalg.norm(own / own_range[:, None] - theirs / their_range[:, None], axis=1)
            / OPTIONS.best_angle
        )
        alike = np.minimum(own_range, their_range) / np.maximum(own_range, their_range)
        return float((other.contains(other.project(points)[0]) * alike**2 * angle**2 / (1 + angle**4)).sum())

    worths = np.array([worth(other) for other in others])
    return [int(index) for index in np.argsort(-worths)[: OPTIONS.neighbours] if worths[index] > 0]


def match(photo: Photo, landmarks: np.ndarray, others: Sequence[Photo]) -> np.ndarray:
    """[H, W] inverse depths on which two neighbours agree, and the landmarks'. NaN elsewhere."""
    sparse = measured = 1 / nearest_depth(photo.camera, landmarks)
    for level in OPTIONS.flow_levels if len(others) > 1 else ():
        guess = photo.camera.unproject(1 / complete_depth(measured, photo.grey))
        found = [_against(photo, other, guess, level) for other in others]
        each, slack = torch.from_numpy(np.stack(found, axis=1))
        middle = each.nanmedian(dim=0).values
        support = ((each - middle).abs() < slack).sum(dim=0)
        agreed = (support >= 2) & (2 * support > each.isfinite().sum(dim=0))
        measured = np.where(agreed.numpy(), middle.numpy().clip(min=1 / FARTHEST), sparse)
    return measured


def _against(photo: Photo, other: Photo, guess: np.ndarray, level: int) -> np.ndarray:
    """[2, H, W]: inverse depths from one neighbour, NaN where the match is poor, and their tolerances."""
    # OpenCV counts from the middle of the first pixel.
    places = np.nan_to_num(other.camera.project(guess)[0] - 0.5, nan=-1e4).clip(-1e4, 1e4).astype(np.float32)
    warped = _sampled(other.grey, places)
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    finder.setFinestScale(level)
    flow = finder.calc(photo.grey, warped, np.zeros(0, np.float32))
    pixels = np.indices(photo.grey.shape, np.float32)[::-1].transpose(1, 2, 0)
    places = _sampled(places, pixels + flow)
    baseline = other.camera.position - photo.camera.position
    crossing = triangulate(photo.rays, _sampled(other.rays, places), baseline)
    good = other.camera.contains(places + 0.5) & photo.usable
    good &= _sampled(other.usable.astype(np.uint8), places) > 0
    good &= (crossing.leverage > OPTIONS.min_leverage) & (crossing.inverse_depth > -OPTIONS.tolerance)
    good &= _correlation(photo.grey, _sampled(other.grey, places)) > OPTIONS.min_correlation
    usual_miss = np.median(crossing.miss[good]) if good.any() else 0
    max_miss = (
        float(np.clip(OPTIONS.miss_factor * usual_miss * other.camera.fx, *OPTIONS.miss_pixels))
        / other.camera.fx
    )
    slack = np.maximum(
        OPTIONS.tolerance * crossing.inverse_depth,
        max_miss / 2 / crossing.leverage.clip(min=OPTIONS.min_leverage),
    )
    return np.stack([np.where(good & (crossing.miss < max_miss), crossing.inverse_depth, np.nan), slack])


def _sampled(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    return cv2.remap(image, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    def mean(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, (OPTIONS.window, OPTIONS.window))

    # Without their shading, which correlates at any depth.
    a, b = (image - mean(image) for image in (first.astype(np.float32), second.astype(np.float32)))
    return mean(a * b) / np.sqrt(
        (mean(a * a) + OPTIONS.noise_variance) * (mean(b * b) + OPTIONS.noise_variance)
    )
