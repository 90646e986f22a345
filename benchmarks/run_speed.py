"""Times `openvoxel run` on the clock: against an earlier version, to its first answer, and on a busy machine.

python benchmarks/run_speed.py NEW_FOLDER CAPTURE... [--baseline OTHER_VENV/bin/openvoxel] [--busy]

Both versions should have run before, so that neither downloads a model or embeds its vocabulary.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import Figure, exit_if_missed, machine, measured
from whole_run import run


def seconds_to_scene_map(capture: Path, scene: Path) -> tuple[float, float, float]:
    """The seconds until the scene first has a map, those of the whole run, and its gigabytes."""
    start = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, capture, scene)
        while not ((scene / "scene_map.json").exists() or running.done()):
            time.sleep(0.5)
        return time.perf_counter() - start, running.result().seconds, running.result().gigabytes


def figures(capture: Path, out: Path, baseline: Path | None, busy: bool) -> Iterator[Figure]:
    name = capture.stem
    first, whole, gigabytes = seconds_to_scene_map(capture, out / f"{name}.ovx")
    yield Figure(f"{name}: first answer", first, "s", "the whole run", whole, 0.5)
    yield Figure(f"{name}: peak memory", gigabytes, "GB", at_most=4)
    if baseline:
        earlier = measured("the baseline", [baseline, "run", capture, "-s", out / f"{name}-baseline.ovx"])
        yield Figure(f"{name}: whole run", whole, "s", "the baseline", earlier.seconds, 0.5)
    if busy:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                shared = run(capture, out / f"{name}-busy.ovx")
            finally:
                other.kill()
        yield Figure(f"{name}: with one core taken", shared.seconds, "s", "alone", whole, 1.7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("captures", nargs="+", type=Path)
    parser.add_argument("--baseline", type=Path, help="the command of the earlier version")
    parser.add_argument("--busy", action="store_true", help="also run while another program takes a core")
    given, found = parser.parse_args(), []
    given.out.mkdir(parents=True)
    print(machine(), flush=True)
    for capture in given.captures:
        for figure in figures(capture, given.out, given.baseline, given.busy):
            found.append(figure)
            print(figure, flush=True)
    exit_if_missed(found)


if __name__ == "__main__":
    main()
