"""The routes that only the viewer's page uses. Corrections, goals and thumbnails are the server's own."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse

from openvoxel.capture.images import encode_image
from openvoxel.errors import OpenVoxelError
from openvoxel.geometry.transform import upright_from_world
from openvoxel.retrieval.answers import Answer
from openvoxel.retrieval.executor import OUTERMOST
from openvoxel.retrieval.space import SIDES
from openvoxel.scene import Scene
from openvoxel.server.failures import for_clients
from openvoxel.server.schemas import Body
from openvoxel.server.service import Service
from openvoxel.viewer import downloads, inventory, photos
from openvoxel.viewer.colouring import Mode
from openvoxel.viewer.display import Display, Look
from openvoxel.viewer.framing import HALF_FIELD, Pose
from openvoxel.viewer.outlines import Outline, outline_of, outlines_of, path_of, polygon_path

STATIC = Path(__file__).parent / "static"
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
JPEG_QUALITY = 90
SEARCH_SIZE = 1024  # pixels of the trace that tells a query what is in view
SIDES_AS_SEEN = "Left and right are as you see them, among the things in view."
SIDES_AS_BEFORE = "Left and right are as you saw them before the viewer moved the camera."

Result = TypeVar("Result")
Reply = dict[str, Any]


class Displays:
    """Gives the routes the Display of the scene as it stands now, on the scene's thread."""

    def __init__(self, service: Service, max_points: int) -> None:
        self.service, self._max_points = service, max_points
        self._display: Display | None = None
        self._results_revision = ""

    def run(self, work: Callable[[Display], Result]) -> Result:
        return self.service.run(lambda scene: work(self._current(scene)))

    def prepare(self) -> None:
        """Loads the voxels, so that the first picture is quick. Raises OpenVoxelError for a damaged scene."""
        self.service.live.run(self._current)

    def _current(self, scene: Scene) -> Display:
        if (revision := self.service.live.results_revision) != self._results_revision:
            self._display, self._results_revision = None, revision  # frees the old voxels first
        self._display = self._display or Display(scene, self._max_points)
        self._display.follow()
        return self._display

    def worded(self, notes: list[str]) -> list[str]:
        return [for_clients(note, self.service.front_end) for note in notes]


async def _displays(request: Request) -> Displays:
    return request.app.state.displays


Shown = Annotated[Displays, Depends(_displays)]


class Search(Body):
    text: str
    look: Look
    own_pose: Pose
    """Where the user last put the camera. The viewer's own moves do not change what "left" means."""
    photo: str | None = None
    """The view that is open, which takes the place of that pose."""


class PhotoRequest(Body):
    view: str
    chosen: list[int]


class Pointing(Body):
    view: str
    on: list[tuple[float, float]]
    off: list[tuple[float, float]]


class Download(Body):
    format: str
    chosen: list[int]
    hidden: list[int]


router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": CONTENT_POLICY})


@router.get("/viewer/contents")
def contents(shown: Shown) -> Reply:
    """All that the page lists, with every card, so that choosing an object needs no request."""

    def work(scene: Scene) -> Reply:
        summary = shown.service.summary()
        reply = {"summary": summary, "history": shown.service.history(), "formats": [*downloads.FORMATS]}
        reply |= {"views": scene.views if scene.has_colour else [], "heldOut": scene.held_out}
        if not summary.has_objects:
            return reply | {"sections": [], "cards": [], "suggestions": []}
        return reply | {
            "sections": inventory.sections(scene.scene_map),
            "cards": inventory.cards(scene.scene_map, scene.metres_per_unit),
            "suggestions": inventory.suggestions(scene.scene_map, has_scale=bool(scene.metres_per_unit)),
        }

    return shown.service.run(work)


@router.get("/viewer/space")
def space(shown: Shown) -> Reply:
    """What the page needs to move its camera, and to cut its points as the pictures are cut."""
    return shown.run(
        lambda display: {
            "axes": upright_from_world(display.framing.up).tolist(),
            "middle": display.framing.middle.tolist(),
            "radius": display.framing.radius,
            "halfField": HALF_FIELD,
            "lids": display.cutaway.lids,
            "grazing": display.cutaway.options.grazing,
            "notes": shown.worded(display.notes),
        }
    )


@router.get("/viewer/overview")
def overview(
    shown: Shown, aspect: Annotated[float, Query(gt=1e-4, lt=1e4)], storey: Annotated[int, Query(ge=0)]
) -> Pose:
    return shown.run(lambda display: display.overview(aspect, storey))


@router.post("/viewer/close-up")
def close_up(shown: Shown, look: Look) -> Pose:
    return shown.run(lambda display: display.close_up(look))


@router.post("/viewer/picture")
def picture(shown: Shown, look: Look) -> Reply:
    def work(display: Display) -> Reply:
        pixels, hits = display.picture(look)
        return _outlined(pixels, outlines_of(display.ids(hits, look.chosen)))

    return shown.run(work)


@router.get("/viewer/points")
def points(shown: Shown, mode: Mode) -> Response:
    return Response(
        shown.run(lambda display: display.points(mode)).tobytes(), media_type="application/octet-stream"
    )


@router.get("/viewer/legend")
def legend(shown: Shown, mode: Mode) -> list[tuple[str, str]]:
    colouring = shown.run(lambda display: display.colouring(mode, afresh=True))
    return colouring.legend if colouring else []


@router.post("/viewer/warm-up")
def warm_up(shown: Shown) -> None:
    """Loads the models of a search while the user types it. The search itself reports a fault."""
    with suppress(OpenVoxelError):
        shown.service.warm_up()


@router.post("/viewer/search")
def search(shown: Shown, request: Search) -> Reply:
    """The answer as the user sees the scene, through cut-away walls too, and a pose that shows all of it."""

    def work(display: Display) -> Reply:
        own = request.look.model_copy(update={"pose": request.own_pose, "chosen": []})
        if request.photo:
            hits = display.trace_photo(display.scene.camera(request.photo).limited_to(SEARCH_SIZE))
        else:
            hits = display.trace(own, SEARCH_SIZE)
        answer, pose = display.scene.query(request.text, hits), None
        if answer.ids:
            pose = display.close_up(own.model_copy(update={"chosen": answer.ids}))
        elif answer.rooms:
            pose = display.rooms_from_above(answer.rooms, own)
        sides = SIDES_AS_SEEN if request.photo or request.own_pose == request.look.pose else SIDES_AS_BEFORE
        return {
            "sentence": answer.sentence,
            "notes": shown.worded(answer.notes) + [sides] * _has_sides(answer),
            "matches": [(id_, instance.confidence) for instance in answer.instances for id_ in instance.ids],
            "rooms": [room.id for room in answer.rooms],
            "pose": pose,
        }

    return shown.run(work)


@router.post("/viewer/photo")
def photo(shown: Shown, request: PhotoRequest) -> Reply:
    """A photo with its objects' outlines. ``scale`` takes its pixels to those of the photo's file."""

    def work(display: Display) -> Reply:
        camera, pixels, is_rendered = photos.photo(display, request.view)
        return _outlined(pixels, outlines_of(display.ids(display.trace_photo(camera), request.chosen))) | {
            "turns": camera.quarter_turns(display.framing.up),
            "scale": display.scene.camera(request.view).width / camera.width,
            "isRendered": is_rendered,
        }

    return shown.run(work)


@router.get("/viewer/crop")
def crop(shown: Shown, view: str, id: int) -> Response:
    pixels = shown.run(lambda display: photos.crop(display, view, id))
    return Response(encode_image(pixels, "JPEG", quality=JPEG_QUALITY), media_type="image/jpeg")


@router.post("/viewer/pointed")
def pointed(shown: Shown, request: Pointing) -> Reply:
    """The outline that a correction by pointing would follow, in the pixels of the photo's file."""
    return {
        "path": path_of(shown.service.run(lambda scene: scene.point(request.view, request.on, request.off)))
    }


@router.get("/viewer/plan")
def floor_plan(shown: Shown, storey: Annotated[int, Query(ge=0)]) -> Reply:
    def work(display: Display) -> Reply:
        plan = display.floor_plan(storey)
        outlines = [outline_of(id_, corners) for id_, corners in plan.outlines.items()]
        rooms = [
            {
                "id": room.id,
                "name": room.name,
                "path": polygon_path(plan.pixels(display.scene.scene_map.outline_in_world(room))),
                "middle": plan.pixels(room.center).tolist(),
            }
            for room in display.scene.scene_map.rooms
            if room.storey == storey
        ]
        return _outlined(plan.picture, outlines) | {
            "rooms": rooms,
            "pixelFromWorld": plan.pixel_from_world.tolist(),
            "pixelsPerMetre": plan.pixels_per_unit / (display.scene.metres_per_unit or 1),
            "bar": plan.scale_bar(display.scene.metres_per_unit),
        }

    return shown.run(work)


@router.post("/viewer/download")
def download(shown: Shown, request: Download) -> Response:
    notes = downloads.Notes()
    name, content = shown.service.run(
        lambda scene: downloads.download(scene, request.format, request.chosen, request.hidden, notes)
    )
    headers = {"X-Name": name, "X-Notes": json.dumps(shown.worded(notes.heard))}
    return Response(content, headers=headers, media_type="application/octet-stream")


def _outlined(pixels: np.ndarray, outlines: list[Outline]) -> Reply:
    jpeg = base64.b64encode(encode_image(pixels, "JPEG", quality=JPEG_QUALITY, subsampling=0)).decode()
    height, width = pixels.shape[:2]
    return {
        "picture": f"data:image/jpeg;base64,{jpeg}",
        "width": width,
        "height": height,
        "outlines": outlines,
    }


def _has_sides(answer: Answer) -> bool:
    return bool(answer.plan and any(own.kind in (*SIDES, *OUTERMOST) for own in answer.plan.all_relations()))
