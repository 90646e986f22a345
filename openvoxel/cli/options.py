"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from openvoxel.errors import SetupError

HERE = Path()
NO_MATCH, BAD_INPUT = 1, 2

Capture = Annotated[
    Path,
    typer.Argument(help="Photos, a video, an RGB-D or phone scan, a ROS bag, a splat, a mesh or a cloud."),
]
SceneOption = Annotated[
    Path,
    typer.Option("--scene", "-s", metavar="DIR", help="The scene folder.", show_default="the current folder"),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Profile = Annotated[
    str | None,
    typer.Option(
        help="small, large, paper or a YAML file.", show_default="the scene's own settings, or small"
    ),
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting; see `openvoxel settings`."),
]
Force = Annotated[
    bool,
    typer.Option(
        "--force",
        help="Replace a scene that was made from another or a fuller capture, or an SVRaster model.",
    ),
]
DropCorrections = Annotated[
    bool, typer.Option("--drop-corrections", help="Go on if new groups lack an object that was corrected.")
]
Holdout = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Keep every N-th photo out of every stage, and report their PSNR. 8 is usual."
    ),
]
Svraster = Annotated[
    Path | None,
    typer.Option(metavar="MODEL_DIR", help="Take the voxels from this SVRaster model of the capture."),
]
Splat = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A Gaussian splat of these photos, in place of a fit.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ChatUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="OPENVOXEL_CHAT_URL",
        help="Send the chat model's prompts and pictures to this OpenAI-compatible server.",
    ),
]
DamUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="OPENVOXEL_DAM_URL", help="Describe Anything's server."),
]
Prompts = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Holds your own prompts, named as in prompts/.")
]
Backbone = Annotated[
    str | None,
    typer.Option(
        help="groups, renderings, openscene or mosaic3d.", show_default="groups, or renderings without colour"
    ),
]
Checkpoint = Annotated[Path | None, typer.Option(metavar="FILE", help="OpenScene's or Mosaic3D's weights.")]
MetresPerUnit = Annotated[
    float | None, typer.Option(help="The length of one unit of the world.", show_default="the scene's own")
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Scenes at once on this machine.", show_default="one a GPU, or 1")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers see the same files.")
]
ModelScheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler whose workers segment and caption.")
]


def changed_settings(
    changes: list[str] | None, prompts: Path | None, holdout: int | None = None
) -> dict[str, Any]:
    """What --set, --prompts and --holdout ask for."""
    from openvoxel.settings import read_prompts

    values: dict[str, Any] = dict(map(_name_and_value, changes or []))
    values |= {} if prompts is None else read_prompts(prompts)
    return values if holdout is None else values | {"capture.holdout": holdout}


def label_settings(changes: list[str] | None, backbone: str | None) -> dict[str, Any]:
    return changed_settings(changes, None) | ({"label.backbone": backbone} if backbone else {})


def portable_profile(profile: str | None, values: dict[str, Any]) -> str | None:
    """Checked here once and not on every worker, and named so that any working folder finds it."""
    from openvoxel.settings import DEFAULT_PROFILE, load_profile, profile_names

    load_profile(profile or DEFAULT_PROFILE).changed(values)
    return profile if profile is None or profile in profile_names() else str(Path(profile).absolute())


def _name_and_value(change: str) -> tuple[str, str | None]:
    name, equals, value = change.partition("=")
    if not equals:
        raise SetupError(f"--set {change} has no value.", "Write it as --set NAME=VALUE.")
    return name.strip(), None if value == "null" else value
