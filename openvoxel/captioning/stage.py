"""The captioning stage: from groups to the scene map."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch
from PIL import Image, ImageOps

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
from openvoxel.stages import Checkpoints, Progress, load_value, save_value

EMBEDDED_AT_ONCE, CAPTIONED_AT_ONCE = 48, 16
THUMBNAIL_SIZE = 192
PART_VIEWS = 2


@dataclass(frozen=True)
class CaptionModels:
    writer: Describer | ChatCaptioner
    # Made once for pictures and once for texts, so that the two towers are never in memory together.
    image_embedder: Callable[[], ImageEmbedder]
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

    pictures, thumbnails = _looks(
        sightings, best_views, models.image_embedder(), rasterizer.device, progress, checkpoints
    )
    judge = models.image_embedder()

    def write(ids: list[int]) -> list[Wording]:
        if isinstance(models.writer, ChatCaptioner):
            frames = {id_: ranked_views[id_][: settings.frames] for id_ in ids}
            regions = sightings.regions(frames, rendered_masks=settings.masks == "rendered")
            return models.writer.caption(regions, checkpoints)
        cutouts = sightings.cutouts({id_: best_views[id_][:1] for id_ in ids})
        portraits = [best.portrait() for [best] in cutouts.values()]
        return describe(models.writer, judge, portraits, pictures[np.array(ids) - 1])

    wordings = dict.fromkeys(groups.ids, UNNAMED_PART)
    named = groups.ids if isinstance(models.writer, ChatCaptioner) else groups.wholes
    for batch in _batches("Captioning objects", named, CAPTIONED_AT_ONCE, progress):
        written = load_value(checkpoints, f"wordings-{batch[0]}", list[Wording])
        if written is None:
            save_value(checkpoints, f"wordings-{batch[0]}", written := write(batch))
        wordings.update(zip(batch, written, strict=True))

    names = {id_: [view.name for view in chosen] for id_, chosen in best_views.items()}
    add_placement = settings.method == "questions" or (settings.canonical and settings.placement == "graph")
    # Without the graph's placement, which would make a thing answer to the name of its support.
    texts = models.text_embedder.embed_texts(
        [text for wording in wordings.values() for text in astuple(wording)]
    )
    evidence = Evidence(pictures, texts.reshape(len(wordings), -1, texts.shape[1]))
    return entries.scene_map(wordings, names, add_placement=add_placement), evidence, thumbnails


def _batches(task: str, ids: list[int], size: int, progress: Progress) -> Iterator[list[int]]:
    for start in range(0, len(ids), size):
        progress.update(task, start, len(ids))
        yield ids[start : start + size]
    progress.update(task, len(ids), len(ids))


def _looks(
    sightings: Sightings,
    views: dict[int, list[View]],
    embedder: ImageEmbedder,
    device: torch.device,
    progress: Progress,
    checkpoints: Checkpoints,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each id's embedding, and the thumbnails."""
    pictures: list[np.ndarray] = []
    thumbnails: dict[str, np.ndarray] = {}
    for batch in _batches("Looking at objects and parts", [*views], EMBEDDED_AT_ONCE, progress):
        cutouts = sightings.cutouts({id_: views[id_] for id_ in batch})
        saved = checkpoints.load(f"pictures-{batch[0]}")
        if saved is None:
            saved = {"pictures": _embedded([*cutouts.values()], embedder, device)}
            checkpoints.save(f"pictures-{batch[0]}", saved)
        pictures.append(saved["pictures"])
        thumbnails |= {thumbnail_name(id_): _thumbnail(cutouts[id_][0]) for id_ in batch}
    return np.concatenate(pictures), thumbnails


def _embedded(cutouts: list[list[Cutout]], embedder: ImageEmbedder, device: torch.device) -> np.ndarray:
    def mean(views: list[Cutout]) -> np.ndarray:
        return embedder.embed_images([crop for cutout in views for crop in cutout.evidence()]).mean(axis=0)

    embeddings = np.array(side_by_side(mean, cutouts, device))
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def _thumbnail(cutout: Cutout) -> np.ndarray:
    return np.array(ImageOps.contain(Image.fromarray(cutout.picture), (THUMBNAIL_SIZE, THUMBNAIL_SIZE)))
