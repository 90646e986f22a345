"""Decides which of a view's masks continue known groups."""

from __future__ import annotations

import numpy as np

# A mask that matches no group still joins one that holds this share of it.
INSIDE_SHARE = 0.9


def overlaps(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Pixel counts for every pair of a label in ``rows`` and a label in ``columns``, 0 included."""
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    pairs = rows.ravel().astype(np.int64) * width + columns.ravel()
    return np.bincount(pairs, minlength=height * width).reshape(height, width)


def iou(shared: np.ndarray) -> np.ndarray:
    return shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared).clip(min=1)


def match(labels: np.ndarray, known: np.ndarray, min_iou: float) -> np.ndarray:
    """For each label, the known group that it continues, or 0. Each group picks the mask of highest IoU."""
    shared = overlaps(labels, known)
    scores = iou(shared)
    scores[0], scores[:, 0] = 0, 0
    picked = (scores == scores.max(axis=0)) & (scores >= min_iou)
    groups = np.where(picked, scores, 0).argmax(axis=1)
    holder = np.where(shared >= INSIDE_SHARE * shared.sum(axis=1, keepdims=True), shared, 0).argmax(axis=1)
    holder[0] = 0
    return np.where(groups > 0, groups, holder)
