"""What corrections make of the scene map, as far as that takes no voxels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from openvoxel.edits.corrections import Correction, Corrections, MapChange, Subject, map_inputs
from openvoxel.scenemap.entries import MIN_ANCHOR_CONFIDENCE, SceneMap, SceneObject, placement, whole_rows
from openvoxel.scenemap.rooms import with_named_rooms
from openvoxel.store.folder import SceneFolder


@dataclass(frozen=True)
class MeasuredMap:
    """The map after the first ``steps`` reshaping corrections, with the words that captioning gave."""

    scene_map: SceneMap
    steps: int = 0
    subjects: dict[int, Subject] = field(default_factory=dict)  # of the entries that those have reshaped

    @classmethod
    def stored(cls, folder: SceneFolder, saved: Corrections, found: SceneMap) -> MeasuredMap:
        """Goes from the map ``found`` as far as the saved changes lead."""
        measured = cls(found)
        with folder.parsing():
            for steps, key in enumerate(change_keys(folder, saved.corrections), 1):
                if (change := saved.changes.get(key)) and change.since == measured.steps:
                    measured = measured.after(change, steps)
        return measured

    def after(self, change: MapChange, steps: int) -> MeasuredMap:
        entries = self.scene_map.by_id | {entry.id: entry for entry in change.entries}
        scene_map = SceneMap(**dict(self.scene_map) | {"objects": [entries[id_] for id_ in change.ids]})
        return MeasuredMap(scene_map, steps, self.subjects | {own.id: own for own in change.subjects})


def change_keys(folder: SceneFolder, corrections: Sequence[Correction]) -> list[str]:
    """For each reshaping correction, the key under which the map's change up to there is saved."""
    steps = [correction.step for correction in corrections if correction.reshapes]
    return [map_inputs(folder, steps[:count]) for count in range(1, len(steps) + 1)]


def with_captions(measured: SceneMap, found: SceneMap, names: Mapping[int, str]) -> SceneMap:
    """The map ``measured`` with the user's names, and with the placements and rooms' names that follow."""
    before, now = _anchor_names(found, {}), _anchor_names(measured, names)
    from_graph = {
        e.id for e in found.objects if e.placement and e.placement == placement(e.relations, before)
    }

    def finished(entry: SceneObject) -> SceneObject:
        bare, place = entry.caption, entry.placement
        words: dict[str, object] = {}
        if entry.id in from_graph:
            bare, place = bare.removesuffix(f", {place}"), ""
        if name := names.get(entry.id):
            bare, place = name, ""
            words = {"category": name, "description": name, "appearance": "", "function": ""}
            words |= {"confidence": 1.0, "renamed": True}
        is_placed = from_graph and not place and entry.kind != "structure"
        added = placement(entry.relations, now) if is_placed else ""
        words |= {"caption": f"{bare}, {added}" if added else bare, "placement": added or place}
        return entry.model_copy(update=words)

    return with_named_rooms(measured.model_copy(update={"objects": [*map(finished, measured.objects)]}))


def _anchor_names(scene_map: SceneMap, names: Mapping[int, str]) -> dict[int, str]:
    """For each entry, its whole object's name, if that is sure enough to say where another thing is."""
    objects = scene_map.objects
    return {
        entry.id: names.get(whole.id, whole.category)
        for entry, whole in zip(objects, map(objects.__getitem__, whole_rows(objects)), strict=True)
        if whole.id in names or whole.confidence >= MIN_ANCHOR_CONFIDENCE
    }
