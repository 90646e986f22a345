"""Where a robot should stop to be at the things of a class."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from openvoxel.errors import QueryError
from openvoxel.geometry.box import Point, as_point
from openvoxel.messages import Message
from openvoxel.navigation.floor_map import FLOOR_BAND, FloorMap

logger = logging.getLogger(__name__)

# All in metres.
STANDOFF = 0.3
LEEWAY = 0.3  # how much farther a pose may lie where there is no room at the standoff
GAP = 0.1  # across which two patches are one region
PATCH = 0.05  # the side of the squares in which a surface is counted
SIGHT_STEPS = 32
MIN_AREA = 0.125  # square metres: the paper's 313 vertices, were they 2 cm apart


@dataclass(frozen=True)
class Robot:
    """An upright cylinder with a camera on its axis. Lengths are in metres."""

    radius: float = 0.2
    height: float = 1.2  # it passes under what is higher
    camera_height: float | None = None  # None is at its top
    reach: float = 0.8  # from its body

    def __post_init__(self) -> None:
        if not (0 <= self.radius <= 5 and FLOOR_BAND < self.height <= 10):
            raise QueryError(f"a robot has a radius of 0 to 5 m and a height of {FLOOR_BAND} to 10 m.")
        if self.camera_height is not None and not FLOOR_BAND < self.camera_height <= self.height:
            raise QueryError(
                f"a robot's camera is between {FLOOR_BAND} m and its own height of {self.height:g} m.",
                Message("Change {option:camera_height} or {option:robot_height}."),
            )
        if not 0 < self.reach <= 10:
            raise QueryError("a robot has a reach of more than 0 and at most 10 m.")

    @property
    def eye_height(self) -> float:
        return self.camera_height or self.height

    def standoff(self, resolution: float) -> float:
        """How far from its goal it stops, on a map with such cells."""
        return max(STANDOFF, self.radius + resolution)


@dataclass(frozen=True)
class Pose:
    x: float  # on the map, in metres
    y: float
    yaw: float  # radians from the map's x towards its y
    distance: float  # to the edge of the region or the thing, from above
    position: Point  # in the capture's world, on the floor
    heading: Point  # a unit vector there

    @classmethod
    def on(cls, floor_map: FloorMap, cell: np.ndarray, yaw: float, distance: float) -> Pose:
        """The pose in the middle of a map's cell."""
        x, y = floor_map.middles(cell).tolist()
        [z] = floor_map.ground.height_at(np.array([[x, y]]))
        position, ahead = floor_map.in_world(np.array([[x, y, z], [x + np.cos(yaw), y + np.sin(yaw), z]]))
        heading = (ahead - position) / np.linalg.norm(ahead - position)
        return cls(x, y, float(yaw), float(distance), as_point(position), as_point(heading))


@dataclass(frozen=True)
class Goal:
    center: tuple[float, float]  # of the region, on the map
    area: float  # of its surface, in square metres
    pose: Pose | None  # None where the robot has no room by it


@dataclass(frozen=True, eq=False)
class Goals:
    name: str
    goals: list[Goal]  # the largest region first
    robot: Robot
    floor_map: FloorMap = field(repr=False)
    regions: np.ndarray = field(repr=False)  # [H, W] on the map: 1 + the goal's index, 0 = none
    area_off_the_map: float = 0.0  # of the class's surface, in square metres

    @property
    def poses(self) -> list[Pose]:
        return [goal.pose for goal in self.goals if goal.pose]


def find_goals(name: str, points: np.ndarray, floor_map: FloorMap, robot: Robot, min_area: float) -> Goals:
    """Finds a stopping pose for each region of a class, as UTTO does (https://arxiv.org/abs/2607.00978).

    Args:
        name: the class, which is only passed on to the result.
        points: [P, 3] the points of the class, in the world.
        min_area: in square metres of surface. Smaller regions are dropped.

    Returns:
        The regions, the largest first. Each has a pose that faces it, if the robot has room for one.
    """
    points = floor_map.on_map(points)
    # Labels run over onto the floor around a thing's feet. Only a rug lies mostly there.
    if len(raised := points[points[:, 2] > FLOOR_BAND]) > len(points) / 4:
        points = raised
    inside, cells = floor_map.cells(points)
    off_the_map = len(_patches(points[~inside])) * PATCH**2
    points, covered = points[inside], floor_map.covered_by(points)
    reach = max(1, round(GAP / floor_map.resolution))
    pieces, count = ndimage.label(ndimage.maximum_filter(covered, reach), np.ones((3, 3)))
    areas = np.bincount(pieces[tuple(cells)][_patches(points)], minlength=count + 1) * PATCH**2
    goals, regions = [], np.zeros(covered.shape, np.int32)
    for piece in np.argsort(-areas, kind="stable")[: np.count_nonzero(areas >= max(min_area, PATCH**2))]:
        region = covered & (pieces == piece)
        x, y = floor_map.middles(np.argwhere(region).mean(axis=0)).tolist()
        goals.append(Goal((x, y), float(areas[piece]), _pose(region, floor_map, robot)))
        regions[region] = len(goals)
    logger.info("%r has %d regions, of which %d are large enough.", name, count, len(goals))
    return Goals(name, goals, robot, floor_map, regions, off_the_map)


def _patches(points: np.ndarray) -> np.ndarray:
    """The row of one point in each occupied cube of side ``PATCH``, whose count measures an area."""
    return np.unique(np.floor(points / PATCH), axis=0, return_index=True)[1]


def _pose(region: np.ndarray, floor_map: FloorMap, robot: Robot) -> Pose | None:
    """The free place at the standoff from the region that has a clear line to it, or None."""
    step = floor_map.resolution
    away, edge = ndimage.distance_transform_edt(~region, return_indices=True)
    distance, wanted = (away - 0.5) * step, robot.standoff(step)
    roomy = floor_map.room_for(robot.radius)
    cells = np.argwhere(roomy & (distance > wanted - step) & (distance <= wanted + LEEWAY))
    edges = edge[:, *cells.T].T
    # Not from behind a wall or another thing. The region's own unlabelled rim does not count.
    blocked = floor_map.occupied & (distance > 2 * step)
    lines = np.rint(np.linspace(cells, edges, SIGHT_STEPS)).astype(int)
    cells = cells[~blocked[lines[..., 0], lines[..., 1]].any(axis=0)]
    if not len(cells):
        return None
    own, rooms = np.argwhere(region), ndimage.label(roomy, np.ones((3, 3)))[0]
    # At the standoff if it can be; then in the largest free space, which a robot is likeliest to reach.
    too_far = np.ceil((distance[*cells.T] - wanted).clip(min=0) / step)
    room = np.bincount(rooms.ravel())[rooms[*cells.T]]
    cell = cells[np.lexsort((np.linalg.norm(cells - own.mean(axis=0), axis=1), -room, too_far))[0]]
    near = own[np.linalg.norm(own - cell, axis=1) <= away[*cell] + STANDOFF / 2 / step]
    return Pose.on(floor_map, cell, np.arctan2(*(near.mean(axis=0) - cell)), distance[*cell])
