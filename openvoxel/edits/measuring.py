"""Measures the entries that corrections have reshaped, and gives the corrected map its embeddings."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from openvoxel.captioning.entries import measures
from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrected_map import MeasuredMap
from openvoxel.edits.corrections import Corrections, Look, MapChange, cut_thumbnail_name
from openvoxel.edits.remapping import Remapper
from openvoxel.models.registry import ModelRegistry
from openvoxel.relations.graph import scene_graph
from openvoxel.relations.shapes import Shapes
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import Caption, Edge, SceneObject
from openvoxel.scenemap.rooms import RoomLocator
from openvoxel.store.stored import Stored


def map_change(
    stored: Stored,
    measured: MeasuredMap,
    before: CorrectedGroups,
    after: CorrectedGroups,
    looks: Mapping[int, Look],
    shapes: Shapes,
) -> MapChange:
    """How the map ``measured``, of the groups ``before``, changes for those ``after``, with their shapes."""
    found, earlier, ids = stored.scene_map, measured.scene_map.by_id, after.ids
    originals = {e.id: dict(e) for e in found.objects} | {i: _words(i, look) for i, look in looks.items()}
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
    graph = scene_graph(shapes, after.wholes, rooms=rooms)
    graph |= {part: [Edge("part of", parent)] for part, parent in after.parent_of.items()}
    now = [SceneObject(**own | {"relations": graph[id_]}) for id_, own in fields.items()]
    entries = [entry for entry in now if entry != earlier.get(entry.id)]
    remapper = Remapper(centers, sizes)
    subjects = [remapper.subject(after, id_, originals[id_]["category"]) for id_ in reshaped]
    return MapChange(since=measured.steps, ids=ids, entries=entries, subjects=subjects)


def corrected_embeddings(
    stored: Stored, groups: CorrectedGroups, saved: Corrections, models: ModelRegistry
) -> Embeddings:
    """A merged object looks like the mean of its pieces, and a renamed one reads as its name."""
    embeddings, names = stored.embeddings
    images = dict(zip(stored.groups.ids, embeddings.image, strict=True))
    texts = dict(zip(stored.groups.ids, embeddings.text, strict=True))
    sizes = {entry.id: entry.voxels for entry in stored.scene_map.objects}
    written: dict[int, list[str]] = {}
    for cut in saved.corrections:
        if cut.look and cut.piece:
            id_, words = cut.ids[0], _words(cut.ids[0], cut.look)
            written[id_] = [words["description"], words["category"], words["caption"]]
            with stored.folder.parsing():
                vector = _embedding(cut.look, names.image_embedder, models)
                images[id_], sizes[id_] = vector.reshape(embeddings.image.shape[1]), cut.piece.voxels
    written |= {id_: [name] * 3 for id_, name in saved.names.items()}
    if distinct := [*dict.fromkeys(text for own in written.values() for text in own)]:
        vectors = models.text_embedder(names.text_embedder).embed_texts(distinct)
        texts |= {id_: vectors[[*map(distinct.index, own)]] for id_, own in written.items()}

    def image(id_: int) -> np.ndarray:
        if len(sources := groups.sources(id_)) == 1:
            return images[id_]
        mean = np.array([sizes[source] for source in sources]) @ [images[source] for source in sources]
        return mean / (np.linalg.norm(mean) or 1)  # the parts of a provisional map have zeros

    return Embeddings(
        np.array([*map(image, groups.ids)], embeddings.image.dtype),
        np.array([texts[id_] for id_ in groups.ids], embeddings.text.dtype),
    )


def _reshaped(before: CorrectedGroups, after: CorrectedGroups) -> list[int]:
    """The ids whose voxels, those of their parts included, are other ones than before."""
    differs = before.finest_ids != after.finest_ids
    touched = {*np.union1d(before.finest_ids[differs], after.finest_ids[differs]).tolist()}
    return [
        id_
        for id_, family in after.families.items()
        if {*family} != {*before.families.get(id_, ())} or not touched.isdisjoint(family)
    ]


def _words(id_: int, look: Look) -> dict[str, Any]:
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


def _embedding(look: Look, embedder: str, models: ModelRegistry) -> np.ndarray:
    """A cut thing's image embedding. If the scene has another embedder by now, that sees the thumbnail."""
    if look.embedder == embedder:
        return np.array(look.embedding)
    try:
        picture = np.array(Image.open(io.BytesIO(look.thumbnail), formats=["JPEG"]).convert("RGB"))
        mask = np.array(Image.open(io.BytesIO(look.mask), formats=["PNG"]).convert("L"))
    except OSError as error:
        raise ValueError("a cut thing's picture is damaged") from error
    return models.image_embedder(embedder).embed_crops([picture], [mask])[0]
