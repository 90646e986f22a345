"""The scene folder: a manifest that names one finished, checksummed result for each stage."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import filelock
import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, TypeAdapter, ValidationError

from openvoxel.atomic import write_atomically, write_together
from openvoxel.errors import SceneError
from openvoxel.messages import Message
from openvoxel.store.checkpoints import FolderCheckpoints
from openvoxel.store.locations import remember
from openvoxel.store.manifest import FORMAT_VERSION, Manifest, StageRecord
from openvoxel.store.stages import STAGES, Stage

MANIFEST = "manifest.json"
DRAFT = "draft.json"
SCENE_MAP = "scene_map.json"
EFFORT = "effort.json"
CORRECTIONS = "corrections.json"

Document = TypeVar("Document")
# What models made of frames and crops. It outlasts the stages, since it does not depend on their results.
CACHES = {"masks": "group", "embeddings": "group", "replies": "caption"}  # with the stage that fills each
_KINDS = "|".join(("poses", "frames", "labels", "features", *CACHES, *STAGES))
_OUR_FOLDERS = re.compile(rf"({_KINDS})-[0-9a-f]{{16}}(\.checkpoints)?")


class Effort(BaseModel):
    """What a stage's result cost. It lies beside the result, which stays the same from run to run."""

    seconds: float  # of the run that finished it
    resumed: bool  # that run found checkpoints or kept results, so the seconds are not the whole work
    machine: str


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def stage_folder_name(stage: Stage, fingerprint: str) -> str:
    return f"{stage}-{fingerprint}"


class SceneFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / MANIFEST).is_file():
            raise SceneError(
                f"{path.resolve()} is not a scene.",
                Message("Name one with {option:scene}, or make one with {command:run}."),
            )
        self.manifest = Manifest.read(path / MANIFEST)

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / MANIFEST).exists()

    @staticmethod
    def keeps_frames_in(name: str) -> bool:
        return name.startswith("frames-") and bool(_OUR_FOLDERS.fullmatch(name))

    def read_draft(self) -> Manifest | None:
        """The manifest of a replacement that is not complete yet. A damaged one is begun again."""
        with suppress(SceneError):
            if (self.path / DRAFT).is_file():
                return Manifest.read(self.path / DRAFT)
        return None

    def has(self, stage: Stage) -> bool:
        return stage in self.manifest.stages

    def holds_work(self) -> bool:
        """Whether the folder holds any result, finished or not."""
        return any(_OUR_FOLDERS.fullmatch(entry.name) for entry in self.path.iterdir())

    def record(self, stage: Stage) -> StageRecord:
        if missing := [earlier for earlier in STAGES[: STAGES.index(stage) + 1] if not self.has(earlier)]:
            if missing[0] != "build" and not self.manifest.has_colour:
                raise SceneError(
                    f"{self.path} was built from depth alone, so it has no objects.",
                    Message("Use {command:label}."),
                )
            raise SceneError(
                f"{self.path} has not been through `{missing[0]}` yet.",
                Message("Run {command:{missing}} first.", missing=missing[0]),
            )
        return self.manifest.stages[stage]

    def read(self, stage: Stage, name: str) -> bytes:
        record = self.record(stage)
        path = self._folder(stage) / name
        content = self._content(path) if name in record.files else None
        if content is None or hashlib.sha256(content).hexdigest() != record.files.get(name):
            raise SceneError(
                f"{path} is missing or damaged.", Message("{command:run} on the capture makes it again.")
            )
        return content

    def read_json(self, stage: Stage, name: str, schema: type[Document]) -> Document:
        with self.parsing():
            return TypeAdapter(schema).validate_json(self.read(stage, name))

    def read_arrays(self, stage: Stage, name: str) -> dict[str, np.ndarray]:
        with self.parsing():
            return safetensors.numpy.load(self.read(stage, name))

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Reports a fault in reading files whose checksums held as a file of another program."""
        try:
            yield
        except (ValueError, TypeError, KeyError, OverflowError, safetensors.SafetensorError) as error:
            reason = str(error).partition("\n")[0]
            raise SceneError(
                f"{self.path} holds a file that OpenVoxel did not write ({reason}).",
                "Make the scene again in a new folder.",
            ) from error

    def effort(self, stage: Stage) -> Effort | None:
        try:
            path = self._folder(stage) / EFFORT
            return Effort.model_validate_json(path.read_bytes()) if path.is_file() else None
        except (OSError, ValidationError):
            return None

    def is_current(self, stage: Stage, fingerprint: str) -> bool:
        """Whether the stage has a whole result from these very inputs."""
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

    def _content(self, path: Path) -> bytes | None:
        return path.read_bytes() if self._is_own_file(path) else None

    def _is_own_file(self, path: Path) -> bool:
        """Whether a file lies in the scene. One from elsewhere can name any path, or link to it."""
        with suppress(OSError, ValueError):
            return path.is_file() and path.resolve().is_relative_to(self.path.resolve())
        return False


class SceneWriter(SceneFolder):
    """A scene folder that may be changed. Only :func:`writing` makes one, under the folder's lock.

    Its ``manifest`` is a draft, which readers do not see until :meth:`publish`.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.published = self.manifest

    def checkpoints(self, stage: Stage, fingerprint: str) -> FolderCheckpoints:
        return self.store(f"{stage_folder_name(stage, fingerprint)}.checkpoints")

    def has_cache(self, stage: Stage) -> bool:
        return any(next(self.path.glob(f"{kind}-*"), None) for kind, own in CACHES.items() if own == stage)

    def store(self, name: str) -> FolderCheckpoints:
        return FolderCheckpoints(self.real_folder(name))

    def only_store(self, kind: str, fingerprint: str) -> FolderCheckpoints:
        """The store of this kind and fingerprint. Those that other inputs left are removed."""
        self.discard(kind, but=fingerprint)
        return self.store(f"{kind}-{fingerprint}")

    def discard(self, kind: str, but: str = "") -> None:
        for entry in self.path.glob(f"{kind}-*"):
            if _OUR_FOLDERS.fullmatch(entry.name) and entry.name != f"{kind}-{but}":
                _remove(entry)

    def commit(self, stage: Stage, fingerprint: str, files: Mapping[str, bytes], effort: Effort) -> None:
        """Adds a result to the draft, and saves that, so that a later run goes on from it."""
        self.add(stage, fingerprint, files, effort)
        self.save_draft()
        self.sweep(stage)

    def add(self, stage: Stage, fingerprint: str, files: Mapping[str, bytes], effort: Effort) -> None:
        """Writes a result, and drops the later stages from the draft unless the files are the same."""
        name = stage_folder_name(stage, fingerprint)
        # Not in place: a result that is being repaired still answers from its other files.
        written = self.real_folder(f"{name}.checkpoints") / "result"
        _remove(written)
        for file, content in {**files, EFFORT: effort.model_dump_json(indent=2).encode()}.items():
            write_atomically(written / file, content)
        _remove(self.path / name)
        written.rename(self.path / name)
        checksums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
        stages = dict(self.manifest.stages)
        if stage not in stages or stages[stage].files != checksums:
            stages = {earlier: stages[earlier] for earlier in STAGES[: STAGES.index(stage)]}
        self.update(stages=stages | {stage: StageRecord(fingerprint=fingerprint, files=checksums)})

    def update(self, **changes: object) -> None:
        self.manifest = self.manifest.model_copy(update=changes | {"format_version": FORMAT_VERSION})

    def save_draft(self) -> None:
        self.write({DRAFT: _as_stored(self.manifest, self.path)})

    @property
    def is_complete(self) -> bool:
        """Whether the draft has come as far as the scene that it replaces."""
        return len(self.manifest.stages) >= len(self.published.stages)

    def publish(self, files: Mapping[str, bytes]) -> None:
        """Makes the draft the scene, together with these top-level files."""
        self.update(dropped_corrections=[])
        self.write({MANIFEST: _as_stored(self.manifest, self.path), **files})
        replaced, self.published = self.published.stages != self.manifest.stages, self.manifest
        (self.path / DRAFT).unlink(missing_ok=True)
        for kind in ("labels", "features") if replaced else ():
            self.discard(kind)
        self.sweep()

    def write(self, files: Mapping[str, bytes]) -> None:
        """Writes top-level files: all that differ, or none."""
        paths = {self.path / name: content for name, content in files.items()}
        write_together({path: content for path, content in paths.items() if content != self._content(path)})

    def sweep(self, *finished: Stage) -> None:
        """Removes results that neither manifest names, and the finished stages' checkpoints."""
        manifests = self.manifest, self.published
        in_use = {own.poses for manifest in manifests for own in manifest.captures} | {
            stage_folder_name(stage, record.fingerprint)
            for manifest in manifests
            for stage, record in manifest.stages.items()
        }
        for entry in self.path.iterdir():
            ours = _OUR_FOLDERS.fullmatch(entry.name)
            if (
                ours
                and ours[1] in ("poses", "frames", *STAGES)
                and entry.name not in in_use
                and (ours[1] in finished or not ours[2])
            ):
                # Windows keeps what an open scene has mapped; a later run removes it.
                with suppress(PermissionError):
                    _remove(entry)

    def real_folder(self, name: str) -> Path:
        """A folder to write into. A link in a scene from elsewhere must not lead writes out of the folder."""
        if (self.path / name).is_symlink():
            (self.path / name).unlink()
        return self.path / name


@contextmanager
def writing(path: Path, new_capture: Path | None = None) -> Iterator[SceneWriter]:
    """Lock a scene for writing. With ``new_capture``, a folder that is no scene yet becomes one."""
    if SceneFolder.exists(path) or new_capture is None:
        SceneFolder(path)
    elif taken := [path / name for name in (SCENE_MAP, CORRECTIONS, DRAFT) if (path / name).exists()]:
        raise SceneError(f"{taken[0]} exists and would be replaced.", "Move it, or use another folder.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path / ".openvoxel.lock", timeout=0):
            if new_capture and not SceneFolder.exists(path):
                write_atomically(path / MANIFEST, _as_stored(Manifest.new(new_capture), path))
            yield SceneWriter(path)
    except filelock.Timeout as error:
        raise SceneError(f"another run is writing to {path}.", "Wait for it to end.") from error
    except OSError as error:
        raise SceneError(
            f"{error.filename or path} cannot be written ({error.strerror or error}).",
            "Make room or use another folder; finished work is kept.",
        ) from error


def _as_stored(manifest: Manifest, scene: Path) -> bytes:
    for path in manifest.inputs:
        remember(path)
    return manifest.as_json(scene)


def _remove(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)
