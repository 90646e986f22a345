"""What a server does with its scene, written once for HTTP and MCP."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from http import HTTPStatus
from typing import Any, Concatenate, ParamSpec, TypeVar

import cv2
import numpy as np

from openvoxel.capture.images import encode_image
from openvoxel.errors import CaptureError, OpenVoxelError, QueryError, SceneError
from openvoxel.export.drawing import numbered, overlay
from openvoxel.export.goal_files import as_document, goal_picture
from openvoxel.geometry.camera import Camera
from openvoxel.messages import FrontEnd, Message
from openvoxel.models.loading import trim_heap
from openvoxel.navigation.object_goals import ObjectGoal
from openvoxel.retrieval.plan import Plan
from openvoxel.scene import Scene
from openvoxel.scenemap.entries import Kind, SceneObject
from openvoxel.server import schemas
from openvoxel.server.failures import Refusal, for_clients
from openvoxel.server.live import LiveScene

JPEG_QUALITY = 85
SECONDS_BETWEEN_CHECKS = 1.0  # for changes to the folder, while no client asks
# It takes both text models, and the embeddings of colours and of materials.
WARMING_PLAN = Plan("phrase that no vocabulary holds", ["grey", "metal"])

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Picture:
    """An encoded picture, and what it shows."""

    content: bytes
    media_type: str
    ids: list[int]
    view: str | None  # None from a client's camera
    mask_pixels: int  # that show the ids
    revision: str


def _with_scene(
    method: Callable[Concatenate[Service, Scene, Arguments], Result],
) -> Callable[Concatenate[Service, Arguments], Result]:
    """Runs a method through :meth:`Service.run`, which hands it the scene."""

    @wraps(method)
    def run(service: Service, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return service.run(lambda scene: method(service, scene, *arguments, **options))

    return run


class Service:
    """The operations that a server offers. Any thread may call them, and each sees one revision.

    They raise :class:`~openvoxel.server.failures.Refusal` for whatever a client can put right.
    """

    def __init__(self, scene: Scene, front_end: FrontEnd, *, writable: bool = False) -> None:
        """Takes over ``scene``. ``front_end`` words errors, and ``writable`` allows changes to the folder."""
        self.live, self.front_end, self.writable = LiveScene(scene), front_end, writable
        self.running_update: str | None = None  # its id

    def run(self, work: Callable[[Scene], Result]) -> Result:
        """As :meth:`LiveScene.run`, with the library's errors worded for the client."""
        try:
            return self.live.run(work)
        except OpenVoxelError as error:
            raise Refusal.of(error, self.front_end) from error

    def check_writable(self) -> None:
        """Raises Refusal unless a correction or an update may begin now."""
        if not self.writable:
            raise Refusal(
                HTTPStatus.FORBIDDEN, "this server is read-only.", "Its owner can start it as writable."
            )
        if id_ := self.running_update:
            raise Refusal(
                HTTPStatus.CONFLICT, f"the update {id_} is running.", "Try again when it has ended."
            )

    def warm_up(self) -> None:
        """Loads the models and the voxels that the first requests would wait for. Raises OpenVoxelError."""

        def load_for_queries(scene: Scene) -> None:
            if scene.state.has("caption"):
                scene.query(plan=WARMING_PLAN)
                _ = scene.state.shapes

        def map_the_floor(scene: Scene) -> None:
            with suppress(OpenVoxelError):  # a scene without a scale, a floor or objects has no such goals
                if smallest := min(scene.objects, key=lambda own: own.voxels, default=None):
                    scene.goal(id_=smallest.id, remember=False)

        # In steps, so that a query which arrives meanwhile does not wait for them all.
        self.live.run(load_for_queries)
        self.live.run(lambda scene: scene.state.rasterizer)
        self.live.run(map_the_floor)
        trim_heap()  # what an earlier state and the loading have freed goes back to the system

    @contextmanager
    def kept_warm(self) -> Iterator[None]:
        """While the block runs, warms up in the background: at once, and after each change to the scene."""
        ended = threading.Event()

        def watch() -> None:
            revision = None
            while not ended.is_set():
                # The next request meets a fault again, and reports it to someone who listens.
                with suppress(Exception):
                    if (now := self.live.revision) != revision:
                        revision = now
                        self.warm_up()
                ended.wait(SECONDS_BETWEEN_CHECKS)

        threading.Thread(target=watch, name="warm-up", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    @_with_scene
    def revisions(self, scene: Scene) -> schemas.Revisions:
        return schemas.Revisions(revision=self.live.revision, results_revision=self.live.results_revision)

    @_with_scene
    def summary(self, scene: Scene) -> schemas.SceneSummary:
        of_the_map = {}
        if has_objects := scene.state.has("caption"):
            of_the_map = scene.scene_map.model_dump(
                include={"provisional", "up", "floor_from_world", "rooms", "storeys"}
            )
            of_the_map["things"] = sum(entry.kind == "thing" for entry in scene.objects)
        return schemas.SceneSummary(
            name=scene.path.resolve().name,
            writable=self.writable,
            running_update=self.running_update,
            has_colour=scene.has_colour,
            has_objects=has_objects,
            metres_per_unit=scene.metres_per_unit,
            views=len(scene.views),
            **of_the_map | dict(self.revisions()),
        )

    @_with_scene
    def views(self, scene: Scene) -> list[schemas.View]:
        return [
            schemas.View(name=frame.name, **dict(schemas.StoredCamera.of(frame.camera)))
            for frame in scene.state.frames
        ]

    @_with_scene
    def objects(self, scene: Scene, kind: Kind | None = None, room: int | None = None) -> schemas.Objects:
        if room is not None and room not in scene.scene_map.rooms_by_id:
            raise QueryError(f"the scene has no room {room}.", "The scene's summary lists its rooms.")
        chosen = [own for own in scene.objects if kind in (None, own.kind) and room in (None, own.room)]
        return schemas.Objects(revision=self.live.revision, objects=chosen)

    @_with_scene
    def object(self, scene: Scene, id_: int) -> SceneObject:
        try:
            return scene.object(id_)
        except QueryError as error:
            raise Refusal(HTTPStatus.NOT_FOUND, **dict(Refusal.of(error, self.front_end).failure)) from error

    @_with_scene
    def thumbnail(self, scene: Scene, id_: int) -> bytes:
        return scene.state.thumbnail(self.object(id_).id)

    @_with_scene
    def query(self, scene: Scene, query: schemas.Query) -> schemas.AnswerReply:
        answer = scene.query(query.text, _viewpoint(query), plan=query.plan, every=query.every)
        notes = [for_clients(note, self.front_end) for note in answer.notes]
        return schemas.AnswerReply.of(
            answer, query.view, explain=query.explain, notes=notes, revision=self.live.revision
        )

    @_with_scene
    def picture(self, scene: Scene, request: schemas.PictureRequest) -> Picture:
        """The things outlined on a photo or a rendering or, without any, each object with its id."""
        ids, viewpoint = _subject(scene, request)
        camera = scene.camera(viewpoint).limited_to(request.size)
        pixels = None if request.rendered else _photo(scene, viewpoint, camera)
        if pixels is None:
            picture = scene.state.rasterizer.render(camera)
            pixels, hits = (picture.color.cpu().numpy() * 255).round().astype(np.uint8), picture.hits
        else:
            hits = scene.state.rasterizer.trace(camera)
        shown = scene.mask(ids, hits) if ids else hits.ids(scene.state.voxel_ids).cpu().numpy()
        # A client that chose no viewpoint has no pixel grid to keep, and wants the floor at the bottom.
        turns = 0 if _viewpoint(request) else camera.quarter_turns(scene.up)
        pixels, shown = (np.ascontiguousarray(np.rot90(array, turns)) for array in (pixels, shown))
        content = encode_image((overlay if ids else numbered)(pixels, shown), "JPEG", quality=JPEG_QUALITY)
        return self._picture(content, "image/jpeg", ids, viewpoint, shown)

    @_with_scene
    def mask(self, scene: Scene, request: schemas.MaskRequest) -> Picture:
        """The things in white on black, on the viewpoint's own pixel grid."""
        ids, viewpoint = _subject(scene, request)
        if not ids:
            raise QueryError("a mask needs things to show.", "Give `ids`, `text` or `plan`.")
        mask = scene.mask(ids, viewpoint, isolated=request.isolated)
        content = encode_image(mask.astype(np.uint8) * 255, "PNG", compress_level=1)
        return self._picture(content, "image/png", ids, viewpoint, mask)

    @_with_scene
    def goal(self, scene: Scene, request: schemas.GoalRequest) -> ObjectGoal:
        # Even a writable server keeps its floor maps to itself: writing one would lock an update out.
        options = request.model_dump(exclude={"text", "id"})
        return scene.goal(request.text, id_=request.id, **options, remember=False)

    def goal_picture(self, request: schemas.GoalRequest) -> bytes:
        """A PNG of the floor map, with the thing and the robot at its goal."""
        if (goal := self.goal(request)).status == "no_match":
            raise _no_match(request.text or "")
        return encode_image(goal_picture(goal), "PNG", compress_level=1)

    @_with_scene
    def class_goals(self, scene: Scene, request: schemas.ClassGoalsRequest) -> dict[str, Any]:
        labels = scene.latest_labels()
        if request.name.casefold() not in map(str.casefold, labels.classes if labels else ()):
            # Labelling takes minutes, for which every client would wait.
            raise SceneError(
                f"the scene has not been labelled with the class {request.name!r}.",
                Message("Ask for the goal of a text, or first give the class to {command:label}."),
            )
        return as_document(scene.goals(**dict(request), remember=False))

    @_with_scene
    def history(self, scene: Scene) -> schemas.History:
        made, undone = (
            [*map(schemas.CorrectionSummary.of, own)] for own in (scene.corrections, scene.state.undone)
        )
        return schemas.History(revision=self.live.revision, corrections=made, undone=undone)

    @_with_scene
    def correct(self, scene: Scene, request: schemas.AnyCorrection) -> schemas.Corrected:
        self.check_writable()
        if request.revision not in (None, self.live.revision):
            raise Refusal(
                HTTPStatus.CONFLICT,
                "the scene has changed since that revision.",
                "Look at its objects again, and repeat the correction if it still applies.",
            )
        match request:
            case schemas.Rename():
                correction = scene.rename(request.id, request.name)
            case schemas.Merge():
                correction = scene.merge(request.ids)
            case schemas.Split():
                correction = scene.split(request.id)
            case schemas.Remove():
                correction = scene.remove(request.ids)
            case schemas.SetScale():
                correction = scene.set_scale(request.id, request.side, request.metres)
            case schemas.Cut():
                correction = scene.cut(request.view, request.on, request.off, request.name)
            case schemas.AddPiece():
                correction = scene.add_piece(request.id, request.view, request.on, request.off)
            case schemas.UndoOrRedo():
                correction = scene.undo() if request.kind == "undo" else scene.redo()
        summary = schemas.CorrectionSummary.of(correction)
        return schemas.Corrected(revision=self.live.revision, correction=summary)

    def _picture(
        self, content: bytes, media_type: str, ids: list[int], viewpoint: str | Camera, shown: np.ndarray
    ) -> Picture:
        view = viewpoint if isinstance(viewpoint, str) else None
        return Picture(content, media_type, ids, view, int(np.count_nonzero(shown)), self.live.revision)


def _no_match(query: str) -> Refusal:
    return Refusal(HTTPStatus.NOT_FOUND, f"nothing matches {query!r}.", "Try other words.")


def _viewpoint(request: schemas.Viewpoint) -> str | Camera | None:
    return request.camera.camera() if request.camera else request.view


def _subject(scene: Scene, request: schemas.Subject) -> tuple[list[int], str | Camera]:
    """The ids that a request names, and its viewpoint or else the view that shows most of them best."""
    ids, viewpoint = request.ids or [], _viewpoint(request)
    if request.text is not None or request.plan is not None:
        answer = scene.query(request.text, viewpoint, plan=request.plan, every=request.every)
        if not (ids := answer.ids):
            raise _no_match(answer.query)
    if viewpoint is not None:
        return ids, viewpoint
    if not (votes := Counter(name for id_ in ids for name in scene.object(id_).views)):
        raise QueryError(f"no view is known to show {ids[0]}.", "Give a view or a camera.")
    return ids, votes.most_common(1)[0][0]


def _photo(scene: Scene, viewpoint: str | Camera, camera: Camera) -> np.ndarray | None:
    """A view's photo on this camera's pixel grid. None where there is none: a scene outlives its capture."""
    if isinstance(viewpoint, Camera) or not scene.has_colour:
        return None
    try:
        photo = scene.photo(viewpoint)
    except (CaptureError, QueryError):
        return None
    return cv2.resize(photo, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
