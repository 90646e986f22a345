"""Triangulation between posed photos: for sparse points, and to see whether poses fit the photos."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.triangulation import triangulate
from openvoxel.progress import Progress


@dataclass(frozen=True)
class TriangulationOptions:
    photo_size: int = 800  # pixels along the longer side
    max_features: int = 2000  # SIFT features in a photo
    min_contrast: float = 0.01  # of a feature, as a share of the range of grey
    # A view is matched with those at these ranks by nearness of pose. Near ones match; far ones measure.
    partner_ranks: tuple[int, ...] = (1, 2, 3, 5, 8, 13)
    match_ratio: float = 0.8  # Lowe's limit on the distance to the best match, over that to the second
    max_miss: float = 0.01  # radians between two rays. Loose, since the poses of a phone or a sensor drift
    min_parallax: float = 0.04  # radians
    # The inliers that a pair needs, in number and as a share of its matches. Chance alone gives a few.
    min_inliers: int = 8
    min_inlier_share: float = 0.2
    # The sample on which candidate poses are compared.
    sample_views: int = 40
    sample_focus_views: int = 4
    sample_pairs: int = 16
    sample_size: int = 640  # pixels along the longer side


OPTIONS = TriangulationOptions()


@dataclass(frozen=True)
class _Features:
    """A photo's SIFT features. They do not depend on its pose."""

    rays: np.ndarray  # [F, 3] in the camera's frame
    descriptors: np.ndarray  # [F, 128] uint8


def find_landmarks(frames: Sequence[Frame], progress: Progress) -> list[np.ndarray]:
    """Triangulates SIFT matches between posed frames, which must have colour.

    The result holds, for each frame, the [P, 3] world points that it shares with another.
    """
    features = [
        _features(frame.limited_to(OPTIONS.photo_size))
        for frame in progress.track("Finding features", frames)
    ]
    found = [[np.zeros((0, 3))] for _ in frames]
    cameras = [frame.camera for frame in frames]
    for first, second in progress.track("Matching features", _pairs(cameras)):
        points = _shared_points(_matches(features[first], features[second]), cameras[first], cameras[second])
        found[first].append(points)
        found[second].append(points)
    return [np.concatenate(points) for points in found]


def agreeing_matches(candidates: Sequence[Sequence[Frame]], focus: Collection[Path] = ()) -> list[int]:
    """For each candidate set of poses of the same photos, how many matches fit its cameras.

    Only a sample of pairs is matched. With a ``focus``, each pair has one of those photos.
    """
    paths = [frame.photo_source and frame.photo_source.path for frame in candidates[0]]
    wanted = [index for index, path in enumerate(paths) if not focus or path in focus]
    rows = sorted(
        {
            *evenly_spaced(len(paths), OPTIONS.sample_views),
            *(wanted[i] for i in evenly_spaced(len(wanted), OPTIONS.sample_focus_views)),
        }
    )
    pairs = [(rows[a], rows[b]) for a, b in _pairs([candidates[0][row].camera for row in rows])]
    pairs = [pair for pair in pairs if not set(wanted).isdisjoint(pair)]
    pairs = [pairs[index] for index in evenly_spaced(len(pairs), OPTIONS.sample_pairs)]
    counts, matches = [], {}
    for frames in candidates:
        # Candidates that differ only in their poses have the same matches.
        photos = tuple(_without_pose(frames[row]) for row in rows)
        if photos not in matches:
            own = {row: _features(frames[row].limited_to(OPTIONS.sample_size)) for row in set().union(*pairs)}
            matches[photos] = {(a, b): _matches(own[a], own[b]) for a, b in pairs}
        shared = (_shared_points(matches[photos][a, b], frames[a].camera, frames[b].camera) for a, b in pairs)
        counts.append(sum(map(len, shared)))
    return counts


def _without_pose(frame: Frame) -> tuple[object, ...]:
    return id(frame.photo_source), frame.camera.intrinsics


def _features(frame: Frame) -> _Features:
    grey = cv2.cvtColor(frame.photo(), cv2.COLOR_RGB2GRAY)
    mask = None if (usable := frame.mask()) is None else usable.astype(np.uint8)
    # OpenCV applies the mask after it has kept the strongest features, so hidden ones must not count.
    sift = cv2.SIFT.create(
        OPTIONS.max_features if mask is None else 0, contrastThreshold=OPTIONS.min_contrast
    )
    keypoints, descriptors = sift.detectAndCompute(grey, mask)
    if not keypoints:
        return _Features(np.zeros((0, 3)), np.zeros((0, 128), np.uint8))
    kept = np.sort(np.argsort([-keypoint.response for keypoint in keypoints])[: OPTIONS.max_features])
    columns, rows = np.array([keypoint.pt for keypoint in keypoints])[kept].round().astype(int).T
    rays = replace(frame.camera, world_from_cam=np.eye(4)).rays()[rows, columns]
    return _Features(rays, descriptors[kept].astype(np.uint8))


def _pairs(cameras: list[Camera]) -> list[tuple[int, int]]:
    positions = np.array([camera.position for camera in cameras])
    forward = np.array([camera.rotation[:, 2] for camera in cameras])
    span = max(1e-300, *(np.linalg.norm(positions - own, axis=1).max() for own in positions))
    distances = (
        np.linalg.norm(positions - place, axis=1) / span + np.linalg.norm(forward - ahead, axis=1)
        for place, ahead in zip(positions, forward, strict=True)
    )
    ranks = [rank for rank in OPTIONS.partner_ranks if rank < len(cameras)]
    partners = [own.argsort()[ranks].tolist() for own in distances]
    return sorted({(min(a, b), max(a, b)) for a, row in enumerate(partners) for b in row})


def _matches(first: _Features, second: _Features) -> np.ndarray:
    """[2, M, 3] the rays of the features that pass Lowe's ratio test, each in its camera's frame."""
    if min(len(first.rays), len(second.rays)) < OPTIONS.min_inliers:
        return np.zeros((2, 0, 3))
    a, b = (features.descriptors.astype(np.float32) for features in (first, second))
    # The squared distances less each row's own term, in one product. Whole numbers, so all are exact.
    squared = np.column_stack([-2 * a, np.ones_like(a[:, 0])]) @ np.column_stack([b, (b * b).sum(axis=1)]).T
    rows, best, own = np.arange(len(a)), squared.argmin(axis=1), (a * a).sum(axis=1)
    least = own + squared[rows, best]
    squared[rows, best] = np.inf
    matched = least < OPTIONS.match_ratio**2 * (own + squared.min(axis=1))
    return np.stack([first.rays[matched], second.rays[best[matched]]])


def _shared_points(matches: np.ndarray, first: Camera, second: Camera) -> np.ndarray:
    rays = matches[0] @ first.rotation.T
    crossing = triangulate(rays, matches[1] @ second.rotation.T, second.position - first.position)
    good = (crossing.miss < OPTIONS.max_miss) & (
        crossing.inverse_depth * crossing.leverage > OPTIONS.min_parallax
    )
    if good.sum() < max(OPTIONS.min_inliers, OPTIONS.min_inlier_share * len(rays)):
        return np.zeros((0, 3))
    return first.position + rays[good] / crossing.inverse_depth[good, None]
