"""What corrections make of the scene map's words and of its evidence."""

from __future__ import annotations

import numpy as np

from openvoxel.captioning.entries import Entries, placement
from openvoxel.captioning.scene_map import Evidence, SceneMap, SceneObject
from openvoxel.captioning.wording import UNNAMED_PART
from openvoxel.grouping.hierarchy import Hierarchy
from openvoxel.models.roles import TextEmbedder
from openvoxel.scene.corrected_groups import CorrectedGroups
from openvoxel.voxels.model import VoxelModel


def measured_again(model: VoxelModel, groups: CorrectedGroups, up: np.ndarray) -> SceneMap:
    """Places, sizes and relations, for :func:`worded` to finish."""
    return Entries(model, groups, up).scene_map(
        dict.fromkeys(groups.ids, UNNAMED_PART), dict.fromkeys(groups.ids, ()), add_placement=False
    )


def worded(measured: SceneMap, found: SceneMap, groups: CorrectedGroups) -> SceneMap:
    """``measured`` with the words and pictures of ``found``, and the user's names."""
    originals = found.by_id
    categories = {id_: entry.category for id_, entry in originals.items()}
    before = _of_wholes(categories, groups.found)
    now = _of_wholes(categories | groups.names, groups)
    bare = {id_: e.caption.removesuffix(placement(e.relations, before)) for id_, e in originals.items()}
    has_placements = any(bare[id_] != entry.caption for id_, entry in originals.items())

    def finished(entry: SceneObject) -> SceneObject:
        original, name = originals[entry.id], groups.names.get(entry.id)
        words = {
            "caption": (name or bare[entry.id]) + (placement(entry.relations, now) if has_placements else ""),
            "category": name or original.category,
            "description": name or original.description,
            "renamed": name is not None,
        }
        return entry.model_copy(update=words | {"views": original.views, "thumbnail": original.thumbnail})

    return found.model_copy(update={"objects": [*map(finished, measured.objects)]})


def corrected_evidence(
    evidence: Evidence, found: SceneMap, groups: CorrectedGroups, embedder: TextEmbedder
) -> Evidence:
    """A merged object looks like the mean of its pieces, and a renamed one reads as its name."""
    rows = np.array(groups.ids) - 1
    pictures, texts = evidence.pictures[rows], evidence.texts[rows]
    sizes = np.array([entry.voxels for entry in found.objects])
    for row, id_ in enumerate(groups.ids):
        if len(sources := np.array(groups.sources(id_)) - 1) > 1:
            mean = sizes[sources] @ evidence.pictures[sources]
            pictures[row] = mean / np.linalg.norm(mean)
    if named := {row: groups.names[id_] for row, id_ in enumerate(groups.ids) if id_ in groups.names}:
        texts[list(named)] = embedder.embed_texts(list(named.values()))[:, None]
    return Evidence(pictures, texts)


def _of_wholes(categories: dict[int, str], groups: Hierarchy) -> dict[int, str]:
    return {id_: categories[groups.whole_of(id_)] for id_ in groups.ids}
