"""The command that serves a scene to programs."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from openvoxel.cli.options import HERE, Changes, ChatUrl, DamUrl, Device, SceneOption, changed_settings
from openvoxel.cli.terminal import printable, showing_progress
from openvoxel.errors import SetupError

if TYPE_CHECKING:
    from openvoxel.server.access import Access
    from openvoxel.server.updates import SceneOpener

HOST, PORT = "127.0.0.1", 8000
NOT_ENCRYPTED = "The connection is not encrypted: others on the network can read the token."


def serve(
    scene: SceneOption = HERE,
    host: Annotated[str, typer.Option(help="Any other address needs a token, in OPENVOXEL_TOKEN.")] = HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = PORT,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further name that clients call the server by.")
    ] = None,
    writable: Annotated[bool, typer.Option("--writable", help="Take corrections and updates.")] = False,
    mcp: Annotated[bool, typer.Option("--mcp", help="Offer MCP tools on standard input and output.")] = False,
    device: Device = "auto",
    changes: Changes = None,
    chat_url: ChatUrl = None,
    dam_url: DamUrl = None,
) -> None:
    """Keep the scene and its models loaded, and answer programs over HTTP or agents over MCP."""
    from openvoxel.server.access import TOKEN_VARIABLE, Access

    if mcp and (host, port, allow_host or []) != (HOST, PORT, []):
        raise SetupError("--mcp uses standard input and output, and no address.", "Leave the address out.")
    access = None if mcp else Access(host, os.environ.get(TOKEN_VARIABLE) or None, tuple(allow_host or ()))
    # The 8-bit text tower loads more slowly and answers more quickly, which suits a server.
    values = {"query.int8": True} | changed_settings(changes, None)
    from openvoxel.scene import Scene

    open_scene = partial(Scene, scene, device=device, changes=values, chat_url=chat_url)
    if access:
        _serve_http(open_scene, writable, dam_url, access, port)
    else:
        _serve_mcp(open_scene, writable, dam_url)


def _serve_http(
    open_scene: SceneOpener, writable: bool, dam_url: str | None, access: Access, port: int
) -> None:
    from openvoxel.server.access import is_loopback
    from openvoxel.server.app import HTTP, create_app
    from openvoxel.server.listening import serving
    from openvoxel.server.service import Service
    from openvoxel.server.updates import Updates

    with ExitStack() as running:
        with showing_progress() as progress:
            service = Service(open_scene(progress=progress), HTTP, writable=writable)
            app = create_app(service, access, Updates(service, open_scene, dam_url))
            url = running.enter_context(serving(app, access.host, port))
            service.warm_up()  # a model that does not load is reported here, and not to the first client
        running.enter_context(service.kept_warm())
        if not is_loopback(access.host):
            print(NOT_ENCRYPTED, file=sys.stderr)
        print(printable(f"{url}/docs describes the routes. Ctrl-C ends the server."), file=sys.stderr)
        print(printable(url), flush=True)
        wait_for_interrupt()


def _serve_mcp(open_scene: SceneOpener, writable: bool, dam_url: str | None) -> None:
    from openvoxel.server.service import Service
    from openvoxel.server.tools import MCP, create_mcp_server
    from openvoxel.server.updates import Updates

    with showing_progress() as progress:
        service = Service(open_scene(progress=progress), MCP, writable=writable)
        server = create_mcp_server(service, Updates(service, open_scene, dam_url))
        # The models load in the background, since a client waits only so long for the handshake.
        with service.kept_warm(), suppress(KeyboardInterrupt):
            server.run("stdio")


def wait_for_interrupt() -> None:
    """Returns on Ctrl-C, or when a service manager asks the process to end."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(60)
    signal.signal(signal.SIGTERM, earlier)
