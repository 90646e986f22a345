"""A generated capture: things on a table, seen from all round, with their true masks."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from openvoxel.capture.images import encode_image
from openvoxel.geometry.camera import Camera
from openvoxel.synthetic.recording import File, frame_files, transforms_file, write_files
from openvoxel.synthetic.shapes import Shot, cast
from openvoxel.synthetic.things import TABLE_HEIGHT, Thing, floor, table, table_things

PLACES = [
    (-0.42, -0.2),
    (-0.14, -0.24),
    (0.16, -0.22),
    (0.44, -0.16),
    (-0.36, 0.2),
    (0.0, 0.16),
    (0.36, 0.22),
]


@dataclass(frozen=True)
class Tabletop:
    things: list[Thing]  # the floor, the table, and what stands on it
    cameras: dict[str, Camera]  # by view name
    held_out: list[str]

    @classmethod
    def generate(cls, seed: int = 0, *, views: int = 10, width: int = 640, objects: int = 7) -> Tabletop:
        """``views`` to build from and two to test on. The seed picks the objects and arranges them."""
        random = np.random.default_rng(seed)
        catalogue = table_things()
        things = [floor(), table()]
        for index, place in zip(
            random.permutation(len(catalogue))[:objects], random.permutation(PLACES), strict=False
        ):
            position = np.array([*(place + random.uniform(-0.02, 0.02, 2)), TABLE_HEIGHT])
            things.append(catalogue[index].placed(position, random.uniform(0, 360)))

        def camera(turns: float, height: float) -> Camera:
            angle = 2 * np.pi * turns
            eye = np.array([1.05 * np.sin(angle), -0.95 * np.cos(angle), TABLE_HEIGHT + height])
            target, up = np.array([0, 0, TABLE_HEIGHT]), np.array([0, 0, 1])
            return Camera.looking_at(eye, target, up, (width, width * 3 // 4), 0.85 * width)

        cameras = {f"view_{i:02}": camera(i / views, 0.5 + 0.3 * (i % 2)) for i in range(views)}
        tests = {"test_0": camera(0.04, 0.7), "test_1": camera(0.57, 0.6)}
        return cls(things, cameras | tests, list(tests))

    def shoot(self, camera: Camera) -> Shot:
        return cast([thing.parts for thing in self.things], camera)

    def write(self, folder: Path) -> None:
        write_files(folder, self.files())

    def files(self) -> Iterator[File]:
        """The capture, with ``queries.json``."""
        queries = []
        for name, camera in self.cameras.items():
            shot = self.shoot(camera)
            yield from frame_files(name, shot)
            for number, thing in enumerate(self.things[1:] if name in self.held_out else [], 2):
                mask = f"masks/{name}_{number}.png"
                yield mask, encode_image(shot.ids == number, "PNG")
                queries.append({"text": thing.name, "kind": "name", "view": name, "mask": mask})
                queries.append({"text": thing.description, "kind": "description", "view": name, "mask": mask})
        yield "queries.json", json.dumps(queries, indent=1).encode()
        yield transforms_file(self.cameras, self.held_out)
