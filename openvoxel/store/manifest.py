"""``manifest.json``: what a scene was made from, and the checksums of each stage's result."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
)

from openvoxel.errors import SceneError, first_fault
from openvoxel.settings import Settings
from openvoxel.store.locations import Location
from openvoxel.store.migrations import migrated_settings
from openvoxel.store.stages import Stage

FORMAT_VERSION = 2


def is_a_scale(metres_per_unit: float) -> bool:
    return 1e-9 < metres_per_unit < 1e9


def _found(stored: Any, info: ValidationInfo) -> Any:
    """Version 1 stored absolute paths."""
    if isinstance(stored, str) and "\0" in stored:
        raise ValueError("it is no path")
    return (
        Location.model_validate(stored).find(Path(info.context or "")) if isinstance(stored, dict) else stored
    )


def _stored(path: Path, info: SerializationInfo) -> Location:
    return Location.of(path, Path(info.context or ""))


# Absolute in memory. The context of both functions is the scene folder.
_InputPath = Annotated[Path, BeforeValidator(_found), PlainSerializer(_stored)]


class StageRecord(BaseModel):
    fingerprint: str = Field(pattern=r"^[0-9a-f]{16}$")  # of the stage's inputs and settings
    files: dict[str, str]  # SHA-256 by name


class ImportedModel(BaseModel):
    path: _InputPath
    digest: str
    vertex_colours: bool = False  # a mesh without a texture, whose frames are blurred

    @classmethod
    def of(cls, path: Path, files: Sequence[Path]) -> ImportedModel:
        """The model at ``path``, which consists of these files."""
        # Imported here so that a correction does not wait for OpenCV.
        from openvoxel.capture.images import file_digest

        return cls(path=path.resolve(), digest=hashlib.sha256(b"".join(map(file_digest, files))).hexdigest())


class Update(BaseModel):
    """A later capture whose frames were added. The first three fields are as the manifest's own."""

    capture: _InputPath
    photos: _InputPath | None = None
    poses: str | None = Field(None, pattern=r"^frames-[0-9a-f]{16}$")
    frames: int = Field(ge=1)
    scene_from_capture: list[list[float]] | None = None  # where it lay in a world of its own


class Manifest(BaseModel):
    format: Literal["openvoxel-scene"]
    format_version: int
    capture: _InputPath
    capture_digest: str | None = None  # of the poses, photos, masks and depth that `build` used
    capture_counts: dict[str, int] = {}  # of its photos, depth maps and so on
    photos: _InputPath | None = None  # their folder, where it lies far from the capture
    poses: str | None = Field(None, pattern=r"^(poses|frames)-[0-9a-f]{16}$")  # the folder that keeps those
    svraster: ImportedModel | None = None
    source: ImportedModel | None = None  # the splat, mesh or cloud that exports are cut from
    metres_per_unit: float | None = Field(None, gt=0)  # where the capture says
    given_scale: float | None = Field(None, gt=0, allow_inf_nan=False)  # in place of that, from the user
    updates: list[Update] = []
    settings: Settings = Settings()
    stages: dict[Stage, StageRecord] = {}
    dropped_corrections: list[str] = []  # of a draft: fingerprints of those that the user agreed to lose

    @classmethod
    def new(cls, capture: Path) -> Manifest:
        return cls(format="openvoxel-scene", format_version=FORMAT_VERSION, capture=capture)

    @classmethod
    def read(cls, path: Path) -> Manifest:
        foreign, remedy = (
            f"{path} is damaged or belongs to another program",
            "Restore it, or use another folder.",
        )
        try:
            document = json.loads(path.read_bytes())
            if (
                document["format"] == "openvoxel-scene"
                and (version := document["format_version"]) > FORMAT_VERSION
            ):
                raise SceneError(
                    f"{path} has format version {version}, from a newer OpenVoxel.", "Upgrade to open it."
                )
            document["settings"] = migrated_settings(document.get("settings", {}), document["format_version"])
            return cls.model_validate(document, context=path.parent)
        except ValidationError as error:
            raise SceneError(f"{foreign} ({first_fault(error)}).", remedy) from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise SceneError(f"{foreign}.", remedy) from error

    @property
    def has_colour(self) -> bool:
        return not self.settings.build.depth_only

    @property
    def inputs(self) -> list[Path]:
        models = [model.path for model in (self.svraster, self.source) if model]
        return [path for own in self.captures for path in (own.capture, own.photos) if path] + models

    @property
    def captures(self) -> list[Manifest | Update]:
        """The records of the first capture and of each later one."""
        return [self, *self.updates]

    def as_json(self, scene: Path) -> bytes:
        return self.model_dump_json(indent=2, context=scene).encode()
