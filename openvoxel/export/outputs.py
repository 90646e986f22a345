"""Which files an export writes. All are checked before the first is made."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from openvoxel.errors import QueryError, SetupError
from openvoxel.export import clouds, masks, meshes, source_files, svraster_cameras
from openvoxel.export.destination import check_suffix, refuse_taken, write_all, write_unsynced, writing_to
from openvoxel.export.inventory import inventory_csv
from openvoxel.export.labelled_ply import legend_path
from openvoxel.export.placement import Y_DOWN, Y_UP, Z_UP, Placement
from openvoxel.export.report import report_html
from openvoxel.export.selection import Selection
from openvoxel.export.source_files import NothingOfSource, SourceCut, source_kind
from openvoxel.export.texturing import Texturer
from openvoxel.messages import Message
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scene import Scene
from openvoxel.scenemap.entries import SceneObject
from openvoxel.scenemap.remainder import welded
from openvoxel.splats import splat_bytes
from openvoxel.voxels import svraster

SUFFIXES = {
    "points": (".ply",),
    "mesh": (".glb", ".obj", ".ply"),
    "labels": (".ply",),
    "splat": (".ply", ".spz"),
    "report": (".html", ".htm"),
    "inventory": (".csv",),
}
# The kinds of output that are one 3D model, and so can be centred.
MODELS = ("points", "mesh", "labels", "splat")
TEXTURED = (".glb", ".obj")
# The formats in which each thing can get its own file, with their kind of output and their suffix.
FORMATS = {
    "glb": ("mesh", ".glb"),
    "obj": ("mesh", ".obj"),
    "ply": ("mesh", ".ply"),
    "points": ("points", ".ply"),
    "splat": ("splat", ".ply"),
    "spz": ("splat", ".spz"),
}
MAX_NAME_BYTES = 60  # of a thing's name in its file's

File = tuple[Path, bytes]


@dataclass(frozen=True)
class Outputs:
    """The files and folders to write, by their kind. docs/objects.md describes each."""

    points: Path | None = None
    mesh: Path | None = None
    labels: Path | None = None
    splat: Path | None = None
    svraster: Path | None = None
    masks: Path | None = None
    report: Path | None = None
    inventory: Path | None = None
    each: Path | None = None  # a folder, for a file of each thing
    _: KW_ONLY
    format: str | None = None  # of those files; by default, what suits the scene
    centre: bool = False  # puts each 3D model upright on the origin
    force: bool = False  # replaces files that exist

    @property
    def named(self) -> dict[str, Path]:
        return {kind: path for kind, path in vars(self).items() if isinstance(path, Path)}

    def check(self) -> None:
        """Raises SetupError for all that is known to be wrong before the scene is opened."""
        named = self.named
        if not named:
            raise SetupError(
                "nothing is asked for.",
                Message("Name an output, such as {option:mesh}, {option:splat} or {option:report}."),
            )
        for kind in named.keys() & SUFFIXES:
            check_suffix(named[kind], SUFFIXES[kind])
        if self.format is not None and (self.format not in FORMATS or not self.each):
            raise SetupError(
                Message(
                    "{option:format} is one of {formats}, for the files of {option:each}.",
                    formats=", ".join(FORMATS),
                ),
                "Other outputs go by their suffix.",
            )
        if self.centre and (self.svraster or named.keys().isdisjoint([*MODELS, "each"])):
            raise SetupError(
                Message("{option:centre=True} moves points, meshes and splats, and no SVRaster model."),
                "Export the others without it.",
            )
        self._check_free([])

    def write(self, scene: Scene, selection: Selection, progress: Progress) -> None:
        """Writes the files. If one of them would replace another, none is written."""
        if self.masks or self.report or self.inventory or self.each:
            selection.state.require("caption")
            for note in scene.scene_map.notes:
                progress.note(note)
        export = _Export(self, scene, selection, progress)
        self._check_free(export.planned())
        if self.masks:
            with writing_to(self.masks):
                masks.remove_earlier_masks(self.masks)
        if self.svraster:
            with writing_to(self.svraster):
                (self.svraster / svraster_cameras.FOLDER / svraster_cameras.TEST).unlink(missing_ok=True)
        for path, content in export.files():
            if path.exists() and scene.holds_photo(path):
                raise SetupError(f"{path} is a photo of the capture.", "Choose another place.")
            if self.masks and path.suffix == ".png" and path.is_relative_to(self.masks):
                write_unsynced(path, content)
            else:
                write_all({path: content})

    def files(self, scene: Scene, selection: Selection, progress: Progress) -> Iterator[File]:
        """The files' paths and contents, without writing them."""
        return _Export(self, scene, selection, progress).files()

    def _check_free(self, further: Sequence[Path]) -> None:
        files = [*further, *(path for kind, path in self.named.items() if kind in SUFFIXES)]
        files += [legend_path(self.labels)] if self.labels else []
        if self.svraster:
            files += [self.svraster / svraster.CONFIG, svraster.checkpoint_path(self.svraster)]
        if len({path.resolve() for path in files}) < len(files):
            raise SetupError("two outputs have the same file.", "Give each its own name.")
        refuse_taken(files, force=self.force)
        if not self.force:
            places = masks.mask_places(self.masks) if self.masks else []
            refuse_taken(
                places + ([self.svraster / svraster_cameras.FOLDER] if self.svraster else []), force=False
            )


@dataclass(frozen=True)
class _Export:
    """The making of one export's files."""

    outputs: Outputs
    scene: Scene
    selection: Selection
    progress: Progress

    def planned(self) -> list[Path]:
        """The files that no output names: each thing's, and those that lie beside a model."""
        things = [(kind, path) for kind, path, _ in self._things]
        models = [(kind, path) for kind, path in self.outputs.named.items() if kind in MODELS] + things
        return [path for _, path in things] + [other for model in models for other in self._beside(*model)]

    def files(self) -> Iterator[File]:
        outputs, selection = self.outputs, self.selection
        for kind, path in outputs.named.items():
            if kind in MODELS:
                yield from self._model(kind, path, selection, self.progress).items()
        for kind, path, id_ in self.progress.track("Writing things", self._things) if outputs.each else []:
            try:
                yield from self._model(kind, path, Selection(selection.state, [id_]), Progress()).items()
            except (meshes.NoSurface, NothingOfSource) as error:
                self.progress.note(f"{path.name} is left out: {error.cause}")
        if folder := outputs.svraster:
            model = welded(selection.model) if selection.remainder.patches else selection.model
            checkpoint, cameras = io.BytesIO(), svraster_cameras.FOLDER if self.scene.views else ""
            svraster.write_checkpoint(model, checkpoint)
            yield svraster.checkpoint_path(folder), checkpoint.getvalue()
            yield folder / svraster.CONFIG, svraster.config_text(model, cameras).encode()
            yield from svraster_cameras.camera_files(folder, self.scene, selection, self.progress)
        if outputs.report:
            yield outputs.report, report_html(selection)
        if outputs.inventory:
            yield outputs.inventory, inventory_csv(selection)
        if outputs.masks:
            yield from masks.mask_files(outputs.masks, selection, self.progress)

    def _model(self, kind: str, path: Path, selection: Selection, progress: Progress) -> dict[Path, bytes]:
        """The files of one 3D model: cut from the scene's source if that is of this kind, else of voxels."""
        if kind == source_kind(selection.state):
            cut = SourceCut(selection, self.progress)
            return cut.files(path, self._placement(kind, path, selection, cut.vertices()))
        if kind == "mesh":
            mesh = meshes.clean_surface(selection, progress)
            placement = self._placement(kind, path, selection, mesh.vertices)
            if path.suffix.lower() in TEXTURED:
                return meshes.textured_mesh(path, mesh, selection, placement, self._texturer, progress)
            return {path: meshes.coloured_mesh(mesh, selection, placement)}
        placement = self._placement(kind, path, selection, None)
        if kind == "labels":
            return clouds.labelled_files(path, selection, placement, self.scene.latest_labels())
        if kind == "splat":
            return {path: splat_bytes(clouds.round_gaussians(selection, placement, path.suffix), path.suffix)}
        return {path: clouds.points_ply(selection, placement)}

    def _placement(
        self, kind: str, path: Path, selection: Selection, vertices: np.ndarray | None
    ) -> Placement:
        suffix, source = path.suffix.lower(), selection.state.source_path
        axes = Y_UP if suffix in TEXTURED else Y_DOWN if kind == "splat" else Z_UP
        if self.outputs.centre:
            return Placement.centred(selection, self._up, axes, vertices)
        # A glTF source is upright already, and a piece in its source's own format must fit back into it.
        if suffix not in TEXTURED or (source and source.suffix.lower() in (".glb", suffix)):
            return Placement()
        return Placement.upright(selection, self._up, axes)

    def _beside(self, kind: str, path: Path) -> list[Path]:
        state = self.selection.state
        return source_files.beside(path, state) if kind == source_kind(state) else meshes.files_beside(path)

    @cached_property
    def _things(self) -> list[tuple[str, Path, int]]:
        """For each thing that gets a file of its own: the kind of output, the path and the id."""
        if not (folder := self.outputs.each):
            return []
        selection = self.selection
        suited = source_kind(selection.state) or ("mesh" if selection.state.cameras else "points")
        kind, suffix = FORMATS[self.outputs.format] if self.outputs.format else (suited, SUFFIXES[suited][0])
        # A floor or a wall gets a file only if it is asked for.
        entries = selection.objects if selection.ids and not selection.invert else selection.things
        if not entries:
            raise QueryError(
                "there is no thing to write.", Message("Name a floor or a wall with {option:ids}.")
            )
        return [(kind, folder / f"{file_stem(entry)}{suffix}", entry.id) for entry in entries]

    @cached_property
    def _up(self) -> np.ndarray:
        """The up direction. The first model that is turned upright asks for it, and warns of its unit."""
        if self.selection.state.metres_per_unit is None:
            self.progress.note(
                Message(
                    "The scene's scale is not known, so the export is not in metres. {command:scale} sets it."
                )
            )
        return self.scene.up

    @cached_property
    def _texturer(self) -> Texturer:
        state = self.selection.state
        # The photos show the removed things too, in front of what is left.
        texturer = Texturer(state.rasterizer if state.kept.all() else Rasterizer(state.model), state.frames)
        if self.scene.has_colour and not texturer.frames:
            self.progress.note(
                "The capture's photos are missing, so the texture has the voxels' coarser colours."
            )
        return texturer


def file_stem(entry: SceneObject) -> str:
    """As in "12-office-chair": valid on every system whatever the name, and distinct by the id."""
    name = entry.category.encode(errors="ignore")[:MAX_NAME_BYTES].decode(errors="ignore")
    return "-".join([str(entry.id), *re.findall(r"[^\W_]+", name)])
