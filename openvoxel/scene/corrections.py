"""The user's corrections, as ``corrections.json`` holds them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from openvoxel.errors import SceneError, first_fault
from openvoxel.geometry.box import Point
from openvoxel.scene.folder import CORRECTIONS, SCENE_MAP, SceneFolder, fingerprint
from openvoxel.scene.migrations import StoredSceneMap
from openvoxel.scenemap.entries import SceneMap

Kind = Literal["rename", "merge", "split", "remove"]


class Subject(BaseModel):
    """What an id stood for, so that it can be found again when the ids change."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: int
    category: str
    points: list[Point] = Field(min_length=1, repr=False)  # a sample of its voxels, in the world
    area: float = Field(gt=0)
    voxel_size: float = Field(gt=0)


class Correction(BaseModel):
    kind: Kind
    subjects: list[Subject] = Field(min_length=1)  # of a merge, the one that stays is first
    name: str | None = None

    @model_validator(mode="after")
    def _named_if_a_rename(self) -> Correction:
        if (self.kind == "rename") != bool(self.name):
            raise ValueError("a name goes with a rename")
        return self

    @property
    def ids(self) -> list[int]:
        return [subject.id for subject in self.subjects]

    def __str__(self) -> str:
        subjects = ", ".join(f"{subject.id} ({subject.category})" for subject in self.subjects)
        verb = "split off" if self.kind == "split" else self.kind
        return f"{verb} {subjects}" + (f" to {self.name!r}" if self.name else "")


class Corrections(BaseModel):
    version: Literal[1] = 1
    groups: str  # the fingerprint of the groups whose ids these use
    corrections: list[Correction]
    undone: list[Correction] = []  # the last is the next to redo
    # What they make of the map, which takes seconds to work out, and a fingerprint of its inputs.
    scene_map: StoredSceneMap | None = None
    map_inputs: str = ""

    @classmethod
    def of(
        cls, folder: SceneFolder, corrections: list[Correction], undone: Sequence[Correction] = ()
    ) -> Corrections:
        return cls(groups=groups_fingerprint(folder), corrections=corrections, undone=[*undone])

    def current_map(self, folder: SceneFolder) -> SceneMap | None:
        """None if it has to be worked out."""
        if not self.corrections:
            return read_scene_map(folder)
        return self.scene_map if self.map_inputs == map_inputs(folder, self.corrections) else None


def read_scene_map(folder: SceneFolder) -> SceneMap:
    """As captioning left it."""
    with folder.parsing():
        return TypeAdapter(StoredSceneMap).validate_json(folder.read("caption", SCENE_MAP))


def groups_fingerprint(folder: SceneFolder) -> str:
    return fingerprint(
        folder.record("build").files.get("voxels.safetensors"),
        folder.record("group").files.get("groups.safetensors"),
    )


def map_inputs(folder: SceneFolder, corrections: list[Correction]) -> str:
    steps = [(correction.kind, correction.ids, correction.name) for correction in corrections]
    return fingerprint(groups_fingerprint(folder), folder.record("caption").files, steps)


def corrections_stamp(folder: SceneFolder) -> tuple[int, ...]:
    """Changes whenever the file does."""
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
        raise SceneError(f"{path} cannot be read ({error.strerror}). {remedy}") from error
    except ValidationError as error:
        raise SceneError(f"{path} is damaged ({first_fault(error)}). {remedy}") from error


def correction_files(
    folder: SceneFolder, document: Corrections, scene_map: SceneMap | None
) -> dict[str, bytes]:
    """With the map that they give, where the scene has captions, which also becomes the top-level one."""
    files = {}
    if scene_map and document.corrections:
        inputs = map_inputs(folder, document.corrections)
        document = document.model_copy(update={"scene_map": scene_map, "map_inputs": inputs})
    if document.corrections or (folder.path / CORRECTIONS).exists():
        files[CORRECTIONS] = document.model_dump_json().encode()
    if scene_map:
        files[SCENE_MAP] = scene_map.model_dump_json(indent=2).encode()
    return files
