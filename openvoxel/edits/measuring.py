"""Measures the entries that corrections have reshaped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrected_map import MeasuredMap
from openvoxel.edits.corrections import Look, MapChange, cut_thumbnail_name
from openvoxel.edits.remapping import Remapper
from openvoxel.relations.graph import scene_graph
from openvoxel.relations.measures import measures
from openvoxel.relations.shapes import Shapes
from openvoxel.scenemap.entries import Caption, Edge, SceneObject
from openvoxel.scenemap.rooms import RoomLocator
from openvoxel.store.stored_map import StoredMap


def map_change(
    stored: StoredMap,
    measured: MeasuredMap,
    before: CorrectedGroups,
    after: CorrectedGroups,
    looks: Mapping[int, Look],
    shapes: Shapes,
) -> MapChange:
    """How the map ``measured``, of the groups ``before``, changes for those ``after``, with their shapes."""
    found, earlier, ids = stored.scene_map, measured.scene_map.by_id, after.ids
    originals = {e.id: dict(e) for e in found.objects} | {
        i: words_of_cut(i, look) for i, look in looks.items()
    }
    centers, sizes = stored.world_voxels
    reshaped, rows, locator = _reshaped(before, after), after.voxel_rows(), RoomLocator.of(found)
    fields = {id_: dict(earlier.get(id_) or originals[id_]) for id_ in ids}
    for id_, own in fields.items():
        # A part has the room of its whole, which it may no longer have.
        if id_ in reshaped or own["parent"] != after.parent_of.get(id_):
            own |= measures(id_, shapes, centers[rows[id_]], sizes[rows[id_]], locator)
        parent, kind = after.parent_of.get(id_), originals[id_]["kind"]
        own |= {
            "kind": "part" if parent else "thing" if kind == "part" else kind,
            "parent": parent,
            "children": after.children[id_],
            "partial": any(originals[source]["partial"] for source in after.sources(id_)),
        }
    rooms = {id_: own["room"] for id_, own in fields.items() if own["kind"] != "structure"}
    settled = {id_: earlier[id_].relations for id_ in {*before.wholes} & {*after.wholes} - {*reshaped}}
    graph = scene_graph(shapes, after.wholes, rooms, settled)
    graph |= {part: [Edge("part of", parent)] for part, parent in after.parent_of.items()}
    now = [SceneObject(**own | {"relations": graph[id_]}) for id_, own in fields.items()]
    entries = [entry for entry in now if entry != earlier.get(entry.id)]
    remapper = Remapper(centers, sizes)
    subjects = [remapper.subject(after, id_, originals[id_]["category"]) for id_ in reshaped]
    return MapChange(since=measured.steps, ids=ids, entries=entries, subjects=subjects)


def _reshaped(before: CorrectedGroups, after: CorrectedGroups) -> list[int]:
    """The ids whose voxels, those of their parts included, are other ones than before."""
    differs = before.finest_ids != after.finest_ids
    touched = {*np.union1d(before.finest_ids[differs], after.finest_ids[differs]).tolist()}
    return [
        id_
        for id_, family in after.families.items()
        if {*family} != {*before.families.get(id_, ())} or not touched.isdisjoint(family)
    ]


def words_of_cut(id_: int, look: Look) -> dict[str, Any]:
    """The fields of a cut thing's entry that are not measured on its voxels."""
    return {
        "id": id_,
        "kind": "thing",
        "caption": str(Caption(look.category, look.colour)),
        "category": look.category,
        "appearance": look.colour,
        "confidence": look.confidence,
        "description": f"{look.colour} {look.category}",
        "partial": look.partial,
        "views": look.views,
        "thumbnail": cut_thumbnail_name(id_),
    }
