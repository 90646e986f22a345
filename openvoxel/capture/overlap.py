"""Thins a long sequence of photos by how far their view moves, so that what is kept still overlaps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

import cv2
import numpy as np

from openvoxel.capture.frames import Frame
from openvoxel.progress import Progress

THUMBNAIL_SIZE = 128
MAX_SHIFT = 0.2  # of the picture's side: how far the view moves within one run
MIN_LIKENESS = 0.8  # the correlation of two photos, with the flow undone, from which the flow is believed


def overlapping_runs(
    count: int, thumbnail: Callable[[int], np.ndarray], usual: int, progress: Progress
) -> list[np.ndarray]:
    """Cuts ``count`` photos into ``usual`` equal runs, and into shorter ones where their view moves far.

    One photo of each run stands for it. A photo that is unlike the one before it starts a run.

    Args:
        thumbnail: gives a row's photo at about ``THUMBNAIL_SIZE``. It is not called for ``usual`` or fewer.
    """
    if count <= usual:
        return [*np.arange(count)[:, None]]
    greys = (_grey(thumbnail(row)) for row in progress.track("Following the walk", range(count)))
    steps = np.clip([_shift(*pair) / MAX_SHIFT for pair in pairwise(greys)], usual / count, 1)
    runs = np.floor(np.cumsum([0, *steps]) + 1e-6)
    return np.split(np.arange(count), np.flatnonzero(np.diff(runs)) + 1)


def overlapping_frames(frames: Sequence[Frame], usual: int, progress: Progress) -> list[Frame]:
    """The middle one of each of those runs. All must have colour."""
    runs = overlapping_runs(
        len(frames), lambda row: frames[row].limited_to(THUMBNAIL_SIZE).photo(), usual, progress
    )
    return [frames[run[len(run) // 2]] for run in runs]


def _grey(photo: np.ndarray) -> np.ndarray:
    return cv2.resize(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), (THUMBNAIL_SIZE,) * 2)


def _shift(before: np.ndarray, after: np.ndarray) -> float:
    """The median optical flow as a share of the side, or 1 if it does not explain the second picture."""
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow = finder.calc(before, after, np.zeros(0, np.float32))
    places = flow + np.indices(before.shape, np.float32)[::-1].transpose(1, 2, 0)
    undone = cv2.remap(
        after, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    if cv2.matchTemplate(before, undone, cv2.TM_CCOEFF_NORMED).item() < MIN_LIKENESS:
        return 1.0
    return float(np.median(np.linalg.norm(flow, axis=2))) / THUMBNAIL_SIZE
