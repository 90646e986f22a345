"""Scores the scene maps of the labelled captures, and then switches off each rule of grouping and naming.

python benchmarks/rooms.py DATA results
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import scannet_labels
from room_scores import LabelledRoom
from timing import machine, measured

from openvoxel.captioning.naming import name_groups
from openvoxel.capture.images import read_mask
from openvoxel.capture.surfaces import read_surface
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.cli.terminal import print_table
from openvoxel.evaluation.class_scores import Confusion
from openvoxel.evaluation.metrics import best_overlap
from openvoxel.evaluation.query_file import read_queries
from openvoxel.evaluation.scoring import evaluate
from openvoxel.export.selection import Selection
from openvoxel.grouping.best_views import best_observations
from openvoxel.grouping.consensus import ConsensusGrouper, cluster
from openvoxel.models.loading import Loader
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline.stage_models import StageModels
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.store.folder import writing

Scores = dict[str, float]


@dataclass(frozen=True)
class Case:
    folder: str
    file: str = ""
    options: Sequence[str] = ()


CASES = {
    "flat": Case("scene0000_00"),
    "lounge": Case("lounge"),
    "kitchen": Case("kitchen"),
    "no-depth": Case("kitchen", options=("--set", "capture.use_depth=false")),
    "ramen": Case("ramen", "ramen.mp4"),
    "sofa": Case("sofa"),
}
# Changes to the grouper's options that leave the tree as it is, and then those that do not.
EXTRACTION_RULES: dict[str, dict[str, Any]] = {
    "things inside pieces": {"inner_probability": 2.0},
    "same furniture": {"same_furniture": 0.0},
    "bridges": {"bridge": 2.0},
    "leak": {"leak": 0.0},
    "part of": {"part_of": 0.0},
    "other name": {"other_name": 0.0},
    "complete things": {"complete": 0.0},
    "other colour": {"other_colour": 0.0},
    "figures": {"figures": 0.0},
    "odds of structure": {"floor_odds": 1.0, "wall_odds": 1.0, "plain_surface": 0.0},
    "free-standing surfaces": {"free_standing": 1.0},
    "dropping fragments": {"min_evidence": -1.0, "min_support": 0.0},
    "borders by voxel": {"border_reach": 0},
}
TREE_RULES: dict[str, dict[str, Any]] = {
    "colour edges": {"colour_edges": 0.0},
    "mask edges": {"mask_edges": 0.0},
}
NAMING_RULES: dict[str, dict[str, Any]] = {
    "common nouns": {"common_odds": 1.0},
    "large surfaces": {"unflat_odds": 1.0},
}
PROMPT_RULES: dict[str, dict[str, Any]] = {
    "box prompts": {"box_score": 2.0},
    "close-ups": {"close_up_from": 10**6},
}
RULES = [*EXTRACTION_RULES, *NAMING_RULES, *TREE_RULES, *PROMPT_RULES]


class Labels:
    """The ground truth of one capture, laid on the voxels of its scene."""

    def __init__(self, scene: Scene, folder: Path) -> None:
        self.queries, stored = folder / "queries.json", scene.state.stored
        self.room, self._masks = None, []
        if (folder / "truth.ply").exists():
            self.room = LabelledRoom.read(folder, stored.model.world_centers(), Selection(scene.state).solid)
        queries = read_queries(self.queries) if self.queries.exists() else []
        for view, path in {
            (query.view, mask) for query in queries if (mask := query.mask_path(self.queries))
        }:
            truth = read_mask(path)
            self._masks.append(
                (truth, stored.rasterizer.trace(scene.camera(view).resized(*truth.shape[::-1])).voxels())
            )

    def scores(self, voxel_ids: np.ndarray, categories: dict[int, str], **boxes: Any) -> Scores:
        scores: Scores = {"entries": len(categories)}
        scores |= self.room.scores(voxel_ids, categories, **boxes) if self.room else {}
        if self._masks:
            ids = np.append(voxel_ids, 0)
            scores["best-group"] = fmean(best_overlap(truth, ids[voxels]) for truth, voxels in self._masks)
        return scores


def scene_scores(scene: Scene, labels: Labels, folder: Path) -> Scores:
    wholes = [entry for entry in scene.objects if entry.parent is None]
    categories, boxes = {e.id: e.category for e in wholes}, {e.id: e.box for e in wholes}
    scores = labels.scores(scene.state.groups.voxel_ids, categories, boxes=boxes)
    if labels.queries.exists():
        scores |= {
            kind: mean.score for kind, mean in evaluate(scene, labels.queries, Progress()).kinds.items()
        }
    if labels.room and labels.room.is_dense:
        truth = scannet_labels.nyu_truth(folder, 19)
        vertices = read_surface(scannet_labels.labelled_mesh(folder)).points
        said = scene.label(truth.classes, remember=False).at(vertices).labels
        scores["class mIoU"] = Confusion.of(truth.labels, said, len(truth.classes)).mean_iou
    return scores


def ablation(scene: Scene, labels: Labels, rules: Sequence[str]) -> Iterator[tuple[str, Scores]]:
    """The scores with each rule switched off in turn, from the scene's stored masks and embeddings.

    The names come from the vocabulary alone, without the describer.
    """
    stored, settings = scene.state.stored, scene.settings.changed({"group.max_parts": 0})
    views, registry = (
        [view for view in stored.frames if not view.held_out],
        ModelRegistry(Loader(stored.device, Progress())),
    )
    with writing(scene.path) as folder:
        models = StageModels(
            folder, stored.rasterizer, views, settings, vocabulary_of(settings), registry, Progress()
        )
        default = models.grouper(MemoryCheckpoints())
        assert isinstance(default, ConsensusGrouper)
        chosen = default.choose(stored.rasterizer, views)
        keyframes = default.keyframes(stored.rasterizer, chosen)
        clustering = cluster(stored.model, keyframes, default.options)
        for rule in ("none", *rules):
            options = replace(default.options, **(EXTRACTION_RULES | TREE_RULES).get(rule, {}))
            classifier = replace(default.classifier, **NAMING_RULES.get(rule, {}))
            prompts = replace(default.segmentation.options, **PROMPT_RULES.get(rule, {}))
            segmentation = replace(default.segmentation, options=prompts)
            grouper = replace(default, options=options, classifier=classifier, segmentation=segmentation)
            frames = grouper.keyframes(stored.rasterizer, chosen) if rule in PROMPT_RULES else keyframes
            is_same = frames is keyframes and rule not in TREE_RULES
            own = clustering if is_same else cluster(stored.model, frames, options)
            groups = grouper.extract(own)
            seen = best_observations(own.keyframes, groups.voxel_ids, groups.families, settings.caption.views)
            captions = name_groups(
                groups, grouper.embedder.mean_embeddings([*seen.values()], ""), grouper.classifier
            )
            yield rule, labels.scores(groups.voxel_ids, {id_: own.category for id_, own in captions.items()})


def print_ablation(results: dict[str, dict[str, Scores]]) -> None:
    """Each figure is the mean over the scenes that have it, but the entries are their sum."""
    figures = ["found", "named", "sound entries", "best-group"]

    def row(scenes: list[Scores]) -> list[str]:
        columns = [[scores[figure] for scores in scenes if figure in scores] for figure in figures]
        means = [f"{fmean(values):.1f}" if values else "" for values in columns]
        return [*means, f"{sum(scores['entries'] for scores in scenes):.0f}"]

    print_table(
        ["switched off", *figures, "entries"],
        [[rule, *row([*own.values()])] for rule, own in results.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the captures, each in its folder")
    parser.add_argument("out", type=Path, help="gets the scenes; finished ones are used again")
    parser.add_argument("--scenes", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--rules", nargs="*", choices=RULES, default=RULES, help="none skips the ablation")
    parser.add_argument("--no-table", action="store_true", help="only the ablation, on finished scenes")
    parser.add_argument("--no-mesh", action="store_true", help="skip the labels of the flat's bare mesh")
    arguments = parser.parse_args()
    print(machine(), flush=True)
    results: dict[str, dict[str, Scores]] = {}
    for name in arguments.scenes:
        case, path = CASES[name], arguments.out / f"{name}.ovx"
        folder = arguments.data / case.folder
        if not arguments.no_table:
            measured(
                name,
                [sys.executable, "-m", "openvoxel", "run", folder / case.file, "-s", path, *case.options],
            )
        scene = Scene(path)
        labels = Labels(scene, folder)
        if not arguments.no_table:
            print(f"{name}: {_worded(scene_scores(scene, labels, folder))}", flush=True)
        for rule, scores in ablation(scene, labels, arguments.rules) if arguments.rules else ():
            print(f"{name}, switched off {rule}: {_worded(scores)}", file=sys.stderr, flush=True)
            results.setdefault(rule, {})[name] = scores
    if "flat" in arguments.scenes and not (arguments.no_table or arguments.no_mesh):
        scan, runner = arguments.data / CASES["flat"].folder, Path(__file__).with_name("scannet.py")
        subprocess.run(
            [sys.executable, runner, "depth", scan, "--out", arguments.out, "--sets", "20"], check=True
        )
    if results:
        print_ablation(results)


def _worded(scores: Scores) -> str:
    return ", ".join(f"{figure} {round(value, 1):g}" for figure, value in scores.items())


if __name__ == "__main__":
    main()
