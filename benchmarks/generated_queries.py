"""Scores relations, sides and "no match" on the demo's scene, whose answers follow from its geometry.

python benchmarks/generated_queries.py demo.ovx
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from statistics import fmean

import numpy as np

import openvoxel
from openvoxel.evaluation.metrics import mask_iou
from openvoxel.synthetic.tabletop import Tabletop

CLEAR_LEAD = 1.2  # a query is asked only where the next thing is this much farther
NEAREST = (
    "the object nearest to the {}",
    "whatever is closest to the {}",
    "find the item that's nearest the {}",
)
FARTHEST = (
    "the item on the table that is furthest from the {}",
    "the object on the table most distant from the {}",
)
SIDES = {
    -1: ("the leftmost object on the table", "the item on the table that is furthest to the left"),
    1: ("the right-most thing on the table", "the object on the table, on the far right"),
}
BESIDE = {-1: "the thing just to the left of the {}", 1: "the item on the right-hand side of the {}"}
ABSENT = (
    "violin, toaster, laptop, a pair of scissors, sneaker, wristwatch, pineapple, cat, hammer, candle, "
    "an open suitcase, toothbrush, a slice of pizza, headphones, skateboard, "
    "something to sweep up with, a framed painting, camera, teapot, a bunch of keys"
)


def cases(tabletop: Tabletop, view: str) -> Iterator[tuple[str, str, int]]:
    """Kind, text, and the number of the thing that is meant."""
    things, camera = tabletop.things[2:], tabletop.cameras[view]
    shots = [(tabletop.shoot(other), other) for other in tabletop.cameras.values()]
    centers = np.array(
        [
            np.concatenate([seen.unproject(shot.depth)[shot.ids == number] for shot, seen in shots]).mean(
                axis=0
            )
            for number in range(3, len(tabletop.things) + 1)
        ]
    )
    local = (centers - camera.position) @ camera.world_from_cam[:3, :3]
    for side, texts in SIDES.items():
        yield from (("view", text, 3 + int((side * local[:, 0] / local[:, 2]).argmax())) for text in texts)
    for thing, center, nearest, farthest in zip(
        things, centers, cycle(NEAREST), cycle(FARTHEST), strict=False
    ):
        apart = np.linalg.norm(centers - center, axis=1)
        order = np.argsort(apart)
        if apart[order[2]] > CLEAR_LEAD * apart[order[1]]:
            yield "relation", nearest.format(thing.name), 3 + order[1]
        if apart[order[-1]] > CLEAR_LEAD * apart[order[-2]]:
            yield "relation", farthest.format(thing.name), 3 + order[-1]
        yield "relation", f"the {thing.name} standing on the table", 3 + order[0]
        across = (centers - center) @ camera.world_from_cam[:3, 0]
        for side, text in BESIDE.items():
            if in_line := [other for other in order[1:3] if side * across[other] > 0.9 * apart[other]]:
                yield "view", text.format(thing.name), 3 + in_line[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    scene, tabletop = openvoxel.open(parser.parse_args().scene), Tabletop.generate()
    scores = defaultdict(list)
    for view in tabletop.held_out:
        truth = tabletop.shoot(tabletop.cameras[view]).ids
        for kind, text, number in cases(tabletop, view):
            mask = scene.query(text, view).mask
            assert mask is not None
            scores[kind].append(mask_iou(mask, truth == number))
            if scores[kind][-1] < 50:
                print(f"missed in {view}: {text}")
    for kind, values in scores.items():
        print(f"{kind}: mean IoU {fmean(values):.1f} over {len(values)}")

    present = [text for thing in tabletop.things for text in (thing.name, thing.description)]
    for kind, texts in (("present", present), ("absent", ABSENT.split(", "))):
        answers = [scene.query(text) for text in texts]
        best = sorted((answer.instances or answer.candidates)[0].confidence for answer in answers)
        matched = sum(bool(answer.ids) for answer in answers)
        print(f"{kind}: {matched} of {len(texts)} match; confidences {' '.join(f'{s:.2f}' for s in best)}")


if __name__ == "__main__":
    main()
