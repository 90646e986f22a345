"""The command that adds later frames to a scene."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from openvoxel.cli.options import (
    HERE,
    AsJson,
    Changes,
    ChatUrl,
    DamUrl,
    Device,
    SceneOption,
    changed_settings,
)
from openvoxel.cli.terminal import point, print_table, showing_progress

if TYPE_CHECKING:
    from openvoxel.scenemap.changes import Change


class World(StrEnum):
    AUTO = "auto"
    SAME = "same"
    OWN = "own"


def update(
    capture: Annotated[
        Path, typer.Argument(help="Later RGB-D frames: a scan, a phone's export or a ROS bag.")
    ],
    scene: SceneOption = HERE,
    world: Annotated[
        World, typer.Option(help="Whether their poses are in the scene's world, or must be registered to it.")
    ] = World.AUTO,
    changes: Changes = None,
    device: Device = "auto",
    chat_url: ChatUrl = None,
    dam_url: DamUrl = None,
    as_json: AsJson = False,
) -> None:
    """Add frames, and print what was added, has moved and is gone. Ids and corrections stay."""
    from openvoxel.scene import Scene

    with showing_progress() as progress:
        opened = Scene(scene, device=device, progress=progress, chat_url=chat_url)
        settings = changed_settings(changes, None)
        found = opened.update(capture, world=world.value, settings=settings, dam_url=dam_url)
    if as_json:
        print(found.model_dump_json(indent=2))
        return
    rows = [
        (kind, own.id, own.category, point(own.center), _remark(own))
        for kind in ("added", "moved", "gone", "grown", "separated", "joined")
        for own in getattr(found, kind)
    ]
    if rows:
        print_table(["change", "id", "category", "center", "note"], rows)
    counts = f"{len(found.added)} added, {len(found.moved)} moved, {len(found.gone)} gone"
    print(f"{found.frames} new frames, {found.keyframes} of them segmented: {counts}.")


def _remark(change: Change) -> str:
    if change.earlier_center:
        return f"from {point(change.earlier_center)}"
    return f"now a part of {change.into}" if change.into else ""
