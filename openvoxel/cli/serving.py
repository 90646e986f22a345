"""The command that serves a scene to programs."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from openvoxel.cli.options import HERE, Changes, ChatUrl, Device, SceneOption, changed_settings
from openvoxel.cli.terminal import printable


def serve(
    scene: SceneOption = HERE,
    host: Annotated[
        str, typer.Option(help="Any other address needs a token, in OPENVOXEL_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further name that clients call the server by.")
    ] = None,
    writable: Annotated[bool, typer.Option("--writable", help="Take corrections and updates.")] = False,
    device: Device = "auto",
    changes: Changes = None,
    chat_url: ChatUrl = None,
) -> None:
    """Keep the scene and its models loaded, and answer programs over HTTP."""
    from openvoxel.server.access import TOKEN_VARIABLE, Access

    access = Access(host, os.environ.get(TOKEN_VARIABLE) or None, tuple(allow_host or ()))
    from openvoxel.scene import Scene
    from openvoxel.server.app import HTTP, create_app
    from openvoxel.server.listening import serving
    from openvoxel.server.service import Service

    opened = Scene(scene, device=device, changes=changed_settings(changes, None), chat_url=chat_url)
    service = Service(opened, HTTP, writable=writable)
    with serving(create_app(service, access), host, port) as url:
        service.warm_up()
        print(printable(f"{url}/docs describes the routes. Ctrl-C ends the server."), file=sys.stderr)
        print(printable(url), flush=True)
        wait_for_interrupt()


def wait_for_interrupt() -> None:
    """Returns on Ctrl-C, or when a service manager asks the process to end."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(60)
    signal.signal(signal.SIGTERM, earlier)
