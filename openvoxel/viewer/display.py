"""A scene as the viewer shows it: its pictures, its points, and the poses that frame its objects."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from openvoxel.errors import CaptureError, QueryError, SceneError
from openvoxel.export.floor_plan import FloorPlan
from openvoxel.export.selection import Selection
from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Hits
from openvoxel.scene import Scene
from openvoxel.scenemap.entries import Room, SceneMap
from openvoxel.scenemap.rooms import storey_at
from openvoxel.server.schemas import MAX_SIDE, Body
from openvoxel.viewer.colouring import Colouring, Mode
from openvoxel.viewer.cutaway import Cutaway, CutawayOptions
from openvoxel.viewer.framing import Framing, FramingOptions, Pose
from openvoxel.viewer.points import POINT, thinned
from openvoxel.viewer.renderer import LIGHT, Layer, VoxelRenderer, lit, shaded
from openvoxel.viewer.source import SourceRenderer

TRIAL_SIZE = 320  # pixels of the traces that compare directions
FARTHEST = 1e6  # for the camera, in the scene's radius
CLAY = 215  # the grey of a scene without colour


class Look(Body):
    """All that one page has set, so that the server keeps nothing for it."""

    pose: Pose
    width: int = Field(ge=1, le=MAX_SIDE)
    height: int = Field(ge=1, le=MAX_SIDE)
    chosen: list[int]
    hidden: list[int]
    mode: Mode
    cut_away: bool


class Display:
    """Keeps what is costly to work out for one scene, until a run replaces its voxels.

    It follows the corrections, and all pages share it. One thread at a time may use it.
    """

    def __init__(self, scene: Scene, max_points: int) -> None:
        self.scene, self._max_points, self._state = scene, max_points, scene.state
        self._centers = scene.state.stored.world_voxels[0]
        self._voxels = VoxelRenderer(scene.state.remainder)
        self._thinned: tuple[np.ndarray, np.ndarray] | None = None
        self._colourings: dict[Mode, Colouring | None] = {}
        self._plans: dict[int, FloorPlan] = {}
        self.notes: list[str] = []  # what each page should be told when it opens
        up = self._up()
        self.framing = Framing.of(
            self._voxels.rasterizer, self._centers, scene.state.cameras, up, FramingOptions()
        )
        self.cutaway = Cutaway.of(scene.state.model, self._centers, up, self._floors(), CutawayOptions())
        self._source = self._source_renderer()

    def follow(self) -> None:
        """Catches up with the corrections that were made since."""
        if (state := self.scene.state) is self._state:
            return
        if not np.array_equal(state.kept, self._state.kept):
            self._voxels, self._thinned = VoxelRenderer(state.remainder), None
        self._state, self._colourings, self._plans = state, {}, {}

    def overview(self, aspect: float, storey: int) -> Pose:
        """The pose that shows one storey whole."""
        points = self.framing.points
        own = points[storey_at(points, self._scene_map) == storey]
        return self.framing.overview(own if len(own) else points, aspect, storey)

    def close_up(self, look: Look) -> Pose:
        """A pose that shows all that is chosen: from the user's side if it can, so that left stays left."""
        entries = [*map(self._state.entry, look.chosen)]
        if not entries:
            return look.pose
        photos = [self.scene.camera(name).position for name in entries[0].views]
        directions = [
            np.subtract(look.pose.target, look.pose.eye),
            *(entries[0].center - np.reshape(photos, (-1, 3))),
        ]
        storey = int(storey_at([entry.center for entry in entries], self._scene_map).max())

        def pixels(pose: Pose) -> np.ndarray:
            ids = self.ids(self.trace(look.model_copy(update={"pose": pose}), TRIAL_SIZE), look.chosen)
            return np.bincount(ids.ravel(), minlength=max(look.chosen) + 1)[look.chosen]

        return self.framing.close_up(entries, directions, look.width / look.height, storey, pixels)

    def rooms_from_above(self, rooms: Sequence[Room], look: Look) -> Pose:
        """A pose that looks down into all these rooms, with the highest one's storey open."""
        corners = np.concatenate([self.scene.scene_map.outline_in_world(room) for room in rooms])
        forward, storey = np.subtract(look.pose.target, look.pose.eye), max(room.storey for room in rooms)
        return self.framing.from_above(corners, forward, look.width / look.height, storey)

    def trace(self, look: Look, longest_side: int) -> Hits:
        """What the page's rays meet."""
        return self._voxels.trace(self._camera(look).limited_to(longest_side), self._gone(look))

    def picture(self, look: Look) -> tuple[np.ndarray, Hits]:
        """The page's [H, W, 3] uint8 picture, and what its rays meet."""
        return self._picture(self._camera(look), self._gone(look), look.mode)

    def rendering(self, camera: Camera) -> np.ndarray:
        """The picture of any camera, with nothing left out."""
        return self._picture(camera, ~self._state.kept, "colour")[0]

    def trace_photo(self, camera: Camera) -> Hits:
        return self._voxels.trace(camera, ~self._state.kept)

    def ids(self, hits: Hits, chosen: Sequence[int]) -> np.ndarray:
        """[H, W] each pixel's whole object or, where it is of a chosen part, that part. 0 is none."""
        if not self._state.has("caption"):
            return np.zeros(hits.voxel.shape, np.int32)
        groups = self._state.groups
        shown_as = np.zeros(max(groups.ids) + 1, np.int32)
        for id_ in [*groups.wholes, *sorted(self._known(chosen), key=lambda id_: -len(groups.families[id_]))]:
            shown_as[groups.families[id_]] = id_
        return shown_as[hits.ids(self._state.finest_ids).cpu().numpy()]

    def colouring(self, mode: Mode, *, afresh: bool = False) -> Colouring | None:
        """A mode's colours. ``afresh`` reads the labels again, since new ones do not change the state."""
        if afresh or mode not in self._colourings:
            self._colourings[mode] = Colouring.of(self.scene, mode)
        return self._colourings[mode]

    def points(self, mode: Mode) -> np.ndarray:
        """[P] the points for the browser, of the type POINT."""
        remainder, framing, cutaway = self._voxels.remainder, self.framing, self.cutaway
        own, sizes = self._thinned = self._thinned or thinned(remainder.model, self._max_points)
        rows, points = remainder.rows[own], np.zeros(len(own), POINT)
        centers = remainder.model.world_centers()[own] if remainder.patches else self._centers[rows]
        points["position"] = (centers - framing.middle) / framing.radius
        points["size"] = (sizes / framing.radius).clip(max=1000)
        points["id"] = self._state.groups.finest_ids[rows] if self._state.has("caption") else 0
        if colouring := self.colouring(mode):
            points["colour"][:, :3] = colouring.colours[rows]
        elif self.scene.has_colour:
            points["colour"][:, :3] = remainder.model.colours()[own]
        else:  # lit as the first picture is
            light = -framing.camera(self.overview(1, 0), 1, 1).rotation @ LIGHT
            points["colour"] = CLAY * lit(remainder.model.normals(own) @ light)[:, None]
        inward = np.zeros((len(self._centers), 3), np.int8)
        inward[cutaway.wall_rows] = 127 * cutaway.inward
        points["inward"][:, :3] = inward[rows]
        return points

    def floor_plan(self, storey: int) -> FloorPlan:
        if storey not in self._plans:
            self._plans[storey] = FloorPlan.of(
                Selection(self._state), storey if len(self.cutaway.floors) > 1 else None
            )
        return self._plans[storey]

    def _picture(self, camera: Camera, gone: np.ndarray, mode: Mode) -> tuple[np.ndarray, Hits]:
        if (colouring := self.colouring(mode)) or not self.scene.has_colour:
            hits = self._voxels.trace(camera, gone)
            colours = colouring.colours if colouring else np.broadcast_to(np.uint8(CLAY), (len(gone), 3))
            return shaded(colours, hits).on_background(), hits
        layer, hits, is_patch = self._voxels.render(camera, gone)
        if self._source and not camera.lens:
            # The source has a hole where a removed thing stood.
            fine = self._source.render(camera, gone)
            layer = Layer(
                np.where(is_patch[..., None], layer.colour, fine.colour), np.maximum(is_patch, fine.opacity)
            )
        return layer.on_background(), hits

    def _camera(self, look: Look) -> Camera:
        if look.pose.storey >= len(self.cutaway.floors):
            raise QueryError(f"the scene has no storey {look.pose.storey}.", "Load the page again.")
        if (
            np.abs([look.pose.eye, look.pose.target] - self.framing.middle).max()
            > FARTHEST * self.framing.radius
        ):
            raise QueryError("the camera is too far away.", 'Press "Whole scene".')
        if not np.cross(np.subtract(look.pose.target, look.pose.eye), self.framing.up).any():
            raise QueryError(
                "the camera looks straight up or down, or at its own place.", "Tilt it a little."
            )
        return self.framing.camera(look.pose, look.width, look.height)

    def _gone(self, look: Look) -> np.ndarray:
        """[N] whether a voxel is left out of a page's picture. What is chosen always shows."""
        gone = np.zeros(len(self._centers), bool)
        if look.cut_away:
            gone = self.cutaway.in_the_way(np.array(look.pose.eye), look.pose.storey)
        if hidden := self._known(look.hidden):
            gone |= self._state.groups.voxels_of(hidden)
        if chosen := self._known(look.chosen):
            gone &= ~self._state.groups.voxels_of(chosen)
        return gone | ~self._state.kept

    def _known(self, ids: Sequence[int]) -> list[int]:
        """The ids that the scene still has: a page hears of another's correction a moment later."""
        return [id_ for id_ in ids if id_ in self._state.groups.families]

    def _up(self) -> np.ndarray:
        try:
            return self.scene.up
        except SceneError as error:
            self.notes += [error.cause, "It is shown with z up."]
            return np.array([0.0, 0, 1])

    @property
    def _scene_map(self) -> SceneMap | None:
        return self.scene.scene_map if self._state.has("caption") else None

    def _floors(self) -> list[float]:
        """The storeys' heights along the world's up."""
        if not (scene_map := self._scene_map) or not scene_map.floor_from_world:
            return []
        *axis, shift = scene_map.floor_from_world[2]
        return [(storey.floor_height - shift) / float(np.linalg.norm(axis)) for storey in scene_map.storeys]

    def _source_renderer(self) -> SourceRenderer | None:
        try:
            source = self._state.source
        except CaptureError as error:
            self.notes += [error.cause, "The voxels are shown in its place."]
            return None
        if source is None:
            return None
        return SourceRenderer(source, self._centers, self.framing.radius, self._state.device)
