"""Runs the stages whose results are missing or out of date, and stores what they return."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openvoxel.captioning.stage import CaptionModels, caption
from openvoxel.captioning.wording import prompts_text
from openvoxel.capture.images import file_digest
from openvoxel.capture.nerfstudio import read_capture
from openvoxel.capture.views import View
from openvoxel.errors import CaptureError, SceneError
from openvoxel.grouping.stage import group
from openvoxel.models.library import ModelLibrary
from openvoxel.models.loading import Loader, choose_device
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.scene import results
from openvoxel.scene.folder import (
    STAGES,
    SceneFolder,
    SceneWriter,
    Stage,
    fingerprint,
    stage_folder_name,
    writing,
)
from openvoxel.settings import DEFAULT_PROFILE, Settings, load_profile
from openvoxel.stages import Progress

# Raise a stage's number when a change to its code should make `run` redo it.
REVISIONS: dict[Stage, int] = {"build": 1, "group": 1, "caption": 1}


@dataclass(frozen=True)
class Request:
    scene: Path
    stages: Sequence[Stage] = STAGES
    capture: Path | None = None  # None = the one that the scene was built from
    profile: str | None = None  # None = the settings that the scene was last run with
    changes: Mapping[str, Any] = field(default_factory=dict)
    device: str = "auto"
    force: bool = False  # replace a scene that was built from another capture


def run(request: Request, progress: Progress, models: ModelLibrary | None = None) -> None:
    """Everything that can be checked is checked before the folder is touched."""
    loader = Loader(choose_device(request.device), progress)
    is_new = request.capture is not None and not SceneFolder.exists(request.scene)
    recorded = None if is_new else SceneFolder(request.scene).manifest
    base = (
        recorded.settings
        if recorded and not request.profile
        else load_profile(request.profile or DEFAULT_PROFILE)
    )
    settings = base.changed(request.changes)
    path = request.capture or _recorded_capture(request.scene)
    capture = _Capture.read(path, settings)

    with writing(request.scene, capture.path) as folder:
        before = folder.manifest
        same_capture = before.capture == str(capture.path) or before.capture_digest == capture.digest
        if before.stages and not same_capture and not request.force:
            raise SceneError(
                f"{request.scene} was made from another capture, {before.capture}. Name a new folder "
                "with -s, or pass --force to replace it."
            )
        runner = _Runner(folder, capture, settings, loader, models or ModelLibrary(loader))
        for stage in STAGES[: STAGES.index(request.stages[0])]:
            runner.require(stage)
        for stage in request.stages:
            runner.bring_up_to_date(stage)
        folder.update(settings=settings, capture=str(capture.path), capture_digest=capture.digest)


def _recorded_capture(scene: Path) -> Path:
    capture = Path(SceneFolder(scene).manifest.capture)
    if not capture.exists():
        raise CaptureError(
            f"the scene's capture is no longer at {capture}. Give its new place to `openvoxel run`; "
            "finished stages are kept."
        )
    return capture


@dataclass(frozen=True)
class _Capture:
    path: Path
    views: list[View]
    digest: str

    @classmethod
    def read(cls, path: Path, settings: Settings) -> _Capture:
        path = path.resolve()
        views = read_capture(path, settings.build.depth_unit)
        digest = hashlib.sha256(results.views_json(views, results.capture_folder(path)))
        for view in views:
            for file in () if view.held_out else (view.photo_path, view.depth_path):
                digest.update(file_digest(file) if file else b"none")
        return cls(path, views, digest.hexdigest())

    @property
    def training_views(self) -> list[View]:
        return [view for view in self.views if not view.held_out]


@dataclass(frozen=True)
class _Runner:
    folder: SceneWriter
    capture: _Capture
    settings: Settings
    loader: Loader
    models: ModelLibrary

    def require(self, stage: Stage) -> None:
        self.folder.record(stage)
        if not self.folder.is_current(stage, self._fingerprint(stage)):
            raise SceneError(
                f"the result of `{stage}` in {self.folder.path} is damaged, or older than a change to the "
                f"capture or the settings. Run `openvoxel {stage}` first, or `openvoxel run` for every stage."
            )

    def bring_up_to_date(self, stage: Stage) -> None:
        wanted = self._fingerprint(stage)
        if self.folder.is_current(stage, wanted):
            self.loader.progress.note(f"`{stage}` is up to date.")
            return
        files = {"build": self._build, "group": self._group, "caption": self._caption}[stage](wanted)
        capture = {"capture": str(self.capture.path), "capture_digest": self.capture.digest}
        self.folder.commit(stage, wanted, files, settings=self.settings, **capture)

    def _fingerprint(self, stage: Stage) -> str:
        models = self.settings.models
        inputs: list[object] = [
            REVISIONS[stage],
            self.capture.digest,
            getattr(self.settings, stage).model_dump(),
        ]
        inputs += [self.folder.record(earlier).files for earlier in STAGES[: STAGES.index(stage)]]
        if stage == "group":
            inputs += [models.segmenter]
        if stage == "caption":
            inputs += [models.describer, models.image_embedder, models.text_embedder, prompts_text()]
        return fingerprint(*inputs)

    def _build(self, _: str) -> dict[str, bytes]:
        settings = self.settings.build
        views = [view.limited_to(settings.working_size) for view in self.capture.training_views]
        model = fuse(views, settings, self.loader.device, self.loader.progress)
        return results.build_files(model, self.capture.views, results.capture_folder(self.capture.path))

    def _group(self, wanted: str) -> dict[str, bytes]:
        groups = group(
            self._rasterizer(),
            self.capture.training_views,
            self.models.segmenter(self.settings.models.segmenter),
            self.settings.group,
            self.loader.progress,
            self.folder.checkpoints("group", wanted),
        )
        return results.group_files(groups)

    def _caption(self, wanted: str) -> dict[str, bytes]:
        names = self.settings.models
        captioned = caption(
            self._rasterizer(),
            results.load_groups(self.folder, masks=True),
            self.capture.training_views,
            CaptionModels(
                self.models.describer(names.describer),
                self.models.image_embedder(names.image_embedder),
                self.models.text_embedder(names.text_embedder),
            ),
            self.settings.caption,
            self.loader.progress,
            self.folder.checkpoints("caption", wanted),
        )
        return results.caption_files(*captioned, names, stage_folder_name("caption", wanted))

    def _rasterizer(self) -> Rasterizer:
        return Rasterizer(results.load_model(self.folder, self.loader.device))
