"""Runs the stages whose results are missing or out of date, and stores what they return."""

from __future__ import annotations

import hashlib
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

from openvoxel.captioning.method import CaptionMethod
from openvoxel.captioning.stage import Result, caption
from openvoxel.capture.frames import Frame, with_cameras
from openvoxel.errors import SceneError, SetupError
from openvoxel.grouping.stage import group
from openvoxel.messages import Message
from openvoxel.models.loading import Loader, choose_device, describe_machine
from openvoxel.models.registry import ModelRegistry
from openvoxel.models.workers import THIS_PROCESS, Workers
from openvoxel.pipeline import fingerprints
from openvoxel.pipeline.captures import Capture
from openvoxel.pipeline.corrections import RunCorrections
from openvoxel.pipeline.fingerprints import naming
from openvoxel.pipeline.inputs import open_capture, svraster_model
from openvoxel.pipeline.replacing import check_capture, check_depth_only, is_made_from, is_same_world
from openvoxel.pipeline.request import Request
from openvoxel.pipeline.stage_models import StageModels
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.photometric_check import check_photometric, drawing
from openvoxel.scenemap.vocabulary import Vocabulary
from openvoxel.settings import DEFAULT_PROFILE, Settings, load_profile, without_home
from openvoxel.store import frame_records, results
from openvoxel.store.folder import (
    CACHES,
    Effort,
    SceneFolder,
    SceneWriter,
    fingerprint,
    stage_folder_name,
    writing,
)
from openvoxel.store.manifest import ImportedModel, Manifest, is_a_scale
from openvoxel.store.migrations import for_a_new_run
from openvoxel.store.scene_map import read_scene_map
from openvoxel.store.stages import STAGES, Stage
from openvoxel.store.trust import unvouched_models
from openvoxel.voxels import svraster
from openvoxel.voxels.model import VoxelModel

logger = logging.getLogger(__name__)

ANSWERS_NOW = "The scene answers queries from now on, by the objects' names. Their captions and parts follow."


def run(
    request: Request, progress: Progress, models: ModelRegistry | None = None, workers: Workers = THIS_PROCESS
) -> None:
    """Brings the request's stages up to date, and publishes the scene once they have all finished.

    A stage is run again only if its inputs, its settings or its revision have changed, and goes on from
    its checkpoints. Everything that can be checked is checked before the folder is touched.

    Args:
        request: the scene, the capture and what to do.
        progress: hears how the work goes.
        models: takes the place of the models that the settings name.
        workers: run the segmenter, the image embedder and the captioner.
    """
    loader = Loader(choose_device(request.device), progress)
    if request.metres_per_unit is not None and not is_a_scale(request.metres_per_unit):
        raise SetupError(
            Message(
                "{option:metres_per_unit} {metres_per_unit:g} is no scale.",
                metres_per_unit=request.metres_per_unit,
            ),
            "Give a length above 0.",
        )
    is_new = request.capture is not None and not SceneFolder.exists(request.scene)
    recorded = None if is_new else _last_run(SceneFolder(request.scene), request.capture)
    base = (
        recorded.settings
        if recorded and not request.profile
        else load_profile(request.profile or DEFAULT_PROFILE)
    )
    if recorded and recorded.format_version == 1 and not request.profile:
        base = for_a_new_run(base)
    settings = base.changed(request.changes)
    vocabulary = vocabulary_of(settings)
    stages = request.stages
    if stages[0] == "caption" and recorded and "group" in recorded.stages:
        regroups = settings.group.method == "consensus" and naming(settings) != naming(recorded.settings)
        stages = ("group", *stages) if regroups else stages
    if recorded and not request.profile:
        unvouched = unvouched_models(SceneFolder(request.scene), request.changes.values())
        loader = replace(loader, scene=request.scene, unvouched=unvouched)
    check_depth_only(request, settings, recorded)
    capture = open_capture(request, recorded, settings, loader.device, progress)
    imported = svraster_model(request, recorded, capture)
    logger.info("%s holds %s; its digest is %.16s", capture.path, capture.counts, capture.digest)

    with writing(request.scene, capture.path) as folder:
        if "build" in stages and not request.force:
            check_capture(folder, capture, settings)
        manifests = [*filter(None, (folder.published, folder.read_draft()))]
        for kind in () if any(is_made_from(manifest, capture) for manifest in manifests) else CACHES:
            folder.discard(kind)
        method = CaptionMethod(settings, request.servers)
        corrections = RunCorrections(folder, loader, may_drop=request.drop_corrections)
        registry = models or ModelRegistry(loader)
        runner = _Runner(
            folder, capture, imported, settings, vocabulary, method, loader, registry, corrections, workers
        )
        runner.go_on_from_the_best(manifests)
        folder.update(given_scale=request.metres_per_unit or runner.earlier_scale())
        for stage in STAGES[: STAGES.index(stages[0])]:
            runner.require(stage)
        if (
            "caption" in request.stages
            and method.concerns_servers
            and not all(map(runner.is_current, STAGES))
        ):
            method.check(progress)
        try:
            for stage in stages:
                runner.bring_up_to_date(stage)
        finally:
            registry.release()
        runner.store()
        if not folder.is_complete:
            last = STAGES[len(folder.published.stages) - 1]
            aside = "The new result is kept aside. The scene answers as before, until after {command:{last}}."
            progress.note(Message(aside, last=last))


def _last_run(folder: SceneFolder, capture: Path | None) -> Manifest:
    """The draft, unless the user goes back to the capture of the scene itself."""
    draft = folder.read_draft() or folder.manifest
    goes_back = capture and capture.resolve() == folder.manifest.capture != draft.capture
    return folder.manifest if goes_back else draft


@dataclass(frozen=True)
class _Runner:
    folder: SceneWriter
    capture: Capture
    imported: ImportedModel | None
    settings: Settings
    vocabulary: Vocabulary
    caption_method: CaptionMethod
    loader: Loader
    models: ModelRegistry
    corrections: RunCorrections
    workers: Workers

    def go_on_from_the_best(self, manifests: list[Manifest]) -> None:
        """Takes the manifest with the most stages that are up to date, so that old settings cost no work."""

        def stages_kept(manifest: Manifest) -> int:
            self.folder.manifest = manifest
            return len([*takewhile(self.is_current, STAGES)])

        if len(manifests) > 1:
            self.folder.manifest = max(manifests, key=stages_kept)

    def earlier_scale(self) -> float | None:
        """The scale that the user gave, unless the world is another one now."""
        before = self.folder.manifest
        same_inputs = (before.capture_digest, before.poses) == (
            self.capture.digest,
            self.capture.kept_folder,
        )
        if before.given_scale is None or same_inputs:
            return before.given_scale
        with suppress(SceneError):
            if is_same_world(results.load_frames(self.folder), self._frames):
                return before.given_scale
        self.loader.progress.note(
            Message("The capture's world has changed, so give {option:metres_per_unit} again.")
        )
        return None

    def require(self, stage: Stage) -> None:
        if stage not in self.folder.published.stages:
            self.folder.record(stage)
        if not self.is_current(stage):
            raise SceneError(
                f"the result of `{stage}` in {self.folder.path} is damaged, or older than a change to the "
                "capture or the settings.",
                Message("Run {command:{stage}} first.", stage=stage),
            )

    def is_current(self, stage: Stage) -> bool:
        if not self.folder.has(stage):
            return False
        # Describe Anything's captions are not given up for lesser ones because its server is off.
        acceptable = {
            self._fingerprint(stage),
            self._fingerprint(stage, self.caption_method.with_all_servers()),
        }
        return any(self.folder.is_current(stage, wanted) for wanted in acceptable)

    def bring_up_to_date(self, stage: Stage) -> None:
        if self.is_current(stage):
            self.loader.progress.note(f"`{stage}` is up to date.")
            return
        wanted, start = self._fingerprint(stage), time.monotonic()
        logger.info("running %s, whose inputs have the fingerprint %s", stage, wanted)
        resumed = self.folder.checkpoints(stage, wanted).exist() or self.folder.has_cache(stage)
        files = {"build": self._build, "group": self._group, "caption": self._caption}[stage](wanted)
        effort = self._effort(start, resumed)
        logger.info("%s took %.1f s and wrote %d files", stage, effort.seconds, len(files))
        self.folder.update(**self._provenance, dropped_corrections=self.corrections.dropped)
        self.folder.commit(stage, wanted, files, effort)
        self.store()

    def _effort(self, start: float, resumed: bool) -> Effort:
        seconds = round(time.monotonic() - start, 1)
        return Effort(seconds=seconds, resumed=resumed, machine=describe_machine(self.loader.device))

    def store(self) -> None:
        """The results replace the scene once they have come as far as it had, with its corrections."""
        self.folder.update(**self._provenance)
        if self.folder.is_complete:
            self.folder.publish(self.corrections.files())
        else:
            self.folder.save_draft()

    @cached_property
    def _provenance(self) -> dict[str, object]:
        """The manifest's fields on what the results were made from."""
        return {
            "settings": self.settings,
            "capture": self.capture.path,
            "capture_digest": self.capture.digest,
            "capture_counts": self.capture.counts,
            "photos": self.capture.distant_photos,
            "poses": self.capture.kept_folder,
            "svraster": self.imported,
            "source": self.capture.source,
            "updates": self.capture.updates,
            "metres_per_unit": self.capture.metres_per_unit,
        }

    @cached_property
    def _frames(self) -> list[Frame]:
        return self.capture.frames(self.folder)

    @property
    def _training_frames(self) -> list[Frame]:
        return [frame for frame in self._frames if frame.has_colour and not frame.held_out]

    @property
    def _built_frames(self) -> list[Frame]:
        """The frames that models see, with their poses as the build refined them."""
        cameras = {frame.name: frame.camera for frame in results.load_frames(self.folder)}
        return with_cameras(self._training_frames, cameras)

    @cached_property
    def _frames_json(self) -> bytes:
        return self._as_json(self._frames)

    def _as_json(self, frames: list[Frame]) -> bytes:
        root = frame_records.photo_root(self.capture.path, self.folder.path, self.capture.kept_folder)
        return frame_records.to_json(frames, self.capture.distant_photos or root)

    def _fingerprint(self, stage: Stage, method: CaptionMethod | None = None) -> str:
        capture = self.capture
        if stage != "build":
            return fingerprints.of_later_stage(
                stage, self.folder, capture.digest, method or self.caption_method
            )
        if capture.updates:
            return self.folder.record("build").fingerprint
        digests = [capture.digest, hashlib.sha256(self._frames_json).hexdigest()]
        digests += [capture.source.digest] if capture.source else []
        return fingerprints.of_build(self.settings, self.imported, digests)

    def _build(self, wanted: str) -> dict[str, bytes]:
        digests = self.capture.frame_digests
        if self.imported:
            return results.build_files(self._import(self.imported.path), self._frames_json, digests)
        built = self.capture.build(self._frames, self.folder.checkpoints("build", wanted))
        return results.build_files(
            built.model, self._as_json(with_cameras(self._frames, built.cameras)), digests
        )

    def _import(self, path: Path) -> VoxelModel:
        model = svraster.read_model(path)
        if self.settings.build.check_agreement:
            check_photometric(drawing(Rasterizer(model.to(self.loader.device))), self._training_frames, path)
        self.loader.progress.note(f"Imported {len(model):,} voxels.")
        return model

    def _group(self, wanted: str) -> dict[str, bytes]:
        rasterizer, progress = self._rasterizer(), self.loader.progress
        grouper = self._stage_models(rasterizer).grouper(self.folder.checkpoints("group", wanted))
        groups, observations, masks = group(grouper, rasterizer, self._built_frames, progress)
        self.corrections.remap(rasterizer.model, groups)
        return results.group_files(groups, observations, masks)

    def _caption(self, wanted: str) -> dict[str, bytes]:
        rasterizer = self._rasterizer()
        models = self._stage_models(rasterizer)
        first = fingerprint(wanted, "provisional")
        result = caption(
            rasterizer,
            *results.load_for_captions(self.folder, {frame.name for frame in self._training_frames}),
            models.photos,
            models.for_captions(self.caption_method),
            self.settings.caption,
            self.capture.metres_per_unit,
            self.loader.progress,
            self.folder.checkpoints("caption", wanted),
            provisional=partial(self._publish_provisional, first, time.monotonic())
            if self._needs_provisional(first)
            else None,
        )
        return self._caption_files(wanted, result, captioned_by=without_home(self.caption_method.model_names))

    def _needs_provisional(self, name: str) -> bool:
        """Not where the scene answers from finished captions, or from this very map."""
        published = SceneFolder(self.folder.path)
        with suppress(SceneError):
            return read_scene_map(published).provisional and not published.is_current("caption", name)
        return True

    def _publish_provisional(self, name: str, start: float, result: Result) -> None:
        """It has a fingerprint of its own, so it is never up to date, and the stage's checkpoints stay."""
        files = self._caption_files(name, result, provisional=True)
        self.folder.add("caption", name, files, self._effort(start, resumed=True))
        self.store()
        self.loader.progress.note(ANSWERS_NOW)

    def _caption_files(self, name: str, result: Result, **fields: object) -> dict[str, bytes]:
        scene_map, folder = result[0].model_copy(update=fields), stage_folder_name("caption", name)
        return results.caption_files(scene_map, *result[1:], self.settings.models, folder)

    def _stage_models(self, rasterizer: Rasterizer) -> StageModels:
        frames, progress = self._built_frames, self.loader.progress
        return StageModels(
            self.folder,
            rasterizer,
            frames,
            self.settings,
            self.vocabulary,
            self.models,
            progress,
            self.workers,
        )

    def _rasterizer(self) -> Rasterizer:
        return Rasterizer(results.load_model(self.folder, self.loader.device))
