"""Writes the later objects and their parts into the earlier groups, as the association says."""

from __future__ import annotations

from collections.abc import Collection
from itertools import count

import numpy as np

from openvoxel.errors import SceneError
from openvoxel.scenemap.groups import MAX_IDS, Groups
from openvoxel.updating.association import Association

NEW_PART = 0.7  # the share of a later part that must be newly labelled, since the rest has parts already


def relabelled(
    earlier: Groups,
    later: Groups,
    association: Association,
    newly_shown: np.ndarray,
    areas: np.ndarray,
    fixed: Collection[int],
) -> tuple[Groups, dict[int, int]]:
    """The joined groups, and the id among them of each later object and part that was taken.

    Both groups lie on the same voxels. An overruling object takes all its voxels but those of a ``fixed``
    id. Any other takes only newly shown ones that have no id.
    """
    unused = count(earlier.last_id + 1)
    id_of = association.same | {own: next(unused) for own in association.new}
    wanted = _table(id_of, later)[later.voxel_ids]
    now = _table({id_: association.joined.get(id_, id_) for id_ in earlier.wholes}, earlier)[
        earlier.voxel_ids
    ]
    is_fixed = np.isin(earlier.voxel_ids, [earlier.whole_of(id_) for id_ in fixed])
    overruled = np.isin(later.voxel_ids, [*association.overruling]) & ~is_fixed
    taken = (overruled | (newly_shown & (now == 0))) & (wanted > 0) & (wanted != now)

    whole, part = (np.bincount(later.finest_ids, areas * own, later.last_id + 1) for own in (True, taken))
    id_of |= {
        own: next(unused)
        for own in later.parent_of
        if part[later.families[own]].sum() > NEW_PART * whole[later.families[own]].sum()
    }
    if (last_id := next(unused) - 1) > MAX_IDS:
        raise SceneError(f"the scene has used up its {MAX_IDS:,} ids.", "Make a new one from recent frames.")

    def holder(own: int) -> int:
        """The id of a later object or part or, if it was not taken, of the nearest around it that was."""
        return id_of[own] if own in id_of else holder(later.parent_of[own]) if own in later.parent_of else 0

    finest = np.where(taken, _table({own: holder(own) for own in later.ids}, later)[later.finest_ids], 0)
    new_parts = {id_of[own]: holder(parent) for own, parent in later.parent_of.items() if own in id_of}
    # A part stands before its parent.
    parent_of = new_parts | earlier.parent_of | association.joined
    return Groups.of_finest(np.where(taken, finest, earlier.finest_ids), parent_of, last_id), id_of


def _table(values: dict[int, int], groups: Groups) -> np.ndarray:
    table = np.zeros(groups.last_id + 1, np.int32)
    table[[*values]] = [*values.values()]
    return table
