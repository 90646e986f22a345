"""Adds a later capture to a scene, and publishes the result whole or not at all."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import get_args

import numpy as np
import torch

from openvoxel.captioning.method import CaptionMethod
from openvoxel.captioning.stage import EarlierCaptions, caption
from openvoxel.capture.frames import Frame, with_cameras
from openvoxel.capture.surfaces import is_surface
from openvoxel.edits.corrections import read_corrections
from openvoxel.edits.state import SceneState
from openvoxel.edits.update_remapping import remap_after_update
from openvoxel.errors import CaptureError, SceneError, SetupError
from openvoxel.grouping.stage import masks_on_voxels
from openvoxel.messages import Message
from openvoxel.models.loading import Loader, describe_machine
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline import fingerprints
from openvoxel.pipeline.captures import PosedCapture
from openvoxel.pipeline.corrections import RunCorrections
from openvoxel.pipeline.inputs import open_capture
from openvoxel.pipeline.request import Request
from openvoxel.pipeline.stage_models import StageModels
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.incremental import Extension, extend
from openvoxel.reconstruct.scan_registration import register
from openvoxel.scenemap.changes import Changes, World
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.observations import Observations
from openvoxel.segmentation.masks import Masks
from openvoxel.settings import Settings
from openvoxel.splats import is_splat
from openvoxel.store import frame_records, results
from openvoxel.store.folder import Effort, SceneFolder, SceneWriter, fingerprint, stage_folder_name, writing
from openvoxel.store.manifest import Update
from openvoxel.store.scene_map import read_scene_map
from openvoxel.store.snapshot import Snapshot
from openvoxel.store.stages import STAGES, Stage
from openvoxel.store.stored import Stored
from openvoxel.updating.options import UpdateOptions
from openvoxel.updating.placement import shares_world, transformed
from openvoxel.updating.stage import Detections, EarlierScene, GroupUpdater, UpdatedGroups, detect
from openvoxel.voxels.model import VoxelModel

READING_SETTINGS = ("capture.", "build.depth_unit", "build.refine_poses")
# These name things of the first capture, which a later one does not have.
FIRST_CAPTURE_ONLY = {"capture.holdout": 0, "capture.test_views": (), "capture.layout": None}


def update(
    request: Request, world: World, device: torch.device, progress: Progress, models: ModelRegistry
) -> Changes:
    """Fuses the frames of the request's capture into its scene, and groups and captions what is new.

    Frames that the scene has already are skipped. The masks, embeddings and replies of an update that is
    cut off are kept for the next.
    """
    if world not in get_args(World):
        raise SetupError(f"there is no world {world!r}.", f"Name one of {', '.join(get_args(World))}.")
    if fixed := [name for name in request.changes if not name.startswith(READING_SETTINGS)]:
        raise SetupError(
            f"an update keeps the scene's own {fixed[0]}.", "Change only how its capture is read."
        )
    with writing(request.scene) as folder:
        _check_scene(folder)
        settings = folder.manifest.settings.changed({**FIRST_CAPTURE_ONLY, **request.changes})
        capture = _posed_capture(request, settings, device, progress)
        known = {*results.load_frame_digests(folder)}
        if not any(is_new := [digest not in known for digest in capture.frame_digests]):
            progress.note(f"The scene has every frame of {capture.path} already.")
            return Changes()
        stored = Stored(Snapshot(request.scene), device)
        before = SceneState(stored, read_corrections(stored.folder))
        method = CaptionMethod(folder.manifest.settings, request.servers)
        if folder.has("caption") and method.concerns_servers:
            method.check(progress)
        changes = _Updater(folder, before, capture, is_new, method, models, time.monotonic()).run(world)
        folder.sweep(*STAGES)
        return changes


def _check_scene(folder: SceneFolder) -> None:
    if folder.manifest.format_version == 1:
        raise SceneError(
            f"{folder.path} was made by an earlier OpenVoxel, which kept too little for an update.",
            Message("Give its capture to {command:run} once; corrections are carried over."),
        )
    folder.record("caption" if folder.has("group") else "build")
    if folder.has("caption") and read_scene_map(folder).provisional:
        raise SceneError(
            f"the captions of {folder.path} are not finished.", Message("Finish them with {command:run}.")
        )


def _posed_capture(
    request: Request, settings: Settings, device: torch.device, progress: Progress
) -> PosedCapture:
    assert request.capture
    is_model = is_splat(request.capture) or is_surface(request.capture)
    capture = None if is_model else open_capture(request, None, settings, device, progress)
    if not isinstance(capture, PosedCapture) or not any(frame.has_depth for frame in capture.posed):
        raise CaptureError(
            f"{request.capture} has no posed depth, by which an update sees what has changed.",
            Message("Give an RGB-D or phone scan, or make a new scene with {command:run}."),
        )
    return capture


@dataclass(frozen=True)
class _Updater:
    folder: SceneWriter
    before: SceneState
    capture: PosedCapture
    is_new: list[bool]  # for each of the capture's frames
    method: CaptionMethod
    models: ModelRegistry
    start: float

    def run(self, world: World) -> Changes:
        folder, capture, progress = self.folder, self.capture, self.capture.progress
        frames, scene_from_capture = self._placed(self._named([*compress(capture.posed, self.is_new)]), world)
        before = self.before
        extension = extend(before.model, frames, capture.settings, capture.device, progress, before.cameras)
        frames = with_cameras(frames, extension.cameras)
        record = Update(
            capture=capture.path,
            photos=capture.distant_photos,
            poses=capture.kept_folder,
            frames=len(frames),
            scene_from_capture=None if scene_from_capture is None else scene_from_capture.tolist(),
        )
        changes = Changes(frames=len(frames), scene_from_capture=record.scene_from_capture)
        corrections = RunCorrections(folder, Loader(capture.device, progress), may_drop=True)
        if folder.manifest.source:
            progress.note(
                "The scene's splat or mesh lacks these frames, so exports now come from its voxels."
            )
        if not folder.has("group"):
            self._add_build(extension.model, frames, record)
            folder.publish(corrections.files())
            return changes

        photos = [frame for frame in frames if frame.has_colour and not frame.held_out]
        models = self._stage_models(photos)
        updated, detections = self._groups(extension, photos, models)
        changes.keyframes = len(detections.keyframes)
        self._add_build(updated.model, frames, record)
        self._add_groups(updated, detections)
        self._add_captions(updated, models)
        stored = Stored(folder, capture.device)
        remapped = remap_after_update(self.before, stored, updated.earlier_rows, updated.motions)
        corrections.use(remapped)
        folder.publish(corrections.files())
        after = SceneState(stored, read_corrections(folder))
        moved = [*updated.motions, *remapped.moved]
        grown = updated.earlier_weights.keys() - moved
        scene_map = after.saved_map or after.scene_map
        return changes.between(
            self.before.scene_map, scene_map, moved, grown, updated.separated, updated.taken_along
        )

    def _named(self, frames: Sequence[Frame]) -> list[Frame]:
        """Each under its own name, unless the scene has views of such names."""
        taken = {frame.name for frame in self.before.frames}
        prefix = f"update-{len(self.folder.manifest.updates) + 1}/"
        clash = any(frame.name in taken for frame in frames)
        return [replace(frame, name=prefix * clash + frame.name) for frame in frames]

    def _placed(self, frames: list[Frame], world: World) -> tuple[list[Frame], np.ndarray | None]:
        """The frames in the scene's world, and the transform to it if theirs is another."""
        rasterizer, progress = self.before.stored.rasterizer, self.capture.progress
        seen = [frame for frame in frames if not frame.held_out]
        if world == "same" or (world == "auto" and shares_world(rasterizer, self.before.cameras, seen)):
            return frames, None
        ours, theirs = self.before.metres_per_unit, self.capture.metres_per_unit
        scaling = np.diag([*[theirs / ours if ours and theirs else 1] * 3, 1.0])
        try:
            scene_from_capture = register(rasterizer, transformed(seen, scaling), progress) @ scaling
        except CaptureError as error:
            hint = "{remedy} If its poses are in the scene's world, pass {option:world=same}."
            raise CaptureError(error.cause, Message(hint, remedy=error.remedy)) from error
        progress.note("The capture lies in a world of its own, and has been registered to the scene.")
        return transformed(frames, scene_from_capture), scene_from_capture

    def _stage_models(self, photos: Sequence[Frame]) -> StageModels:
        settings = self.method.settings.changed({"caption.up": tuple(self.before.up)})
        rasterizer, progress = self.before.stored.rasterizer, self.capture.progress
        return StageModels(
            self.folder, rasterizer, photos, settings, vocabulary_of(settings), self.models, progress
        )

    def _groups(
        self, extension: Extension, photos: Sequence[Frame], models: StageModels
    ) -> tuple[UpdatedGroups, Detections]:
        """The groups with what the photos newly show, and the objects in the photos themselves."""
        before, options = self.before, UpdateOptions()
        earlier = EarlierScene(
            before.stored.rasterizer,
            before.cameras,
            [
                (own, self._earlier_masks[own.name])
                for own in before.frames
                if own.name in self._earlier_masks
            ],
            self._earlier_groups[0],
            before.stored.embeddings[0].image,
            before.last_id,
            {id_ for own in before.corrections if own.kind != "scale" for id_ in own.ids},
        )
        grouper = models.grouper(self.folder.checkpoints("group", self._digest))
        limit = self.method.settings.group.max_views
        detections = detect(earlier, extension, photos, grouper, limit, self.capture.progress, options)
        own = models.for_captions(self.method)
        updater = GroupUpdater(earlier, extension, detections, own.crop_embedder(), own.classifier, options)
        return updater.updated(), detections

    def _add_build(self, model: VoxelModel, frames: Sequence[Frame], record: Update) -> None:
        folder, updates = self.folder, [*self.folder.manifest.updates, record]
        root = results.photo_root(record, folder)
        views = frame_records.extended(folder.read("build", results.VIEWS), frames, root, len(updates))
        digests = [*results.load_frame_digests(folder), *compress(self.capture.frame_digests, self.is_new)]
        self._add("build", self._digest, results.build_files(model, views, digests))
        folder.update(updates=updates, source=None, svraster=None)

    def _add_groups(self, updated: UpdatedGroups, detections: Detections) -> None:
        if not updated.groups.count:
            raise CaptureError(
                "these frames would leave no object in the scene.", "Check that they show the same place."
            )
        observations = {**self._earlier_groups[1], **updated.observations}
        observations = {id_: observations[id_] for id_ in updated.groups.ids}
        masks = self._earlier_masks | masks_on_voxels([*detections.earlier_keyframes, *detections.keyframes])
        files = results.group_files(updated.groups, observations, masks)
        self._add("group", self._fingerprint("group"), files)

    def _add_captions(self, updated: UpdatedGroups, models: StageModels) -> None:
        stored, settings, wanted = self.before.stored, self.method.settings, self._fingerprint("caption")
        earlier = EarlierCaptions(
            stored.scene_map, stored.embeddings[0], stored.thumbnail, updated.earlier_weights
        )
        scene_map, embeddings, thumbnails = caption(
            Rasterizer(updated.model),
            updated.groups,
            updated.observations,
            models.photos,
            models.for_captions(self.method),
            settings.caption,
            self.before.metres_per_unit,
            self.capture.progress,
            self.folder.checkpoints("caption", wanted),
            earlier,
        )
        scene_map.captioned_by = stored.scene_map.captioned_by
        name = stage_folder_name("caption", wanted)
        self._add(
            "caption", wanted, results.caption_files(scene_map, embeddings, thumbnails, settings.models, name)
        )

    def _add(self, stage: Stage, wanted: str, files: dict[str, bytes]) -> None:
        """Writes a result that no manifest names yet."""
        seconds, machine = round(time.monotonic() - self.start, 1), describe_machine(self.capture.device)
        self.folder.add(stage, wanted, files, Effort(seconds=seconds, resumed=True, machine=machine))

    def _fingerprint(self, stage: Stage) -> str:
        digest = self.folder.manifest.capture_digest or ""
        return fingerprints.of_later_stage(stage, self.folder, digest, self.method)

    @cached_property
    def _digest(self) -> str:
        """The fingerprint of the earlier voxels and of this capture."""
        return fingerprint(self.before.stored.folder.record("build").files, self.capture.digest)

    @cached_property
    def _earlier_masks(self) -> dict[str, Masks]:
        return results.load_masks(self.before.stored.folder, {own.name for own in self.before.frames})

    @cached_property
    def _earlier_groups(self) -> tuple[Groups, Observations]:
        return results.load_for_captions(self.before.stored.folder, {own.name for own in self.before.frames})
