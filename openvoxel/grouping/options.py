"""The thresholds of grouping by view consensus. ``benchmarks/rooms.py`` shows what each rule is worth."""

from __future__ import annotations

from dataclasses import dataclass, field

from openvoxel.geometry.superpoints import SuperpointOptions
from openvoxel.segmentation.keyframes import KeyframeOptions


@dataclass(frozen=True)
class ZoneOptions:
    """Where keyframes are cut into two zones."""

    samples: int = 300  # points of the surface for each keyframe, on which it is measured what they share
    min_views: int = 15  # on either side
    max_shared: float = 0.15  # the share of the smaller side's surface that the other side sees too


@dataclass(frozen=True)
class ConsensusOptions:
    """The thresholds and weights of grouping by view consensus.

    Consensus, mask support and probabilities run from 0 to 1. A weight of 0 switches its rule off.
    """

    keyframes: KeyframeOptions = field(default_factory=KeyframeOptions)
    zones: ZoneOptions = field(default_factory=ZoneOptions)

    # Superpoints. An edge costs the difference of its normals, and these weights of:
    superpoints: SuperpointOptions = field(default_factory=SuperpointOptions)
    colour_edges: float = 1.0  # its colour distance, in hundreds of CIELAB units
    mask_edges: float = 1.0  # the share of the masks that end on it

    # Pieces are what the masks agree on. They are recognised if they fill min_piece times group.min_area.
    piece_consensus: float = 0.65  # the last threshold of the merge tree
    piece_size_power: float = 0.2  # a mask counts by its area to this power
    min_piece: float = 4.0
    piece_views: int = 2  # crops from which a piece is classified

    # A node inside a piece is a thing of its own from this support and this probability.
    inner_support: float = 0.7
    inner_probability: float = 0.35

    # Touching pieces join from this affinity, which is their consensus with the terms below.
    object_affinity: float = 0.23
    object_size_power: float = 0.85
    leak: float = 0.15  # the share of a piece that its neighbour's masks may hold by mistake
    bridge: float = 0.5  # the consensus from which an unsure piece touches a thing, though a gap parts them
    unsure: float = 0.35  # the probability of its best noun, below which a piece is unsure
    same_furniture: float = 0.6  # added where both are one kind of furniture, and share a footprint
    part_of: float = 0.35  # added where one is a part of what the other is
    other_name: float = 0.6  # taken off where the smaller is recognised as something else
    complete: float = 0.25  # taken off where one is a well-outlined thing of a kind that masks hold whole
    other_colour: float = 0.2  # taken off where their mean colours differ
    figures: float = 1.0  # how far toys, animals, plants and vehicles are spared those three penalties

    # The odds of structure, against what the picture alone says.
    floor_odds: float = 20.0  # where a level region lies at the floor's height
    wall_odds: float = 2.0  # where it is upright; and of a ceiling, above the cameras
    free_standing: float = 0.05  # of a wall that ends below the cameras, which passed on both its sides
    plain_surface: float = 0.15  # the probability of structure that a large flat surface starts with

    # An object is kept if support + confidence + size_worth * log(its size) reaches min_evidence.
    min_evidence: float = 0.7
    size_worth: float = 0.15
    min_support: float = 0.25

    part_support: float = 0.6  # the mask support from which a node inside an object is a part
    # Unless group.max_parts is set, so many parts are kept for each keyframe, or else at least so many.
    parts_a_keyframe: int = 3
    usual_parts: int = 120
    border_reach: int = 1  # in points: how far the masks may move a border; 0 keeps it on the superpoints


# In blurred frames, masks run over neighbours, and the classifier is too unsure to part them or to keep them.
BLURRED_FRAMES = ConsensusOptions(object_affinity=0.4, plain_surface=0, min_evidence=0.4)
