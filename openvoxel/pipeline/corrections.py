"""Remaps the user's corrections when a run makes new groups."""

from __future__ import annotations

from contextlib import suppress

from openvoxel.edits.corrections import (
    Correction,
    Corrections,
    correction_files,
    read_corrections,
)
from openvoxel.edits.remapping import Remapped, Remapper
from openvoxel.edits.state import SceneState
from openvoxel.edits.subjects import stored_subject, subjects_file
from openvoxel.errors import SceneError
from openvoxel.messages import Message
from openvoxel.models.loading import Loader
from openvoxel.scenemap.groups import Groups
from openvoxel.store.folder import SceneWriter, fingerprint
from openvoxel.store.stored import Stored
from openvoxel.voxels.model import VoxelModel


class RunCorrections:
    def __init__(self, folder: SceneWriter, loader: Loader, *, may_drop: bool) -> None:
        self._folder, self._loader, self._may_drop = folder, loader, may_drop
        self._saved = read_corrections(folder)
        self._remapped: Remapped | None = None

    @property
    def dropped(self) -> list[str]:
        """The corrections that the user agreed to lose. The draft notes them, so as to ask only once."""
        if self._remapped is None:
            return self._folder.manifest.dropped_corrections
        return [*map(_fingerprint, self._remapped.lost)]

    def remap(self, model: VoxelModel, groups: Groups) -> None:
        """Remaps the corrections to new groups. Raises if one would be lost without the user's leave."""
        if not self._saved.corrections:
            return
        remapped = Remapper(model.world_centers(), model.world_sizes()).remap(self._saved.corrections, groups)
        lost = "; ".join(map(str, remapped.lost))
        if not self._may_drop and not {*map(_fingerprint, remapped.lost)} <= {*self.dropped}:
            raise SceneError(
                f"the new groups lack the objects of these corrections, which would be lost: {lost}.",
                Message(
                    "Go back to the earlier settings and capture, or pass {option:drop_corrections=True} to "
                    "go on without them."
                ),
            )
        dropped = f" Dropped: {lost}." if lost else ""
        total = len(self._saved.corrections)
        self._loader.progress.note(f"Carried over {len(remapped.kept)} of {total} corrections.{dropped}")
        self._remapped = remapped

    def use(self, remapped: Remapped) -> None:
        """Takes the corrections as an update has carried them, in place of finding them again."""
        if remapped.lost:
            lost = "; ".join(map(str, remapped.lost))
            self._loader.progress.note(f"These corrections are dropped, since their things are gone: {lost}.")
        self._remapped = remapped

    def files(self) -> dict[str, bytes]:
        """The corrections and the top-level map that go with the folder's newest results."""
        folder, saved = self._folder, self._saved
        if not folder.has("group"):
            return {}
        stored = Stored(folder, self._loader.device)
        if not saved.fits(folder):
            if saved.corrections and self._remapped is None:
                self.remap(stored.model, stored.groups)
            remapped = self._remapped or Remapped([], [])
            saved = Corrections.of(folder, remapped.kept, remapped.last_id)
        state, scene_map, files = SceneState(stored, saved), None, {}
        with suppress(SceneError):  # the captions are yet to be made, or to be repaired
            if not (scene_map := state.saved_map):
                scene_map, saved = state.scene_map, state.measured[0]
            if not stored_subject(folder, stored.scene_map.objects[0].id):
                files = subjects_file(folder, state.found_subjects())
        return correction_files(folder, saved, scene_map) | files


def _fingerprint(correction: Correction) -> str:
    unused = {name for name in ("piece", "look") if not getattr(correction, name)}
    return fingerprint(correction.model_dump(mode="json", exclude=unused))
