"""Keeps the user's corrections through a run of the stages."""

from __future__ import annotations

from openvoxel.errors import SceneError
from openvoxel.models.loading import Loader
from openvoxel.scene.carrying import Places
from openvoxel.scene.contents import Contents, Stored
from openvoxel.scene.corrections import groups_fingerprint, read_corrections, write_corrections
from openvoxel.scene.folder import SCENE_MAP, SceneWriter
from openvoxel.scenemap.groups import Groups
from openvoxel.voxels.model import VoxelModel


class CorrectionKeeper:
    def __init__(self, folder: SceneWriter, loader: Loader, *, may_drop: bool) -> None:
        self._folder, self._loader, self._may_drop = folder, loader, may_drop
        self._saved = read_corrections(folder)

    def check(self, model: VoxelModel, groups: Groups) -> None:
        """Before new groups are stored."""
        if not self._saved.corrections:
            return
        carried = Places(model).carry(self._saved.corrections, groups)
        lost = "; ".join(map(str, carried.lost))
        if lost and not self._may_drop:
            raise SceneError(
                f"the new groups lack the objects of these corrections, which would be lost: {lost}. Go back "
                "to the earlier settings and capture, or pass --drop-corrections to go on without them."
            )
        dropped = f" Dropped: {lost}." if lost else ""
        total = len(self._saved.corrections)
        self._loader.progress.note(f"Carried over {len(carried.kept)} of {total} corrections.{dropped}")

    def apply(self) -> None:
        """Brings their ids and the top-level map up to date."""
        folder = self._folder
        if not folder.has("group"):
            return
        outdated = self._saved.corrections and self._saved.groups != groups_fingerprint(folder)
        if outdated or (folder.has("caption") and not (folder.path / SCENE_MAP).exists()):
            contents = Contents(Stored(folder, self._loader.device), self._saved)
            write_corrections(
                folder, contents.corrections, contents.scene_map if folder.has("caption") else None
            )
            self._saved = read_corrections(folder)
