"""Prints each speed figure beside its baseline from the same run. It takes up to 30 minutes on two cores.

python benchmarks/speed.py CAPTURE NEW_FOLDER

The capture has transforms.json, depth in metres and queries.json.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import whole_run
from timing import Figure, machine

PARTS = ("render", "queries", "frames")


def figures(rgbd: Path, folder: Path, parts: Sequence[str]) -> Iterator[Figure]:
    # These come first: Linux counts this process's own memory into the peak of a program that it starts.
    if "queries" in parts or "frames" in parts:
        scene = folder / "rgbd.ovx"
        cost = whole_run.run(rgbd, scene)
        if "frames" in parts:
            yield from whole_run.longer_run_figures(rgbd, folder, cost)
        yield from whole_run.query_figures(rgbd, scene)
    if "render" in parts:
        import render_speed

        yield from render_speed.figures(rgbd)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("rgbd", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists, so finished stages would be skipped")
    arguments.folder.mkdir(parents=True)
    print(machine(), flush=True)
    for figure in figures(arguments.rgbd, arguments.folder, arguments.only):
        print(figure, flush=True)


if __name__ == "__main__":
    main()
