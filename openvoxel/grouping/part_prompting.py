"""Prompts the insides of a view's things, where their parts are."""

from __future__ import annotations

from itertools import chain

import cv2
import numpy as np

from openvoxel.grouping.hunches import FOR_PARTS, Hunches
from openvoxel.grouping.parts import MAX_SHARE
from openvoxel.grouping.prompting import interior_distance
from openvoxel.models.roles import Proposal, SegmentedPhoto

MIN_SCORE = 0.6
MIN_STABILITY = 0.6
MIN_RADIUS = 8  # pixels, of a thing whose parts could be told apart
MARGIN = 3
PLAIN_CONTRAST = 10.0  # between 8-bit Lab colours


def prompt_for_parts(
    photo: SegmentedPhoto, pixels: np.ndarray, labels: np.ndarray, count: int, seed: int, at_once: int = 1
) -> list[Proposal]:
    """``labels`` [H, W] are the things. Points are drawn at random, so that other views try other places."""
    chances = _chances(pixels, labels)
    random, hunches = np.random.default_rng(seed), Hunches(photo, FOR_PARTS)
    found: list[Proposal] = []
    rooms = MAX_SHARE * np.bincount(labels.ravel())
    for spent in range(0, count, at_once):
        totals = chances.ravel().cumsum()
        if totals[-1] <= 0:
            break
        # One from each equal share of the chances, or a round would ask about one place twice.
        size = min(at_once, count - spent)
        drawn = np.searchsorted(totals, (np.arange(size) + random.random(size)) / size * totals[-1], "right")
        y, x = np.unravel_index(drawn, labels.shape)
        offered = photo.propose(np.stack([x, y], axis=1))
        sure = [[proposal for proposal in nested if _is_sure(proposal)] for nested in offered]
        # A part of several colours, such as a decorated lid, is to SAM 2 only a hunch.
        wholes = hunches.confirmed(*(_within(masks, rooms[labels[y, x]]) for masks in (offered, sure)))
        found += chain(*sure, *wholes)
        for nested in offered:
            chances[min((proposal.mask for proposal in nested), key=np.count_nonzero)] = 0
        chances[y, x] = 0
    return found


def _is_sure(proposal: Proposal) -> bool:
    return proposal.score >= MIN_SCORE and proposal.stability >= MIN_STABILITY and bool(proposal.mask.any())


def _within(by_point: list[list[Proposal]], rooms: np.ndarray) -> list[list[Proposal]]:
    return [
        [proposal for proposal in own if np.count_nonzero(proposal.mask) <= room]
        for own, room in zip(by_point, rooms, strict=True)
    ]


def _chances(pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Highest where a thing departs from its main colour. A small thing gets a fair share."""
    colours = cv2.cvtColor(cv2.GaussianBlur(pixels, (0, 0), 1.5), cv2.COLOR_RGB2LAB).astype(np.float32)
    depth, chances = interior_distance(labels), np.zeros(labels.shape)
    for label in np.unique(labels[(depth >= MIN_RADIUS) & (labels > 0)]):
        inner = (labels == label) & (depth >= MARGIN)
        contrast = np.linalg.norm(colours[inner] - np.median(colours[inner], axis=0), axis=1)
        appeal = np.square(contrast) + PLAIN_CONTRAST**2
        chances[inner] = appeal / appeal.sum() * (inner.sum() * appeal.mean()) ** 0.25
    return chances
