"""Corrections by pointing: from clicks on a photo to a mask, its voxels, and what those look like."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from openvoxel.captioning.colours import colour_name
from openvoxel.captioning.naming import name_groups
from openvoxel.captioning.stage import thumbnail_of
from openvoxel.capture.frames import Frame
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.edits.corrections import Correction, Look
from openvoxel.edits.editor import Editor
from openvoxel.edits.lifting import LiftedMask, LiftingOptions, MaskLifter
from openvoxel.edits.pieces import along_groups
from openvoxel.edits.state import SceneState
from openvoxel.errors import QueryError
from openvoxel.models.protocols import SegmentedPhoto, Segmenter
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.progress import Progress
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.observations import Observation
from openvoxel.segmentation.crops import CropEmbedder, Photos
from openvoxel.segmentation.masking import masked_photo
from openvoxel.settings import Settings
from openvoxel.text import checked_name

Pixels = Sequence[Sequence[float]] | np.ndarray  # each x and y, from the photo's top left corner

MAX_CLICKS = 32
MASK_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Clicks:
    """Places in a frame's photo that lie on a thing, and places that do not."""

    frame: Frame
    on: np.ndarray  # [P, 2] whole pixels
    off: np.ndarray

    @classmethod
    def checked(cls, frame: Frame, on: Pixels, off: Pixels) -> Clicks:
        """The clicks on a frame at the size of its masks. Raises QueryError unless they can be used."""
        if frame.held_out:
            raise QueryError(f"{frame.name} is held out, so no model may see it.", "Point at another photo.")
        try:
            places = np.array([(x, y) for x, y in (*on, *off)], float).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError) as error:
            raise QueryError("a click is not two numbers.", "Give a list of (x, y), in pixels.") from error
        if not len(on) or len(places) > MAX_CLICKS:
            raise QueryError(
                f"there are {len(on)} clicks on the thing, and {len(off)} off it.",
                f"Give one or more on it, and at most {MAX_CLICKS} in all.",
            )
        camera, small = frame.camera, frame.limited_to(MASK_SIZE)
        for x, y in places[~camera.contains(places)]:
            raise QueryError(
                f"the click at {x:g}, {y:g} lies outside {frame.name}.",
                f"That has {camera.width} x {camera.height} pixels, counted from its top left corner.",
            )
        size = np.array([small.camera.width, small.camera.height])
        pixels = (places * size / (camera.width, camera.height)).astype(int).clip(max=size - 1)
        return cls(small, pixels[: len(on)], pixels[len(on) :])

    def misses(self, mask: np.ndarray) -> int:
        """How many of the clicks a mask contradicts."""
        return int((~mask[tuple(self.on.T[::-1])]).sum() + mask[tuple(self.off.T[::-1])].sum())


class Pointer:
    """Makes corrections from clicks. It keeps the last photo encoded, so that further clicks are quick."""

    def __init__(self, settings: Settings, models: ModelRegistry, progress: Progress) -> None:
        self._settings, self._models, self._progress = settings, models, progress
        self._segmenter: Segmenter | None = None
        self._encoded: dict[str, SegmentedPhoto] = {}

    def mask(self, frame: Frame, on: Pixels, off: Pixels) -> np.ndarray:
        """[H, W] bool what the clicks outline, on the frame's own pixels."""
        mask = self._mask(Clicks.checked(frame, on, off)).view(np.uint8) * 255
        return cv2.resize(mask, (frame.camera.width, frame.camera.height)) > 127

    def cut(
        self, editor: Editor, state: SceneState, frame: Frame, on: Pixels, off: Pixels, name: str | None
    ) -> Correction:
        name = None if name is None else checked_name(name)
        lifted = self.lifted(state, frame, on, off)
        return editor.cut(lifted.rows, frame.name, lambda: self._look(state, lifted.observations), name)

    def add_piece(
        self, editor: Editor, state: SceneState, id_: int, frame: Frame, on: Pixels, off: Pixels
    ) -> Correction:
        editor.entry(id_)  # an unknown id is refused before any model runs
        return editor.add_piece(id_, self.lifted(state, frame, on, off).rows, frame.name)

    def lifted(
        self, state: SceneState, frame: Frame, on: Pixels, off: Pixels, options: LiftingOptions | None = None
    ) -> LiftedMask:
        """The voxels of what the clicks outline."""
        clicks, (centers, sizes) = Clicks.checked(frame, on, off), state.stored.world_voxels
        frames = [
            own.limited_to(MASK_SIZE) for own in state.frames if own.photo_is_at_hand and not own.held_out
        ]
        lifter = MaskLifter(
            state.rasterizer, centers, sizes, frames, self._encode, options or LiftingOptions()
        )
        lifted = lifter.lift(clicks.frame, self._mask(clicks))
        if not len(rows := lifted.rows[state.kept[lifted.rows]]):
            raise QueryError(
                f"the scene has no surface for what is outlined in {clicks.frame.name}.",
                "Add clicks, or point at it in another photo.",
            )
        return replace(lifted, rows=along_groups(rows, state.groups, sizes))

    def _mask(self, clicks: Clicks) -> np.ndarray:
        """The first click may mean several nested things. The others choose among those, or reshape one."""
        if clicks.frame.name not in self._encoded:
            self._encoded = {clicks.frame.name: self._encode(clicks.frame)}
        photo = self._encoded[clicks.frame.name]
        best = min(photo.propose(clicks.on[:1])[0], key=lambda own: (clicks.misses(own.mask), -own.score))
        if not clicks.misses(best.mask):
            return best.mask
        return min(photo.refine(clicks.on, clicks.off, None), best.mask, key=clicks.misses)

    def _encode(self, frame: Frame) -> SegmentedPhoto:
        # The registry keeps a segmenter only while it is held.
        self._segmenter = self._models.segmenter(
            self._settings.models.segmenter, self._settings.group.segmenter_size
        )
        return self._segmenter.prepare(masked_photo(frame), (frame.camera.width, frame.camera.height))

    def _look(self, state: SceneState, observations: list[Observation]) -> Look:
        """Names a thing as captioning does, from the vocabulary and its colours."""
        settings, name = self._settings, state.stored.embeddings[1].image_embedder
        photos, shown = Photos(state.frames, state.up), observations[: settings.caption.views]
        embedder = CropEmbedder(
            photos,
            lambda: self._models.image_embedder(name),
            MemoryCheckpoints(),
            state.device,
            self._progress,
        )
        embeddings = embedder.mean_embeddings([shown], "Looking at the new object")
        nouns = self._models.noun_embedder(name, int8=settings.caption.int8)
        alone = Groups(np.ones(1, np.int32))
        [caption] = name_groups(alone, embeddings, NounClassifier.of(vocabulary_of(settings), nouns)).values()
        [crop] = photos.crops(shown[:1])
        return Look(
            category=caption.category,
            confidence=round(caption.confidence, 3),
            colour=colour_name(crop),
            views=[seen.view for seen in shown],
            partial=all(_is_cut_off(seen.mask()) for seen in observations),
            thumbnail=thumbnail_of(crop.picture, "JPEG"),
            mask=thumbnail_of(crop.mask, "PNG"),
            embedder=name,
            embedding=embeddings[0].tolist(),
        )


def _is_cut_off(mask: np.ndarray) -> bool:
    return bool(mask[[0, -1]].any() or mask[:, [0, -1]].any())
