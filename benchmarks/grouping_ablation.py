"""Compares the group fields and merge steps by best-group mIoU, all on the same SAM 2 masks.

python benchmarks/grouping_ablation.py SCENE QUERIES.json     (the scene has been through `build`)
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from timing import machine

from openvoxel.capture.images import read_mask
from openvoxel.capture.views import find_view
from openvoxel.evaluation.metrics import best_overlap
from openvoxel.evaluation.query_file import read_queries
from openvoxel.grouping.stage import group
from openvoxel.models.loading import Loader, choose_device
from openvoxel.models.sam import Sam
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scene import results
from openvoxel.scene.folder import SceneFolder
from openvoxel.stages import MemoryCheckpoints, Progress

# The first makes the masks that the others reuse.
VARIANTS = [("votes", "consensus"), ("votes", "none"), ("centroids", "consensus"), ("centroids", "none")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("queries", type=Path)
    arguments = parser.parse_args()
    folder, loader = SceneFolder(arguments.scene), Loader(choose_device("auto"), Progress())
    settings, views = folder.manifest.settings, results.load_views(folder)
    training = [view for view in views if not view.held_out]
    rasterizer = Rasterizer(results.load_model(folder, loader.device))
    queries = read_queries(arguments.queries)
    labels = []
    for name, path in {(q.view, mask) for q in queries if (mask := q.mask_path(arguments.queries))}:
        truth = read_mask(path)
        labels.append((truth, rasterizer.trace(find_view(views, name).camera.resized(*truth.shape[::-1]))))

    print(f"{machine()}\nfield      merge      groups  best-group mIoU over {len(labels)} masks", flush=True)
    segmenter, masks = Sam(settings.models.segmenter, loader), MemoryCheckpoints()
    for field, merge in VARIANTS:
        variant = settings.changed({"group.field": field, "group.merge": merge, "group.max_parts": 0}).group
        groups = group(rasterizer, training, segmenter, variant, Progress(), masks)
        ids = torch.from_numpy(groups.voxel_ids).to(loader.device)
        score = np.mean([best_overlap(truth, hits.ids(ids).cpu().numpy()) for truth, hits in labels])
        print(f"{field:10} {merge:10} {groups.count:6}  {score:.1f}", flush=True)


if __name__ == "__main__":
    main()
