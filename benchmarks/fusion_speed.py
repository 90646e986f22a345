"""Times a build from depth in CPU seconds: against Open3D's fusion, or against a building's.

python benchmarks/fusion_speed.py RGBD_CAPTURE
python benchmarks/fusion_speed.py RGBD_CAPTURE --building CAPTURE_OF_TEN_SUCH_ROOMS
"""

from __future__ import annotations

import argparse
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import torch
from captures import posed_views
from timing import Figure, machine

from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.progress import Progress
from openvoxel.reconstruct.fusion import fuse
from openvoxel.reconstruct.stage import Reconstruction, build
from openvoxel.settings import BuildSettings, Settings

Result = TypeVar("Result")
CPU, ROOMS = torch.device("cpu"), 10


def cpu_seconds(work: Callable[[], Result]) -> tuple[float, Result]:
    start, result = time.process_time(), work()
    return time.process_time() - start, result


def built(capture: Path) -> tuple[float, Reconstruction]:
    views = [view for view in posed_views(capture) if not view.held_out]
    return cpu_seconds(lambda: build(views, Settings(), CPU, Progress(), MemoryCheckpoints()))


def open3d_figures(capture: Path) -> Iterator[Figure]:
    """Both read the files, use the given poses, and end with a coloured surface of the same resolution."""
    from render_speed import VOXEL_SIZE, open3d_grid

    settings = BuildSettings(voxel_size=VOXEL_SIZE)
    views = [view.limited_to(settings.working_size) for view in posed_views(capture) if not view.held_out]
    integration, (grid, _) = cpu_seconds(lambda: open3d_grid(views, VOXEL_SIZE))
    extraction = cpu_seconds(lambda: grid.extract_point_cloud(1.0))[0]
    ours = cpu_seconds(lambda: fuse(views, settings, CPU, Progress()))[0]
    yield Figure("fusion with colour", ours, "s", "Open3D's grid and its points", integration + extraction, 1)


def building_figures(room: Path, building: Path) -> Iterator[Figure]:
    (alone, one), (together, ten) = built(room), built(building)
    yield Figure(f"a build of {ROOMS} rooms", together, "s", "one room's", alone, 1.1 * ROOMS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    yield Figure("its peak memory", peak / 1e9, "GB", at_most=8)
    yield Figure("its voxels for each room", len(ten.model) / ROOMS, "", "one room's", len(one.model))
    sizes = [1000 * float(own.model.space.world_extent / 2 ** int(own.model.levels[0])) for own in (ten, one)]
    yield Figure("their size", sizes[0], "mm", "one room's", sizes[1], 1.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path, help="with depth in metres")
    parser.add_argument("--building", type=Path, help=f"the same room {ROOMS} times, side by side")
    arguments = parser.parse_args()
    print(machine(), flush=True)
    room, building = arguments.capture, arguments.building
    for figure in building_figures(room, building) if building else open3d_figures(room):
        print(figure, flush=True)


if __name__ == "__main__":
    main()
