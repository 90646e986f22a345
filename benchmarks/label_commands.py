"""Times `label`, `goal` and `export --masks` as whole commands, against another checkout in the same run.

python benchmarks/label_commands.py SCENE.ovx FOLDER --baseline CHECKOUT

Each checkout gets a copy of the scene in FOLDER, so the scene must be one that both can read.
"""

from __future__ import annotations

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

from timing import Figure, exit_if_missed, machine

CLASSES = "wall,floor,table,chair,cabinet,sink,mug,box"
# Each row has its target in seconds. Those without one fill the scene's caches.
COMMANDS: list[tuple[str, list[str], float | None]] = [
    ("the first label", ["label", "--classes", CLASSES], None),
    ("a repeated label", ["label", "--classes", CLASSES, "--out", "labels.ply"], 3),
    ("the first goal for a new class", ["goal", "bottle"], None),
    ("a goal for another new class", ["goal", "bowl"], 3),
    ("export --masks", ["export", "--masks", "masks"], 5),
]


def timed(checkout: Path, folder: Path, arguments: list[str]) -> tuple[float, float]:
    """The seconds on the clock and of the processor."""
    command = [sys.executable, "-m", "openvoxel", *arguments, "-s", "scene.ovx"]
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode > 1:  # 1 is a class without a goal
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--baseline", type=Path, required=True)
    arguments, figures = parser.parse_args(), []
    now, before = arguments.folder / "now", arguments.folder / "before"
    for folder in (now, before):
        shutil.copytree(arguments.scene, folder / "scene.ovx", ignore=shutil.ignore_patterns("labels-*"))
    print(machine())
    for work, command, target in COMMANDS:
        clock, processor = timed(Path(__file__).parents[1], now, command)
        old_clock, old_processor = timed(arguments.baseline, before, command)
        figures.append(Figure(work, clock, "s", at_most=target))
        print(figures[-1], Figure("  against the baseline", clock, "s", "its time", old_clock), sep="\n")
        print(Figure("  in CPU seconds", processor, "s", "its time", old_processor), flush=True)
    if (now / "labels.ply").read_bytes() != (before / "labels.ply").read_bytes():
        print("The labelled points differ from the baseline's.")
    exit_if_missed(figures)


if __name__ == "__main__":
    main()
