"""A finished scene: renders views, answers queries and gives labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from openvoxel.captioning.scene_map import SceneMap, SceneObject
from openvoxel.capture.images import image_size
from openvoxel.capture.views import View, find_view
from openvoxel.errors import CaptureError, QueryError, SceneError, SetupError
from openvoxel.geometry.box import Box, as_point
from openvoxel.geometry.camera import Camera
from openvoxel.grouping.groups import Groups
from openvoxel.models.library import ModelLibrary
from openvoxel.models.loading import Loader, choose_device
from openvoxel.models.roles import Chat
from openvoxel.models.servers import Servers
from openvoxel.raster.rasterizer import Hits, Rasterizer
from openvoxel.relations.shapes import Shapes
from openvoxel.relations.up import up_direction
from openvoxel.retrieval.chat_planner import plan_by_chat
from openvoxel.retrieval.finding import Finding, checked_query, find_by_plan, find_by_reading
from openvoxel.retrieval.map_reader import MapReader, checked_image
from openvoxel.retrieval.matcher import Candidate, Matcher
from openvoxel.retrieval.parser import parse
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.search import Search, Sight
from openvoxel.scene import results
from openvoxel.scene.answers import Answer, Frame, Instance
from openvoxel.scene.folder import SCENE_MAP, SceneFolder
from openvoxel.scene.labelling import Labeller
from openvoxel.semantics.classes import checked_classes, checked_name
from openvoxel.semantics.floor_map import FloorMap
from openvoxel.semantics.goals import MIN_AREA, Goals, Robot, find_goals
from openvoxel.semantics.labels import Labels
from openvoxel.stages import Progress

CHANGEABLE = ("query.", "label.", "chat.", "models.chat", "prompts.")
VIEW_SIZE = 1024


class Scene:
    """Each part of the folder, and each model, is loaded when it is first needed and then kept."""

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        device: str = "auto",
        progress: Progress | None = None,
        models: ModelLibrary | None = None,
        changes: Mapping[str, Any] | None = None,
        chat_url: str | None = None,
    ) -> None:
        """``changes`` are to the settings of queries and labels, and are not stored."""
        self._servers = Servers(chat_url)
        self._folder = SceneFolder(Path(path).absolute())
        self._device = choose_device(device)
        self._progress = progress or Progress()
        self._models = models or ModelLibrary(Loader(self._device, self._progress))
        self.settings = self._folder.manifest.settings.changed(changes or {})
        if fixed := [name for name in changes or () if not name.startswith(CHANGEABLE)]:
            raise SetupError(f"{fixed[0]} has no effect on a query or on labels. Give it to `openvoxel run`.")

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def objects(self) -> list[SceneObject]:
        """The entries of the scene map: the whole objects, then the parts."""
        return self.scene_map.objects

    @cached_property
    def scene_map(self) -> SceneMap:
        return self._folder.read_json("caption", SCENE_MAP, SceneMap)

    @property
    def views(self) -> list[str]:
        """The names of the capture's photos, those held out included."""
        return [view.name for view in self._views]

    @property
    def held_out(self) -> list[str]:
        """The names of the photos that are at hand and that no stage has seen."""
        views = [] if self.settings.build.depth_only else self._views
        return [view.name for view in views if view.held_out and view.photo_path.exists()]

    def camera(self, view: str | Camera) -> Camera:
        return view if isinstance(view, Camera) else find_view(self._views, view).camera

    def photo(self, view: str) -> np.ndarray:
        """[H, W, 3] uint8 RGB, read from the capture."""
        if self.settings.build.depth_only:
            raise SceneError(f"{self.path} was built from depth alone, and has no photos.")
        found = find_view(self._views, view)
        if not found.photo_path.exists():
            raise CaptureError(
                f"the photo {found.photo_path} is missing. If the capture has moved, give its new place "
                "to `openvoxel run`; finished stages are kept."
            )
        if image_size(found.photo_path, upright=found.upright) != (found.camera.width, found.camera.height):
            raise CaptureError(
                f"{found.photo_path} has changed size since the build. Use `openvoxel run` again."
            )
        return found.photo()

    def holds_photo(self, path: Path) -> bool:
        return path.exists() and any(
            view.photo_path.exists() and path.samefile(view.photo_path) for view in self._views
        )

    def render(self, view: str | Camera) -> Frame:
        picture = self._rasterizer.render(self.camera(view))
        hits = picture.hits
        return Frame(
            hits.camera, picture.color.cpu().numpy(), hits.depth.cpu().numpy(), lambda: self._ids(hits)
        )

    def query(
        self,
        text: str,
        view: str | Camera | None = None,
        *,
        image: np.ndarray | None = None,
        every: bool = False,
    ) -> Answer:
        """What ``text`` describes and, with a view, its mask there.

        ``every`` asks for each instance. ``image`` [H, W, 3] uint8 is shown to the chat model with the text.
        """
        text = checked_query(text)
        self._folder.record("caption")
        camera = None if view is None else self.camera(view)
        hits = None if camera is None else self._rasterizer.trace(camera)
        found = self._find(text, hits, self._picture_for_chat(camera, image), every)
        ids = [id_ for match in found.matches for id_ in match.ids]
        mask = (
            None if hits is None else self._mask(ids, hits, isolated=self.settings.query.mask == "isolated")
        )
        instances, candidates = ([*map(self._instance, kind)] for kind in (found.matches, found.runners_up))
        return Answer(
            text, instances, candidates, mask, found.refined, found.notes, found.plan, found.reasons
        )

    def mask(self, ids: Sequence[int], view: str | Camera, *, isolated: bool = False) -> np.ndarray:
        """[H, W] bool where these objects or parts show or, if ``isolated``, would with nothing in front."""
        if unknown := [id_ for id_ in ids if id_ not in self._groups.families]:
            raise QueryError(f"the scene has no id {unknown[0]}. `openvoxel list --parts` shows them.")
        return self._mask(ids, self._rasterizer.trace(self.camera(view)), isolated=isolated)

    def similarities(self, text: str) -> np.ndarray:
        """Each entry's score for ``text``, in the map's order."""
        return self._matcher.scores(checked_query(text))

    def label(
        self,
        classes: str | Sequence[str],
        *,
        checkpoint: str | PathLike[str] | None = None,
        metres_per_unit: float | None = None,
        remember: bool = True,
    ) -> Labels:
        """The best of ``classes`` for each voxel. With ``remember``, the scene keeps them for ``goals``."""
        return self.labeller(checkpoint, metres_per_unit).label(checked_classes(classes), remember=remember)

    def goals(
        self,
        name: str,
        *,
        robot_radius: float = Robot.radius,
        robot_height: float = Robot.height,
        min_area: float = MIN_AREA,
        metres_per_unit: float | None = None,
    ) -> Goals:
        """Where a robot can stop at the things of a class. Lengths are in metres."""
        name, robot = checked_name(name), Robot(robot_radius, robot_height)
        labeller = self.labeller(None, metres_per_unit)
        scale = labeller.scale
        floor_map = FloorMap.of(labeller.cloud, scale, robot.height)
        return find_goals(name, labeller.points_of(name), floor_map, robot, min_area)

    def labeller(self, checkpoint: str | PathLike[str] | None, metres_per_unit: float | None) -> Labeller:
        weights = None if checkpoint is None else Path(checkpoint)
        return Labeller(
            self._folder,
            self._rasterizer,
            self.settings,
            self._models,
            self._progress,
            weights,
            metres_per_unit,
        )

    def _find(self, text: str, hits: Hits | None, picture: np.ndarray | None, every: bool) -> Finding:
        settings = self.settings.query
        if settings.method == "chat":
            if every:
                raise QueryError(
                    "a chat model that reads the map gives one thing. Set query.method=embeddings."
                )
            return find_by_reading(text, self._matcher, self._reader, picture)
        if settings.planner == "chat":
            plan = plan_by_chat(self._chat, text, picture, self.settings)
        else:
            plan = parse(text) if settings.planner == "parser" else Plan(text, words=text)
        sight = None if hits is None else Sight(hits.camera, self._visible_ids(hits))
        search = Search(self._matcher, self._groups, lambda: self._shapes, sight)
        return find_by_plan(
            replace(plan, every=every or plan.every), search, always_answer=settings.always_answer
        )

    def _visible_ids(self, hits: Hits) -> np.ndarray:
        shown = set(hits.ids(self._finest_ids).unique().tolist())
        return np.array(
            [id_ for id_, family in self._groups.families.items() if not shown.isdisjoint(family)], int
        )

    def _mask(self, ids: Sequence[int], hits: Hits, *, isolated: bool) -> np.ndarray:
        members = self._finest_ids.new_tensor(self._groups.with_parts(ids))
        if not isolated:
            return torch.isin(hits.ids(self._finest_ids), members).cpu().numpy()
        chosen = self._rasterizer.model.select(torch.isin(self._finest_ids, members))
        return Rasterizer(chosen).trace(hits.camera).solid.cpu().numpy()

    def _picture_for_chat(self, camera: Camera | None, image: np.ndarray | None) -> np.ndarray | None:
        uses_chat = self.settings.query.uses_chat
        if image is not None:
            if not uses_chat:
                raise QueryError(
                    "only a chat model looks at an image. Leave it out, or set query.planner=chat."
                )
            return checked_image(image)
        if camera is None or not (uses_chat and self.settings.query.show_view):
            return None
        # Not the photo, which no model may see on the way to its mask.
        return (self.render(camera.limited_to(VIEW_SIZE)).color * 255).round().astype(np.uint8)

    def _ids(self, hits: Hits) -> np.ndarray:
        return hits.ids(self._voxel_ids).cpu().numpy()

    def _instance(self, match: Candidate) -> Instance:
        pieces = [self.objects[id_ - 1] for id_ in match.ids]
        center = np.average(
            [piece.center for piece in pieces], axis=0, weights=[piece.voxels for piece in pieces]
        )
        box = Box.around([piece.box for piece in pieces])
        return Instance(match.ids, pieces[0].caption, match.score, as_point(center), box)

    @cached_property
    def _views(self) -> list[View]:
        return results.load_views(self._folder)

    @cached_property
    def _rasterizer(self) -> Rasterizer:
        return Rasterizer(results.load_model(self._folder, self._device))

    @cached_property
    def _groups(self) -> Groups:
        return results.load_groups(self._folder, masks=False)

    @cached_property
    def _voxel_ids(self) -> torch.Tensor:
        if self._groups.voxel_ids.shape != (len(self._rasterizer.model),):
            raise SceneError(
                f"the groups in {self.path} do not fit its voxels. Make the scene again in a new folder."
            )
        return torch.tensor(self._groups.voxel_ids, device=self._device)

    @cached_property
    def _reader(self) -> MapReader:
        return MapReader(self._chat, self.objects, self.settings)

    @cached_property
    def _chat(self) -> Chat:
        return self._models.chat(self.settings.models.chat, self.settings.chat, self._servers.chat_url)

    @cached_property
    def _shapes(self) -> Shapes:
        model = self._rasterizer.model
        cameras = [view.camera for view in self._views if not view.held_out]
        up = np.array(self.scene_map.up or up_direction(self._rasterizer, cameras))
        return Shapes(model.world_centers(), model.world_sizes(), self._groups.voxel_rows(), up)

    @cached_property
    def _finest_ids(self) -> torch.Tensor:
        return self._voxel_ids.new_tensor(self._groups.finest_ids)

    @cached_property
    def _matcher(self) -> Matcher:
        evidence, names = results.load_evidence(self._folder)
        return Matcher(
            self.objects,
            evidence,
            self._groups,
            self._models.image_embedder(names.image_embedder),
            self._models.text_embedder(names.text_embedder),
            self.settings.query,
        )
