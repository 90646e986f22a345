"""Scores updates: the flat in three parts against one run, and the changes reported in generated rooms.

python benchmarks/updates.py DATA results
"""

from __future__ import annotations

import argparse
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rooms import CASES, Labels
from timing import machine

import openvoxel
from openvoxel.scene import Scene
from openvoxel.scenemap.changes import Change
from openvoxel.synthetic.changing_room import ChangingRoom
from openvoxel.synthetic.room import footprint
from openvoxel.synthetic.things import Thing

FILES = {"color": "jpg", "depth": "png", "pose": "txt"}
MARGIN = 0.1  # metres around a thing, within which a reported centre counts as that thing


@contextmanager
def timed(work: str) -> Iterator[None]:
    start = time.process_time()
    yield
    print(f"{work}: {time.process_time() - start:.0f} CPU s", flush=True)


def part_of(scan: Path, numbers: range, out: Path) -> Path:
    """A capture of these frames of a ScanNet scan."""
    part = out / f"frames-{numbers.start}-to-{numbers.stop}"
    shutil.copytree(scan / "intrinsic", part / "intrinsic", dirs_exist_ok=True)
    for folder, suffix in FILES.items():
        (part / folder).mkdir(exist_ok=True)
        for number in numbers:
            shutil.copyfile(scan / folder / f"{number}.{suffix}", part / folder / f"{number}.{suffix}")
    return part


def print_scores(name: str, scene: Scene, scan: Path) -> None:
    categories = {entry.id: entry.category for entry in scene.objects if entry.parent is None}
    scores = Labels(scene, scan).scores(scene.state.groups.voxel_ids, categories)
    print(f"{name}: {', '.join(f'{figure} {value:.1f}' for figure, value in scores.items())}", flush=True)


def flat_in_parts(scan: Path, out: Path, bounds: list[int]) -> None:
    """Runs the frames up to the first bound, and adds those up to each further one."""
    name = f"flat-{'-'.join(map(str, bounds))}"
    with timed(f"{name}: the run of {bounds[0]} frames"):
        scene = openvoxel.run(part_of(scan, range(bounds[0]), out), out / f"{name}.ovx")
    for numbers in map(range, bounds, bounds[1:]):
        with timed(f"{name}: {len(numbers)} more frames"):
            changes = scene.update(part_of(scan, numbers, out))
        counts = {kind: len(own) for kind, own in changes if isinstance(own, list)}
        print(f"  {changes.keyframes} keyframes; {counts}")
    print_scores(name, scene, scan)


def is_at(thing: Thing, center: tuple[float, float, float] | None) -> bool:
    low, high = footprint(thing)
    return center is not None and bool(np.all((low - MARGIN < center[:2]) & (center[:2] < high + MARGIN)))


def changed_room(seed: int, views: int, out: Path) -> Counter[str]:
    """How many changes there were and were reported, and the reports that have no change behind them."""
    room = ChangingRoom.generate(seed, views=views, added=2, moved=2, gone=2)
    still = ChangingRoom.generate(seed, views=views, added=0, moved=0, gone=0)
    folder = out / f"room-{seed}"
    for name, recording in {"before": room.before, "after": room.after, "still": still.after}.items():
        recording.write(folder / name)
    openvoxel.run(folder / "before", folder / "before.ovx")
    changes, unchanged = (
        openvoxel.open(shutil.copytree(folder / "before.ovx", folder / f"{name}.ovx")).update(folder / name)
        for name in ("after", "still")
    )
    reported = [
        *(any(is_at(thing, own.center) for own in changes.added) for thing in room.added),
        *(any(is_at(thing, own.center) for own in changes.gone) for thing in room.gone),
        *(
            any(is_at(was, own.earlier_center) and is_at(now, own.center) for own in changes.moved)
            for was, now in room.moved
        ),
    ]
    touched = [*room.added, *room.gone, *(thing for pair in room.moved for thing in pair)]

    def unfounded(reports: list[Change], things: list[Thing]) -> int:
        return sum(not any(is_at(thing, own.center) for thing in things) for own in reports)

    return Counter(
        {
            "changes": len(reported),
            "reported": sum(reported),
            "reports at unchanged places": unfounded(changes.added + changes.moved + changes.gone, touched),
            "reports in unchanged rooms": unfounded(unchanged.added + unchanged.moved + unchanged.gone, []),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the captures, each in its folder")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--only", nargs="+", choices=(kinds := ["thirds", "twenty", "rooms"]), default=kinds)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(4), help="of the generated rooms")
    parser.add_argument("--views", type=int, default=18, help="in each recording of one")
    arguments = parser.parse_args()
    print(machine(), flush=True)
    scan = arguments.data / CASES["flat"].folder
    for kind, bounds in {"thirds": [100, 200, 300], "twenty": [280, 300]}.items():
        if kind in arguments.only:
            flat_in_parts(scan, arguments.out, bounds)
    for seed in arguments.seeds if "rooms" in arguments.only else ():
        print(f"room {seed}: {dict(changed_room(seed, arguments.views, arguments.out))}", flush=True)


if __name__ == "__main__":
    main()
