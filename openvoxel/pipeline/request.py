"""What the user asks the pipeline to do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openvoxel.models.chat.servers import Servers
from openvoxel.store.stages import STAGES, Stage


@dataclass(frozen=True)
class Request:
    scene: Path
    stages: Sequence[Stage] = STAGES
    capture: Path | None = None  # None = the one that the scene was built from
    profile: str | None = None  # None = the settings that the scene was last run with
    changes: Mapping[str, Any] = field(default_factory=dict)
    device: str = "auto"
    force: bool = False  # replace a scene that was made from another or a fuller capture, or a model
    svraster: Path | None = None  # take the voxels from this model
    splat: Path | None = None  # take the depth of the photos from this splat, and cut exports from it
    servers: Servers = field(default_factory=Servers)
    drop_corrections: bool = False  # those whose objects new groups do not have
    metres_per_unit: float | None = None  # None = as the scene was given, or as the capture says
