"""Times each command, Python call and server route that uses a finished scene, on a copy of it.

python benchmarks/commands.py SCENE.ovx [--only REGEX]

A command's time includes Python's start. The expression is matched against the rows' names, such as
"label|goal", "^scene" or "^routes". The commands that make a scene are timed by the other benchmarks.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import serving
import viewer
from PIL import Image
from timing import Figure, exit_if_missed, machine

import openvoxel
from openvoxel.geometry.masks import innermost_pixel
from openvoxel.scene import Scene
from openvoxel.scenemap.entries import SceneObject

SCENE = "scene.ovx"
CLASSES = 8
TARGETS = {  # seconds on the clock, on two cores
    "label, repeated": 3,
    "goal, for a new class": 3,
    "edit rename": 0.7,
    "edit merge": 0.7,
    "export --masks": 5,
}


@dataclass(frozen=True)
class Subjects:
    """What the requests are about, chosen from the scene's own things."""

    thing: SceneObject  # the one whose name is surest
    other: SceneObject
    with_parts: SceneObject
    classes: list[str]  # the commonest names but the thing's
    pixel: tuple[int, int]  # on the thing, in its best view

    @classmethod
    def of(cls, scene: Scene) -> Subjects:
        wholes = [entry for entry in scene.objects if entry.parent is None]
        thing, other, *rest = sorted(
            (entry for entry in wholes if entry.kind == "thing"), key=lambda entry: -entry.confidence
        )
        names = Counter(entry.category for entry in wholes if entry.category != thing.category)
        mask = scene.mask([thing.id], thing.views[0])
        Image.fromarray(mask.view(np.uint8) * 255).save("mask.png")
        queries = [{"text": thing.category, "kind": "name", "view": thing.views[0], "mask": "mask.png"}]
        Path("queries.json").write_text(json.dumps(queries))
        x, y = innermost_pixel(mask)[0]
        with_parts = max(rest, key=lambda entry: len(entry.children))
        return cls(thing, other, with_parts, [name for name, _ in names.most_common(CLASSES)], (x, y))

    def new_class(self) -> str:
        """The thing's name in capitals at random, which the models read as usual and no cache has seen."""
        name = self.thing.category
        return "".join(random.choice([letter, letter.upper()]) for letter in name[:-1]) + name[-1].upper()


def commands(own: Subjects) -> dict[str, str]:
    """In an order in which each can follow the last."""
    id_, other, pixel = own.thing.id, own.other.id, "{},{}".format(*own.pixel)
    name, view, classes = map(shlex.quote, (own.thing.category, own.thing.views[0], ",".join(own.classes)))
    exports = {
        "inventory": "a.csv",
        "report": "a.html",
        "points": "a.ply",
        "labels": "b.ply",
        "splat": "a.spz",
    }
    exports |= {"svraster": "model", "mesh": "a.glb", "each": "things", "masks": "masks"}
    return {
        "--help": "query --help",
        "settings": "settings",
        "list": "list --parts",
        "query, a name": f"query {name}",
        "query, a new phrase": f"query 'a very ordinary '{name}",
        "query, a relation": f"query {name}' closest to the '{shlex.quote(own.other.category)}",
        "query --overlay": f"query {name} --view {view} --overlay a.png",
        "eval, one query": "eval queries.json",
        "label, at first": f"label --classes {classes}",
        "label, repeated": f"label --classes {classes} --out labels.ply",
        "goal --id, at first": f"goal --id {id_}",
        "goal --query": f"goal --query {name}",
        "goal, for a labelled class": f"goal {shlex.quote(own.classes[0])}",
        "goal, for a first new class": f"goal {shlex.quote(own.new_class())}",
        "goal, for a new class": f"goal {shlex.quote(own.new_class())}",
        **{f"export --{kind}": f"export --{kind} {path}" for kind, path in exports.items()},
        "export --mesh, of one thing": f"export --ids {id_} --mesh b.glb",
        "edit point": f"edit point {view} {pixel} --overlay b.png",
        "edit rename": f"edit rename {id_} mine",
        "edit scale": f"edit scale {id_} height 1",
        "edit merge": f"edit merge {id_} {other}",
        "edit undo": "edit undo",
        "edit redo": "edit redo",
        "edit split": f"edit split {own.with_parts.id}",
        "edit remove": f"edit remove {id_}",
        "edit history": "edit history",
        "query --overlay, after edits": f"query {name} --view {view} --overlay c.png",
    }


def calls(scene: Scene, own: Subjects) -> dict[str, Callable[[], object]]:
    """Calls that can be made again, since each correction is undone."""
    id_, name, view = own.thing.id, own.thing.category, own.thing.views[0]

    def undone(correct: Callable[[], object]) -> Callable[[], object]:
        return lambda: (correct(), scene.undo())

    return {
        "scene.objects": lambda: scene.objects,
        "scene.query, a name": lambda: scene.query(name),
        "scene.query, a new phrase": lambda: scene.query(f"a size {random.randrange(10**4)} {name}"),
        "scene.query, a relation": lambda: scene.query(f"{name} closest to the {own.other.category}"),
        "scene.query, in a view": lambda: scene.query(name, view),
        "scene.photo": lambda: scene.photo(view),
        "scene.render": lambda: scene.render(view),
        "scene.mask, isolated": lambda: scene.mask([id_], view, isolated=True),
        "scene.label": lambda: scene.label(own.classes),
        "scene.goal": lambda: scene.goal(id_=id_),
        "scene.goals": lambda: scene.goals(own.classes[0]),
        "scene.point": lambda: scene.point(view, [own.pixel]),
        "scene.rename and undo": undone(lambda: scene.rename(id_, "mine")),
        "scene.merge and undo": undone(lambda: scene.merge([id_, own.other.id])),
        "scene.split and undo": undone(lambda: scene.split(own.with_parts.id)),
        "scene.remove, render and undo": undone(lambda: (scene.remove([id_]), scene.render(view))),
        "scene.add_piece and undo": undone(lambda: scene.add_piece(own.other.id, view, [own.pixel])),
        "scene.reload": scene.reload,
    }


def run_command(arguments: str) -> None:
    command = [sys.executable, "-m", "openvoxel", *shlex.split(arguments), "-s", SCENE]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode > 1 or "Traceback" in done.stderr:  # 1 is a query or a goal that found nothing
        raise SystemExit(f"{arguments}: {done.stderr}")


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds on the clock, and those of the processor in this process and its children."""
    start, before = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - start, sum(os.times()[:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX")
    parser.add_argument("--repeats", type=int, default=5, help="of each route")
    arguments, figures = parser.parse_args(), []
    original, is_wanted = arguments.scene.resolve(), arguments.only.search
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(original, SCENE, ignore=shutil.ignore_patterns("labels-*", "corrections.*"))
        own = Subjects.of(scene := openvoxel.open(SCENE))
        counts = f"{len(scene.state.model):,} voxels, {len(scene.objects)} entries, {len(scene.views)} views"
        print(f"{machine()}; {counts}\n{'':34}{'clock, s':>9}{'CPU, s':>9}{'again':>9}{'CPU':>9}", flush=True)
        for name, command in commands(own).items():
            if is_wanted(name):
                clock, processor = timed(partial(run_command, command))
                print(f"{name:34}{clock:9.2f}{processor:9.2f}", flush=True)
                figures += [Figure(name, clock, "s", at_most=TARGETS[name])] if name in TARGETS else []
        Path(SCENE, "corrections.json").unlink(missing_ok=True)
        scene.reload()
        for name, call in calls(scene, own).items():
            if is_wanted(name):
                print(f"{name:34}", *(f"{value:9.2f}" for _ in range(2) for value in timed(call)), sep="")
        if is_wanted("routes of the server"):
            with serving.served(Path(SCENE), []) as server:
                print(f"The server is ready after {server.cpu_seconds():.1f} CPU s.")
                figures += serving.time_routes(server, [], arguments.repeats)
        if is_wanted("routes of the viewer"):
            viewer.time_page(Path(SCENE), own.thing.category)
    print(*figures, sep="\n")
    exit_if_missed(figures)


if __name__ == "__main__":
    main()
