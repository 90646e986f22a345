"""Data association: which earlier object each object of the later frames is, by the surface they share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array

from openvoxel.grouping.projection import Keyframe
from openvoxel.grouping.structure import THING, kind_named
from openvoxel.updating.options import UpdateOptions


@dataclass(frozen=True, eq=False)
class Labelling:
    ids: np.ndarray  # [N] each voxel's whole object, 0 = none
    structure: Mapping[int, tuple[str, float]]


@dataclass(frozen=True)
class Association:
    """The keys are later objects. One that is in neither ``same`` nor ``new`` changes nothing."""

    same: dict[int, int] = field(default_factory=dict)  # the earlier object that each is, or continues
    new: list[int] = field(default_factory=list)
    overruling: Collection[int] = ()  # these take voxels from earlier objects
    joined: dict[int, int] = field(default_factory=dict)  # by earlier id, the one that it is a piece of


def associate(
    earlier: Labelling,
    later: Labelling,
    areas: np.ndarray,
    overruling: Collection[int],
    fixed: Collection[int],
    options: UpdateOptions,
) -> Association:
    """Matches two labellings of the same voxels. Where they disagree, the one with more evidence wins.

    Args:
        areas: [N] of the voxels.
        overruling: the later objects of which the later frames hold most of the evidence.
        fixed: the earlier ids that the user has corrected, which are neither joined nor cut.
    """
    if not later.ids.any():
        return Association()
    shared = coo_array((areas, (earlier.ids, later.ids))).tocsc()
    earlier_area, later_area = shared.sum(axis=1), shared.sum(axis=0)
    labelled = shared[:, 1:]
    shown, best_later = labelled.sum(axis=1), np.argmax(labelled, axis=1).ravel() + 1
    result = Association(overruling=overruling)
    for own in np.flatnonzero(later_area[1:]).tolist():
        own, column = own + 1, shared[:, [own + 1]].toarray()[:, 0]
        is_thing, overrules = own not in later.structure, own in overruling
        least = options.least_overlap * np.minimum(earlier_area, later_area[own])
        under = [id_ for id_ in np.argsort(-column).tolist() if id_ and column[id_] > least[id_]]
        alike = [id_ for id_ in under if _kind(earlier, id_) == _kind(later, own)]
        inside = [i for i in alike if best_later[i] == own and column[i] > options.contained * shown[i]]
        is_known = column[1:].sum() > options.continued * later_area[own]
        if not overrules and under and (inside or is_known):
            result.same[own] = under[0]
        elif inside:
            result.same[own] = inside[0]
            for id_ in inside[1:] if is_thing and inside[0] not in fixed else ():
                if id_ not in fixed and column[id_] > options.joined * earlier_area[id_]:
                    result.joined[id_] = inside[0]
        elif alike and not is_thing:
            result.same[own] = alike[0]
        elif is_known and under and under[0] in fixed:
            result.same[own] = under[0]
        elif overrules:
            result.new.append(own)
    result.same.update({own: result.joined.get(id_, id_) for own, id_ in result.same.items()})
    return result


def evidence_shares(ids: np.ndarray, later: Sequence[Keyframe], earlier: Sequence[Keyframe]) -> np.ndarray:
    """By id, the later keyframes' share of all views of it. A view counts by the root of its pixels."""
    count = int(ids.max()) + 1
    new, old = (
        sum(
            (np.sqrt(np.bincount(own.project(ids, 0).ravel(), minlength=count)) for own in some),
            np.zeros(count),
        )
        for some in (later, earlier)
    )
    return new / (new + old).clip(min=1e-30)


def _kind(labelling: Labelling, id_: int) -> int:
    return kind_named(labelling.structure[id_][0]) if id_ in labelling.structure else THING
