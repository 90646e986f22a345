"""The command that shows a scene in a browser."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from openvoxel.cli.options import HERE, Changes, ChatUrl, Device, SceneOption, changed_settings
from openvoxel.cli.serving import NOT_ENCRYPTED, wait_for_interrupt
from openvoxel.cli.terminal import printable
from openvoxel.cli.wording import COMMAND_LINE


def view(
    scene: SceneOption = HERE,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets in other machines that have the address.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=64000, help="If it is taken, the next free one.")] = 8080,
    max_points: Annotated[
        int, typer.Option(min=1000, help="Drawn while the camera moves. Fewer are smoother.")
    ] = 1_500_000,
    device: Device = "auto",
    changes: Changes = None,
    chat_url: ChatUrl = None,
) -> None:
    """Look at the scene in a browser, search it, correct it and download objects."""
    from openvoxel.scene import Scene
    from openvoxel.server.access import is_loopback
    from openvoxel.viewer.viewer import viewing

    opened = Scene(scene, device=device, changes=changed_settings(changes, None), chat_url=chat_url)
    with viewing(opened, host, port, max_points, COMMAND_LINE) as address:
        if not is_loopback(host):
            print(NOT_ENCRYPTED, file=sys.stderr)
        print("Open this address in a browser. Ctrl-C ends the viewer.", file=sys.stderr)
        print(printable(address), flush=True)
        wait_for_interrupt()
