"""The captioning stage: from groups to the scene map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from PIL import Image, ImageOps
from pydantic import TypeAdapter

from openvoxel.captioning.chat_wording import ChatCaptioner
from openvoxel.captioning.scene_map import Evidence, SceneMap, SceneObject
from openvoxel.captioning.sightings import Cutout, Sightings
from openvoxel.captioning.wording import Wording, describe
from openvoxel.capture.views import View
from openvoxel.geometry.box import Box, as_point
from openvoxel.grouping.groups import Groups
from openvoxel.models.roles import Describer, ImageEmbedder, TextEmbedder
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.settings import CaptionSettings
from openvoxel.stages import Checkpoints, Progress
from openvoxel.voxels.model import VoxelModel

GROUPS_AT_ONCE = 16
THUMBNAIL_SIZE = 192
# A box leaves out this share of a group's voxels on each side, which are mostly strays.
STRAY_SHARE = 0.005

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
    centers, boxes, sizes = zip(*_extents(rasterizer.model, groups), strict=True)
    sightings = Sightings(rasterizer, groups, views)
    ranked_views = sightings.best_views(np.array(centers), max(settings.views, settings.frames))
    best_views = {group: ranked[: settings.views] for group, ranked in ranked_views.items()}

    def write(cutouts: dict[int, list[Cutout]], embeddings: np.ndarray) -> list[Wording]:
        if isinstance(models.writer, ChatCaptioner):
            frames = {group: ranked_views[group][: settings.frames] for group in cutouts}
            regions = sightings.regions(frames, rendered_masks=settings.masks == "rendered")
            return models.writer.caption(regions, checkpoints)
        portraits = [views[0].portrait() for views in cutouts.values()]
        return describe(models.writer, models.image_embedder, portraits, embeddings)

    wordings: list[Wording] = []
    pictures: list[np.ndarray] = []
    thumbnails: dict[str, np.ndarray] = {}
    for start in range(0, groups.count, GROUPS_AT_ONCE):
        progress.update("Captioning groups", start, groups.count)
        batch = list(best_views)[start : start + GROUPS_AT_ONCE]
        cutouts = sightings.cutouts({group: best_views[group] for group in batch})
        saved = checkpoints.load(f"groups-{start}")
        if saved is None:
            embeddings = _embedded(list(cutouts.values()), models.image_embedder)
            written = _WORDINGS.dump_json(write(cutouts, embeddings))
            saved = {"wordings": np.frombuffer(written, np.uint8), "pictures": embeddings}
            checkpoints.save(f"groups-{start}", saved)
        wordings += _WORDINGS.validate_json(saved["wordings"].tobytes())
        pictures.append(saved["pictures"])
        thumbnails |= {f"thumbnails/{group}.jpg": _thumbnail(cutouts[group][0]) for group in batch}
    progress.update("Captioning groups", groups.count, groups.count)

    objects = [
        SceneObject(
            id=group,
            center=as_point(center),
            box=box,
            voxels=size,
            views=[view.name for view in best_views[group]],
            thumbnail=thumbnail,
            **vars(wording),
        )
        for group, center, box, size, thumbnail, wording in zip(
            best_views, centers, boxes, sizes, thumbnails, wordings, strict=True
        )
    ]
    texts = models.text_embedder.embed_texts([text for wording in wordings for text in astuple(wording)])
    evidence = Evidence(np.concatenate(pictures), texts.reshape(len(objects), -1, texts.shape[1]))
    return SceneMap(objects=objects), evidence, thumbnails


def _extents(model: VoxelModel, groups: Groups) -> list[tuple[np.ndarray, Box, int]]:
    """Each group's centre, box and number of voxels."""
    centers, halves = model.world_centers(), model.world_sizes()[:, None] / 2
    ends = np.bincount(groups.voxel_ids).cumsum()
    extents = []
    for rows in np.split(np.argsort(groups.voxel_ids, kind="stable"), ends[:-1])[1:]:
        low = np.quantile(centers[rows] - halves[rows], STRAY_SHARE, axis=0)
        high = np.quantile(centers[rows] + halves[rows], 1 - STRAY_SHARE, axis=0)
        center = np.average(centers[rows].clip(low, high), axis=0, weights=halves[rows, 0] ** 2)
        extents.append((center, Box(as_point(low), as_point(high)), len(rows)))
    return extents


def _embedded(cutouts: list[list[Cutout]], embedder: ImageEmbedder) -> np.ndarray:
    crops = [[crop for cutout in views for crop in cutout.evidence()] for views in cutouts]
    embeddings = np.array([embedder.embed_images(pictures).mean(axis=0) for pictures in crops])
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def _thumbnail(cutout: Cutout) -> np.ndarray:
    return np.array(ImageOps.contain(Image.fromarray(cutout.picture), (THUMBNAIL_SIZE, THUMBNAIL_SIZE)))
