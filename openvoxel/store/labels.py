"""Keeps labels, features and floor maps in the scene, and does without where the scene cannot be written."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from openvoxel.checkpoints import Checkpoints
from openvoxel.errors import SceneError
from openvoxel.progress import Progress
from openvoxel.store.checkpoints import FolderCheckpoints, pack_checked, unpack_checked
from openvoxel.store.folder import SceneWriter, fingerprint
from openvoxel.store.snapshot import Snapshot

INPUTS = "inputs"


@dataclass(frozen=True)
class _HeldCheckpoints:
    """Reads a folder without writing to it. What is saved lasts as long as the snapshot."""

    folder: Path
    snapshot: Snapshot

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        held = self.snapshot.newest(self.folder / f"{name}.unsaved")
        return unpack_checked(held) if held else FolderCheckpoints(self.folder).load(name)

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        self.snapshot.keep_unsaved(self.folder / f"{name}.unsaved", pack_checked(arrays))


@dataclass(frozen=True)
class LabelStore:
    """A scene's labels, behind the ``Checkpoints`` protocol, and the features that they came from."""

    snapshot: Snapshot
    progress: Progress
    writes: bool = True  # otherwise what is saved lasts as long as the snapshot

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        content = self.snapshot.newest(self._file(name))
        return unpack_checked(content) if content else None

    def save(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        file = self._file(name)
        try:
            if self.writes:
                with self._writing() as folder:
                    folder.store(file.parent.name).save(name, arrays)
                    return self.snapshot.follow(file)
        except SceneError as error:
            self.progress.note(f"The scene does not keep these labels: {error.cause}")
        self.snapshot.keep_unsaved(file, pack_checked(arrays))

    def as_cache(self, *, writes: bool = True) -> LabelStore:
        """The same store for what can be made again, so that nobody need hear of a failure to write."""
        return LabelStore(self.snapshot, Progress(), self.writes and writes)

    def kept(
        self, name: str, inputs: str, make: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """Arrays that are made again only when the voxels or the fingerprint ``inputs`` have changed."""
        mark, arrays = np.frombuffer(inputs.encode(), np.uint8), self.load(name)
        if arrays is None or not np.array_equal(arrays.get(INPUTS, ()), mark):
            self.save(name, arrays := make() | {INPUTS: mark})
        return {key: array for key, array in arrays.items() if key != INPUTS}

    @contextmanager
    def features(self, inputs: str) -> Iterator[Checkpoints]:
        folder = self.snapshot.path / f"features-{inputs}"
        store: Checkpoints = _HeldCheckpoints(folder, self.snapshot)
        with ExitStack() as stack:
            with suppress(SceneError):
                if self.writes:
                    store = stack.enter_context(self._writing()).only_store("features", inputs)
            yield store

    @contextmanager
    def _writing(self) -> Iterator[SceneWriter]:
        if not os.access(self.snapshot.path, os.W_OK):
            raise SceneError(f"{self.snapshot.path} is read-only.")
        with self.snapshot.writing() as folder:
            yield folder

    def _file(self, name: str) -> Path:
        folder = f"labels-{fingerprint(self.snapshot.record('build').files)}"
        return self.snapshot.path / folder / f"{name}.safetensors"
