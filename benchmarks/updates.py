"""Scores updates: the flat in three parts against one run, and the changes reported in generated rooms.

python benchmarks/updates.py DATA results
"""

from __future__ import annotations

import argparse
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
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


def added_to(scene: Scene, scan: Path, numbers: range, out: Path) -> None:
    part = part_of(scan, numbers, out)
    with timed(f"{len(numbers)} more frames"):
        changes = scene.update(part)
    counts = {kind: len(own) for kind, own in changes if isinstance(own, list)}
    print(f"  {changes.keyframes} keyframes; {counts}")


def flat_in_thirds(scan: Path, out: Path) -> None:
    """Also times twenty more frames, on a copy of the scene that has two thirds."""
    with timed("the run of 100 frames"):
        scene = openvoxel.run(part_of(scan, range(100), out), out / "thirds.ovx")
    added_to(scene, scan, range(100, 200), out)
    added_to(openvoxel.open(shutil.copytree(scene.path, out / "twenty.ovx")), scan, range(200, 220), out)
    added_to(scene, scan, range(200, 300), out)
    print_scores("in three parts", scene, scan)


def is_at(thing: Thing, center: tuple[float, float, float] | None) -> bool:
    low, high = footprint(thing)
    return center is not None and bool(np.all((low - MARGIN < center[:2]) & (center[:2] < high + MARGIN)))


def is_among(thing: Thing, centers: Sequence[tuple[float, float, float] | None]) -> bool:
    return any(is_at(thing, center) for center in centers)


def changed_room(seed: int, views: int, out: Path) -> Counter[str]:
    """How many places changed and were reported, and the reports that have no change behind them."""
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
    left = [*room.gone, *(was for was, _ in room.moved)]
    arrived = [*room.added, *(now for _, now in room.moved)]
    came = [own.center for own in changes.added + changes.moved]
    went = [*(own.center for own in changes.gone), *(own.earlier_center for own in changes.moved)]
    reported = [*(is_among(thing, went) for thing in left), *(is_among(thing, came) for thing in arrived)]
    # Things of one name look the same, so a move between any two of them is right.
    moves = [
        (was, now)
        for was, now in product(left, arrived)
        if was.name == now.name
        and any(is_at(was, own.earlier_center) and is_at(now, own.center) for own in changes.moved)
    ]
    surplus = Counter(thing.name for thing in arrived)
    surplus.subtract(thing.name for thing in left)
    gone, added = ([own.center for own in kind] for kind in (changes.gone, changes.added))
    exactly = 2 * len(moves) + sum(
        min(abs(count), sum(is_among(t, centers) for t in things if t.name == name))
        for name, count in surplus.items()
        for things, centers in [(arrived, added) if count > 0 else (left, gone)]
    )

    def unfounded(reports: list[Change], things: list[Thing]) -> int:
        return sum(not any(is_at(thing, own.center) for thing in things) for own in reports)

    return Counter(
        {
            "changed places": len(reported),
            "reported": sum(reported),
            "as the right kind of change": exactly,
            "reports at unchanged places": unfounded(
                changes.added + changes.moved + changes.gone, left + arrived
            ),
            "reports in unchanged rooms": unfounded(unchanged.added + unchanged.moved + unchanged.gone, []),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the captures, each in its folder")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--only", nargs="+", choices=(kinds := ["flat", "rooms"]), default=kinds)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(4), help="of the generated rooms")
    parser.add_argument("--views", type=int, default=18, help="in each recording of one")
    arguments = parser.parse_args()
    print(machine(), flush=True)
    if "flat" in arguments.only:
        flat_in_thirds(arguments.data / CASES["flat"].folder, arguments.out)
    for seed in arguments.seeds if "rooms" in arguments.only else ():
        print(f"room {seed}: {dict(changed_room(seed, arguments.views, arguments.out))}", flush=True)


if __name__ == "__main__":
    main()
