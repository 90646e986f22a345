"""The scene folder: a manifest that names one finished, checksummed result for each stage."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

import filelock
import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from openvoxel.errors import SceneError, first_fault
from openvoxel.scene.atomic import write_atomically
from openvoxel.scene.checkpoints import FolderCheckpoints
from openvoxel.scene.migrations import migrated_settings
from openvoxel.scene.request import STAGES, Stage
from openvoxel.settings import Settings

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
SCENE_MAP = "scene_map.json"
EFFORT = "effort.json"
CORRECTIONS = "corrections.json"

Document = TypeVar("Document")
# What models made of frames and crops. It outlasts the stages, since it does not depend on their results.
CACHES = {"masks": "group", "embeddings": "group", "replies": "caption"}  # with the stage that fills each
_KINDS = "|".join(("poses", "labels", "features", *CACHES, *STAGES))
_OUR_FOLDERS = re.compile(rf"({_KINDS})-[0-9a-f]{{16}}(\.checkpoints)?")


class StageRecord(BaseModel):
    fingerprint: str = Field(pattern=r"^[0-9a-f]{16}$")  # of the stage's inputs and settings
    files: dict[str, str]  # SHA-256 by name


class Effort(BaseModel):
    """What a stage's result cost. It lies beside the result, which stays the same from run to run."""

    seconds: float  # of the run that finished it
    resumed: bool  # that run found checkpoints or kept results, so the seconds are not the whole work
    machine: str


class ImportedModel(BaseModel):
    path: str
    digest: str


class Manifest(BaseModel):
    format: Literal["openvoxel-scene"]
    format_version: int
    capture: str = Field(pattern=r"^[^\x00]*$")
    capture_digest: str | None = None  # of the poses, photos and depth that `build` used
    poses: str | None = Field(None, pattern=r"^poses-[0-9a-f]{16}$")  # the folder of the poses that we found
    svraster: ImportedModel | None = None
    metres_per_unit: float | None = Field(None, gt=0)  # where the capture says
    settings: Settings = Settings()
    stages: dict[Stage, StageRecord] = {}


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def stage_folder_name(stage: Stage, fingerprint: str) -> str:
    return f"{stage}-{fingerprint}"


class SceneFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = self._read_manifest()

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / MANIFEST).exists()

    def has(self, stage: Stage) -> bool:
        return stage in self.manifest.stages

    def holds_work(self) -> bool:
        """Finished or not."""
        return any(_OUR_FOLDERS.fullmatch(entry.name) for entry in self.path.iterdir())

    def record(self, stage: Stage) -> StageRecord:
        if missing := [earlier for earlier in STAGES[: STAGES.index(stage) + 1] if not self.has(earlier)]:
            if missing[0] != "build" and self.manifest.settings.build.depth_only:
                raise SceneError(
                    f"{self.path} was built from depth alone, so it has no objects. Use `openvoxel label`."
                )
            raise SceneError(
                f"{self.path} has not been through `{missing[0]}` yet. Run `openvoxel {missing[0]}` first, "
                "or `openvoxel run` for every stage."
            )
        return self.manifest.stages[stage]

    def read(self, stage: Stage, name: str) -> bytes:
        record = self.record(stage)
        path = self._folder(stage) / name
        inside = (
            name in record.files and "\0" not in name and path.resolve().is_relative_to(self.path.resolve())
        )
        content = path.read_bytes() if inside and path.is_file() else None
        if content is None or hashlib.sha256(content).hexdigest() != record.files.get(name):
            raise SceneError(f"{path} is missing or damaged. `openvoxel run` on the capture makes it again.")
        return content

    def read_json(self, stage: Stage, name: str, schema: type[Document]) -> Document:
        with self.parsing():
            return TypeAdapter(schema).validate_json(self.read(stage, name))

    def read_arrays(self, stage: Stage, name: str) -> dict[str, np.ndarray]:
        with self.parsing():
            return safetensors.numpy.load(self.read(stage, name))

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Around code that makes values of files whose checksums held."""
        try:
            yield
        except (ValueError, TypeError, KeyError, OverflowError, safetensors.SafetensorError) as error:
            reason = str(error).partition("\n")[0]
            raise SceneError(
                f"{self.path} holds a file that OpenVoxel did not write ({reason}). "
                "Make the scene again in a new folder."
            ) from error

    def effort(self, stage: Stage) -> Effort | None:
        try:
            path = self._folder(stage) / EFFORT
            return Effort.model_validate_json(path.read_bytes()) if path.is_file() else None
        except (OSError, ValidationError):
            return None

    def is_current(self, stage: Stage, fingerprint: str) -> bool:
        """The stage has a whole result from these very inputs."""
        if not self.has(stage) or self.manifest.stages[stage].fingerprint != fingerprint:
            return False
        try:
            for name in self.manifest.stages[stage].files:
                self.read(stage, name)
        except SceneError:
            return False
        return True

    def _folder(self, stage: Stage) -> Path:
        return self.path / stage_folder_name(stage, self.manifest.stages[stage].fingerprint)

    def _read_manifest(self) -> Manifest:
        path = self.path / MANIFEST
        if not path.is_file():
            raise SceneError(
                f"{self.path.resolve()} is not a scene. Name one with -s, or make one with `openvoxel run`."
            )
        foreign = f"{path} is damaged or belongs to another program. Restore it, or use another folder."
        try:
            document = json.loads(path.read_bytes())
            if (
                document["format"] == "openvoxel-scene"
                and (version := document["format_version"]) > FORMAT_VERSION
            ):
                raise SceneError(
                    f"{path} has format version {version}, from a newer OpenVoxel. Upgrade to open it."
                )
            if document.get("format_version") == 1:
                document["settings"] = migrated_settings(document.get("settings", {}))
            return Manifest.model_validate(document)
        except ValidationError as error:
            raise SceneError(f"{foreign} ({first_fault(error)})") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise SceneError(foreign) from error


class SceneWriter(SceneFolder):
    """Only :func:`writing` makes one, and holds the folder's lock while it lives."""

    def checkpoints(self, stage: Stage, fingerprint: str) -> FolderCheckpoints:
        return self.store(f"{stage_folder_name(stage, fingerprint)}.checkpoints")

    def has_cache(self, stage: Stage) -> bool:
        return any(next(self.path.glob(f"{kind}-*"), None) for kind, own in CACHES.items() if own == stage)

    def store(self, name: str) -> FolderCheckpoints:
        return FolderCheckpoints(self.real_folder(name))

    def only_store(self, kind: str, fingerprint: str) -> FolderCheckpoints:
        """Removes those of the kind that other inputs left."""
        self.discard(kind, but=fingerprint)
        return self.store(f"{kind}-{fingerprint}")

    def discard(self, kind: str, but: str = "") -> None:
        for entry in self.path.glob(f"{kind}-*"):
            if _OUR_FOLDERS.fullmatch(entry.name) and entry.name != f"{kind}-{but}":
                _remove(entry)

    def commit(
        self, stage: Stage, fingerprint: str, files: Mapping[str, bytes], effort: Effort, **changes: object
    ) -> None:
        """Store a result. Until the manifest is replaced, readers see the scene as it was."""
        folder = self.path / stage_folder_name(stage, fingerprint)
        _remove(folder)
        for name, content in files.items():
            write_atomically(folder / name, content)
        write_atomically(folder / EFFORT, effort.model_dump_json(indent=2).encode())
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        stages = dict(self.manifest.stages)
        if stage not in stages or stages[stage].files != checksums:
            stages = {earlier: stages[earlier] for earlier in STAGES[: STAGES.index(stage)]}
            (self.path / SCENE_MAP).unlink(missing_ok=True)
        self.update(stages=stages | {stage: StageRecord(fingerprint=fingerprint, files=checksums)}, **changes)
        self._sweep(stage)

    def update(self, **changes: object) -> None:
        manifest = self.manifest.model_copy(update=changes)
        if manifest != self.manifest:
            manifest.format_version = FORMAT_VERSION
            _save(self.path, manifest)
            self.manifest = manifest

    def _sweep(self, finished: Stage) -> None:
        """Remove results that the manifest no longer names, and the finished stage's checkpoints."""
        in_use = {self._folder(stage) for stage in self.manifest.stages}
        in_use |= {self.path / self.manifest.poses} if self.manifest.poses else set()
        for entry in self.path.iterdir():
            ours = _OUR_FOLDERS.fullmatch(entry.name)
            if (
                ours
                and ours[1] not in CACHES
                and entry not in in_use
                and (ours[1] == finished or not ours[2])
            ):
                _remove(entry)

    def real_folder(self, name: str) -> Path:
        """A link in a scene from elsewhere must not lead writes out of the folder."""
        if (self.path / name).is_symlink():
            (self.path / name).unlink()
        return self.path / name


@contextmanager
def writing(path: Path, new_capture: Path | None = None) -> Iterator[SceneWriter]:
    """Lock a scene for writing. With ``new_capture``, a folder that is no scene yet becomes one."""
    if SceneFolder.exists(path) or new_capture is None:
        SceneFolder(path)
    elif taken := [path / name for name in (SCENE_MAP, CORRECTIONS) if (path / name).exists()]:
        raise SceneError(f"{taken[0]} exists and would be replaced. Move it, or use another folder.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path / ".openvoxel.lock", timeout=0):
            if not SceneFolder.exists(path):
                _save(
                    path,
                    Manifest(
                        format="openvoxel-scene", format_version=FORMAT_VERSION, capture=str(new_capture)
                    ),
                )
            yield SceneWriter(path)
    except filelock.Timeout as error:
        raise SceneError(f"another run is writing to {path}. Wait for it to end.") from error
    except OSError as error:
        raise SceneError(
            f"{error.filename or path} cannot be written ({error.strerror or error}). Make room or use "
            "another folder; finished work is kept."
        ) from error


def _save(path: Path, manifest: Manifest) -> None:
    write_atomically(path / MANIFEST, manifest.model_dump_json(indent=2).encode())


def _remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)
