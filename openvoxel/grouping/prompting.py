"""Decides where in a view to prompt the segmenter."""

from __future__ import annotations

import cv2
import numpy as np

from openvoxel.grouping.hunches import Hunches
from openvoxel.models.roles import Proposal, SegmentedPhoto
from openvoxel.settings import GroupSettings

PROMPTS_A_ROUND = 4
GRID_ROUND = 64
# A gap this wide, as a share of the picture's side, holds a thing; a wider one is no more urgent.
AMPLE_RADIUS = 0.03
# Against a place that no group explains, the urgency of looking at a known group once more.
KNOWN_URGENCY = 0.5
SAME_MASK_IOU = 0.85
GRID_BOX_IOU = 0.7


def interior_distance(labels: np.ndarray) -> np.ndarray:
    """[H, W] distance of each pixel from the border of its own region or of the picture."""
    padded = np.pad(labels, 1, constant_values=-2)
    inner = padded[1:-1, 1:-1]
    same = (inner == padded[2:, 1:-1]) & (inner == padded[:-2, 1:-1])
    same &= (inner == padded[1:-1, 2:]) & (inner == padded[1:-1, :-2])
    return cv2.distanceTransform(same.astype(np.uint8), cv2.DIST_L2, 5) + 1


def prompt_adaptively(
    photo: SegmentedPhoto, known: np.ndarray, solid: np.ndarray, settings: GroupSettings
) -> list[Proposal]:
    """Prompts the middles of the gaps between the masks so far, those without a group first.

    ``known`` [H, W] holds the groups' ids as this view sees them; ``solid`` is where it sees voxels.
    """
    side = np.sqrt(known.size)
    least_radius = max(1.5, 0.35 * np.sqrt(settings.min_area) * side)
    urgency = np.where(known > 0, KNOWN_URGENCY, 1.0)
    areas = np.bincount(known.ravel())
    done = ~solid
    kept: list[Proposal] = []
    hunches = Hunches(photo)
    for spent in range(0, settings.max_prompts, PROMPTS_A_ROUND):
        radius = interior_distance(np.where(done, -1, known)) * ~done
        priority = urgency * np.tanh(radius / (AMPLE_RADIUS * side)) * (radius >= least_radius)
        points = _peaks(priority, radius, done, min(PROMPTS_A_ROUND, settings.max_prompts - spent))
        if not len(points):
            break
        offered = photo.propose(points)
        sure = [_acceptable(nested, settings) for nested in offered]
        for own, whole in zip(sure, hunches.confirmed(offered, sure), strict=True):
            good = own + _acceptable(whole, settings)
            kept += good
            if good:
                mask = max(good, key=lambda proposal: proposal.score).mask
                # A small known thing inside a much larger mask has not been looked at by it.
                swallowed = areas < 0.1 * mask.sum()
                swallowed &= np.bincount(known[mask], minlength=len(areas)) > 0.8 * areas
                swallowed[0] = False
                done = done | (mask & ~swallowed[known])
    return _without_repeats(kept)


def prompt_on_grid(photo: SegmentedPhoto, size: tuple[int, int], settings: GroupSettings) -> list[Proposal]:
    """SAM's automatic mask generator: a point in each cell, then suppression by the masks' boxes."""
    middles = (np.arange(settings.grid_side) + 0.5) / settings.grid_side
    points = np.stack(np.meshgrid(middles, middles), axis=-1).reshape(-1, 2) * size - 0.5
    found = [
        proposal
        for start in range(0, len(points), GRID_ROUND)
        for nested in photo.propose(points[start : start + GRID_ROUND])
        for proposal in _acceptable(nested, settings)
    ]
    found.sort(key=lambda proposal: -proposal.score)
    boxes = [cv2.boundingRect(proposal.mask.view(np.uint8)) for proposal in found]
    return [found[index] for index in cv2.dnn.NMSBoxes(boxes, [p.score for p in found], 0, GRID_BOX_IOU)]


def _peaks(priority: np.ndarray, radius: np.ndarray, done: np.ndarray, count: int) -> np.ndarray:
    """Up to ``count`` points well apart. Marks their surroundings as done, whatever comes of them."""
    points: list[tuple[int, int]] = []
    while len(points) < count and priority.max() > 0:
        y, x = np.unravel_index(priority.argmax(), priority.shape)
        points.append((int(x), int(y)))
        cv2.circle(priority, points[-1], int(3 * radius[y, x]), 0, thickness=-1)
        cv2.circle(done.view(np.uint8), points[-1], int(radius[y, x]), 1, thickness=-1)
    return np.array(points)


def _acceptable(nested: list[Proposal], settings: GroupSettings) -> list[Proposal]:
    return [
        proposal
        for proposal in nested
        if proposal.score > settings.min_score
        and proposal.stability >= settings.min_stability
        and np.count_nonzero(proposal.mask) >= max(1, settings.min_area * proposal.mask.size)
    ]


def _without_repeats(proposals: list[Proposal]) -> list[Proposal]:
    kept: list[tuple[Proposal, np.ndarray, int]] = []
    for proposal in sorted(proposals, key=lambda proposal: -proposal.score):
        bits, area = np.packbits(proposal.mask), int(np.count_nonzero(proposal.mask))
        if all(
            np.bitwise_count(bits & other).sum() < SAME_MASK_IOU * np.bitwise_count(bits | other).sum()
            for _, other, its_area in kept
            if min(area, its_area) >= SAME_MASK_IOU * max(area, its_area)
        ):
            kept.append((proposal, bits, area))
    return [proposal for proposal, *_ in kept]
