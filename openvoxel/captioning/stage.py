"""The captioning stage: from groups to the scene map."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image, ImageOps

from openvoxel.captioning.captioner import Captioner
from openvoxel.captioning.colours import colour_name
from openvoxel.captioning.entries import SceneMapBuilder, thumbnail_name, with_words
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
from openvoxel.voxels.model import VoxelModel

logger = logging.getLogger(__name__)

CUT_AT_ONCE = 128
THUMBNAIL_SIZE = 192
PART_VIEWS = 2
UNSEEN_PART = Caption("part")

# The scene map, its embeddings, and the thumbnails under the file names that the map gives them.
Result = tuple[SceneMap, Embeddings, dict[str, bytes]]


@dataclass(frozen=True)
class CaptionModels:
    """The models of this stage. The large ones are made on demand, so they need not share the memory."""

    crop_embedder: Callable[[], CropEmbedder]
    classifier: NounClassifier
    captioner: Callable[[], Captioner]
    noun_embedder: Callable[[], TextEmbedder]  # in the crops' space
    text_embedder: Callable[[], TextEmbedder]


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
    provisional: Callable[[Result], None] | None = None,
) -> Result:
    """Runs the captioning stage, which builds the scene map of OpenVoxel (https://arxiv.org/abs/2601.09575).

    Args:
        groups: the objects and parts on the rasterizer's voxels.
        observations: each id's best views and masks, which ``photos`` turns into crops.
        metres_per_unit: the scene's scale, if it is known.
        checkpoints: keeps a chat model's replies, so that an interrupted run goes on.
        earlier: gives the captions of the ids that have no observations, and the floor's frame.
        provisional: is handed a first result as soon as the whole objects have their names, before the
            parts are looked at and the describer is asked. It does not go with ``earlier``.
    """
    best = {
        id_: observations[id_][
            : min(settings.views, PART_VIEWS) if id_ in groups.parent_of else settings.views
        ]
        for id_ in groups.ids
        if id_ in observations
    }
    colours, thumbnails = _colours_and_thumbnails(best, photos, progress)
    assembler = _Assembler(
        rasterizer.model,
        groups,
        observations,
        best,
        thumbnails,
        photos,
        models,
        settings,
        metres_per_unit,
        earlier,
    )

    def looked_at(ids: Iterable[int], task: str) -> dict[int, np.ndarray]:
        if not (own := {id_: best[id_] for id_ in ids if id_ in best}):
            return {}
        return dict(zip(own, models.crop_embedder().mean_embeddings([*own.values()], task), strict=True))

    def with_colours(names: Mapping[int, Caption]) -> dict[int, Caption]:
        return {
            id_: replace(names[id_], appearance=colour, description=f"{colour} {names[id_].category}")
            for id_, colour in colours.items()
        }

    seen = looked_at(groups.wholes, "Looking at objects")
    if provisional:
        # No phrase is like an embedding of zeros.
        image = np.pad([*seen.values()], ((0, len(groups.parent_of)), (0, 0)))
        names = name_groups(groups, image, models.classifier) | dict.fromkeys(groups.parent_of, UNSEEN_PART)
        provisional(assembler.result(with_colours(names), image))
    image = _image_embeddings(groups, seen | looked_at(groups.parent_of, "Looking at parts"), earlier)
    captions = with_colours(name_groups(groups, image, models.classifier))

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
    return assembler.result(captions, image)


@dataclass
class _Assembler:
    """Joins captions with the groups' geometry, which is measured again only if the structure is another."""

    model: VoxelModel
    groups: Groups
    observations: Observations
    best: Observations  # those that were embedded
    thumbnails: Mapping[int, bytes]
    photos: Photos
    models: CaptionModels
    settings: CaptionSettings
    metres_per_unit: float | None
    earlier: EarlierCaptions | None
    _last: tuple[dict[int, str], SceneMap] | None = field(default=None, init=False)

    def result(self, captions: Mapping[int, Caption], image: np.ndarray) -> Result:
        """``captions`` are those of the observed ids, and ``image`` has a row for every id."""
        by_questions, settings = self.settings.method == "questions", self.settings
        # Without the graph's placement, which would make a thing answer to the name of its support.
        texts = [text for own in captions.values() for text in (own.description, own.category, str(own))]
        vectors = np.split(self.models.text_embedder().embed_texts(texts), len(captions)) if captions else []
        known = _kept(self.earlier, canonical=by_questions or settings.canonical) if self.earlier else {}
        for (id_, own), text in zip(captions.items(), vectors, strict=True):
            known[id_] = _Captioned(own, [seen.view for seen in self.best[id_]], self.thumbnails[id_], text)
        known = {id_: known[id_] for id_ in self.groups.ids}
        add_placement = by_questions or (settings.canonical and settings.placement == "graph")
        return (
            self._scene_map(known, add_placement),
            Embeddings(image, np.stack([own.text for own in known.values()])),
            {thumbnail_name(id_): own.thumbnail for id_, own in known.items()},
        )

    def _scene_map(self, known: Mapping[int, _Captioned], add_placement: bool) -> SceneMap:
        groups, captions = self.groups, {id_: own.caption for id_, own in known.items()}
        structure = _structure(groups, captions, self.models.classifier)
        if self._last and self._last[0] == structure:
            return with_words(self._last[1], captions, add_placement=add_placement)
        kinds: dict[int, Kind] = {
            id_: "part" if id_ in groups.parent_of else "structure" if id_ in structure else "thing"
            for id_ in groups.ids
        }
        views = {id_: own.views for id_, own in known.items()}
        builder = self._builder(structure)
        self._last = (
            structure,
            builder.scene_map(captions, kinds, views, groups.partial, add_placement=add_placement),
        )
        return self._last[1]

    def _builder(self, structure: Mapping[int, str]) -> SceneMapBuilder:
        """A builder that has the floor and the rooms."""
        earlier, up = self.earlier and self.earlier.scene_map, self.photos.up
        if earlier and earlier.floor_from_world:
            floor: np.ndarray | None = np.array(earlier.floor_from_world)
        else:
            floors = [id_ for id_, name in structure.items() if name in UNDERFOOT]
            floor = floor_from_world(self.model, self.groups.voxels_of(floors[:1]), up, self.metres_per_unit)
        logger.info("The map has %s floor.", "no" if floor is None else "a")
        builder = SceneMapBuilder(self.model, self.groups, up, floor, earlier.rooms if earlier else ())
        seen_from = sorted({seen.view for own in self.observations.values() for seen in own})
        builder.find_rooms(
            [id_ for id_, name in structure.items() if name == "wall"],
            np.array([self.photos.camera(name).position for name in seen_from]).reshape(-1, 3),
            self.metres_per_unit,
        )
        return builder


def _image_embeddings(
    groups: Groups, vectors: dict[int, np.ndarray], earlier: EarlierCaptions | None
) -> np.ndarray:
    """[O, D] of each id: from its crops' ``vectors``, as it was, or a weighted mean of both."""
    if earlier:
        before = dict(zip(earlier.scene_map.by_id, earlier.embeddings.image, strict=True))
        means = {id_: vectors[id_] + weight * before[id_] for id_, weight in earlier.weights.items()}
        vectors = before | vectors | {id_: mean / np.linalg.norm(mean) for id_, mean in means.items()}
    return np.stack([vectors[id_] for id_ in groups.ids])


def _colours_and_thumbnails(
    best: Observations, photos: Photos, progress: Progress
) -> tuple[dict[int, str], dict[int, bytes]]:
    colours, thumbnails = {}, {}
    for batch in progress.batches("Cutting out thumbnails", [*best], CUT_AT_ONCE):
        for id_, crop in zip(batch, photos.crops([best[id_][0] for id_ in batch]), strict=True):
            colours[id_], thumbnails[id_] = colour_name(crop), thumbnail_of(crop.picture, "JPEG")
    return colours, thumbnails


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
