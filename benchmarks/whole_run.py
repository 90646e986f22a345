"""Times `openvoxel run` against SAM 2's stock 32x32 grid, scores the scene, and times its queries.

python benchmarks/whole_run.py CAPTURE NEW_SCENE_FOLDER     (the capture holds queries.json)
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import fmean, median

from captures import posed_views
from timing import machine, measured, seconds

import openvoxel
from openvoxel.capture.views import View
from openvoxel.evaluation.query_file import read_queries
from openvoxel.grouping.prompting import prompt_on_grid
from openvoxel.models.loading import Loader, choose_device, choose_dtype
from openvoxel.models.sam import Sam
from openvoxel.settings import load_profile
from openvoxel.stages import Progress

TIMED_FRAMES = 3


def stock_grid_seconds(views: list[View]) -> float:
    """A frame's mean. It goes through our adapter, at our precision and our (faster) batch size."""
    segmenter = Sam(load_profile("small").models.segmenter, Loader(choose_device("auto"), Progress()))

    def segment(view: View) -> None:
        size = (view.camera.width, view.camera.height)
        prompt_on_grid(segmenter.prepare(view.photo(), size), size, load_profile("paper").group)

    return fmean(
        seconds(partial(segment, view))
        for view in views[:: max(1, len(views) // TIMED_FRAMES)][:TIMED_FRAMES]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("scene", type=Path)
    arguments = parser.parse_args()
    if arguments.scene.exists():
        parser.error(f"{arguments.scene} exists, so its stages would be skipped")
    print(f"{machine()}, {choose_dtype(choose_device('auto'))}", flush=True)

    command = [sys.executable, "-m", "openvoxel"]
    run = measured("whole run", [*command, "run", arguments.capture, "-s", arguments.scene])
    query_file = arguments.capture / "queries.json"
    subprocess.run([*command, "eval", query_file, "-s", arguments.scene], check=True)

    scene = openvoxel.open(arguments.scene)
    views_by_text = {query.text: query.view for query in read_queries(query_file)}  # a repeat is cached
    first, *rest = [seconds(partial(scene.query, text, view)) for text, view in views_by_text.items()]
    print(
        f"query with mask: first {first:.1f} s, then median {median(rest):.2f} s, slowest {max(rest):.2f} s",
        flush=True,
    )

    views = [view for view in posed_views(arguments.capture) if not view.held_out]
    frame = stock_grid_seconds(views)
    print(f"stock grid: {frame:.0f} s a frame, {frame * len(views):.0f} s for {len(views)} frames")
    print(f"the whole run is {frame * len(views) / run:.1f} times as fast")


if __name__ == "__main__":
    main()
