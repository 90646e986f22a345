"""Commands that make a scene."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from openvoxel.cli.options import (
    HERE,
    Capture,
    Changes,
    Device,
    Force,
    Holdout,
    Profile,
    SceneOption,
    Svraster,
)
from openvoxel.cli.terminal import print_table, printable, showing_progress
from openvoxel.errors import SetupError

if TYPE_CHECKING:
    from openvoxel.scene.folder import Stage


def run(
    capture: Capture,
    scene: SceneOption = HERE,
    profile: Profile = None,
    changes: Changes = None,
    device: Device = "auto",
    force: Force = False,
    holdout: Holdout = None,
    svraster: Svraster = None,
) -> None:
    """Build, group and caption. Skips what is up to date and resumes what was cut off."""
    run_stages(
        ["build", "group", "caption"],
        scene,
        profile,
        _with_holdout(changes, holdout),
        device,
        capture,
        force,
        svraster,
    )


def build(
    capture: Capture,
    scene: SceneOption = HERE,
    profile: Profile = None,
    changes: Changes = None,
    device: Device = "auto",
    force: Force = False,
    holdout: Holdout = None,
    svraster: Svraster = None,
) -> None:
    """Make the voxels: fuse depth, fit photos, or import an SVRaster model."""
    run_stages(["build"], scene, profile, _with_holdout(changes, holdout), device, capture, force, svraster)


def group(
    scene: SceneOption = HERE, profile: Profile = None, changes: Changes = None, device: Device = "auto"
) -> None:
    """Group the voxels into objects."""
    run_stages(["group"], scene, profile, changes, device)


def caption(
    scene: SceneOption = HERE, profile: Profile = None, changes: Changes = None, device: Device = "auto"
) -> None:
    """Caption the groups and write scene_map.json."""
    run_stages(["caption"], scene, profile, changes, device)


def list_settings(scene: SceneOption = HERE, profile: Profile = None) -> None:
    """Show every setting, with its value and its meaning."""
    from openvoxel.scene.folder import SceneFolder
    from openvoxel.settings import DEFAULT_PROFILE, load_profile

    from_scene = profile is None and (scene != HERE or SceneFolder.exists(scene))
    settings = (
        SceneFolder(scene).manifest.settings if from_scene else load_profile(profile or DEFAULT_PROFILE)
    )
    rows = [
        (
            f"{name}.{key}",
            value if isinstance(value, str) else json.dumps(value),
            type(section).model_fields[key].description,
        )
        for name, section in settings
        for key, value in section
    ]
    print_table(["setting", "value", "meaning"], rows)


def run_stages(
    stages: Sequence[Stage],
    scene: Path,
    profile: str | None,
    changes: list[str] | None,
    device: str,
    capture: Path | None = None,
    force: bool = False,
    svraster: Path | None = None,
) -> None:
    values = dict(map(_name_and_value, changes or []))
    from openvoxel.scene import pipeline
    from openvoxel.scene.folder import SCENE_MAP

    with showing_progress() as progress:
        pipeline.run(
            pipeline.Request(scene, stages, capture, profile, values, device, force, svraster), progress
        )
    if "build" in stages:
        _report_held_out(scene, device)
    if "caption" in stages:
        print(printable(str(scene / SCENE_MAP)))


def _report_held_out(scene: Path, device: str) -> None:
    from openvoxel.evaluation.fidelity import held_out_fidelity
    from openvoxel.scene.scene import Scene

    opened = Scene(scene, device=device)
    if opened.settings.capture.holdout and (scores := held_out_fidelity(opened)):
        rows = [(score.view, "x".join(map(str, score.size)), f"{score.psnr:.2f}") for score in scores]
        mean = ("mean", "", f"{fmean(score.psnr for score in scores):.2f}")
        print_table(["held-out photo", "size", "PSNR (dB)"], [*rows, mean])


def _with_holdout(changes: list[str] | None, holdout: int | None) -> list[str] | None:
    return changes if holdout is None else [*(changes or []), f"capture.holdout={holdout}"]


def _name_and_value(change: str) -> tuple[str, str | None]:
    name, equals, value = change.partition("=")
    if not equals:
        raise SetupError(f"--set {change} has no value. Write it as --set NAME=VALUE.")
    return name.strip(), None if value == "null" else value
