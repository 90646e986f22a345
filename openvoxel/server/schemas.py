"""What clients send and get, as the OpenAPI page and the MCP tools describe it."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, model_validator

from openvoxel.export.answer_document import AnswerDocument
from openvoxel.geometry.box import Point
from openvoxel.geometry.stored_camera import StoredCamera
from openvoxel.navigation.goals import MIN_AREA, Robot
from openvoxel.retrieval.plan import Plan
from openvoxel.scenemap.changes import Changes, World
from openvoxel.scenemap.entries import Room, SceneObject, Storey
from openvoxel.server.failures import Failure

MAX_SIDE = 4096  # pixels of a client's camera. While one renders, all other requests wait
MAX_IDS = 4096
# The library's messages name these arguments, which clients have as keys of the same names.
OPTIONS = (
    *("view", "ids", "every", "world", "start", "trust_path"),
    *("robot_radius", "robot_height", "camera_height", "reach"),
)

Revision = Annotated[str, Field(description="Changes with each correction, update or run.")]
Ids = Annotated[list[int], Field(min_length=1, max_length=MAX_IDS)]


class Body(BaseModel):
    """The base of all requests, which refuses a misspelt key."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def _check_one_of(self, *names: str, required: bool = True) -> Self:
        if not required <= sum(getattr(self, name) is not None for name in names) <= 1:
            raise ValueError(f"give {'one' if required else 'at most one'} of {', '.join(names)}")
        return self


class ClientCamera(Body, StoredCamera):
    """A camera in the scene's world, with x to the right, y down and z forward."""

    width: int = Field(ge=1, le=MAX_SIDE)
    height: int = Field(ge=1, le=MAX_SIDE)

    @model_validator(mode="after")
    def _is_a_camera(self) -> Self:
        self.camera()
        return self


class Viewpoint(Body):
    view: str | None = None
    """The name of one of the scene's views."""
    camera: ClientCamera | None = None
    """Any camera, in place of a view."""

    @model_validator(mode="after")
    def _is_one_viewpoint(self) -> Self:
        return self._check_one_of("view", "camera", required=False)


class Query(Viewpoint):
    """A text or a plan. A view or a camera gives "left" and "in view" a meaning."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "the mug on the table"}]})

    text: str | None = None
    plan: Plan | None = None
    every: bool = False
    """Give each instance, and not only the best."""
    explain: bool = False
    """Add the plan and the evidence."""


class Subject(Viewpoint):
    """The things to draw, by their ids or by a query. Without a viewpoint, the view that shows them best."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "the mug on the table"}]})

    ids: Ids | None = None
    text: str | None = None
    plan: Plan | None = None
    every: bool = False

    @model_validator(mode="after")
    def _is_one_subject(self) -> Self:
        self._check_one_of("ids", "text", "plan", required=self.view is None and self.camera is None)
        return self


class PictureRequest(Subject):
    size: int = Field(1024, ge=16, le=MAX_SIDE)
    """The most pixels along a side."""
    rendered: bool = False
    """Draw on a rendering of the voxels even where there is a photo."""


class MaskRequest(Subject):
    isolated: bool = False
    """Draw the things as they would show with nothing in front."""


class ClientRobot(Body):
    """An upright cylinder with a camera. Lengths are in metres."""

    robot_radius: float = Robot.radius
    robot_height: float = Robot.height
    """It passes under what is higher."""
    camera_height: float | None = None
    """By default the camera is at the robot's top."""
    reach: float = Robot.reach
    """How far from its body a thing counts as reached."""


class GoalRequest(ClientRobot):
    """One thing, by a text or by its id, and the robot that is to go there."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "the mug on the table"}]})

    text: str | None = None
    id: int | None = None
    start: Point | None = None
    """Where the robot is, in the world. By default, anywhere that the capture's camera went."""
    trust_path: bool = False
    """Count the unseen floor under the capture's cameras as free, as if a robot had borne them."""
    frame_id: str | None = Field(None, max_length=200)
    """For the ROS message. By default it is a bag's own frame, or else "map"."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        return self._check_one_of("text", "id")


class ClassGoalsRequest(Body):
    """A class, such as "chair", and the robot's size in metres."""

    name: str
    robot_radius: float = Robot.radius
    robot_height: float = Robot.height
    min_area: float = Field(MIN_AREA, ge=0)
    """In square metres. A smaller region of the class is no goal."""


class ClientFrame(Body):
    """One RGB-D frame. The camera's pose is in metres."""

    colour: Base64Bytes
    """A JPEG or a PNG, in base64."""
    depth: Base64Bytes
    """A 16-bit PNG of millimetres along the camera's z, 0 for unknown, aligned to the colour, in base64."""
    camera: ClientCamera


class UpdateRequest(Body):
    frames: list[ClientFrame] = Field(min_length=1)
    world: World = "auto"
    """`same` takes the poses as given, `own` registers them to the scene, and `auto` tells which to do."""


class CorrectionRequest(Body):
    revision: str | None = None
    """Refuse the correction if the scene has changed since this revision."""


class Rename(CorrectionRequest):
    """Gives an entry a name, which replaces its caption and by which a query finds it."""

    kind: Literal["rename"]
    id: int
    name: str


class Merge(CorrectionRequest):
    """Makes these entries one, with the first one's id and caption."""

    kind: Literal["merge"]
    ids: Ids


class Split(CorrectionRequest):
    """Gives back what was merged into an object, or else makes objects of its parts, or of a part."""

    kind: Literal["split"]
    id: int


class Remove(CorrectionRequest):
    """Takes these entries out of answers, renderings and exports."""

    kind: Literal["remove"]
    ids: Ids


class SetScale(CorrectionRequest):
    """Takes the scene's scale from one known side of one thing."""

    kind: Literal["scale"]
    id: int
    side: Literal["length", "width", "height"]
    metres: float


class Pointing(CorrectionRequest):
    view: str
    on: list[tuple[float, float]]
    """Pixels on the thing, as x and y from the top left corner of the view's photo at its full size."""
    off: list[tuple[float, float]] = []
    """Pixels that are not on it."""


class Cut(Pointing):
    """Makes a new object of what SAM 2 outlines at these pixels. Its id is the first of the reply's."""

    kind: Literal["cut"]
    name: str | None = None


class AddPiece(Pointing):
    """Adds what SAM 2 outlines at these pixels to an object or a part."""

    kind: Literal["add"]
    id: int


class UndoOrRedo(CorrectionRequest):
    """Takes back the last correction, or makes the one again that was undone last."""

    kind: Literal["undo", "redo"]


AnyCorrection = Annotated[
    Rename | Merge | Split | Remove | SetScale | Cut | AddPiece | UndoOrRedo, Field(discriminator="kind")
]


class Revisions(BaseModel):
    revision: Revision
    results_revision: str = Field(description="Changes with each update or run, but not with corrections.")


class SceneSummary(Revisions):
    name: str
    writable: bool = Field(description="Whether the server takes corrections and updates.")
    running_update: str | None = Field(description="The id of the update that this server is making.")
    has_colour: bool
    has_objects: bool = Field(description="False for a scene from depth alone, or one without captions yet.")
    metres_per_unit: float | None = Field(description="The length of one unit of the world, if it is known.")
    views: int
    things: int = 0
    provisional: bool = Field(False, description="Whether the captions and the parts' names are yet to come.")
    up: Point | None = None
    floor_from_world: list[list[float]] | None = None
    rooms: list[Room] = []
    storeys: list[Storey] = []


class View(StoredCamera):
    name: str


class Objects(BaseModel):
    revision: Revision
    objects: list[SceneObject]


class AnswerReply(AnswerDocument):
    """The answer to a query, as `openvoxel query --json` prints it, and the revision that gave it."""

    revision: Revision


class CorrectionSummary(BaseModel):
    kind: str
    ids: list[int]
    name: str | None
    text: str = Field(description="The correction in words.")

    @classmethod
    def of(cls, correction: Any) -> Self:
        return cls(kind=correction.kind, ids=correction.ids, name=correction.name, text=str(correction))


class Corrected(BaseModel):
    revision: Revision
    correction: CorrectionSummary = Field(description="The one that was made, undone or redone.")


class UpdateJob(BaseModel):
    id: str
    state: Literal["running", "done", "failed"] = "running"
    task: str = Field("", description="What the update did last. `done` and `total` count its steps.")
    done: int = 0
    total: int = 0
    notes: list[str] = []
    changes: Changes | None = Field(None, description="Once it is done.")
    failure: Failure | None = Field(None, description="If it failed. The scene is then as it was.")


class History(BaseModel):
    revision: Revision
    corrections: list[CorrectionSummary] = Field(description="Oldest first.")
    undone: list[CorrectionSummary] = Field(description="The last is the next to redo.")
