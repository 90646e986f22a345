"""The occupancy grid of a scene: where floor was seen, and what is in a robot's way."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from openvoxel.errors import SceneError
from openvoxel.geometry.transform import upright_from_world
from openvoxel.messages import Message
from openvoxel.navigation.ground import Ground
from openvoxel.scenemap.entries import SceneMap
from openvoxel.semantics.cloud import Cloud

logger = logging.getLogger(__name__)

# All in metres.
RESOLUTION = 0.025
COARSEST = 0.1
FLOOR_BAND = 0.05  # to either side of the floor; what is higher is an obstacle
MARGIN = 1.0
MAX_HOLE = 0.1  # the widest patch of unseen floor that a robot drives over
LEDGE = 0.12  # a change of height across such a patch that no ramp explains
SLAB = 0.12  # to either side of a storey's given height lies its floor, and not the ceiling below
COARSEST_SAMPLE = 0.06  # between the points on which level surfaces are found; a doorway needs several
MOST_RESAMPLING = 5  # times finer than that of the labels. More would mean that the scale is wrong
LEAST_FLOOR = 0.5  # square metres
MAX_CELLS = 4000**2
LEVEL = 0.95  # the cosine between a level surface's normal and up
# Of the largest level surface, which may be a ceiling or a table. Less, lower down, is a reflection.
LEAST_SHARE = 0.15
# Of the points in the band, the nearest, in each round of the fit: a ramp's foot must not tilt the plane.
FITTED_SHARES = (1, 1, 1, *[0.7] * 10)
# Of a storey's height: what lies so little under its floor, as a rug's voxels may, is still on it.
SUNK_SHARE = 0.03
CHECK_SCALE = Message(
    "Check {option:metres_per_unit}, and that the scan shows the floor; {setting:label.up=X,Y,Z} says what "
    "is up."
)
_ARRAYS = ("map_from_world", "origin", "resolution", "headroom", "seen", "ledges")


@dataclass(frozen=True, eq=False)
class FloorMap:
    """An occupancy grid. Cells are [row, column], with rows along the map's y and columns along its x."""

    map_from_world: np.ndarray  # [4, 4] to metres, with z up from the storey's level part
    ground: Ground
    origin: np.ndarray  # [2] x and y of the first cell's lower corner
    resolution: float
    headroom: np.ndarray  # [H, W] the height of the lowest obstacle, or infinity
    seen: np.ndarray  # [H, W] bool: floor was measured there
    ledges: np.ndarray  # [H, W] bool: seen floor beside seen floor of another height
    robot_height: float  # what is higher above the floor is no obstacle

    @classmethod
    def of(
        cls, cloud: Cloud, metres_per_unit: float, robot_height: float, storey: np.ndarray | None = None
    ) -> FloorMap:
        """Maps one storey of a scene.

        Args:
            metres_per_unit: the scale of the cloud's world.
            robot_height: in metres. What is higher above the floor is no obstacle.
            storey: [3] a world point on the storey's floor. By default the lowest storey is mapped.

        Raises:
            SceneError: if the scene has no floor at this scale.
        """
        if 1 < (coarseness := cloud.spacing * metres_per_unit / COARSEST_SAMPLE) < MOST_RESAMPLING:
            cloud = Cloud.of(cloud.rasterizer, cloud.cameras, cloud.up, round(len(cloud) * coarseness**2))
        level, model = cloud.points[np.abs(cloud.normals @ cloud.up) > LEVEL], cloud.rasterizer.model
        own = level if storey is None else level[np.abs((level - storey) @ cloud.up) * metres_per_unit < SLAB]
        map_from_world = _levelled(own * metres_per_unit, cloud, metres_per_unit)
        ground = Ground.of(_moved(level, map_from_world), cloud.spacing * metres_per_unit)
        points = ground.flattened(_moved(model.world_centers(), map_from_world))
        on_floor = np.abs(points[:, 2]) <= FLOOR_BAND
        # A cell smaller than the voxels would leave gaps in an obstacle.
        size = float(np.median(model.world_sizes()[on_floor])) * metres_per_unit
        if size > COARSEST:
            raise SceneError(
                f"the floor's voxels are {size:.2g} m wide, too coarse to drive by.", CHECK_SCALE
            )
        resolution = RESOLUTION * max(1.0, np.ceil(size / RESOLUTION))
        low, high = np.quantile(points[on_floor, :2], [0.001, 0.999], axis=0) + np.array(
            [[-MARGIN], [MARGIN]]
        )
        origin, sides = np.floor(low / resolution) * resolution, np.ceil((high - low) / resolution)
        if sides.prod() > MAX_CELLS:
            raise SceneError(f"the floor would be {(high - low).max():,.0f} m wide.", CHECK_SCALE)
        nothing = np.zeros(sides[::-1].astype(int), bool)
        headroom = np.full(nothing.shape, np.inf)
        blank = cls(map_from_world, ground, origin, resolution, headroom, nothing, nothing, robot_height)
        obstacles = points[points[:, 2] > FLOOR_BAND]
        inside, cells = blank.cells(obstacles)
        np.minimum.at(headroom, tuple(cells), obstacles[inside, 2])
        if model.guessed is not None:  # such a hole may be a black thing's footprint
            on_floor &= ~model.guessed.cpu().numpy()
        seen = ndimage.binary_closing(blank.covered_by(points[on_floor]), np.ones((2, 2)))
        logger.info(
            "The map has %d x %d cells of %g m; floor was seen in %d.", *sides, resolution, seen.sum()
        )
        heights = np.full(seen.shape, -np.inf)
        heights[seen] = ground.height_at(blank.middles(np.argwhere(seen)))
        # The drop is measured across as much unseen floor as a robot drives over.
        highest = ndimage.maximum_filter(heights, blank._hole_window)
        lowest = ndimage.minimum_filter(np.where(seen, heights, np.inf), blank._hole_window)
        return replace(blank, seen=seen, ledges=seen & (highest - lowest > LEDGE))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], robot_height: float) -> FloorMap:
        """The map that gave these :meth:`arrays`, for a robot of any height."""
        return cls(
            arrays["map_from_world"],
            Ground(KDTree(arrays["squares"]), arrays["heights"]),
            arrays["origin"],
            arrays["resolution"].item(),
            arrays["headroom"],
            arrays["seen"],
            arrays["ledges"],
            robot_height,
        )

    def arrays(self) -> dict[str, np.ndarray]:
        own = {name: value for name, value in vars(self).items() if name in _ARRAYS}
        own |= {"squares": self.ground.squares.data, "heights": self.ground.heights}
        return {name: np.ascontiguousarray(value) for name, value in own.items()}

    @cached_property
    def occupied(self) -> np.ndarray:
        """[H, W] bool: something is in the robot's way, or the floor rises or drops at once."""
        return (self.headroom < self.robot_height) | self.ledges

    @cached_property
    def free(self) -> np.ndarray:
        """[H, W] bool: seen floor with nothing over it."""
        return self.seen & ~self.occupied

    def on_map(self, points: np.ndarray) -> np.ndarray:
        """World points as [P, 3] map x, map y and height above the floor there."""
        return self.ground.flattened(self.from_world(points))

    def from_world(self, points: np.ndarray) -> np.ndarray:
        return _moved(points, self.map_from_world)

    def in_world(self, points: np.ndarray) -> np.ndarray:
        return _moved(points, np.linalg.inv(self.map_from_world))

    def steps(self, points: np.ndarray) -> np.ndarray:
        """[P, 2] the row and column of the map's [P, 2 or 3] points, also of those beyond its edge."""
        return np.floor((points[:, :2] - self.origin) / self.resolution)[:, ::-1]

    def cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the map's [P, 2 or 3] points lie on it, and the [2, P'] cells of those."""
        steps = self.steps(points)
        inside = ((steps >= 0) & (steps < self.seen.shape)).all(axis=1)
        return inside, steps[inside].astype(int).T

    def covered_by(self, points: np.ndarray) -> np.ndarray:
        covered = np.zeros(self.seen.shape, bool)
        covered[tuple(self.cells(points)[1])] = True
        return covered

    def middles(self, cells: np.ndarray) -> np.ndarray:
        """The map's x and y at the centres of [..., 2] cells."""
        return self.origin + (cells[..., ::-1] + 0.5) * self.resolution

    @cached_property
    def clearance(self) -> np.ndarray:
        """[H, W] the distance from each cell's centre to the nearest cell that is occupied or unseen."""
        return self._clearance_within(self.free)

    def room_for(self, radius: float) -> np.ndarray:
        """[H, W] bool: where a robot can stop, with nothing but free floor under it."""
        return self.clearance >= max(radius, self.resolution / 4)

    def ways_for(self, radius: float) -> np.ndarray:
        """[H, W] where a robot can drive, with a number for each connected part, and 0 elsewhere.

        On its way, it crosses the specks of unseen floor that every scan has.
        """
        closed = ndimage.grey_closing(self.free, self._hole_window)
        wide = self._clearance_within(closed & ~self.occupied) >= max(radius, self.resolution / 4)
        return ndimage.label(wide, np.ones((3, 3)))[0]

    @property
    def _hole_window(self) -> int:
        """The side, in cells, of the smallest square with a middle that fits into no such speck."""
        return 2 * max(1, round(MAX_HOLE / self.resolution / 2)) + 1

    def _clearance_within(self, cells: np.ndarray) -> np.ndarray:
        return (ndimage.distance_transform_edt(np.pad(cells, 1))[1:-1, 1:-1] - 0.5) * self.resolution


def storey_at(points: ArrayLike, scene_map: SceneMap) -> np.ndarray:
    """[...] the storey of [..., 3] world points: the highest one with a room whose floor is under them."""
    numbers = {room.storey for room in scene_map.rooms}
    storeys = [storey for storey in scene_map.storeys if storey.number in numbers]
    if len(storeys) < 2 or scene_map.floor_from_world is None:
        return np.zeros(np.shape(points)[:-1], int)
    floors = np.array([storey.floor_height for storey in storeys])
    heights = _moved(np.asarray(points), np.array(scene_map.floor_from_world))[..., 2]
    rows = np.searchsorted(floors[1:] - SUNK_SHARE * np.diff(floors), heights)
    return np.array([storey.number for storey in storeys])[rows]


def _moved(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    return points @ transform[:3, :3].T + transform[:3, 3]


def _levelled(level: np.ndarray, cloud: Cloud, metres_per_unit: float) -> np.ndarray:
    """The map's frame, from a plane fitted to the lowest large level surface. That also corrects up."""
    heights = np.sort(level @ cloud.up)
    within = np.searchsorted(heights, heights + FLOOR_BAND) - np.searchsorted(heights, heights - FLOOR_BAND)
    least = max(3, LEAST_FLOOR / (cloud.spacing * metres_per_unit) ** 2, LEAST_SHARE * within.max(initial=0))
    if not (within >= least).any():
        raise SceneError(f"the scene has no level surface of {LEAST_FLOOR} square metres.", CHECK_SCALE)
    lowest = heights[np.argmax(within >= least)]
    up, height = cloud.up, heights[np.where(heights < lowest + 2 * FLOOR_BAND, within, 0).argmax()]
    for share in FITTED_SHARES:
        off = np.abs(level @ up - height)
        floor = level[off <= np.quantile(off[off <= FLOOR_BAND], share)]
        normal = np.linalg.eigh(np.cov(floor.T))[1][:, 0]
        up = normal * np.sign(normal @ up) if abs(normal @ cloud.up) > LEVEL else up
        height = floor.mean(axis=0) @ up
    map_from_world = np.eye(4)
    map_from_world[:3, :3], map_from_world[2, 3] = upright_from_world(up) * metres_per_unit, -height
    return map_from_world
