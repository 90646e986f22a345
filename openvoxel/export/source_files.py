"""Exports that are cut from the splat, mesh or cloud that a scene was made from, and not from its voxels."""

from __future__ import annotations

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from openvoxel.capture.surfaces import Surface
from openvoxel.errors import SceneError
from openvoxel.export.placement import Placement
from openvoxel.export.selection import Selection
from openvoxel.export.source_labels import label_source
from openvoxel.progress import Progress
from openvoxel.raster import Rasterizer
from openvoxel.scene import SceneState
from openvoxel.scenemap.groups import Groups
from openvoxel.splats import Gaussians, is_splat, splat_bytes

# The labels are of the groups as they were found, so they outlast corrections.
_LABELS: WeakKeyDictionary[Groups, np.ndarray] = WeakKeyDictionary()


class NothingOfSource(SceneError):
    """None of the source belongs to what is to be exported."""


def source_kind(state: SceneState) -> str | None:
    """The kind of output that is cut from the source: "splat", "mesh" or "points". None without a source."""
    if state.source_path is None:
        return None
    # A header is enough to spare the other outputs the reading of a splat.
    if is_splat(state.source_path) or not isinstance(state.source, Surface):
        return "splat"
    return "mesh" if len(state.source.faces) else "points"


def beside(path: Path, state: SceneState) -> list[Path]:
    """The files that an export from the source may write besides ``path``."""
    if path.suffix.lower() == ".obj" and isinstance(state.source, Surface):
        from openvoxel.export import source_meshes  # here, so that other exports do not wait for trimesh

        return [_labels_path(path), *source_meshes.material_files(path, state.source)]
    return [_labels_path(path)]


@dataclass(frozen=True, eq=False)
class SourceCut:
    """The Gaussians, faces or points of the source that belong to a selection.

    Each belongs to one object or to none, so a selection and its inverse add up to the source, less what
    the user has removed.
    """

    selection: Selection
    progress: Progress

    @cached_property
    def rows(self) -> np.ndarray:
        """The chosen Gaussians, faces or points, in the source's order."""
        state, ids = self.selection.state, self.selection.ids
        if not state.has("group"):
            source = self._source
            return np.arange(
                len(source) if isinstance(source, Gaussians) else len(source.faces) or len(source.points)
            )
        is_chosen = ~np.isin(self._found_ids, list(state.groups.removed))
        if ids is not None:
            is_named = np.isin(self._corrected(state.groups.finest_ids), state.groups.with_parts(ids))
            is_chosen &= is_named != self.selection.invert
        if not is_chosen.any():
            raise NothingOfSource(
                f"nothing of {state.source_path} belongs to what is to be exported.", "Choose another object."
            )
        return np.flatnonzero(is_chosen)

    def vertices(self) -> np.ndarray | None:
        """[V, 3] the chosen vertices of a mesh, which give its extent. None for a splat or a cloud."""
        source = self._source
        if isinstance(source, Gaussians) or not len(source.faces):
            return None
        points = source.points[np.unique(source.faces[self.rows])]
        return points[np.isfinite(points).all(axis=1)]

    def files(self, path: Path, placement: Placement) -> dict[Path, bytes]:
        """The model, its textures if they are files of their own, and its labels if the scene has objects."""
        source, rows, state = self._source, self.rows, self.selection.state
        assert state.source_path is not None
        # For each Gaussian or vertex of the export: its row in the source, and the element that labels it.
        written = labelled_by = rows
        if isinstance(source, Gaussians):
            files = {path: splat_bytes(source.select(rows).transformed(placement.matrix), path.suffix)}
        else:
            if len(source.faces):
                written, first_corner = np.unique(source.faces[rows], return_index=True)
                labelled_by = rows[first_corner // 3]
            from openvoxel.export import source_meshes

            cut = source_meshes.Cut(
                source, state.source_path, written, rows if len(source.faces) else rows[:0]
            )
            files = cut.files(path, placement, self.progress)
        if state.has("group"):
            files[_labels_path(path)] = self._labels(written, labelled_by)
        return files

    @property
    def _source(self) -> Gaussians | Surface:
        source = self.selection.state.source
        assert source is not None
        return source

    @property
    def _found_ids(self) -> np.ndarray:
        state = self.selection.state
        if (found := state.groups.found) not in _LABELS:
            voxels = Rasterizer(state.model)
            _LABELS[found] = label_source(self._source, voxels, found, state.cameras, self.progress)
        return _LABELS[found]

    def _corrected(self, voxel_ids: np.ndarray) -> np.ndarray:
        """For each element, the id that ``voxel_ids`` gives to the voxels with the element's found id."""
        found = self.selection.state.groups.found
        table = np.zeros(found.last_id + 1, np.int32)
        table[found.finest_ids] = voxel_ids
        return table[self._found_ids]

    def _labels(self, written: np.ndarray, labelled_by: np.ndarray) -> bytes:
        state = self.selection.state
        objects, finest = self._corrected(state.groups.voxel_ids), self._corrected(state.groups.finest_ids)
        arrays = {
            "source_row": written,
            "object_id": objects[labelled_by],
            "part_id": (finest * (finest != objects))[labelled_by],
        }
        if isinstance(self._source, Surface) and len(self._source.faces):
            arrays |= {"source_face": self.rows, "face_object_id": objects[self.rows]}
        if state.has("caption"):
            present = set(np.union1d(objects[self.rows], finest[self.rows]).tolist())
            entries = [entry for entry in state.scene_map.objects if entry.id in present]
            arrays["ids"] = np.array([entry.id for entry in entries], np.int32)
            arrays["names"] = np.array([entry.category for entry in entries], str)
        np.savez_compressed(file := io.BytesIO(), **arrays)
        return file.getvalue()


def _labels_path(path: Path) -> Path:
    """With the model's suffix in it, so that one stem can serve a PLY and an SPZ."""
    return path.with_name(f"{path.name}.labels.npz")
