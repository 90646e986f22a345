"""Finds a robot's goals in a scene folder, and keeps the floor maps that they need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.geometry.box import Point, as_point
from openvoxel.messages import Message
from openvoxel.navigation.connectivity import with_trusted_path
from openvoxel.navigation.floor_map import FloorMap
from openvoxel.navigation.goals import Goals, Pose, Robot, find_goals
from openvoxel.navigation.mapping import map_floor
from openvoxel.navigation.object_goals import ObjectGoal, Status, find_object_goal
from openvoxel.navigation.ros import MAP_FRAME, PoseStamped
from openvoxel.navigation.sight import Lookout
from openvoxel.pipeline.labelling import Labeller
from openvoxel.relations.shapes import Shape
from openvoxel.scenemap.rooms import storey_at
from openvoxel.store.folder import fingerprint

# Raise it when a change to the code outdates the floor maps that scenes keep.
REVISION = 3
MAX_INSTANCES = 5  # of a query's answer, that are tried


@dataclass(frozen=True)
class Navigator:
    labeller: Labeller
    remember: bool = True  # what took long is written to the scene folder, and not only held
    trust_path: bool = False  # for a thing, floor that was not seen counts as free under the cameras

    def class_goals(self, name: str, robot: Robot, min_area: float, is_present: Callable[[], bool]) -> Goals:
        """The goals of a class, on the lowest storey. ``is_present`` asks the scene's objects for it."""
        floor_map = self.floor_map(robot)
        # Among a few classes, some object always wins. Against the whole vocabulary, none need.
        is_absent = self.labeller.backbone == "groups" and not is_present()
        labeller = replace(self.labeller, store=self.labeller.store.as_cache(writes=self.remember))
        points = np.empty((0, 3)) if is_absent else labeller.points_of(name)
        return find_goals(name, points, floor_map, robot, min_area)

    def object_goal(
        self,
        things: Sequence[Sequence[int]],
        robot: Robot,
        start: Sequence[float] | None,
        frame_id: str | None,
    ) -> ObjectGoal:
        """The goal for the first of the things, each a list of ids, that the robot reaches, or else sees."""
        if start is not None and not (len(start) == 3 and np.abs(start).max() < 1e15):
            raise QueryError(Message("{option:start} is no point."), "Give its x, y and z in the world.")
        if frame_id is not None and not (frame_id and frame_id.isprintable() and " " not in frame_id):
            raise QueryError(f"{frame_id!r} is no name for a frame.", "Give one word, such as map.")
        goals = []
        for ids in things[:MAX_INSTANCES]:
            goals.append(self._goal_for(ids, robot, start))
            if goals[-1].status == "reachable":
                break
        if not goals:
            return ObjectGoal(status="no_match", sentence="Nothing in the scene matches.", robot=robot)
        goal = min(goals, key=_rank)
        if goal.pose:
            goal.pose_stamped = self._pose_stamped(goal.pose, goal.floor_map, frame_id)
        return goal

    def floor_map(self, robot: Robot, storey: int = 0) -> FloorMap:
        labeller, name = self.labeller, f"floor-{storey}"
        scale, floor = labeller.scale, self._floor_of(storey)
        inputs = fingerprint(REVISION, scale, labeller.given_up, floor)

        def make() -> dict[str, np.ndarray]:
            stored, on_floor = labeller.state.stored, floor and np.array(floor)
            voxels = *stored.world_voxels, stored.model.was_guessed().cpu().numpy()
            return map_floor(*voxels, labeller.up, scale, robot.height, on_floor).arrays()

        arrays = labeller.store.as_cache(writes=self.remember).kept(name, inputs, make)
        with labeller.folder.parsing():
            return FloorMap.from_arrays(arrays, robot.height)

    def _goal_for(self, ids: Sequence[int], robot: Robot, start: Sequence[float] | None) -> ObjectGoal:
        state = self.labeller.state
        entry = state.entry(ids[0])
        storey = int(storey_at(entry.center, state.scene_map))
        cameras = np.reshape([camera.position for camera in state.cameras], (-1, 3))
        starts = cameras if start is None else np.array([start], float)
        floor_map, members = self.floor_map(robot, storey), state.groups.voxels_of(ids)
        centers, sizes = (values[members] for values in state.stored.world_voxels)
        shape = Shape.of_voxels(floor_map.from_world(centers), sizes * self.labeller.scale)

        def goal_on(own: FloorMap) -> ObjectGoal:
            lookout = Lookout(self.labeller.rasterizer, own, robot, members, shape)
            return find_object_goal(
                lookout, starts, "where the camera went" if start is None else "at the start"
            )

        goal = goal_on(floor_map)
        if self.trust_path and goal.status != "reachable":
            trusting = goal_on(with_trusted_path(floor_map, robot.radius, cameras))
            if _rank(trusting) < _rank(goal):
                goal, trusting.on_unseen_floor = trusting, True
                goal.sentence += " The pose, or the way to it, is on floor that was not seen."
        goal.ids, goal.name, goal.storey = list(ids), entry.category, storey
        return goal

    def _pose_stamped(self, pose: Pose, floor_map: FloorMap, frame_id: str | None) -> PoseStamped:
        """In a bag's own world. Any other world may lie on its side, so there it is in the map's frame."""
        if world_frame := next((frame.world_frame for frame in self.labeller.state.frames), None):
            return PoseStamped.of(
                frame_id or world_frame, pose.position, pose.heading, as_point(self.labeller.up)
            )
        position = as_point(floor_map.from_world(np.array(pose.position)))
        return PoseStamped.of(
            frame_id or MAP_FRAME, position, (np.cos(pose.yaw), np.sin(pose.yaw), 0), (0, 0, 1)
        )

    def _floor_of(self, storey: int) -> Point | None:
        """A world point on an upper storey's floor. The floor map finds the lowest one by itself."""
        if not storey:
            return None
        rooms = [room for room in self.labeller.state.scene_map.rooms if room.storey == storey]
        return max(rooms, key=lambda room: room.area).center


def _rank(goal: ObjectGoal) -> int:
    return get_args(Status).index(goal.status)
