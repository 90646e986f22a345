"""Scores the storeys and rooms of generated houses, whose things are given their true shapes and names.

python benchmarks/houses.py FOLDER
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from captures import posed_views
from scipy.spatial.transform import Rotation
from timing import machine

from openvoxel.captioning.entries import SceneMapBuilder
from openvoxel.geometry.camera import Camera
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.relations.up import floor_from_world
from openvoxel.scenemap.entries import Caption, Kind, Room, SceneMap
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.rooms import RoomLocator
from openvoxel.scenemap.vocabulary import STRUCTURE_NAMES
from openvoxel.settings import BuildSettings
from openvoxel.synthetic.house import House
from openvoxel.synthetic.recording import frame_files, transforms_file, write_files
from openvoxel.voxels.model import VoxelModel

AREA_OFF = 0.25  # the share by which a found room's area may be wrong
NOISE = 0.002  # metres of depth, at one metre


@dataclass(frozen=True, eq=False)
class ScannedHouse:
    """A house's voxels, fused from noisy depth in a world of their own, with the true ids on them."""

    house: House
    world_from_house: np.ndarray  # [4, 4] a rigid motion
    cameras: dict[str, Camera]
    model: VoxelModel
    groups: Groups

    @classmethod
    def of(cls, house: House, folder: Path, world_from_house: np.ndarray, voxel_size: float) -> ScannedHouse:
        shots = {name: house.shoot(camera) for name, camera in house.cameras.items()}
        cameras = {
            name: replace(own, world_from_cam=world_from_house @ own.world_from_cam)
            for name, own in house.cameras.items()
        }
        random, files = np.random.default_rng(0), [transforms_file(cameras)]
        for name, shot in shots.items():
            files += frame_files(name, replace(shot, depth=random.normal(shot.depth, NOISE * shot.depth**2)))
        write_files(folder, files)
        frames = [replace(frame, photo_source=None) for frame in posed_views(folder)]
        model = fuse(frames, BuildSettings(voxel_size=voxel_size), torch.device("cpu"), Progress())
        rasterizer, votes = Rasterizer(model), np.zeros((len(model), len(house.things) + 1), np.uint16)
        for name, camera in cameras.items():
            voxels = rasterizer.trace(camera).voxels()
            np.add.at(votes, (voxels[voxels >= 0], shots[name].ids[voxels >= 0]), 1)
        groups = Groups.of_finest(votes.argmax(axis=1).astype(np.int32), {}, len(house.things))
        return cls(house, world_from_house, cameras, model, groups)

    @property
    def up(self) -> np.ndarray:
        return self.world_from_house[:3, 2]

    def scene_map(self, metres_per_unit: float | None = 1, earlier: SceneMap | None = None) -> SceneMap:
        """The map, made as captioning makes it. No wall is known as one: geometry alone finds the rooms."""
        names = {id_: self.house.things[id_ - 1].name for id_ in self.groups.ids}
        kinds: dict[int, Kind] = {
            id_: "structure" if name in STRUCTURE_NAMES else "thing" for id_, name in names.items()
        }
        floor = floor_from_world(self.model, self.groups.voxel_ids == 1, self.up, metres_per_unit)
        builder = SceneMapBuilder(self.model, self.groups, self.up, floor, earlier.rooms if earlier else ())
        builder.find_rooms([], np.array([own.position for own in self.cameras.values()]), metres_per_unit)
        captions = {id_: Caption(name, confidence=1) for id_, name in names.items()}
        return builder.scene_map(captions, kinds, dict.fromkeys(names, ()), (), add_placement=True)

    def counterparts(self, scene_map: SceneMap) -> list[Room | None]:
        """For each true room, the map's room at its middle."""
        locator = RoomLocator.of(scene_map)
        middles = np.array([[*room.center, 1] for room in self.house.rooms]) @ self.world_from_house[:3].T
        return [locator.room_at(middle + self.up) if locator else None for middle in middles]

    def tally(self, scene_map: SceneMap) -> Counter[str]:
        found, entries = self.counterparts(scene_map), scene_map.by_id
        storeys = len({room.storey for room in self.house.rooms})
        tally = Counter({"houses": 1, "rooms": len(found), "listed rooms": len(scene_map.rooms)})
        tally["houses with the right storeys"] += len(scene_map.storeys) == storeys
        for true, room in zip(self.house.rooms, found, strict=True):
            tally["things"] += len(true.things)
            if room and found.count(room) == 1 and room.storey == true.storey:
                tally["rooms found"] += bool(abs(room.area / true.area - 1) <= AREA_OFF)
                tally["rooms named"] += room.category == true.kind
                tally["things in their room"] += sum(
                    row + 1 in entries and entries[row + 1].room == room.id for row in true.things
                )
        return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 15), help="0 to 9 set the defaults")
    arguments, total = parser.parse_args(), Counter[str]()
    print(machine())
    for seed in arguments.seeds:
        storeys, rooms, pose = 1 + seed % 3, 2 + seed % 4, np.eye(4)
        pose[:3, :3] = Rotation.random(random_state=seed).as_matrix()
        house = House.generate(seed, storeys=storeys, rooms=rooms)
        scan = ScannedHouse.of(house, arguments.folder / f"house-{seed}", pose, voxel_size=0.05)
        start, scene_map = time.process_time(), scan.scene_map()
        seconds, tally = time.process_time() - start, scan.tally(scene_map)
        print(f"{seed}: {storeys} storeys, {seconds:.1f} CPU s for the map, {dict(tally)}", flush=True)
        total.update(tally)
    print(f"In all: {dict(total)}")


if __name__ == "__main__":
    main()
