"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

HERE = Path()

Capture = Annotated[
    Path,
    typer.Argument(help="A folder of photos, a video, a COLMAP project, transforms.json or an RGB-D scan."),
]
SceneOption = Annotated[
    Path,
    typer.Option("--scene", "-s", metavar="DIR", help="The scene folder.", show_default="the current folder"),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Profile = Annotated[
    str | None,
    typer.Option(help="small, paper or a YAML file.", show_default="the scene's own settings, or small"),
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting; see `openvoxel settings`."),
]
Force = Annotated[
    bool,
    typer.Option("--force", help="Replace a scene that was made from another capture or an SVRaster model."),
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
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
