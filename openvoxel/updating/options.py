"""The thresholds of an update."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class UpdateOptions:
    # What is newly shown:
    better_view: float = 3.0  # how many times the pixels a later view needs, to show a known surface anew
    in_front: float = 0.03  # the share of the depth by which a new surface hides an earlier one
    appeared_weight: float = 30.0  # of such a surface in the choice of keyframes, since it may be small
    # Data association:
    evidence: float = 0.5  # the later keyframes' share of the views of an object, from which they overrule
    # These are shares of a surface's area:
    mostly_new: float = 0.5  # of an object, on new voxels: it has been added, or has moved there
    contained: float = 0.4  # of an earlier object's shown surface, from which it is the later one
    least_overlap: float = 0.05  # of the smaller object, below which two only touch
    joined: float = 0.6  # of an earlier object, from which it becomes a part of the later one
    continued: float = 0.3  # of a later object on known objects, from which it may continue one of them
    grown: float = 0.35  # of an object that is newly shown, from which it is captioned again
    # Change detection:
    least_emptied: float = 0.15  # of a thing, below which too little of it was looked at
    left: float = 0.6  # of what was looked at, seen to be empty: the thing has moved, or else is gone
    size_ratio: float = 1.6  # the most between two sightings of one thing
    piece_gap: float = 0.15  # the most between two pieces of one thing, as a share of the larger's size
    alike: float = 0.85  # the cosine between their embeddings, unless they have one name
