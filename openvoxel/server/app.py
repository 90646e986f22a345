"""A scene's operations as JSON over HTTP."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from openvoxel.errors import OpenVoxelError, first_fault
from openvoxel.navigation.object_goals import ObjectGoal
from openvoxel.scenemap.entries import Kind, Room, SceneObject
from openvoxel.server import schemas
from openvoxel.server.access import Access, Guard
from openvoxel.server.failures import INTERNAL, Failure, Refusal, client_wording, failure_response
from openvoxel.server.service import Picture, Service
from openvoxel.server.updates import Updates

HTTP = client_wording(
    options=schemas.OPTIONS,
    commands={"list": "GET /api/objects", "scale": "the correction `scale`"},
)
MAX_UPDATE_BODY = 128 << 20  # bytes
SEE_THE_PAGE = "The page /docs describes each route."


async def _service(request: Request) -> Service:
    return request.app.state.service


# A route's argument of this type is the app's Service.
Served = Annotated[Service, Depends(_service)]


class _UpdateRoute(APIRoute):
    """Refuses an update that cannot begin before its large body is read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def check_and_handle(request: Request) -> Response:
            if request.method == "POST":
                request.app.state.service.check_writable()
            return await handle(request)

        return check_and_handle


api = APIRouter(prefix="/api", responses={"4XX": {"model": Failure}})
updating = APIRouter(prefix="/api/updates", responses=api.responses, route_class=_UpdateRoute)


def create_app(service: Service, access: Access, updates: Updates | None = None) -> FastAPI:
    """The guarded app, with the routes under ``/api`` and their OpenAPI page at ``/docs``.

    It has the routes of updates only if it is given ``updates``.
    Routers and static files that are added to it are guarded too, and their errors get the same form.
    """
    app = FastAPIOffline(
        title="OpenVoxel",
        version=version("openvoxel"),
        summary="Find things in a 3D scene by text, see them, and get poses to drive to.",
        # This only declares the token, for generated clients. The Guard checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if access.token else [],
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False},  # an address may carry the token
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.updates = service, updates
    app.include_router(api)
    if updates:
        app.include_router(updating)
    app.add_middleware(Guard, access=access, body_limits={updating.prefix: MAX_UPDATE_BODY})
    for kind in (OpenVoxelError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _report)
    return app


async def _report(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            refusal = error
        case OpenVoxelError():
            refusal = Refusal.of(error, request.app.state.service.front_end)
        case RequestValidationError():
            cause = f"the request is not valid ({first_fault(error)})."  # type: ignore[arg-type]
            is_json = request.method != "POST" or "json" in request.headers.get("content-type", "")
            remedy = SEE_THE_PAGE if is_json else "Send JSON, with `Content-Type: application/json`."
            refusal = Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, cause, remedy)
        case HTTPException():
            refusal = Refusal(HTTPStatus(error.status_code), f"{error.detail}.", SEE_THE_PAGE)
        case _:
            refusal = Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, INTERNAL.cause, INTERNAL.remedy)
    return failure_response(refusal)


def _returns(media_type: str) -> dict[str, Any]:
    """A route's options for a response that is no JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def _picture_response(picture: Picture) -> Response:
    headers = {
        "X-Ids": ",".join(map(str, picture.ids)),
        "X-View": quote(picture.view or ""),
        "X-Mask-Pixels": str(picture.mask_pixels),
        "X-Revision": picture.revision,
    }
    return Response(picture.content, headers=headers, media_type=picture.media_type)


@api.get("/scene")
def scene(service: Served) -> schemas.SceneSummary:
    """The scene's scale, floor, rooms and counts."""
    return service.summary()


@api.get("/revision")
def revision(service: Served) -> schemas.Revisions:
    """Values to poll, which change when the scene does."""
    return service.revisions()


@api.get("/rooms")
def rooms(service: Served) -> list[Room]:
    """The rooms, with their names, storeys and outlines. `objects?room=ID` gives what one holds."""
    return service.summary().rooms


@api.get("/views")
def views(service: Served) -> list[schemas.View]:
    """The capture's photos, by name, with their cameras."""
    return service.views()


@api.get("/objects")
def objects(service: Served, kind: Kind | None = None, room: int | None = None) -> schemas.Objects:
    """The entries of the scene map: the whole objects, then the parts."""
    return service.objects(kind, room)


@api.get("/objects/{id}")
def one_object(service: Served, id: int) -> SceneObject:
    """One entry of the scene map."""
    return service.object(id)


@api.get("/objects/{id}/thumbnail", **_returns("image/jpeg"))
def thumbnail(service: Served, id: int) -> Response:
    """A small picture of one entry."""
    return Response(service.thumbnail(id), media_type="image/jpeg")


@api.get("/query", response_model_exclude_unset=True)
def query_by_address(
    service: Served, text: str, view: str | None = None, every: bool = False, explain: bool = False
) -> schemas.AnswerReply:
    """Finds what a text describes, or answers its question."""
    return service.query(schemas.Query(text=text, view=view, every=every, explain=explain))


@api.post("/query", response_model_exclude_unset=True)
def query(service: Served, body: schemas.Query) -> schemas.AnswerReply:
    """Finds what a text or a plan describes, or answers its question."""
    return service.query(body)


@api.post("/picture", **_returns("image/jpeg"))
def picture(service: Served, body: schemas.PictureRequest) -> Response:
    """Things outlined on a photo or a rendering. With a viewpoint alone, each object with its id."""
    return _picture_response(service.picture(body))


@api.post("/mask", **_returns("image/png"))
def mask(service: Served, body: schemas.MaskRequest) -> Response:
    """Things in white on black, at the size of the view or the camera."""
    return _picture_response(service.mask(body))


@api.post("/goal")
def goal(service: Served, body: schemas.GoalRequest) -> ObjectGoal:
    """A pose from which a robot can see and reach one thing, as `openvoxel goal --json` prints it."""
    return service.goal(body)


@api.post("/goal/picture", **_returns("image/png"))
def goal_picture(service: Served, body: schemas.GoalRequest) -> Response:
    """The floor map, with the thing and the robot at its goal."""
    return Response(service.goal_picture(body), media_type="image/png")


@api.post("/class-goals")
def class_goals(service: Served, body: schemas.ClassGoalsRequest) -> dict[str, Any]:
    """A stopping pose by each region of a labelled class, as `openvoxel goal CLASS --json` prints them."""
    return service.class_goals(body)


@api.get("/corrections")
def corrections(service: Served) -> schemas.History:
    """The corrections that were made, and those that were undone."""
    return service.history()


@api.post("/corrections")
def correct(service: Served, body: schemas.AnyCorrection) -> schemas.Corrected:
    """Makes, undoes or redoes one correction, on a writable server."""
    return service.correct(body)


@updating.post("", status_code=HTTPStatus.ACCEPTED)
def start_update(request: Request, body: schemas.UpdateRequest) -> schemas.UpdateJob:
    """Starts to add RGB-D frames, on a writable server. Queries are answered meanwhile."""
    return request.app.state.updates.start(body)


@updating.get("/{id}")
def update_status(request: Request, id: str) -> schemas.UpdateJob:
    """How far an update has come and, once it is done, what was added, has moved and is gone."""
    return request.app.state.updates.job(id)
