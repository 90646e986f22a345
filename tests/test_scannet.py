"""The ScanNet runners on miniatures, with stand-in models."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scannet
import scannet_labels
from doubles import ColourAndFacingEmbedder, ColourEmbedder, Models, TrueSegmenter
from meshes import CRATE, QUICK, yard
from miniatures import save_labels

from openvoxel.evaluation.class_scores import Confusion

WALL, FLOOR, TABLE, PILLOW = 1, 2, 7, 18


class WallsFloorsAndTables(ColourAndFacingEmbedder):
    def embed_texts(self, texts):
        named = {"floor": "grey level", "wall": "upright", "table": "brown"}
        return super().embed_texts(
            [re.sub("|".join(named), lambda word: named[word[0]], text) for text in texts]
        )

    embed_crops = ColourEmbedder().embed_crops


class ScanNetModels(Models):
    def image_embedder(self, name, int8=False):
        return WallsFloorsAndTables()

    text_embedder = gloss_embedder = region_embedder = image_embedder


def test_the_sets_have_their_sizes():
    assert all(len(set(ids)) == count for count, ids in scannet_labels.NYU40_IDS.items())
    assert len(set(scannet_labels.SCANNET200_IDS)) == 200 and scannet_labels.NYU40[36] == "bathtub"


def test_pooling_and_the_mean_over_scans_differ():
    tables = [Confusion(np.array([[9, 0, 0], [0, 0, 0]])), Confusion(np.array([[0, 1, 0], [0, 1, 0]]))]
    assert scannet.per_scan(tables) == (62.5, 75) and scannet.pooled(tables) == (70, 95)


@pytest.mark.usefixtures("worker_in_this_process")
def test_with_colour(cli, tabletop, capture, tmp_path):
    scan = shutil.copytree(capture, tmp_path / "data/scans/scene0001_00")
    camera = tabletop.cameras["view_01"]
    shot = tabletop.shoot(camera)
    ids = np.select([shot.ids == 1, shot.ids == 2, shot.ids == 3], [FLOOR, TABLE, 0], PILLOW)[shot.ids > 0]
    save_labels(scan, camera.unproject(shot.depth)[shot.ids > 0], ids)
    main = partial(scannet.main, ScanNetModels(TrueSegmenter(tabletop, capture)))
    status, out, _ = cli("colour data --out out --profile small --device cpu", main)
    measured = json.loads(Path("out/scannet/report.json").read_text())["measured"]
    assert (
        status == 0
        and "31.6 / 42.3" in out
        and list(measured) == ["nearest", "majority of 25", "majority of 50"]
    )
    assert all(
        list(row) == ["19", "15", "10"] and min(map(min, row.values())) > 85 for row in measured.values()
    )


def test_from_depth_alone_with_a_scan_that_fails(cli):
    mesh = yard(CRATE).subdivide_to_size(0.1)
    heights = mesh.vertices[:, 2]
    kinds = np.select([heights == 0, np.abs(heights - 0.35) < 0.25], [0, 1], 2)
    for name in ("scene0001_00", "scene0002_00"):
        scan = Path("data", name)
        save_labels(
            scan, mesh.vertices * (name == "scene0001_00"), np.array([FLOOR, WALL, 99])[kinds], mesh.faces
        )
        (scan / f"{name}_vh_clean_2.0.010000.segs.json").write_text(
            json.dumps({"segIndices": kinds.tolist()})
        )
        groups = [{"segments": [0], "label": "carpeted floor"}, {"segments": [1], "label": "wall"}]
        (scan / f"{name}.aggregation.json").write_text(json.dumps({"segGroups": groups}))
    main = partial(scannet.main, ScanNetModels())
    command = f"depth data --out out --device cpu --set build.max_voxels=20000 {QUICK}"
    assert scannet_labels.CATEGORIES in cli(command, main)[2]

    names = {id_: {1: "wall", 3: "floor"}.get(id_, f"kind {id_}") for id_ in scannet_labels.SCANNET200_IDS}
    rows = [
        "id\traw_category\tcategory",
        "3\tcarpeted floor\tfloor",
        *(f"{n}\t{s}\t{s}" for n, s in names.items()),
    ]
    Path("data", scannet_labels.CATEGORIES).write_text("\n".join(rows))
    status, _, err = cli(command, main)
    record = json.loads(Path("out/scannet-depth/report.json").read_text())
    assert status == 2 and "1 scans failed" in err and len(record["measured"]) == 5
    for count in ("20", "200"):
        good = record["scans"]["scene0001_00"]["UTTO"][count][1]
        assert good > 80 and record["measured"]["UTTO"][count][1] == pytest.approx(good / 2)

    Path("val.txt").write_text("scene0001_00\r\n")
    status, _, err = cli(f"{command} --split val.txt", main)
    assert status == 0 and "Looking at" not in err
