"""Times `label`, `goal` and `export --masks` as whole commands, against another checkout in the same run.

python benchmarks/label_commands.py SCENE.ovx FOLDER --baseline CHECKOUT --new FIRST SECOND

FIRST and SECOND are classes that the scene holds and was never asked for. The goal for the second is timed.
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
LABEL = ["label", "--classes", CLASSES]


def timed(checkout: Path, folder: Path, arguments: list[str]) -> tuple[float, float]:
    """The seconds on the clock and of the processor."""
    command = [sys.executable, "-m", "openvoxel", *arguments, "-s", "scene.ovx"]
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode > 1:  # 1 is a class without a pose
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--baseline", type=Path, required=True)
    parser.add_argument("--new", nargs=2, required=True, metavar="CLASS")
    arguments, figures = parser.parse_args(), []
    now, before = arguments.folder / "now", arguments.folder / "before"
    checkout, (first, second) = Path(__file__).parents[1], arguments.new
    shutil.copytree(arguments.scene, now / "scene.ovx")
    for command in (LABEL, ["goal", first]):
        timed(checkout, now, command)
    shutil.copytree(now, before)
    print(machine())
    for work, command, target in [
        ("a repeated label", [*LABEL, "--out", "labels.ply"], 3),
        ("a goal for a new class", ["goal", second], 3),
        ("export --masks", ["export", "--masks", "masks"], 5),
    ]:
        clock, processor = timed(checkout, now, command)
        old_clock, old_processor = timed(arguments.baseline, before, command)
        figures.append(Figure(work, clock, "s", at_most=target))
        print(figures[-1], Figure("  against the baseline", clock, "s", "its time", old_clock), sep="\n")
        print(Figure("  in CPU seconds", processor, "s", "its time", old_processor), flush=True)
    if (now / "labels.ply").read_bytes() != (before / "labels.ply").read_bytes():
        raise SystemExit("The labelled points differ from the baseline's.")
    exit_if_missed(figures)


if __name__ == "__main__":
    main()
