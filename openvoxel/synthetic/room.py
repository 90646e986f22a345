"""A generated room: furniture, a walk round it with a noisy depth sensor, and the class of every point."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from openvoxel.geometry.camera import Camera
from openvoxel.synthetic import furniture
from openvoxel.synthetic.recording import File, frame_files, transforms_file, write_files
from openvoxel.synthetic.shapes import Shot, cast
from openvoxel.synthetic.things import Thing

HEIGHT = 2.5
NOISE = 0.001  # of the depth's square, as a structured-light sensor has
CLEARANCE = 0.3
ATTEMPTS = 200
LABEL_SPACING = 0.04


@dataclass(frozen=True)
class Room:
    things: list[Thing]  # the floor, the walls and the furniture, named by their classes
    cameras: dict[str, Camera]
    half_sides: np.ndarray  # [2] of the floor, which lies around the origin with z up

    @classmethod
    def generate(cls, seed: int = 0, *, views: int = 36, width: int = 480) -> Room:
        random = np.random.default_rng(seed)
        halves = random.uniform((2.7, 2.4), (3.1, 2.8))
        things = _dining_set(random)
        for make in furniture.AGAINST_WALLS:
            thing = make(random)
            tries = (_against_a_wall(thing, halves, random) for _ in range(ATTEMPTS))
            things += next(([placed] for placed in tries if fits(placed, things, halves)), [])

        def camera(index: int) -> Camera:
            angle = 2 * np.pi * index / views
            outwards = np.array([np.cos(angle), np.sin(angle)])
            # In turn: at the near wall, across the room, and down at its middle.
            reach, (ahead, height) = (
                (0.25, 0.6, 0.55)[index % 3],
                ((1, 0.9), (-0.6, 0.7), (0, 0.3))[index % 3],
            )
            eye, target = (
                np.append(reach * halves * outwards, 1.6),
                np.append(ahead * halves * outwards, height),
            )
            return Camera.looking_at(eye, target, np.array([0, 0, 1]), (width, width * 3 // 4), 0.7 * width)

        return cls(_shell(halves) + things, {f"view_{i:02}": camera(i) for i in range(views)}, halves)

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(thing.name for thing in self.things))

    def shoot(self, camera: Camera) -> Shot:
        return cast([thing.parts for thing in self.things], camera)

    def labelled_points(self) -> tuple[np.ndarray, np.ndarray]:
        """[P, 3] evenly spread over all that the cameras see, and [P] their rows of ``classes``."""
        labels_by_id = np.array([-1, *(self.classes.index(thing.name) for thing in self.things)])
        shots = {camera: self.shoot(camera) for camera in (c.limited_to(240) for c in self.cameras.values())}
        points = np.concatenate(
            [camera.unproject(shot.depth)[shot.ids > 0] for camera, shot in shots.items()]
        )
        ids = np.concatenate([shot.ids[shot.ids > 0] for shot in shots.values()])
        rows = np.unique(np.rint(points / LABEL_SPACING), axis=0, return_index=True)[1]
        return points[rows], labels_by_id[ids[rows]]

    def write(self, folder: Path) -> None:
        write_files(folder, self.files())

    def files(self) -> Iterator[File]:
        """The capture, with ``classes.json``."""
        random = np.random.default_rng(0)
        for name, camera in self.cameras.items():
            shot = self.shoot(camera)
            yield from frame_files(
                name, replace(shot, depth=random.normal(shot.depth, NOISE * shot.depth**2))
            )
        yield transforms_file(self.cameras)
        points, labels = self.labelled_points()
        entries = zip(points.round(4).tolist(), labels, strict=True)
        yield (
            "classes.json",
            json.dumps([{"class": self.classes[n], "point": p} for p, n in entries]).encode(),
        )


def footprint(thing: Thing) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest x and y."""
    reach = np.array([np.abs(part.rotation) @ part.radii for part in thing.parts])[:, :2]
    centers = np.array([part.center for part in thing.parts])[:, :2]
    return (centers - reach).min(axis=0), (centers + reach).max(axis=0)


def _shell(halves: np.ndarray) -> list[Thing]:
    floor, paint = (
        furniture.slab(0, 0, -0.1, (2 * halves[0], 2 * halves[1], 0.1), (0.5, 0.45, 0.4)),
        (0.85,) * 3,
    )
    walls = []
    for axis, side in product((0, 1), (-1, 1)):
        x, y = np.eye(2)[axis] * side * (halves + 0.05)
        width, depth = np.where(np.arange(2) == axis, 0.1, 2 * halves + 0.2)
        walls.append(furniture.slab(x, y, 0, (width, depth, HEIGHT), paint))
    return [Thing("floor", "", [floor]), Thing("wall", "", walls)]


def _dining_set(random: np.random.Generator) -> list[Thing]:
    middle, table = np.append(random.uniform(-0.3, 0.3, 2), 0), furniture.table(random)
    things, reach = [table.placed(middle, 0)], footprint(table)[1] + 0.35
    for quarter in random.permutation(4)[: random.integers(2, 5)]:
        back = np.array([-np.sin(quarter * np.pi / 2), np.cos(quarter * np.pi / 2)])
        turn = 90 * quarter + random.uniform(-20, 20)
        things.append(furniture.chair(random).placed(middle + np.append(back * reach, 0), turn))
    return things


def _against_a_wall(thing: Thing, halves: np.ndarray, random: np.random.Generator) -> Thing:
    quarter = int(random.integers(4))
    back = np.rint([-np.sin(quarter * np.pi / 2), np.cos(quarter * np.pi / 2)])
    place = np.where(
        back != 0, back * (halves - footprint(thing)[1][1] - 0.02), random.uniform(-halves, halves)
    )
    return thing.placed(np.append(place, 0), 90 * quarter)


def fits(thing: Thing, others: list[Thing], halves: np.ndarray) -> bool:
    low, high = footprint(thing)
    apart = ((low > end + CLEARANCE) | (high < start - CLEARANCE) for start, end in map(footprint, others))
    return bool((np.maximum(-low, high) < halves).all()) and all(map(np.any, apart))
