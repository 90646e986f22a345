"""A pose as ROS 2's ``geometry_msgs/PoseStamped``, field for field."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel
from scipy.spatial.transform import Rotation

from openvoxel.geometry.box import Point

MAP_FRAME = "map"  # as REP 105 names it


class Time(BaseModel):
    sec: int = 0
    nanosec: int = 0


class Header(BaseModel):
    stamp: Time = Time()  # zero, which tf takes for the latest
    frame_id: str


class Position(BaseModel):
    x: float
    y: float
    z: float


class Quaternion(BaseModel):
    x: float
    y: float
    z: float
    w: float


class RosPose(BaseModel):
    position: Position
    orientation: Quaternion


class PoseStamped(BaseModel):
    header: Header
    pose: RosPose

    @classmethod
    def of(cls, frame_id: str, position: Point, heading: Point, up: Point) -> PoseStamped:
        """The pose of an upright robot, whose x is ahead and whose z is up (REP 103)."""
        left = np.cross(up, heading) / np.linalg.norm(np.cross(up, heading))
        turn = Rotation.from_matrix(np.column_stack([np.cross(left, up), left, up])).as_quat(canonical=True)
        pose = RosPose(
            position=Position(**dict(zip("xyz", position, strict=True))),
            orientation=Quaternion(**dict(zip("xyzw", turn.tolist(), strict=True))),
        )
        return cls(header=Header(frame_id=frame_id), pose=pose)
