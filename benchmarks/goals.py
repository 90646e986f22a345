"""Asks for a goal for each thing of some scenes: how many get one, and how long an open scene takes.

python benchmarks/goals.py SCENE.ovx [SCENE.ovx ...] [--trust-path]
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from pathlib import Path
from statistics import median

from timing import Figure, exit_if_missed, machine

from openvoxel.scene import Scene

TARGET = 1.0  # seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--trust-path", action="store_true")
    arguments, figures = parser.parse_args(), []
    print(f"{machine()}; times are CPU seconds")
    for path in arguments.scenes:
        scene, statuses, times = Scene(path), Counter[str](), list[float]()
        things = [entry.id for entry in scene.objects if entry.kind == "thing"]
        # The first call reads the voxels and, unless the folder has it, makes the floor map.
        for id_ in [things[0], *things]:
            start = time.process_time()
            goal = scene.goal(id_=id_, trust_path=arguments.trust_path, remember=False)
            statuses[goal.status] += bool(times)
            times.append(time.process_time() - start)
        counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        print(f"{path.name}: {len(things)} things, {counts}")
        own = [
            Figure("the first goal", times[0], "s"),
            Figure("a further goal, median", median(times[1:]), "s"),
            Figure("a further goal, slowest", max(times[1:]), "s", at_most=TARGET),
        ]
        print(*own, sep="\n")
        figures += own
    exit_if_missed(figures)


if __name__ == "__main__":
    main()
