"""Serves a scene with the viewer's page."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles

from openvoxel.messages import PYTHON, FrontEnd
from openvoxel.scene import Scene
from openvoxel.server.access import Access, new_token
from openvoxel.server.app import create_app
from openvoxel.server.listening import serving
from openvoxel.server.service import Service
from openvoxel.viewer.routes import STATIC, Displays, router

PORTS_TO_TRY = 100
SET_THE_SCALE = '"Set the scale" on the card of a thing whose size you know'
# The page's own controls, for the options and commands that the library's messages name.
OPTIONS = {"ids": "the Ids box", "view": "the tab Photos", "invert": "Hide", "metres_per_unit": SET_THE_SCALE}
COMMANDS = {"list": "The list of objects", "scale": SET_THE_SCALE}


class _Revalidated(StaticFiles):
    """Keeps a browser from mixing the scripts of two versions, after an upgrade."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


@contextmanager
def viewing(
    scene: Scene, host: str, port: int, max_points: int, launcher: FrontEnd = PYTHON
) -> Iterator[str]:
    """Serves the viewer while the block runs.

    Args:
        scene: is used from the server's thread, and by no other meanwhile.
        host: the address to listen on.
        port: if it is taken, the next free one is used. 0 takes any.
        max_points: that the browser draws while the camera moves.
        launcher: has the words for advice that the page has no control for.

    Yields:
        The address to open, with the token without which nobody is let in.
    """
    access = Access(host, new_token())
    app = viewer_app(scene, access, max_points, launcher)
    with serving(app, host, port, ports_to_try=PORTS_TO_TRY) as address:
        app.state.displays.prepare()
        yield f"{address}/?token={access.token}"


def viewer_app(scene: Scene, access: Access, max_points: int, launcher: FrontEnd) -> FastAPI:
    """The server's writable app, with the page and its routes."""
    wording = FrontEnd(
        option=lambda name, value: OPTIONS.get(name) or launcher.option(name, value),
        setting=launcher.setting,
        command=lambda name: COMMANDS.get(name) or launcher.command(name),
    )
    service = Service(scene, wording, writable=True)
    app = create_app(service, access)
    app.state.displays = Displays(service, max_points)
    app.include_router(router)
    # Windows' registry may call scripts plain text, which browsers refuse to run as modules.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", _Revalidated(directory=STATIC))
    return app
