"""Times whole commands and queries, for speed.py."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from captures import posed_views
from timing import Cost, Figure, measured, seconds

import openvoxel
from openvoxel.evaluation.query_file import read_queries

PROGRAM = [sys.executable, "-m", "openvoxel"]
COPIES = 10


def run(capture: Path, scene: Path) -> Cost:
    return measured(f"run on {capture.name}", [*PROGRAM, "run", capture, "-s", scene])


def longer_run_figures(capture: Path, folder: Path, usual: Cost) -> Iterator[Figure]:
    """The capture's transforms.json with each frame ten times. Nothing in a run looks for repeats."""
    document, longer = json.loads((capture / "transforms.json").read_bytes()), folder / "longer"
    training = {
        view.photo_source.path for view in posed_views(capture) if view.photo_source and not view.held_out
    }
    frames = [frame for frame in document["frames"] if capture / frame["file_path"] in training]
    longer.mkdir()
    for copy in range(COPIES):
        (longer / str(copy)).symlink_to(capture)
    document = {key: value for key, value in document.items() if not key.endswith("_filenames")}
    document["frames"] = [
        frame | {key: f"{copy}/{frame[key]}" for key in ("file_path", "depth_file_path") if key in frame}
        for frame in frames
        for copy in range(COPIES)
    ]
    (longer / "transforms.json").write_text(json.dumps(document), "utf-8")
    cost, baseline = run(longer, folder / "longer.ovx"), f"{len(frames)} frames"
    yield Figure(f"run on {COPIES * len(frames):,} frames", cost.seconds, "s", baseline, usual.seconds, 2)
    yield Figure("its memory", cost.gigabytes, "GB", baseline, usual.gigabytes, 1.3)


def query_figures(capture: Path, scene: Path) -> Iterator[Figure]:
    opened = openvoxel.open(scene)
    views = {query.text: query.view for query in read_queries(capture / "queries.json")}  # a repeat is cached
    _, *times = [seconds(partial(opened.query, text, view)) for text, view in views.items()]
    yield Figure("query with its mask, median", median(times), "s", at_most=0.2)
    yield Figure("query with its mask, slowest", max(times), "s")

    def process(*command: object) -> float:
        return median(measured("a process", command).seconds for _ in range(3))

    text, view = next(iter(views.items()))
    asked = process(*PROGRAM, "query", text, "-s", scene, "--view", view, "--mask", scene / "mask.png")
    for baseline, code, target in (
        ("importing torch and transformers", "import torch, transformers", 1.5),
        ("importing a transformers model", "from transformers import SiglipTextModel", None),
    ):
        yield Figure(
            "openvoxel query, a new process",
            asked,
            "s",
            baseline,
            process(sys.executable, "-c", code),
            target,
        )
