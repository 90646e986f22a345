"""A generated house: storeys of furnished rooms along a hallway, with doors, stairs and a walk through it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle, pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator

from openvoxel.geometry.camera import Camera
from openvoxel.synthetic import furniture
from openvoxel.synthetic.furniture import WHITE, WOOD, slab
from openvoxel.synthetic.recording import File, frame_files, transforms_file, write_files
from openvoxel.synthetic.shapes import Color, Part, Shot, cast
from openvoxel.synthetic.things import Thing

# In metres.
STOREY, SLAB, WALL = 2.8, 0.25, 0.12
DOOR_HEIGHT, EYE = 2.05, 1.45
STAIR_BAY, STAIR_WIDTH, TREAD, STEPS = 2.3, 1.0, 0.22, 14
PAINT, BOARDS = (0.85, 0.85, 0.85), (0.5, 0.45, 0.4)

_Make = Callable[[Generator], Thing]


def _block(name: str, size: tuple[float, float, float], color: Color = WHITE) -> _Make:
    return lambda _: Thing(name, "", [slab(0, 0, 0, size, color)])


def _table(name: str) -> _Make:
    return lambda random: replace(furniture.table(random), name=name)


# For each kind of room: its width, and the two things that stand at its far wall.
KINDS: dict[str, tuple[float, _Make, _Make]] = {
    "kitchen": (3.2, _block("stove", (0.6, 0.6, 0.9)), _block("refrigerator", (0.65, 0.65, 1.8))),
    "living room": (4.4, furniture.sofa, furniture.lamp),
    "bathroom": (1.9, _block("toilet", (0.4, 0.6, 0.45)), _block("sink", (0.5, 0.45, 0.85))),
    "bedroom": (3.6, furniture.bed, furniture.chair),
    "dining room": (3.4, _table("dining table"), furniture.chair),
    "office": (3.2, _table("desk"), furniture.bookshelf),
}


@dataclass(frozen=True)
class HouseRoom:
    kind: str
    storey: int
    center: np.ndarray  # [3] on its floor
    area: float
    things: list[int]  # rows of the house's things


@dataclass(frozen=True)
class House:
    """A house in metres with z up, whose lowest floor is at z = 0. The hallway runs along x."""

    things: list[Thing]  # with a floor and a wall for each storey, and a staircase for each but the top one
    rooms: list[HouseRoom]
    cameras: dict[str, Camera]

    @classmethod
    def generate(cls, seed: int = 0, *, storeys: int = 2, rooms: int = 3, width: int = 160) -> House:
        """A house with so many ``rooms`` on each storey besides its hallway, and photos ``width`` wide."""
        random, house, kinds = np.random.default_rng(seed), cls([], [], {}), cycle(KINDS)
        hall, depth = random.uniform((1.15, 4.0), (1.5, 4.6))
        plans = [[next(kinds) for _ in range(rooms)] for _ in range(storeys)]
        # The rooms lie to the south and to the north in turn. The stairs take the first place in the north.
        length = max(
            start + sum(KINDS[kind][0] + WALL for kind in plan[side::2])
            for plan in plans
            for side, start in enumerate((0, STAIR_BAY))
        )
        for number, plan in enumerate(plans):
            storey = _Storey(house, random, number, length, hall, depth, width)
            storey.add_shell(is_top=number == storeys - 1)
            storey.add_rooms(plan[::2], -1, 0)
            storey.add_rooms(plan[1::2], 1, STAIR_BAY)
        return house

    def shoot(self, camera: Camera) -> Shot:
        return cast([thing.parts for thing in self.things], camera)

    def write(self, folder: Path) -> None:
        write_files(folder, self.files())

    def files(self) -> Iterator[File]:
        for name, camera in self.cameras.items():
            yield from frame_files(name, self.shoot(camera))
        yield transforms_file(self.cameras)


class _Storey:
    """Adds one storey to a house. Walls are centred on the lines that bound the rooms."""

    def __init__(
        self,
        house: House,
        random: Generator,
        number: int,
        length: float,
        hall: float,
        depth: float,
        width: int,
    ) -> None:
        self._house, self._random, self._number, self._width = house, random, number, width
        self._length, self._near, self._far = length, (hall + WALL) / 2, (hall + WALL) / 2 + depth
        self._height, self._walls = number * STOREY, list[Part]()

    def add_shell(self, *, is_top: bool) -> None:
        """The floor, the outer walls, and the hallway with its stairs."""
        length, near, far, things = self._length, self._near, self._far, self._house.things
        foot, head = near + 0.1, near + 0.1 + STEPS * TREAD
        floors = [(STAIR_WIDTH, length, -far, far), (0, STAIR_WIDTH, -far, foot), (0, STAIR_WIDTH, head, far)]
        floors += [(0, STAIR_WIDTH, foot, head)] * (self._number == 0)
        things.append(Thing("floor", "", [self._box(*own, -SLAB, 0, BOARDS) for own in floors]))
        things.append(Thing("wall", "", self._walls))
        for x, y in ((0, -far), (length, far)):
            self._wall(x, x, -far, far)
            self._wall(0, length, y, y)
        area = (length - WALL) * (2 * near - WALL) + (STAIR_BAY - WALL) * (far - near)
        center = np.array([length / 2, 0, self._height])
        self._house.rooms.append(
            HouseRoom("hallway", self._number, center, area, [len(things)] * (not is_top))
        )
        if not is_top:
            steps = [
                self._box(0, STAIR_WIDTH, y, y + TREAD, top - 1.5 * STOREY / STEPS, top, WOOD)
                for y, top in np.linspace((foot, STOREY / STEPS), (head - TREAD, STOREY), STEPS)
            ]
            things.append(Thing("staircase", "", steps))
        for x in np.linspace(1.5, length - 1.5, int(length / 3) + 1):
            self._look_around(x, 0, (0, 180))
        self._look_around(STAIR_BAY - 0.6, 0, (100,))
        self._look_around(STAIR_BAY - 0.6, far - 0.5, (250,))

    def add_rooms(self, kinds: list[str], side: int, start: float) -> None:
        """A row of rooms from x = ``start``, north of the hallway (``side`` 1) or south of it (-1)."""
        near, far, things = side * self._near, side * self._far, self._house.things
        borders = np.cumsum([0, *(KINDS[kind][0] + WALL for kind in kinds)])
        borders = start + borders / borders[-1] * (self._length - start) if kinds else borders
        if not kinds:
            self._wall(start, start, near, far)
            self._wall(start, self._length, near, near)
        for kind, (left, right) in zip(kinds, pairwise(borders), strict=True):
            door = self._random.uniform(0.75, 0.95)
            jamb = self._random.uniform(left + 0.2, right - 0.2 - door - WALL)
            self._wall(left, left, near, far)
            self._wall(left, jamb, near, near)
            self._wall(jamb, jamb + door + WALL, near, near, DOOR_HEIGHT)
            self._wall(jamb + door + WALL, right, near, near)
            for make, share in zip(KINDS[kind][1:], (0.3, 0.78), strict=True):
                thing = make(self._random)
                back = max(part.center[1] + part.radii[1] for part in thing.parts) + WALL
                place = np.array([left + share * (right - left), far - side * back, self._height])
                things.append(thing.placed(place, 90 - 90 * side))
            center = np.array([(left + right) / 2, (near + far) / 2, self._height])
            area, rows = (right - left - WALL) * (abs(far - near) - WALL), [len(things) - 2, len(things) - 1]
            self._house.rooms.append(HouseRoom(kind, self._number, center, area, rows))
            self._look_around(center[0], near + side * 0.9, (side * 55, side * 125))
            self._look_around(center[0], far - side * 1.4, (-side * 55, -side * 125))

    def _wall(self, west: float, east: float, start: float, end: float, bottom: float = 0) -> None:
        (south, north), half = sorted((start, end)), WALL / 2
        sides = west - half, east + half, south - half, north + half
        self._walls.append(self._box(*sides, bottom, STOREY - SLAB, PAINT))

    def _box(
        self, west: float, east: float, south: float, north: float, bottom: float, top: float, color: Color
    ) -> Part:
        size = east - west, north - south, top - bottom
        return slab((west + east) / 2, (south + north) / 2, self._height + bottom, size, color)

    def _look_around(self, x: float, y: float, headings: tuple[float, ...]) -> None:
        """Adds photos from one place. A heading is in degrees from x towards y."""
        eye, size, cameras = np.array([x, y, self._height + EYE]), self._width, self._house.cameras
        for heading in np.radians(headings):
            target = eye + np.array([np.cos(heading), np.sin(heading), -0.25])
            camera = Camera.looking_at(eye, target, np.array([0, 0, 1]), (size, size * 3 // 4), 0.45 * size)
            cameras[f"view_{len(cameras):03}"] = camera
