"""A finished scene: renders views, answers queries, takes corrections and gives labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from openvoxel.capture.files import has_content
from openvoxel.capture.frames import Frame, find_frame
from openvoxel.edits.corrections import Correction, Side, corrections_stamp, read_corrections
from openvoxel.edits.editor import Editor
from openvoxel.edits.state import SceneState
from openvoxel.errors import CaptureError, QueryError, SceneError, SetupError
from openvoxel.geometry.box import Box, as_point
from openvoxel.geometry.camera import Camera
from openvoxel.messages import Message
from openvoxel.models.chat.servers import Servers
from openvoxel.models.loading import Loader, choose_device
from openvoxel.models.registry import ModelRegistry
from openvoxel.navigation.goals import MIN_AREA, Goals, Robot
from openvoxel.navigation.object_goals import ObjectGoal
from openvoxel.pipeline.labelling import Labeller
from openvoxel.pipeline.navigating import Navigator
from openvoxel.pipeline.querying import Finder
from openvoxel.pipeline.request import Request
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Hits, Rasterizer
from openvoxel.retrieval.answers import Answer, Instance, Rendering
from openvoxel.retrieval.llm_retriever import checked_image
from openvoxel.retrieval.plan import Plan, checked_plan
from openvoxel.retrieval.search import Reason, checked_query
from openvoxel.scenemap.changes import Changes, World
from openvoxel.scenemap.entries import SceneMap, SceneObject
from openvoxel.semantics.classes import checked_classes
from openvoxel.semantics.labels import Labels
from openvoxel.store.labels import LabelStore
from openvoxel.store.snapshot import Snapshot
from openvoxel.store.stored import Stored
from openvoxel.store.trust import unvouched_models
from openvoxel.text import checked_name

if TYPE_CHECKING:
    from openvoxel.pipeline.pointing import Pixels, Pointer

CHANGEABLE = ("query.", "label.", "chat.", "models.chat", "prompts.")
VIEW_SIZE = 1024


class Scene:
    """A scene folder, open for queries, renderings, corrections and labels. Use :func:`openvoxel.open`.

    Each part of the folder, and each model, is loaded when it is first needed and then kept. If a run
    replaces the results, the scene goes on answering from those that it was opened with, until
    :meth:`reload`. One thread at a time may use it.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        device: str = "auto",
        progress: Progress | None = None,
        models: ModelRegistry | None = None,
        changes: Mapping[str, Any] | None = None,
        chat_url: str | None = None,
        draft: bool = False,
    ) -> None:
        """Opens the folder at ``path``.

        Args:
            device: "auto", "cpu", "cuda" or "cuda:N".
            progress: hears of downloads and of long work.
            models: takes the place of the models that the settings name.
            changes: to the settings of queries and labels, by dotted name. They are not stored.
            chat_url: an OpenAI-compatible server for the chat model.
            draft: open the unfinished replacement, if there is one.
        """
        self._servers, self._progress = Servers(chat_url), progress or Progress()
        self._changes, self._owns_models, self._draft = changes or {}, models is None, draft
        chosen = choose_device(device)
        # One registry, so that the models stay loaded through corrections and `reload`.
        self._models = models or ModelRegistry(Loader(chosen, self._progress))
        self._open(Path(path).absolute(), chosen)
        if fixed := [name for name in self._changes if not name.startswith(CHANGEABLE)]:
            raise SetupError(
                f"{fixed[0]} has no effect on a query or on labels.", Message("Give it to {command:run}.")
            )

    def _open(self, path: Path, device: torch.device) -> None:
        folder = Snapshot(path, draft=self._draft)
        stamp, corrections = corrections_stamp(folder), read_corrections(folder)
        self.settings = folder.manifest.settings.changed(self._changes)
        self._folder, self._stored = folder, Stored(folder, device)
        self._stamp, self._state = stamp, SceneState(self._stored, corrections)
        self._last_finder: Finder | None = None
        self._last_pointer: Pointer | None = None
        unvouched = unvouched_models(folder, self._changes.values())
        if self._owns_models:
            self._models.loader = Loader(device, self._progress, path, unvouched)

    @property
    def outdated(self) -> bool:
        """Whether a run has replaced the results since they were opened."""
        return self._folder.is_outdated()

    def reload(self) -> None:
        """Opens what the folder holds now. After a run, the ids may be other ones."""
        self._open(self.path, self._stored.device)

    def update(
        self,
        capture: str | PathLike[str] | Iterable[tuple[np.ndarray | None, np.ndarray | None, Camera]],
        *,
        world: World = "auto",
        settings: Mapping[str, Any] | None = None,
        dam_url: str | None = None,
    ) -> Changes:
        """Adds later frames, and segments and captions what they newly show. Things keep their ids.

        Args:
            capture: RGB-D frames, as a folder or a file or as ``(colour, depth, camera)``. See
                :func:`openvoxel.run`.
            world: "same" takes their poses as given, "own" registers them to the scene, and "auto" tells
                which they need.
            settings: changes to how this capture is read, by dotted name. They are not stored.
            dam_url: Describe Anything's server.

        Returns:
            What was added, has moved, has grown and is gone.

        Raises:
            OpenVoxelError: for bad input or set-up. The scene is then as it was.

        Example:
            >>> [change.category for change in scene.update("next_day").gone]
        """
        # Imported here so that a query does not wait for the stages.
        from openvoxel.pipeline.inputs import as_capture
        from openvoxel.pipeline.updating import update

        with as_capture(capture, self.path) as path:
            request = Request(
                self.path,
                capture=path,
                changes=settings or {},
                servers=replace(self._servers, dam_url=dam_url),
            )
            changes = update(request, world, self._stored.device, self._progress, self._models)
        self.reload()
        return changes

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def objects(self) -> list[SceneObject]:
        """The entries of the scene map: the whole objects, then the parts."""
        return self.scene_map.objects

    def object(self, id_: int) -> SceneObject:
        """The entry of an object or a part."""
        return self.state.entry(id_)

    @property
    def scene_map(self) -> SceneMap:
        return self.state.saved_map or self.state.scene_map

    @property
    def state(self) -> SceneState:
        """The voxels, groups and map under the corrections as they stand now, whoever made them."""
        if (stamp := corrections_stamp(self._folder)) != self._stamp:
            corrections = read_corrections(self._folder)
            # After the reading, since a run replaces the manifest before the corrections.
            if not self.outdated:
                self._state = self._state.under(corrections)
            self._stamp = stamp
        return self._state

    @property
    def metres_per_unit(self) -> float | None:
        """The length of one unit of the world, or None where it is not known."""
        return self.state.metres_per_unit

    @property
    def has_colour(self) -> bool:
        """False for a scene that was built from depth alone."""
        return self._folder.manifest.has_colour

    @property
    def views(self) -> list[str]:
        """The names of the capture's photos, those held out included."""
        return [view.name for view in self._views]

    @property
    def held_out(self) -> list[str]:
        """The names of the photos that are at hand and that no stage has seen."""
        return [view.name for view in self._views if view.held_out and view.photo_is_at_hand]

    @property
    def up(self) -> np.ndarray:
        """The up direction, as a unit vector in the world."""
        return self.labeller(None, None).up

    def camera(self, view: str | Camera) -> Camera:
        """The camera of the view with this name, as the build refined it."""
        return view if isinstance(view, Camera) else find_frame(self._views, view).camera

    def photo(self, view: str) -> np.ndarray:
        """A view's photo as [H, W, 3] uint8 RGB, read from the capture."""
        return self._frame_with_photo(view).photo()

    def _frame_with_photo(self, view: str) -> Frame:
        if not self.has_colour:
            raise SceneError(f"{self.path} was built from depth alone, and has no photos.")
        found = find_frame(self._views, view)
        if (source := found.photo_source) is None:
            raise QueryError(f"the view {found.name!r} has depth and no photo.", "Name another.")
        if not source.exists():
            raise CaptureError(
                f"the photo {source.path} is missing.",
                Message(
                    "If the capture has moved, give its new place to {command:run}; finished stages are kept."
                ),
            )
        if source.size() != (found.camera.width, found.camera.height):
            raise CaptureError(
                f"{source.path} has changed size since the build.", Message("Use {command:run} again.")
            )
        return found

    def holds_photo(self, path: Path) -> bool:
        photos = {view.photo_source.path for view in self._views if view.photo_source}
        return path.exists() and any(has_content(photo) and path.samefile(photo) for photo in photos)

    def render(self, view: str | Camera) -> Rendering:
        """The colour, depth, points and ids that a view, by its name, or any camera sees of the voxels."""
        state = self.state
        picture = state.rasterizer.render(self.camera(view))
        hits = picture.hits
        return Rendering(
            hits.camera,
            picture.color.cpu().numpy(),
            hits.depth.cpu().numpy(),
            lambda: hits.ids(state.voxel_ids).cpu().numpy(),
        )

    def query(
        self,
        text: str | None = None,
        view: str | Camera | Hits | None = None,
        *,
        plan: Plan | Mapping[str, Any] | str | None = None,
        image: np.ndarray | None = None,
        every: bool = False,
    ) -> Answer:
        """Finds what a text describes, or answers its question.

        Args:
            text: such as "the kettle beside the sink", or "how many windows are there?".
            view: a view's name, a camera, or what its rays meet. It gives a mask, and "left" a meaning.
            plan: takes the place of the text: a Plan, its JSON, or what that parses to.
            image: [H, W, 3] uint8 RGB, which a chat model is shown with the text.
            every: ask for each instance, and not only the best.

        Returns:
            The answer, whose ``ids`` are empty if nothing matches.

        Example:
            >>> scene.query("the kettle", view=scene.views[0]).mask.sum()
        """
        if (text is None) == (plan is None):
            raise QueryError("a query is a text or a plan.", "Give one of them.")
        asked = checked_query(text or "") if plan is None else checked_plan(plan)
        self._folder.record("caption")
        hits = None if view is None else self._hits(view)
        camera = hits.camera if hits else None
        found = self._finder.find(asked, hits, self._picture_for_chat(camera, image), every)
        ids = [id_ for match in found.matches for id_ in match.ids]
        mask = (
            None if hits is None else self._mask(ids, hits, isolated=self.settings.query.mask == "isolated")
        )
        instances, candidates = ([*map(self._instance, kind)] for kind in (found.matches, found.runners_up))
        return Answer(
            str(asked),
            instances,
            candidates,
            mask,
            found.refined,
            [*found.notes, *self.scene_map.notes],
            found.plan,
            found.matches + found.runners_up,
            found.value,
            found.sentence,
            found.rooms,
        )

    def mask(self, ids: Sequence[int], view: str | Camera | Hits, *, isolated: bool = False) -> np.ndarray:
        """[H, W] bool where these objects or parts show or, if ``isolated``, would with nothing in front."""
        self.state.check_ids(list(ids))
        return self._mask(ids, self._hits(view), isolated=isolated)

    def similarities(self, text: str) -> np.ndarray:
        """For each entry, in the map's order, the log odds that it is what ``text`` describes."""
        return self._finder.scorer.scores(checked_query(text)).log_odds.copy()

    @property
    def corrections(self) -> list[Correction]:
        """The user's corrections, oldest first."""
        return list(self.state.corrections)

    @property
    def undone(self) -> list[Correction]:
        """The undone corrections. The last is the one that :meth:`redo` makes again."""
        return list(self.state.undone)

    def rename(self, id_: int, name: str) -> Correction:
        """Gives an entry a name, which replaces its caption and by which a query finds it."""
        with self._editing() as editor:
            return editor.rename(id_, name)

    def merge(self, ids: Sequence[int]) -> Correction:
        """Makes these entries one, with the first one's id and caption."""
        with self._editing() as editor:
            return editor.merge(ids)

    def split(self, id_: int) -> Correction:
        """Gives back what was merged into an object, or else makes objects of its parts, or of a part."""
        with self._editing() as editor:
            return editor.split(id_)

    def remove(self, ids: Sequence[int]) -> Correction:
        """Takes these entries out of answers, renderings and exports."""
        with self._editing() as editor:
            return editor.remove(ids)

    def point(self, view: str, on: Pixels, off: Pixels = ()) -> np.ndarray:
        """What SAM 2 outlines for clicks on a photo: a preview of :meth:`cut` and :meth:`add_piece`.

        Args:
            view: the photo's name.
            on: pixels on the thing, each as (x, y) from the top left corner of the photo at its full size.
            off: pixels that are not on it.

        Returns:
            [H, W] bool on the photo's pixels.
        """
        return self._pointer.mask(self._frame_with_photo(view), on, off)

    def cut(self, view: str, on: Pixels, off: Pixels = (), name: str | None = None) -> Correction:
        """Makes a new object of what :meth:`point` outlines, with its other sides from further photos.

        Example:
            >>> scene.object(scene.cut(scene.views[0], [(320, 240)], name="sponge").ids[0]).box
        """
        with self._editing() as editor:
            return self._pointer.cut(editor, self.state, self._frame_with_photo(view), on, off, name)

    def add_piece(self, id_: int, view: str, on: Pixels, off: Pixels = ()) -> Correction:
        """Gives an object or a part what :meth:`point` outlines."""
        with self._editing() as editor:
            return self._pointer.add_piece(editor, self.state, id_, self._frame_with_photo(view), on, off)

    def set_scale(self, id_: int, side: Side, metres: float) -> Correction:
        """Takes the scene's scale from the known "length", "width" or "height" of one thing."""
        with self._editing() as editor:
            return editor.set_scale(id_, side, metres)

    def undo(self) -> Correction:
        """Takes back the last correction, and returns it."""
        with self._editing() as editor:
            return editor.undo()

    def redo(self) -> Correction:
        """Makes the correction again that was undone last, unless another was made since."""
        with self._editing() as editor:
            return editor.redo()

    def label(
        self,
        classes: str | Sequence[str],
        *,
        checkpoint: str | PathLike[str] | None = None,
        metres_per_unit: float | None = None,
        remember: bool = True,
    ) -> Labels:
        """Gives each voxel the best of some classes.

        With colour, each object takes one class. From depth alone, the labels are refined as in UTTO
        (https://arxiv.org/abs/2607.00978).

        Args:
            classes: two names or more.
            checkpoint: OpenScene's or Mosaic3D's weights, where the setting label.backbone names one.
            metres_per_unit: takes the place of the scene's own scale.
            remember: keep the labels in the scene, for :meth:`goals`, the viewer and exports.
        """
        return self.labeller(checkpoint, metres_per_unit).label(checked_classes(classes), remember=remember)

    def latest_labels(self) -> Labels | None:
        """The labels that ``label`` last kept."""
        return self.labeller(None, None).latest()

    def goals(
        self,
        name: str,
        *,
        robot_radius: float = Robot.radius,
        robot_height: float = Robot.height,
        min_area: float = MIN_AREA,
        metres_per_unit: float | None = None,
        remember: bool = True,
    ) -> Goals:
        """Finds where a robot can stop at the things of a class.

        Args:
            name: the class.
            robot_radius: in metres.
            robot_height: in metres. What hangs higher is no obstacle.
            min_area: in square metres from above. A smaller patch of the class is no goal.
            metres_per_unit: takes the place of the scene's own scale.
            remember: keep the floor map in the scene folder. Otherwise only this Scene keeps it.
        """
        name, robot = checked_name(name), Robot(robot_radius, robot_height)
        navigator = Navigator(self.labeller(None, metres_per_unit), remember)
        return navigator.class_goals(name, robot, min_area, lambda: bool(self.query(plan=Plan(name)).ids))

    def goal(
        self,
        query: str | None = None,
        *,
        id_: int | None = None,
        robot_radius: float = Robot.radius,
        robot_height: float = Robot.height,
        camera_height: float | None = None,
        reach: float = Robot.reach,
        start: Sequence[float] | None = None,
        trust_path: bool = False,
        frame_id: str | None = None,
        metres_per_unit: float | None = None,
        remember: bool = True,
    ) -> ObjectGoal:
        """Finds where a robot can stop to see and reach one thing, on floor that it can drive to.

        Args:
            query: describes the thing, as for :meth:`query`.
            id_: of an object or a part, in place of the query.
            robot_radius: in metres, as the next three are.
            robot_height: what hangs higher is no obstacle.
            camera_height: of the robot's camera. By default it is at the robot's top.
            reach: how far from the robot's body a thing counts as reached.
            start: where the robot is, in the world. By default, anywhere that the capture's camera went.
            trust_path: unseen floor under the capture's cameras counts as free, as if a robot had borne them.
            frame_id: names the frame of the ROS message. By default it is a bag's own, or else "map".
            metres_per_unit: takes the place of the scene's own scale.
            remember: keep the floor map in the scene folder. Otherwise only this Scene keeps it.

        Returns:
            The goal, whose ``status`` is "reachable" if all is well, and whose ``sentence`` says why if not.

        Example:
            >>> scene.goal("the kettle").pose_stamped.model_dump()
        """
        if (query is None) == (id_ is None):
            raise QueryError("a goal is for a query or for an id.", "Give one of them.")
        robot = Robot(robot_radius, robot_height, camera_height, reach)
        navigator = Navigator(self.labeller(None, metres_per_unit), remember, trust_path)
        if id_ is not None:
            return navigator.object_goal([[id_]], robot, start, frame_id)
        answer = self.query(query)
        if answer.rooms and not answer.ids:
            raise QueryError(f"{query!r} is a room, and a goal is for a thing.", "Name a thing in that room.")
        return navigator.object_goal([found.ids for found in answer.instances], robot, start, frame_id)

    def labeller(self, checkpoint: str | PathLike[str] | None, metres_per_unit: float | None) -> Labeller:
        weights = None if checkpoint is None else Path(checkpoint)
        return Labeller(
            self.state,
            LabelStore(self._folder, self._progress),
            self.settings,
            self._models,
            self._progress,
            weights,
            metres_per_unit,
        )

    def _hits(self, view: str | Camera | Hits) -> Hits:
        return view if isinstance(view, Hits) else self._rasterizer.trace(self.camera(view))

    def _mask(self, ids: Sequence[int], hits: Hits, *, isolated: bool) -> np.ndarray:
        finest = self.state.finest_ids
        members = finest.new_tensor(self.state.groups.with_parts(ids))
        if not isolated:
            return torch.isin(hits.ids(finest), members).cpu().numpy()
        chosen = self._rasterizer.model.select(torch.isin(finest, members))
        return Rasterizer(chosen).trace(hits.camera).solid.cpu().numpy()

    def _picture_for_chat(self, camera: Camera | None, image: np.ndarray | None) -> np.ndarray | None:
        uses_chat = self.settings.query.uses_chat
        if image is not None:
            if not uses_chat:
                raise QueryError(
                    "only a chat model looks at an image.", "Leave it out, or set query.planner=chat."
                )
            return checked_image(image)
        if camera is None or not (uses_chat and self.settings.query.show_view):
            return None
        # Not the photo, which no model may see on the way to its mask.
        return (self.render(camera.limited_to(VIEW_SIZE)).color * 255).round().astype(np.uint8)

    def _instance(self, match: Reason) -> Instance:
        pieces = [*map(self.object, match.ids)]
        center = np.average(
            [piece.center for piece in pieces], axis=0, weights=[piece.voxels for piece in pieces]
        )
        box = Box.around([piece.box for piece in pieces])
        room = self.scene_map.room_of(pieces[0])
        name = room.name if room else None
        return Instance(match.ids, pieces[0].caption, match.looks, as_point(center), box, match.belief, name)

    @property
    def _views(self) -> list[Frame]:
        return self._stored.frames

    @property
    def _rasterizer(self) -> Rasterizer:
        return self.state.rasterizer

    @property
    def _finder(self) -> Finder:
        if self._last_finder is None or self._last_finder.state is not self.state:
            self._last_finder = Finder(self.state, self.settings, self._models, self._servers)
        return self._last_finder

    @property
    def _pointer(self) -> Pointer:
        from openvoxel.pipeline.pointing import Pointer  # as in `update`

        self._last_pointer = self._last_pointer or Pointer(self.settings, self._models, self._progress)
        return self._last_pointer

    @contextmanager
    def _editing(self) -> Iterator[Editor]:
        self._folder.record("caption")
        with self._folder.writing() as folder:
            yield Editor(folder, self.state)
            self._stamp, self._state = corrections_stamp(folder), self._state.under(read_corrections(folder))
