"""Updates a served scene in the background, from frames that come in a request."""

from __future__ import annotations

import io
import logging
import multiprocessing
import secrets
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from multiprocessing.connection import Connection
from typing import IO, Literal, Protocol

import numpy as np

from openvoxel.capture.images import image_size, read_photo, stored_depth
from openvoxel.capture.layouts.kept import ArrayFrame
from openvoxel.errors import CaptureError, OpenVoxelError
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.scenemap.changes import Changes
from openvoxel.server.failures import Failure, Refusal, for_clients
from openvoxel.server.schemas import MAX_SIDE, ClientFrame, UpdateJob, UpdateRequest
from openvoxel.server.service import Service

logger = logging.getLogger(__name__)

REMEMBERED_JOBS = 64
PNG_SIGNATURE = b"\x89PNG"
ENDED_EARLY = Failure(
    cause="the update's process ended early.",
    remedy="The server's log has the details. If the memory ran out, send fewer frames at a time.",
)


class SceneOpener(Protocol):
    """Opens the served folder once more. It is pickled, and called in the update's process."""

    def __call__(self, *, progress: Progress) -> Scene: ...


class Updates:
    """Runs one update at a time, each in a process of its own.

    So queries do not wait for the interpreter's lock, an update's gigabytes go back to the system when it
    ends, and the server outlives one that runs out of memory.
    """

    def __init__(self, service: Service, open_scene: SceneOpener, dam_url: str | None = None) -> None:
        self._service, self._open_scene, self._dam_url = service, open_scene, dam_url
        self._jobs: dict[str, UpdateJob] = {}

    def start(self, request: UpdateRequest) -> UpdateJob:
        """Starts an update, and returns once its pictures' headers are checked."""
        service, job = self._service, UpdateJob(id=secrets.token_hex(8))

        def admit(_: Scene) -> None:
            service.check_writable()
            for colour, depth in _uploads(request.frames):
                colour.checked_size()
                depth.checked_size()
                if not depth.content.startswith(PNG_SIGNATURE):
                    raise CaptureError(f"{depth} is no PNG.", "Send a 16-bit PNG in millimetres.")
            service.running_update, self._jobs[job.id] = job.id, job
            if len(self._jobs) > REMEMBERED_JOBS:
                del self._jobs[next(iter(self._jobs))]

        # On the scene's thread, so that no correction and no other update comes between.
        service.run(admit)
        threading.Thread(target=self._follow, args=(job.id, request), name="update", daemon=True).start()
        return job

    def job(self, id_: str) -> UpdateJob:
        if (job := self._jobs.get(id_)) is None:
            raise Refusal(
                HTTPStatus.NOT_FOUND,
                "no update has this id.",
                f"The server remembers its last {REMEMBERED_JOBS}, until it ends.",
            )
        return job

    def _follow(self, id_: str, request: UpdateRequest) -> None:
        front_end = self._service.front_end
        outcome: dict[str, object] = {"state": "failed", "failure": ENDED_EARLY}

        def report(**fields: object) -> None:
            # Jobs are replaced and never changed, so a client reads no half-written one.
            self._jobs[id_] = self._jobs[id_].model_copy(update=fields)

        try:
            for message in self._messages(request):
                match message:
                    case Changes():
                        outcome = {"state": "done", "changes": message}
                    case OpenVoxelError():
                        outcome["failure"] = Refusal.of(message, front_end).failure
                    case str():
                        report(notes=[*self._jobs[id_].notes, for_clients(message, front_end)])
                    case (str(task), done, total):
                        report(task=for_clients(task, front_end), done=done, total=total)
        except Exception:
            logger.exception("The update %s failed", id_)
        self._service.running_update = None
        report(**outcome)

    def _messages(self, request: UpdateRequest) -> Iterator[object]:
        """Runs the update's process to its end, and yields what it sends."""
        context = multiprocessing.get_context("spawn")  # torch's threads and CUDA do not survive a fork
        receiver, sender = context.Pipe(duplex=False)
        # A daemon is stopped when the server ends, which is safe: an update appears whole or not at all.
        process = context.Process(
            target=_update, args=(self._open_scene, request, self._dam_url, sender), daemon=True
        )
        with receiver:
            with sender:
                process.start()
            with suppress(EOFError):
                while True:
                    yield receiver.recv()
        process.join()


@dataclass(frozen=True)
class _PipedProgress(Progress):
    pipe: Connection

    def update(self, task: str, done: int, total: int) -> None:
        self.pipe.send((task, int(done), int(total)))

    def note(self, message: str) -> None:
        self.pipe.send(message)


def _update(open_scene: SceneOpener, request: UpdateRequest, dam_url: str | None, pipe: Connection) -> None:
    """The update's process. It sends its progress, and at last the Changes or an OpenVoxelError."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends the server, which then stops this process
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the frames' files are removed
    with suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            scene = open_scene(progress=_PipedProgress(pipe))
            pipe.send(scene.update(_decoded(request.frames), world=request.world, dam_url=dam_url))
        except OpenVoxelError as error:
            pipe.send(error)


@dataclass(frozen=True)
class _Upload:
    """A picture from a request, as the image readers take it."""

    name: str
    content: bytes

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return io.BytesIO(self.content)

    def __str__(self) -> str:
        return self.name

    def checked_size(self) -> tuple[int, int]:
        if max(size := image_size(self)) > MAX_SIDE:
            raise CaptureError(f"{self} has more than {MAX_SIDE} pixels along a side.", "Reduce it.")
        return size


def _uploads(frames: Sequence[ClientFrame]) -> Iterator[tuple[_Upload, _Upload]]:
    for index, frame in enumerate(frames):
        yield (
            _Upload(f"the colour of frame {index}", frame.colour),
            _Upload(f"the depth of frame {index}", frame.depth),
        )


def _decoded(frames: Sequence[ClientFrame]) -> Iterator[ArrayFrame]:
    """Decodes one frame at a time."""
    for frame, (colour, depth) in zip(frames, _uploads(frames), strict=True):
        yield ArrayFrame(
            read_photo(colour, colour.checked_size()),
            stored_depth(depth).astype(np.uint16),
            frame.camera.camera(),
        )
