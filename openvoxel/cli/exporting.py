"""The command that writes files for other tools."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from openvoxel.cli.options import HERE, SceneOption
from openvoxel.cli.terminal import printable


def export(
    svraster: Annotated[
        Path, typer.Option(metavar="MODEL_DIR", help="Write the voxels as an SVRaster model.")
    ],
    scene: SceneOption = HERE,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write the scene for another tool, in the capture's own coordinates."""
    from openvoxel.export.svraster import export_svraster

    export_svraster(scene, svraster, force=force)
    print(printable(str(svraster)))
