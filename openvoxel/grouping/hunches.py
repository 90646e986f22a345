"""Finds whole things of many parts, which a point alone does not.

For a point on such a thing SAM 2 is sure of the part, and offers the whole as a rough mask that it scores
low. Given that mask's box, it outlines a real thing cleanly and with confidence.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from openvoxel.models.roles import Proposal, SegmentedPhoto

MIN_CONNECTED = 0.9  # the share of a whole that is in one piece
# Of the picture. A larger one is the surface under the thing, whose box takes in parts of what stands on it.
MAX_AREA = 0.25
# Of the hunch's largest piece; smaller ones are specks that would stretch the box.
MIN_PIECE = 0.1
# Two boxes are the same if no side differs by more than this share of their size.
SAME_BOX = 0.08


@dataclass(frozen=True)
class Bar:
    """What a hunch must reach."""

    growth: float  # over the largest sure mask of the same point
    score: float
    stability: float
    iou: float  # between the hunch and what its box gives


# A few parts are as likely a few things in a row, and a wrong object costs more than a wrong part.
FOR_OBJECTS = Bar(growth=6.0, score=0.94, stability=0.9, iou=0.5)
FOR_PARTS = Bar(growth=1.5, score=0.88, stability=0.8, iou=0.3)


class Hunches:
    """Of one photo."""

    def __init__(self, photo: SegmentedPhoto, bar: Bar = FOR_OBJECTS) -> None:
        self._photo, self._bar = photo, bar
        self._boxes: list[np.ndarray] = []
        self._wholes: list[Proposal] = []

    def confirmed(self, nested: list[list[Proposal]], sure: list[list[Proposal]]) -> list[list[Proposal]]:
        """For each point, the whole that its ``nested`` masks hint at, if there is one."""
        hunches = [self._hunch(*masks) for masks in zip(nested, sure, strict=True)]
        rows = {point: self._row(_box(hunch)) for point, hunch in enumerate(hunches) if hunch is not None}
        if untried := self._boxes[len(self._wholes) :]:
            self._wholes += self._photo.enclose(np.array(untried))
        return [
            [] if hunch is None else self._if_it_holds(self._wholes[rows[point]], hunch)
            for point, hunch in enumerate(hunches)
        ]

    def _hunch(self, nested: list[Proposal], sure: list[Proposal]) -> np.ndarray | None:
        if not nested:
            return None
        hunch = max((proposal.mask for proposal in nested), key=np.count_nonzero)
        least = self._bar.growth * max((np.count_nonzero(proposal.mask) for proposal in sure), default=0)
        return hunch if least < np.count_nonzero(hunch) <= MAX_AREA * hunch.size else None

    def _row(self, box: np.ndarray) -> int:
        for row, tried in enumerate(self._boxes):
            if (np.abs(tried - box) <= SAME_BOX * (box[1] - box[0])).all():
                return row
        self._boxes.append(box)
        return len(self._boxes) - 1

    def _if_it_holds(self, whole: Proposal, hunch: np.ndarray) -> list[Proposal]:
        agrees = np.count_nonzero(whole.mask & hunch) >= self._bar.iou * np.count_nonzero(whole.mask | hunch)
        if not agrees or whole.score < self._bar.score or whole.stability < self._bar.stability:
            return []
        areas = _pieces(whole.mask)[:, 4]
        return [whole] if areas.max() >= MIN_CONNECTED * areas.sum() else []


def _pieces(mask: np.ndarray) -> np.ndarray:
    """A row of x, y, width, height and area for each."""
    return cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]


def _box(mask: np.ndarray) -> np.ndarray:
    pieces = _pieces(mask)
    pieces = pieces[pieces[:, 4] >= MIN_PIECE * pieces[:, 4].max()]
    return np.array([pieces[:, :2].min(axis=0), (pieces[:, :2] + pieces[:, 2:4]).max(axis=0) - 1])
