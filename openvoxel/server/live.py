"""Shares one open scene among a server's threads, and keeps it up to date with its folder."""

from __future__ import annotations

import logging
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from openvoxel.errors import SceneError
from openvoxel.scene import Scene

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


class LiveScene:
    """A scene that any thread may use through :meth:`run`, and that follows what other programs do to it.

    All work runs on one thread, in the order of its arrival. A lock would do for the Scene, but torch's
    workers and the allocator's free memory are kept for each calling thread, and would grow with the clients.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene, self._state = scene, scene.state
        # The random start keeps a client from taking an earlier server's revision for this one's.
        self._start, self._reloads, self._states = secrets.token_hex(4), 0, 0
        self._thread = ThreadPoolExecutor(1, "scene")
        self._thread_id = self._thread.submit(threading.get_ident).result()

    def run(self, work: Callable[[Scene], Result]) -> Result:
        """Calls ``work`` with the scene as its folder now holds it, alone, and waits for the result."""
        if threading.get_ident() == self._thread_id:
            return work(self._scene)
        return self._thread.submit(lambda: work(self._followed())).result()

    @property
    def revision(self) -> str:
        """A value that changes with each correction, update or run. Within :meth:`run`, that work's."""
        return self.run(self._revision)

    @property
    def results_revision(self) -> str:
        """A value that changes with each update or run, which bring new voxels, but not with corrections."""
        return self.run(lambda scene: f"{self._start}.{self._reloads}")

    def _revision(self, scene: Scene) -> str:
        if (state := scene.state) is not self._state:
            self._state, self._states = state, self._states + 1
        return f"{self.results_revision}.{self._states}"

    def _followed(self) -> Scene:
        if self._scene.outdated:
            try:
                self._scene.reload()
            except SceneError as error:
                logger.info("Answering from the earlier results, since %s", error.cause)
            else:
                self._reloads += 1
        self._revision(self._scene)  # lets go of an earlier state and its voxels
        return self._scene
