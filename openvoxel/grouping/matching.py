"""Decides which of a view's masks continue known groups."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from openvoxel.grouping.masks import Masks

# A mask that matches no group still joins one that holds this share of it.
INSIDE_SHARE = 0.9
# A mask stands in for a group's rendering from this IoU.
STAND_IN_IOU = 0.4


def overlaps(rows: Tensor | np.ndarray, columns: Tensor | np.ndarray) -> np.ndarray:
    """Pixel counts for every pair of a label in ``rows`` and a label in ``columns``, 0 included."""
    rows, columns = torch.as_tensor(rows).long(), torch.as_tensor(columns).long()
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    pairs = rows.flatten() * width + columns.flatten()
    return pairs.bincount(minlength=height * width).view(height, width).cpu().numpy()


def iou(shared: np.ndarray) -> np.ndarray:
    return shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared).clip(min=1)


def match(labels: Tensor, known: Tensor, min_iou: float) -> np.ndarray:
    """For each label, the known group that it continues, or 0. Each group picks the mask of highest IoU."""
    shared = overlaps(labels, known)
    scores = iou(shared)
    scores[0], scores[:, 0] = 0, 0
    picked = (scores == scores.max(axis=0)) & (scores >= min_iou)
    groups = np.where(picked, scores, 0).argmax(axis=1)
    holder = np.where(shared >= INSIDE_SHARE * shared.sum(axis=1, keepdims=True), shared, 0).argmax(axis=1)
    holder[0] = 0
    return np.where(groups > 0, groups, holder)


def matching_masks(known: Tensor, masks: Masks) -> np.ndarray:
    """[H, W] uint16: for each group in ``known``, the mask most like it, if any is. Small ones lie on top."""
    shared, areas = masks.overlaps(known)
    scores = shared / (shared.sum(axis=1, keepdims=True) + areas - shared).clip(min=1)
    by_atom = np.zeros(masks.members.shape[1], np.int32)
    for group in np.argsort(-areas, kind="stable"):
        if group and scores[:, group].max(initial=0) >= STAND_IN_IOU:
            by_atom[masks.members[scores[:, group].argmax()]] = group
    return masks.painted(by_atom).cpu().numpy().astype(np.uint16)
