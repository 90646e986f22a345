"""The occupancy grid of a scene: where floor was seen, and what is in a robot's way."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from openvoxel.geometry.transform import moved
from openvoxel.navigation.ground import Ground

FLOOR_BAND = 0.05  # metres to either side of the floor; what is higher is an obstacle
MAX_HOLE = 0.1  # metres: the widest speck of unseen floor that a robot drives over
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
        return moved(points, self.map_from_world)

    def in_world(self, points: np.ndarray) -> np.ndarray:
        return moved(points, np.linalg.inv(self.map_from_world))

    def steps(self, points: np.ndarray) -> np.ndarray:
        """[P, 2] the row and column of the map's [P, 2 or 3] points, also of those beyond its edge."""
        return np.floor((points[:, :2] - self.origin) / self.resolution)[:, ::-1]

    def cells(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the map's [P, 2 or 3] points lie on it, and the [2, P'] cells of those."""
        steps = self.steps(points)
        inside = np.asarray(((steps >= 0) & (steps < self.seen.shape)).all(axis=1))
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
        window = np.ones((self.hole_window,) * 2)
        closed = cv2.morphologyEx(self.free.view(np.uint8), cv2.MORPH_CLOSE, window).view(bool)
        wide = self._clearance_within(closed & ~self.occupied) >= max(radius, self.resolution / 4)
        return ndimage.label(wide, np.ones((3, 3)))[0]

    @property
    def hole_window(self) -> int:
        """The side, in cells, of the smallest square with a middle that fits into no speck."""
        return 2 * max(1, round(MAX_HOLE / self.resolution / 2)) + 1

    def _clearance_within(self, cells: np.ndarray) -> np.ndarray:
        return (distances_from(~np.pad(cells, 1))[1:-1, 1:-1] - 0.5) * self.resolution


def distances_from(cells: np.ndarray) -> np.ndarray:
    """[H, W] the distance, in cells, to the nearest true one. Without any, it is very large."""
    return cv2.distanceTransform((~cells).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE).astype(float)
