"""The user's corrections, as ``corrections.json`` holds them."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Container, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from openvoxel.errors import QueryError, SceneError, first_fault
from openvoxel.geometry.box import Point
from openvoxel.messages import Message
from openvoxel.scenemap.entries import SceneMap, SceneObject
from openvoxel.scenemap.groups import MAX_IDS
from openvoxel.settings import MAX_VOXELS
from openvoxel.store.folder import CORRECTIONS, SCENE_MAP, SceneFolder, SceneWriter, fingerprint
from openvoxel.store.migrations import StoredSceneMap
from openvoxel.store.scene_map import read_scene_map

Kind = Literal["rename", "merge", "split", "remove", "scale", "cut", "add"]
Side = Literal["length", "width", "height"]

CUT_THUMBNAILS = "corrections.thumbnails"
_WITH_BYTES = ConfigDict(allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64")


class Subject(BaseModel):
    """What an id stood for, so that it can be found again when the ids change."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: int
    category: str
    points: list[Point] = Field(min_length=1, repr=False)  # a sample of its voxels, in the world
    area: float = Field(gt=0)
    voxel_size: float = Field(gt=0)


class Scale(BaseModel):
    """The scene's scale, from one known side of a thing."""

    model_config = ConfigDict(allow_inf_nan=False)

    side: Side
    metres: float = Field(gt=0)
    metres_per_unit: float = Field(gt=0)
    replaces: float | None  # the scale that a run had been given. One that is given later wins over this


class Piece(BaseModel):
    """The voxels that the user pointed at, as places in the world. :mod:`openvoxel.edits.pieces` reads it."""

    model_config = _WITH_BYTES

    view: str  # the photo that was pointed at
    voxels: int = Field(ge=1, le=MAX_VOXELS)
    voxel_size: float = Field(gt=0)
    origin: Point
    step: float = Field(gt=0)
    places: bytes = Field(repr=False)  # of its voxels and then of those around it, in steps from the origin


class Look(BaseModel):
    """What the photos showed of a cut thing, so that its entry needs neither them nor the segmenter again."""

    model_config = _WITH_BYTES

    category: str
    confidence: float = Field(ge=0, le=1)
    colour: str
    views: list[str] = Field(min_length=1)
    partial: bool
    thumbnail: bytes = Field(repr=False)  # JPEG
    mask: bytes = Field(repr=False)  # PNG: the thing on its thumbnail, for another embedder to look at
    embedder: str
    embedding: list[float] = Field(repr=False)


class Correction(BaseModel):
    kind: Kind
    subjects: list[Subject] = Field(min_length=1)  # of a merge, the one that stays is first
    name: str | None = None
    scale: Scale | None = None
    piece: Piece | None = None
    look: Look | None = None

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Correction:
        if self.kind != "cut" and (self.kind == "rename") != bool(self.name):
            raise ValueError("a name goes with a rename")
        if (self.kind == "scale") != bool(self.scale):
            raise ValueError("a length goes with a scale")
        if (self.kind in ("cut", "add")) != bool(self.piece) or (self.kind == "cut") != bool(self.look):
            raise ValueError("a piece goes with a cut or an addition, and a look with a cut")
        return self

    @property
    def ids(self) -> list[int]:
        return [subject.id for subject in self.subjects]

    @property
    def reshapes(self) -> bool:
        return self.kind not in ("rename", "scale")

    @property
    def step(self) -> tuple[object, ...]:
        """All of the correction that has an effect on the groups and the map."""
        step = self.kind, self.ids, self.name
        if not self.piece:
            return step
        made = self.model_dump_json(include={"piece", "look"})
        return *step, hashlib.sha256(made.encode()).hexdigest()

    def __str__(self) -> str:
        if scale := self.scale:
            known = f"the {scale.side} of the {self.subjects[0].category} is {scale.metres:g} m"
            return f"scale to {scale.metres_per_unit:.4g} metres per unit: {known}"
        first, *others = named = [f"{subject.id} ({subject.category})" for subject in self.subjects]
        if self.piece:
            action = f"add a piece to {first}" if self.kind == "add" else f"cut out {first}"
            return f"{action} in {self.piece.view}"
        if self.kind == "merge" and others:
            return f"merge {', '.join(others)} into {first}"
        verb = "split off" if self.kind == "split" else self.kind
        return f"{verb} {', '.join(named)}" + (f" to {self.name!r}" if self.name else "")


class MapChange(BaseModel):
    """What some reshaping corrections did to the measured map. With it, undo and redo need no voxels."""

    since: int  # how many reshaping corrections came before those
    ids: list[int]  # of all the entries afterwards, in order
    entries: list[SceneObject]  # those that differ, without the user's names
    subjects: list[Subject]  # of those whose voxels differ


class Corrections(BaseModel):
    version: Literal[1] = 1
    groups: str  # the fingerprint of the groups whose ids these use
    corrections: list[Correction]
    undone: list[Correction] = []  # the last is the next to redo
    last_id: int = Field(0, ge=0, le=MAX_IDS)  # no id up to this one is given again
    # What they make of the map, which takes seconds to work out, and a fingerprint of its inputs.
    scene_map: StoredSceneMap | None = None
    map_inputs: str = ""
    changes: dict[str, MapChange] = {}  # by the `map_inputs` of the reshaping corrections up to there

    @classmethod
    def of(cls, folder: SceneFolder, corrections: list[Correction], last_id: int = 0) -> Corrections:
        return cls(groups=groups_fingerprint(folder), corrections=corrections, last_id=last_id)

    def fits(self, folder: SceneFolder) -> bool:
        """Whether the ids are those of the folder's groups."""
        return folder.has("group") and self.groups == groups_fingerprint(folder)

    def without_remapping(self, folder: SceneFolder) -> Corrections | None:
        """The corrections in the ids of the folder's groups. None if their subjects must be found again."""
        if self.fits(folder):
            return self
        if not folder.has("group"):
            return Corrections(groups="", corrections=[])
        return None if self.corrections else Corrections.of(folder, [])

    @property
    def reshaping(self) -> list[Correction]:
        return [correction for correction in self.corrections if correction.reshapes]

    @property
    def names(self) -> dict[int, str]:
        """The names that the user gave, by id."""
        return {own.ids[0]: own.name for own in self.corrections if own.name}

    @property
    def looks(self) -> dict[int, Look]:
        """The looks of the cut things, by id."""
        return {own.ids[0]: own.look for own in self.corrections if own.look}

    def metres_per_unit(self, folder: SceneFolder) -> float | None:
        manifest = folder.manifest
        scales = [
            own.scale for own in self.corrections if own.scale and own.scale.replaces == manifest.given_scale
        ]
        return scales[-1].metres_per_unit if scales else manifest.given_scale or manifest.metres_per_unit

    def to_scale(self, scene_map: SceneMap, folder: SceneFolder) -> SceneMap:
        """The floor's frame, and the rooms in it, are the one part of a map that is in metres."""
        if scene_map.floor_from_world is None:
            return scene_map
        now, wanted = math.hypot(*scene_map.floor_from_world[2][:3]), self.metres_per_unit(folder) or 1
        return scene_map if not now or math.isclose(now, wanted) else scene_map.scaled(wanted / now)

    def current_map(self, folder: SceneFolder) -> SceneMap | None:
        """The corrected map as it is stored, or None if it has to be worked out."""
        if not self.corrections:
            return self.to_scale(read_scene_map(folder), folder)
        is_current = self.map_inputs == map_inputs(folder, [own.step for own in self.corrections])
        return self.to_scale(self.scene_map, folder) if self.scene_map and is_current else None


def groups_fingerprint(folder: SceneFolder) -> str:
    return fingerprint(
        folder.record("build").files.get("voxels.safetensors"),
        folder.record("group").files.get("groups.safetensors"),
    )


def map_inputs(folder: SceneFolder, steps: Sequence[tuple[object, ...]]) -> str:
    """A fingerprint of what the map depends on after corrections with these ``steps``."""
    return fingerprint(groups_fingerprint(folder), folder.record("caption").files, steps)


def check_ids(ids: Sequence[int], known: Container[int]) -> None:
    if unknown := [id_ for id_ in ids if id_ not in known]:
        raise QueryError(f"the scene has no id {unknown[0]}.", Message("{command:list} shows them."))


def cut_thumbnail_name(id_: int) -> str:
    return f"{CUT_THUMBNAILS}/{id_}.jpg"


def corrections_stamp(folder: SceneFolder) -> tuple[int, ...]:
    """A value that changes whenever the file of corrections does."""
    try:
        status = (folder.path / CORRECTIONS).stat()
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_corrections(folder: SceneFolder) -> Corrections:
    path = folder.path / CORRECTIONS
    remedy = "Restore it, or move it away to go on without your corrections."
    try:
        if not path.is_file():
            return Corrections(groups="", corrections=[])
        return Corrections.model_validate_json(path.read_bytes())
    except OSError as error:
        raise SceneError(f"{path} cannot be read ({error.strerror}).", f"{remedy}") from error
    except ValidationError as error:
        raise SceneError(f"{path} is damaged ({first_fault(error)}).", f"{remedy}") from error


def correction_files(
    folder: SceneWriter, document: Corrections, scene_map: SceneMap | None
) -> dict[str, bytes]:
    """The file of corrections and, where the scene has captions, the top-level map that they give."""
    folder.real_folder(CUT_THUMBNAILS)
    files = {cut_thumbnail_name(id_): look.thumbnail for id_, look in document.looks.items()}
    if scene_map and document.corrections:
        inputs = map_inputs(folder, [own.step for own in document.corrections])
        document = document.model_copy(update={"scene_map": scene_map, "map_inputs": inputs})
    if document.corrections or (folder.path / CORRECTIONS).exists():
        files[CORRECTIONS] = document.model_dump_json().encode()
    if scene_map:
        files[SCENE_MAP] = document.to_scale(scene_map, folder).model_dump_json(indent=2).encode()
    return files
