"""Where a robot should stop to see and reach one thing."""

from __future__ import annotations

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from openvoxel.geometry.box import Point, as_point
from openvoxel.navigation.connectivity import connected_floor
from openvoxel.navigation.floor_map import FloorMap
from openvoxel.navigation.goals import Pose, Robot
from openvoxel.navigation.ros import PoseStamped
from openvoxel.navigation.sight import Lookout

FORMAT = "openvoxel-goals"
Status = Literal["reachable", "out_of_reach", "out_of_sight", "no_match"]  # the best first


class ObjectGoal(BaseModel):
    """A stopping pose for one thing, or the reason why there is none. Lengths are in metres."""

    model_config = ConfigDict(allow_inf_nan=False)

    format: str = FORMAT
    status: Status
    sentence: str = Field(description="the status in words")
    ids: list[int] = []
    name: str = Field("", description="the thing's category")
    storey: int = 0
    pose: Pose | None = Field(None, description="if the thing is out of reach, where it is seen from")
    target: Point | None = Field(None, description="what to look at, in the capture's world")
    pitch: float | None = Field(None, description="radians that the camera tilts up to the target")
    visible: float | None = Field(None, description="the share of the thing that is seen, 0 to 1")
    gap: float | None = Field(None, description="from the robot's body to the nearest point that is seen")
    on_unseen_floor: bool = Field(False, description="the pose, or the way to it, needs the trusted path")
    pose_stamped: PoseStamped | None = None
    map_from_world: list[list[float]] | None = None
    robot: Robot

    # What a picture of the goal takes. A goal without a match has none of it.
    _floor_map: FloorMap = PrivateAttr()
    _regions: np.ndarray = PrivateAttr()
    _connected: np.ndarray = PrivateAttr()

    @property
    def floor_map(self) -> FloorMap:
        return self._floor_map

    @property
    def regions(self) -> np.ndarray:
        """[H, W] bool on the map: where the thing is."""
        return self._regions

    @property
    def connected(self) -> np.ndarray:
        """[H, W] bool on the map: where the robot's middle can get to."""
        return self._connected

    @property
    def poses(self) -> list[Pose]:
        return [self.pose] if self.pose else []


def find_object_goal(lookout: Lookout, starts: np.ndarray, from_where: str) -> ObjectGoal:
    """Finds the pose from which a robot sees a thing and, if it can, reaches it.

    Args:
        lookout: the thing, the robot and the floor map of its storey.
        starts: [S, 3] world points, from one of which the robot must be able to drive to the pose.
        from_where: those points in words, for the sentence.

    Returns:
        The goal, without the thing's ids and name, and without the ROS message.
    """
    floor_map, robot = lookout.floor_map, lookout.robot
    connected, roomy = connected_floor(floor_map, robot.radius, starts), floor_map.room_for(robot.radius)
    view = lookout.best_view(roomy & connected)
    status: Status
    if view and view.gap <= robot.reach:
        status, sentence = "reachable", f"It can be seen and reached, {view.gap:.2f} m from the robot's body."
    elif view:
        status = "out_of_reach"
        sentence = (
            f"It can be seen but not reached: it is {view.gap:.2f} m from the robot's body, and the reach is "
            f"{robot.reach:g} m. {_hindrance(lookout, roomy, connected, from_where)}"
        )
    else:
        status = "out_of_sight"
        sentence = f"It can be neither seen nor reached. {_hindrance(lookout, roomy, connected, from_where)}"
    goal = ObjectGoal(
        status=status, sentence=sentence, robot=robot, map_from_world=floor_map.map_from_world.tolist()
    )
    if view:
        x, y, z = view.ahead
        goal.pose = Pose.on(floor_map, view.cell, np.arctan2(y, x), lookout.distances[*view.cell])
        goal.target, goal.pitch = as_point(view.target), float(np.arctan2(z, np.hypot(x, y)))
        goal.visible, goal.gap = view.share, view.gap
    goal._floor_map, goal._connected = floor_map, connected
    goal._regions = floor_map.covered_by(lookout.points)
    return goal


def _hindrance(lookout: Lookout, roomy: np.ndarray, connected: np.ndarray, from_where: str) -> str:
    """Why the robot does not get to the thing."""
    by_it = roomy & lookout.within_reach
    if lookout.rise > lookout.robot.reach:
        return f"It is {lookout.rise:.2f} m higher than the robot."
    if not connected.any():
        return f"On its storey, no free floor with room for the robot was seen {from_where}."
    if not by_it.any():
        return "No free floor with room for the robot was seen near it."
    if (by_it & ~connected).any():
        return f"For a robot of this size, the free floor near it is not connected to that {from_where}."
    return "Other things hide it, or its near side, from the free floor near it."
