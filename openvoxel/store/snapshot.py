"""A scene folder as it was when it was opened, whatever a later run does to it."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from openvoxel.errors import SceneError
from openvoxel.store.folder import SceneFolder, SceneWriter, writing
from openvoxel.store.manifest import Manifest

LABELS = "labels-*/*.safetensors"
# A mapped file outlives its deletion without being read, but takes one of the process's few descriptors.
MAPPED_FROM = 1 << 18  # bytes


def _results(manifest: Manifest) -> object:
    return manifest.stages, manifest.given_scale


class Snapshot(SceneFolder):
    def __init__(self, path: Path, *, draft: bool = False) -> None:
        """With ``draft``, the snapshot is of the unfinished replacement if there is one."""
        while True:
            super().__init__(path)
            self._published = _results(self.manifest)
            self.manifest = (draft and self.read_draft()) or self.manifest
            self._held: dict[Path, bytes | mmap.mmap] = {}
            self._unsaved: set[Path] = set()
            for stage, record in self.manifest.stages.items():
                for name in record.files:
                    self._hold(self._folder(stage) / name)
            for file in path.glob(LABELS):
                self._hold(file)
            if not self.is_outdated():
                return

    def is_outdated(self) -> bool:
        """Whether the folder holds other results by now, or none."""
        try:
            return _results(SceneFolder(self.path).manifest) != self._published
        except SceneError:
            return True

    @contextmanager
    def writing(self) -> Iterator[SceneWriter]:
        with writing(self.path) as folder:
            if self.is_outdated():
                raise SceneError(
                    f"{self.path} has changed since it was opened.",
                    "Open it again, or call `reload()`.",
                )
            yield folder

    def newest(self, path: Path) -> bytes | None:
        """A file that changes between runs: as it is now or, once the scene is outdated, as last seen."""
        if path not in self._unsaved and not self.is_outdated():
            self._hold(path)
        return self._content(path)

    def keep_unsaved(self, path: Path, content: bytes) -> None:
        """Holds content in place of a file that could not be written, until :meth:`follow`."""
        self._held[path] = content
        self._unsaved.add(path)

    def follow(self, path: Path) -> None:
        self._unsaved.discard(path)
        self._hold(path)

    def _hold(self, path: Path) -> None:
        self._held.pop(path, None)
        with suppress(FileNotFoundError):
            if self._is_own_file(path):
                with path.open("rb") as file:
                    is_large = path.stat().st_size >= MAPPED_FROM
                    self._held[path] = (
                        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
                    )

    def _content(self, path: Path) -> bytes | None:
        held = self._held.get(path)
        # Reading past the end of a file that was cut short since would end the process.
        return held[: held.size()] if isinstance(held, mmap.mmap) else held
