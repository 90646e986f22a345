"""The captioning stage: from groups to the scene map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import TypeAdapter

from openvoxel.captioning.chat_wording import ChatCaptioner
from openvoxel.captioning.entries import Entries, thumbnail_name
from openvoxel.captioning.scene_map import Evidence, SceneMap
from openvoxel.captioning.sightings import Cutout, Sightings
from openvoxel.captioning.wording import UNNAMED_PART, Wording, describe
from openvoxel.capture.views import View
from openvoxel.grouping.groups import Groups
from openvoxel.models.roles import Describer, ImageEmbedder, TextEmbedder
from openvoxel.models.streams import side_by_side
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.relations.up import up_direction
from openvoxel.settings import CaptionSettings
from openvoxel.stages import Checkpoints, Progress

GROUPS_AT_ONCE = 16
THUMBNAIL_SIZE = 192
PART_VIEWS = 2

_WORDINGS = TypeAdapter(list[Wording])


@dataclass(frozen=True)
class CaptionModels:
    writer: Describer | ChatCaptioner
    image_embedder: ImageEmbedder
    text_embedder: TextEmbedder


def caption(
    rasterizer: Rasterizer,
    groups: Groups,
    views: Sequence[View],
    models: CaptionModels,
    settings: CaptionSettings,
    progress: Progress,
    checkpoints: Checkpoints,
) -> tuple[SceneMap, Evidence, dict[str, np.ndarray]]:
    """The map, its embeddings, and the thumbnails under the names that the map gives them."""
    up = np.array(settings.up or up_direction(rasterizer, [view.camera for view in views]))
    entries = Entries(rasterizer.model, groups, up / np.linalg.norm(up))
    sightings = Sightings(rasterizer, groups, views)
    ranked_views = sightings.best_views(entries.centers, max(settings.views, settings.frames))
    best_views = {
        id_: ranked[: min(settings.views, PART_VIEWS) if id_ > groups.count else settings.views]
        for id_, ranked in ranked_views.items()
    }

    def write(cutouts: dict[int, list[Cutout]], embeddings: np.ndarray) -> list[Wording]:
        if isinstance(models.writer, ChatCaptioner):
            frames = {id_: ranked_views[id_][: settings.frames] for id_ in cutouts}
            regions = sightings.regions(frames, rendered_masks=settings.masks == "rendered")
            return models.writer.caption(regions, checkpoints)
        if min(cutouts) > groups.count:
            return [UNNAMED_PART] * len(cutouts)
        portraits = [views[0].portrait() for views in cutouts.values()]
        return describe(models.writer, models.image_embedder, portraits, embeddings)

    wordings: dict[int, Wording] = {}
    pictures: list[np.ndarray] = []
    thumbnails: dict[str, np.ndarray] = {}
    for task, ids in (
        ("Captioning objects", range(1, groups.count + 1)),
        ("Looking at parts", [*groups.parent_of]),
    ):
        for start in range(0, len(ids), GROUPS_AT_ONCE):
            progress.update(task, start, len(ids))
            batch = ids[start : start + GROUPS_AT_ONCE]
            cutouts = sightings.cutouts({id_: best_views[id_] for id_ in batch})
            saved = checkpoints.load(f"from-{batch[0]}")
            if saved is None:
                embeddings = _embedded(list(cutouts.values()), models.image_embedder, rasterizer.device)
                written = _WORDINGS.dump_json(write(cutouts, embeddings))
                saved = {"wordings": np.frombuffer(written, np.uint8), "pictures": embeddings}
                checkpoints.save(f"from-{batch[0]}", saved)
            wordings.update(zip(batch, _WORDINGS.validate_json(saved["wordings"].tobytes()), strict=True))
            pictures.append(saved["pictures"])
            thumbnails |= {thumbnail_name(id_): _thumbnail(cutouts[id_][0]) for id_ in batch}
        if ids:
            progress.update(task, len(ids), len(ids))

    names = {id_: [view.name for view in chosen] for id_, chosen in best_views.items()}
    add_placement = settings.method == "questions" or (settings.canonical and settings.placement == "graph")
    # Without the graph's placement, which would make a thing answer to the name of its support.
    texts = models.text_embedder.embed_texts(
        [text for wording in wordings.values() for text in astuple(wording)]
    )
    evidence = Evidence(np.concatenate(pictures), texts.reshape(len(wordings), -1, texts.shape[1]))
    return entries.scene_map(wordings, names, add_placement=add_placement), evidence, thumbnails


def _embedded(cutouts: list[list[Cutout]], embedder: ImageEmbedder, device: torch.device) -> np.ndarray:
    def mean(views: list[Cutout]) -> np.ndarray:
        return embedder.embed_images([crop for cutout in views for crop in cutout.evidence()]).mean(axis=0)

    embeddings = np.array(side_by_side(mean, cutouts, device))
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def _thumbnail(cutout: Cutout) -> np.ndarray:
    return np.array(ImageOps.contain(Image.fromarray(cutout.picture), (THUMBNAIL_SIZE, THUMBNAIL_SIZE)))
