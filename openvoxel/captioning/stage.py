"""The captioning stage: from groups to the scene map."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageOps

from openvoxel.captioning.captioner import Captioner
from openvoxel.captioning.colours import colour_name
from openvoxel.captioning.entries import SceneMapBuilder, thumbnail_name
from openvoxel.captioning.naming import name_groups
from openvoxel.captioning.questions import with_unlisted_names
from openvoxel.capture.images import encode_image
from openvoxel.checkpoints import Checkpoints
from openvoxel.models.protocols import TextEmbedder
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.relations.up import floor_from_world
from openvoxel.scenemap.classifier import NounClassifier, noun_prompt
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import Caption, Kind, SceneMap, SceneObject
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.observations import Observation, Observations
from openvoxel.scenemap.vocabulary import STRUCTURE, UNDERFOOT
from openvoxel.segmentation.crops import CropEmbedder, Photos
from openvoxel.settings import CaptionSettings

logger = logging.getLogger(__name__)

CUT_AT_ONCE = 128
THUMBNAIL_SIZE = 192
PART_VIEWS = 2


@dataclass(frozen=True)
class CaptionModels:
    """The models of this stage. The large ones are made on demand, so they need not share the memory."""

    crop_embedder: Callable[[], CropEmbedder]
    classifier: NounClassifier
    captioner: Callable[[], Captioner]
    noun_embedder: Callable[[], TextEmbedder]  # in the crops' space
    text_embedder: TextEmbedder


@dataclass(frozen=True, eq=False)
class EarlierCaptions:
    """The scene map before an update."""

    scene_map: SceneMap
    embeddings: Embeddings
    thumbnail: Callable[[int], bytes]
    weights: Mapping[int, float]  # of an id that is captioned again: its earlier embedding against the new


@dataclass(frozen=True, eq=False)
class _Captioned:
    """What is known of one id apart from its geometry."""

    caption: Caption
    views: list[str]
    thumbnail: bytes
    text: np.ndarray  # [3, E]


def caption(
    rasterizer: Rasterizer,
    groups: Groups,
    observations: Observations,
    photos: Photos,
    models: CaptionModels,
    settings: CaptionSettings,
    metres_per_unit: float | None,
    progress: Progress,
    checkpoints: Checkpoints,
    earlier: EarlierCaptions | None = None,
) -> tuple[SceneMap, Embeddings, dict[str, bytes]]:
    """Runs the captioning stage, which builds the scene map of OpenVoxel (https://arxiv.org/abs/2601.09575).

    Args:
        groups: the objects and parts on the rasterizer's voxels.
        observations: each id's best views and masks, which ``photos`` turns into crops.
        metres_per_unit: the scene's scale, if it is known.
        checkpoints: keeps a chat model's replies, so that an interrupted run goes on.
        earlier: gives the captions of the ids that have no observations, and the floor's frame.

    Returns:
        The scene map, its embeddings, and the thumbnails under the file names that the map gives them.
    """
    best = {
        id_: observations[id_][
            : min(settings.views, PART_VIEWS) if id_ in groups.parent_of else settings.views
        ]
        for id_ in groups.ids
        if id_ in observations
    }
    image = _image_embeddings(groups, best, models, earlier)
    captions, thumbnails = _named(groups, image, best, photos, models.classifier, progress)

    by_questions = settings.method == "questions"
    described = groups.wholes if by_questions else groups.ids
    ids = [id_ for id_ in described if id_ in best and id_ not in groups.structure]
    shown: Observations = {id_: observations[id_][: settings.frames] for id_ in ids}
    if settings.masks == "rendered" and not by_questions:
        shown = _rendered(shown, rasterizer, groups, photos)
    if ids:
        written = models.captioner().captions(shown, captions, photos, progress, checkpoints)
        finish = with_unlisted_names if by_questions else _with_confidences
        rows = [groups.rows[id_] for id_ in ids]
        captions.update(
            zip(ids, finish(written, image[rows], models.classifier, models.noun_embedder()), strict=True)
        )
    logger.info("Named %d objects and parts, and captioned %d of them.", len(captions), len(ids))

    # Without the graph's placement, which would make a thing answer to the name of its support.
    texts = [text for own in captions.values() for text in (own.description, own.category, str(own))]
    vectors = np.split(models.text_embedder.embed_texts(texts), len(captions)) if captions else []
    known = _kept(earlier, canonical=by_questions or settings.canonical) if earlier else {}
    for (id_, own), text in zip(captions.items(), vectors, strict=True):
        known[id_] = _Captioned(own, [seen.view for seen in best[id_]], thumbnails[id_], text)
    known = {id_: known[id_] for id_ in groups.ids}

    captions = {id_: own.caption for id_, own in known.items()}
    structure = _structure(groups, captions, models.classifier)
    if earlier and earlier.scene_map.floor_from_world:
        floor: np.ndarray | None = np.array(earlier.scene_map.floor_from_world)
    else:
        underfoot = groups.voxels_of([id_ for id_, name in structure.items() if name in UNDERFOOT][:1])
        floor = floor_from_world(rasterizer.model, underfoot, photos.up, metres_per_unit)
    logger.info("The map has %s floor.", "no" if floor is None else "a")
    kinds: dict[int, Kind] = {
        id_: "part" if id_ in groups.parent_of else "structure" if id_ in structure else "thing"
        for id_ in groups.ids
    }
    builder = SceneMapBuilder(
        rasterizer.model, groups, photos.up, floor, earlier.scene_map.rooms if earlier else ()
    )
    seen_from = sorted({seen.view for own in observations.values() for seen in own})
    builder.find_rooms(
        [id_ for id_, name in structure.items() if name == "wall"],
        np.array([photos.camera(name).position for name in seen_from]).reshape(-1, 3),
        metres_per_unit,
    )
    scene_map = builder.scene_map(
        captions,
        kinds,
        {id_: own.views for id_, own in known.items()},
        groups.partial,
        add_placement=by_questions or (settings.canonical and settings.placement == "graph"),
    )
    embeddings = Embeddings(image, np.stack([own.text for own in known.values()]))
    return scene_map, embeddings, {thumbnail_name(id_): own.thumbnail for id_, own in known.items()}


def _image_embeddings(
    groups: Groups, best: Observations, models: CaptionModels, earlier: EarlierCaptions | None
) -> np.ndarray:
    """[O, D] of each id: from its crops, as it was, or a weighted mean of both."""
    vectors: dict[int, np.ndarray] = {}
    if best:
        seen = models.crop_embedder().mean_embeddings([*best.values()], "Looking at objects and parts")
        vectors.update(zip(best, seen, strict=True))
    if earlier:
        before = dict(zip(earlier.scene_map.by_id, earlier.embeddings.image, strict=True))
        means = {id_: vectors[id_] + weight * before[id_] for id_, weight in earlier.weights.items()}
        vectors = before | vectors | {id_: mean / np.linalg.norm(mean) for id_, mean in means.items()}
    return np.stack([vectors[id_] for id_ in groups.ids])


def _named(
    groups: Groups,
    image: np.ndarray,
    best: Observations,
    photos: Photos,
    classifier: NounClassifier,
    progress: Progress,
) -> tuple[dict[int, Caption], dict[int, bytes]]:
    """For each observed id, a caption with its category and its colours, and its thumbnail."""
    names, captions, thumbnails = name_groups(groups, image, classifier), {}, {}
    for batch in progress.batches("Cutting out thumbnails", [*best], CUT_AT_ONCE):
        for id_, crop in zip(batch, photos.crops([best[id_][0] for id_ in batch]), strict=True):
            colours, name = colour_name(crop), names[id_]
            captions[id_] = replace(name, appearance=colours, description=f"{colours} {name.category}")
            thumbnails[id_] = thumbnail_of(crop.picture, "JPEG")
    return captions, thumbnails


def thumbnail_of(pixels: np.ndarray, format_: str) -> bytes:
    small = ImageOps.contain(Image.fromarray(pixels), (THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return encode_image(np.array(small), format_)


def _kept(earlier: EarlierCaptions, *, canonical: bool) -> dict[int, _Captioned]:
    def words(own: SceneObject) -> Caption:
        fields = own.category, own.appearance, own.function, own.placement, own.description
        return Caption(*fields, own.confidence, canonical or own.caption != own.description)

    return {
        own.id: _Captioned(words(own), own.views, earlier.thumbnail(own.id), text)
        for own, text in zip(earlier.scene_map.objects, earlier.embeddings.text, strict=True)
    }


def _with_confidences(
    captions: list[Caption], embeddings: np.ndarray, classifier: NounClassifier, embedder: TextEmbedder
) -> list[Caption]:
    """Gives the categories that a chat model chose their confidence against the vocabulary."""
    vectors = embedder.embed_texts([noun_prompt(own.category) for own in captions])
    return [
        replace(own, confidence=classifier.confidence(own.category, vector, embedding))
        for own, vector, embedding in zip(captions, vectors, embeddings, strict=True)
    ]


def _structure(groups: Groups, captions: Mapping[int, Caption], classifier: NounClassifier) -> dict[int, str]:
    """The names of the floors, walls and ceilings by id, the largest first.

    They are told by their captions, since the paper's grouper knows no structure.
    """
    nouns = {id_: classifier.vocabulary.find(captions[id_].category.lower()) for id_ in groups.wholes}
    return {id_: noun.name for id_, noun in nouns.items() if noun and STRUCTURE in noun.broader}


def _rendered(
    shown: Observations, rasterizer: Rasterizer, groups: Groups, photos: Photos
) -> dict[int, list[Observation]]:
    """The same observations, with masks rendered from the voxels in place of the segmenter's."""
    rendered = {id_: [*own] for id_, own in shown.items()}
    for name, shape in {(seen.view, seen.shape) for own in shown.values() for seen in own}:
        voxels = rasterizer.trace(photos.camera(name).resized(*shape[::-1])).voxels()
        finest = np.where(voxels >= 0, groups.finest_ids[voxels], 0)
        for id_, own in rendered.items():
            for row, seen in enumerate(own):
                if seen.view == name and (mask := np.isin(finest, groups.families[id_])).any():
                    own[row] = Observation.of(name, mask)
    return rendered
