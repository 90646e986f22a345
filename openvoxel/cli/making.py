"""Commands that make a scene."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from textwrap import shorten
from typing import Annotated

import typer

from openvoxel.cli.options import (
    HERE,
    Capture,
    Changes,
    ChatUrl,
    DamUrl,
    Device,
    DropCorrections,
    Force,
    Holdout,
    MetresPerUnit,
    ModelScheduler,
    Profile,
    Prompts,
    SceneOption,
    Splat,
    Svraster,
    changed_settings,
)
from openvoxel.cli.terminal import print_table, printable, showing_progress
from openvoxel.cli.wording import COMMAND_LINE
from openvoxel.models.chat.servers import Servers
from openvoxel.pipeline.request import Request
from openvoxel.store.stages import STAGES


def run(
    capture: Capture,
    scene: SceneOption = HERE,
    profile: Profile = None,
    changes: Changes = None,
    device: Device = "auto",
    force: Force = False,
    holdout: Holdout = None,
    svraster: Svraster = None,
    splat: Splat = None,
    chat_url: ChatUrl = None,
    dam_url: DamUrl = None,
    prompts: Prompts = None,
    drop_corrections: DropCorrections = False,
    metres_per_unit: MetresPerUnit = None,
    scheduler: ModelScheduler = None,
) -> None:
    """Build, group and caption. Skips what is up to date and resumes what was cut off."""
    values, servers = changed_settings(changes, prompts, holdout), Servers(chat_url, dam_url)
    request = Request(scene, STAGES, capture, profile, values, device, force, svraster, splat, servers)
    run_stages(
        replace(request, drop_corrections=drop_corrections, metres_per_unit=metres_per_unit), scheduler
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
    splat: Splat = None,
    depth_only: Annotated[
        bool, typer.Option("--depth-only", help="Read no colour, of a scan, a cloud or a mesh.")
    ] = False,
    metres_per_unit: MetresPerUnit = None,
) -> None:
    """Make the voxels: fuse depth, fit photos, or take a splat, a mesh or an SVRaster model."""
    values = changed_settings(changes, None, holdout) | ({"build.depth_only": True} if depth_only else {})
    request = Request(scene, ["build"], capture, profile, values, device, force, svraster, splat)
    run_stages(replace(request, metres_per_unit=metres_per_unit))


def group(
    scene: SceneOption = HERE,
    profile: Profile = None,
    changes: Changes = None,
    device: Device = "auto",
    drop_corrections: DropCorrections = False,
    scheduler: ModelScheduler = None,
) -> None:
    """Group the voxels into objects."""
    values = changed_settings(changes, None)
    request = Request(scene, ["group"], None, profile, values, device)
    run_stages(replace(request, drop_corrections=drop_corrections), scheduler)


def caption(
    scene: SceneOption = HERE,
    profile: Profile = None,
    changes: Changes = None,
    device: Device = "auto",
    chat_url: ChatUrl = None,
    dam_url: DamUrl = None,
    prompts: Prompts = None,
    drop_corrections: DropCorrections = False,
    scheduler: ModelScheduler = None,
) -> None:
    """Caption the groups and write scene_map.json."""
    values, servers = changed_settings(changes, prompts), Servers(chat_url, dam_url)
    request = Request(scene, ["caption"], None, profile, values, device, servers=servers)
    run_stages(replace(request, drop_corrections=drop_corrections), scheduler)


def list_settings(scene: SceneOption = HERE, profile: Profile = None) -> None:
    """Show every setting, with its value and its meaning."""
    from openvoxel.settings import DEFAULT_PROFILE, load_profile
    from openvoxel.store.folder import SceneFolder

    if profile is None and (scene != HERE or SceneFolder.exists(scene)):
        folder = SceneFolder(scene)
        settings = (folder.read_draft() or folder.manifest).settings
    else:
        settings = load_profile(profile or DEFAULT_PROFILE)
    rows = [
        (
            f"{name}.{key}",
            _as_written(value),
            type(section).model_fields[key].description,
        )
        for name, section in settings
        for key, value in section
    ]
    print_table(["setting", "value", "meaning"], rows)


def _as_written(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    return shorten(value, 60) if "\n" in value else value


def run_stages(request: Request, scheduler: str | None = None) -> None:
    from openvoxel.batch.scenes import model_workers
    from openvoxel.pipeline import runner
    from openvoxel.store.folder import SCENE_MAP, SceneFolder
    from openvoxel.store.scene_map import read_scene_map

    with (
        showing_progress() as progress,
        model_workers(scheduler, request.device, progress, COMMAND_LINE) as workers,
    ):
        runner.run(request, progress, workers=workers)
    if "build" in request.stages:
        _report_held_out(request.scene, request.device)
    if "caption" in request.stages:
        scene_map = read_scene_map(SceneFolder(request.scene))
        up = ",".join(f"{round(value, 2) + 0:g}" for value in scene_map.up or ())
        print(f"Up is {up}. If it is not, pass --set caption.up=X,Y,Z.", file=sys.stderr)
        print(printable(str(request.scene / SCENE_MAP)))


def _report_held_out(scene: Path, device: str) -> None:
    from openvoxel.evaluation.fidelity import held_out_fidelity
    from openvoxel.scene import Scene

    opened = Scene(scene, device=device, draft=True)
    capture = opened.settings.capture
    if (capture.holdout or capture.test_views) and (scores := held_out_fidelity(opened)):
        rows = [(score.view, "x".join(map(str, score.size)), f"{score.psnr:.2f}") for score in scores]
        mean = ("mean", "", f"{fmean(score.psnr for score in scores):.2f}")
        print_table(["held-out photo", "size", "PSNR (dB)"], [*rows, mean])
