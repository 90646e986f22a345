"""The thresholds by which a plan is carried out."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class RetrievalOptions:
    """The thresholds of the plan executor. A preference, in log odds, orders matches but makes none."""

    min_confidence: float = 0.25  # the confidence that a match needs
    anchor_share: float = 0.2  # the share of min_confidence that an anchor needs
    every_confidence: float = 0.35  # the confidence that each further instance needs
    every_truth: float = 0.52  # that each of its conditions needs, as a share of the best instance's
    holds: tuple[float, float] = (0.02, 0.25)  # a relation's truth: from failing to holding
    denied: tuple[float, float] = (0.1, 0.5)  # a relation's truth: from its denial holding to failing
    sure_fit: float = 0.7  # the share of the best belief from which a thing is surely one of its kind
    detail: float = 0.3  # preference for each unit of log odds, where a phrase says more than a name
    visible: float = 0.4  # preference for what the query's view shows
    size: float = 0.25  # preference for each unit of log(voxels), where the phrase says "big" or "small"
    room: float = 1.5  # preference for the room that a phrase starts with, as in "bathroom sink"
    through_wall: float = 0.2  # the share of its truth that a relation keeps from one room to another
    owned: float = 2.0  # log odds that a part gains when its whole is named
    unnamed: tuple[float, float] = (0.05, 0.4)  # an entry's confidence: from a fragment to "any thing"
    least_candidates: int = 12  # kept however unlikely they are, to serve as runners-up
    most_anchors: int = 400  # candidates for the anchor of a relation that is cheap to test
    few_anchors: int = 12  # where each has to be tried against all candidates
