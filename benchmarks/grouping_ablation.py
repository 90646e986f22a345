"""Compares the group fields and merge steps by best-group mIoU, all on the same SAM 2 masks.

python benchmarks/grouping_ablation.py CAPTURE     (the capture holds queries.json)
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from captures import posed_views
from timing import machine

from openvoxel.capture.images import read_mask
from openvoxel.capture.views import find_view
from openvoxel.evaluation.metrics import best_overlap
from openvoxel.evaluation.query_file import read_queries
from openvoxel.grouping.stage import group
from openvoxel.models.loading import Loader, choose_device
from openvoxel.models.sam import Sam
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.settings import load_profile
from openvoxel.stages import MemoryCheckpoints, Progress

# The first makes the masks that the others reuse.
VARIANTS = [("votes", "consensus"), ("votes", "none"), ("centroids", "consensus"), ("centroids", "none")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    capture = parser.parse_args().capture
    settings, loader = load_profile("small"), Loader(choose_device("auto"), Progress())
    views = posed_views(capture)
    training = [view for view in views if not view.held_out]
    working = [view.limited_to(settings.build.working_size) for view in training]
    rasterizer = Rasterizer(fuse(working, settings.build, loader.device, Progress()))
    labels = []
    for name, path in {(q.view, capture / q.mask) for q in read_queries(capture / "queries.json") if q.mask}:
        truth = read_mask(path)
        labels.append((truth, rasterizer.trace(find_view(views, name).camera.resized(*truth.shape[::-1]))))

    print(f"{machine()}\nfield      merge      groups  best-group mIoU over {len(labels)} masks", flush=True)
    segmenter, masks = Sam(settings.models.segmenter, loader), MemoryCheckpoints()
    for field, merge in VARIANTS:
        variant = settings.changed({"group.field": field, "group.merge": merge}).group
        groups = group(rasterizer, training, segmenter, variant, Progress(), masks)
        ids = torch.from_numpy(groups.voxel_ids).to(loader.device)
        score = np.mean([best_overlap(truth, hits.ids(ids).cpu().numpy()) for truth, hits in labels])
        print(f"{field:10} {merge:10} {groups.count:6}  {score:.1f}", flush=True)


if __name__ == "__main__":
    main()
