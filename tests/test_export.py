"""Each format is read back by a library that did not write it."""

import base64
import csv
import io
import json
import re
import zlib
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from plyfile import PlyData
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pygltflib import GLTF2

from openvoxel import export_scene
from openvoxel.export.floor_plan import FloorPlan
from openvoxel.export.mask_png import mask_png
from openvoxel.export.masks import png_names, polygons
from openvoxel.export.selection import Selection
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.meshing import surface_mesh, surface_net
from openvoxel.voxels import svraster
from openvoxel.voxels.harmonics import SH_CONSTANT
from openvoxel.voxels.octree import CORNER_OFFSETS

MARKUP = '<img src=x onerror="alert(1)"> **{{ 7*7 }}**'


def vertices(path):
    return PlyData.read(path)["vertex"].data


def columns(data, names):
    return np.stack([data[name] for name in names], axis=1)


@pytest.fixture
def ball(tabletop):
    """Its centre and its radius."""
    [body] = [thing.parts[0] for thing in tabletop.things if thing.name == "basketball"]
    return np.array(body.center), body.center[2] - 0.72


def off_the_ball(points, ball):
    return np.median(np.abs(np.linalg.norm(points - ball[0], axis=1) - ball[1]))


def test_an_object_and_the_rest_make_up_the_scene(scene, id_of, cli, ball):
    for options, name in (
        ("", "all"),
        (f"--ids {id_of['basketball']}", "ball"),
        (f"--ids {id_of['basketball']} --invert", "rest"),
    ):
        assert cli(f"export -s scene --points {name}.ply {options}")[:2] == (0, f"{name}.ply\n")
    whole, one, rest = (vertices(f"{name}.ply") for name in ("all", "ball", "rest"))
    assert np.isin(one, whole).all() and not np.isin(one, rest).any()
    # Only the table right under the ball is made anew.
    changed = columns(np.setxor1d(whole, np.concatenate([one, rest])), "xyz")
    assert np.linalg.norm(changed - ball[0], axis=1).max() < 2.5 * ball[1]
    assert off_the_ball(columns(one, "xyz"), ball) < 0.012
    assert np.median(one["red"]) > np.median(one["green"]) > np.median(one["blue"])
    scene.remove([id_of["basketball"]])
    assert cli("export -s scene --points all.ply --force")[0] == 0
    assert np.array_equal(vertices("all.ply"), rest)


def test_a_query_says_what_to_export(scene, id_of, cli):
    assert cli("export -s scene --query blue --labels mug.ply")[0] == 0
    assert set(vertices("mug.ply")["object_id"]) == {id_of["blue mug"]}
    assert cli("export -s scene --query 'no such thing' --points none.ply")[0] == 1
    assert not Path("none.ply").exists()


def test_a_labelled_cloud_has_ids_classes_and_a_legend(scene, id_of, tmp_path):
    scene.remove([id_of["floor"]])
    scene.label(["brown", "blue"])
    export_scene(scene, labels=tmp_path / "cloud.ply")
    cloud, legend = (
        vertices(tmp_path / "cloud.ply"),
        json.loads((tmp_path / "cloud.legend.json").read_bytes()),
    )
    assert set(cloud["label"][cloud["object_id"] == id_of["blue mug"]]) == {1}
    assert set(cloud["object_id"][cloud["part_id"] == id_of["cap"]]) == {id_of["basketball"]}
    assert {entry["id"]: entry["caption"] for entry in legend["objects"]} == {
        e.id: e.caption for e in scene.objects
    }
    assert [entry["class"] for entry in legend["classes"]] == ["brown", "blue"]


def test_a_mesh_lies_on_the_true_surface_and_has_a_node_an_object(scene, id_of, tmp_path, ball):
    scene.rename(id_of["basketball"], "Zoë's ball")
    export_scene(scene, mesh=tmp_path / "all.glb")
    gltf = GLTF2().load(tmp_path / "all.glb")
    nodes = {node.name: node for node in gltf.nodes if node.mesh is not None}
    assert set(nodes) - {"rest"} == {f"{e.id} {e.category}" for e in scene.objects if e.parent is None}
    [primitive] = gltf.meshes[nodes[f"{id_of['basketball']} Zoë's ball"].mesh].primitives
    accessor = gltf.accessors[primitive.attributes.POSITION]
    start = gltf.bufferViews[accessor.bufferView].byteOffset + (accessor.byteOffset or 0)
    points = np.frombuffer(gltf.binary_blob(), "<f4", 3 * accessor.count, start).reshape(-1, 3)
    assert points[:, 1].max() == pytest.approx(0.72 + 2 * ball[1], abs=0.01)  # y is up from the floor
    assert (
        off_the_ball(trimesh.transform_points(points, gltf.scenes[0].extras["world_from_file"]), ball) < 0.003
    )
    material = gltf.materials[primitive.material].pbrMetallicRoughness
    assert material.metallicFactor == 0 and material.baseColorTexture.index == 0 and len(gltf.images) == 1

    export_scene(scene, ids=[id_of["cap"]], mesh=tmp_path / "cap.ply")
    cap = trimesh.load(tmp_path / "cap.ply")
    assert off_the_ball(cap.vertices, ball) < 0.003 and np.median(cap.face_normals[:, 2]) > 0.6
    assert set(vertices(tmp_path / "cap.ply")["object_id"]) == {id_of["cap"]}


def test_a_surface_net_of_a_sphere_is_closed_and_has_its_volume():
    cells = torch.cartesian_prod(*[torch.arange(24)] * 3)
    points, faces, _ = surface_net(cells, (cells[:, None] + CORNER_OFFSETS - 12.2).norm(dim=2) - 10)
    sphere = trimesh.Trimesh(points, faces, process=False)
    assert sphere.is_watertight and sphere.volume == pytest.approx(4000 / 3 * np.pi, rel=0.02)


def test_a_fitted_models_mesh_comes_from_what_its_views_see(scene, id_of, ball):
    state = scene.state
    model = state.rasterizer.model
    as_fitted = replace(model, shs=torch.zeros(len(model), 3, 3))
    mesh = surface_mesh(as_fitted, state.cameras, state.groups.voxel_ids == id_of["basketball"], Progress())
    assert len(mesh.faces) > 500 and off_the_ball(mesh.vertices, ball) < 0.008
    assert set(state.groups.voxel_ids[mesh.voxels]) == {id_of["basketball"]}


def test_a_splat_file_has_the_standard_fields_and_no_others(scene, id_of, tmp_path):
    export_scene(scene, ids=[id_of["blue mug"]], splat=tmp_path / "mug.ply")
    splats = vertices(tmp_path / "mug.ply")
    counts = {"f_dc": 3, "f_rest": 45, "opacity": 0, "scale": 3, "rot": 4}
    names = [name for key, count in counts.items() for name in [f"{key}_{i}" for i in range(count)] or [key]]
    assert splats.dtype == np.dtype([(name, "<f4") for name in ["x", "y", "z", "nx", "ny", "nz", *names]])
    red, _, blue = np.median(0.5 + SH_CONSTANT * columns(splats, names[:3]), axis=0)
    assert 1 > blue > 2 * red > 0 and np.median(splats["opacity"]) > 2
    assert np.exp(splats["scale_0"]) == pytest.approx(scene.state.rasterizer.model.world_sizes()[0] / 2)
    assert (columns(splats, names[-4:]) == [1, 0, 0, 0]).all()


def test_an_svraster_model_without_an_object_renders_as_the_scene_without_it(scene, id_of, tmp_path):
    export_scene(scene, ids=[id_of["basketball"]], invert=True, svraster=tmp_path / "model")
    scene.remove([id_of["basketball"]])
    assert len(torch.load(svraster.checkpoint_path(tmp_path / "model"))["octpath"]) == len(
        scene.state.remainder.rows
    )
    theirs = Rasterizer(svraster.read_model(tmp_path / "model")).trace(scene.camera("test_0")).depth.numpy()
    assert np.mean(np.abs(theirs - scene.render("test_0").depth) < 0.01) > 0.97


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_agree_as_png_and_as_coco(scene, id_of, tmp_path):
    folder, mug = tmp_path / "masks", id_of["blue mug"]
    export_scene(scene, masks=folder)
    coco = COCO(folder / "coco.json")
    assert [image["file_name"] for image in coco.imgs.values()] == scene.views
    for image in coco.imgs.values():
        ids = cv2.imread(folder / "ids" / image["file_name"], cv2.IMREAD_UNCHANGED)
        assert np.array_equal(ids, scene.render(image["file_name"]).ids)
        assert [a["category_id"] for a in coco.imgToAnns[image["id"]]] == np.unique(ids[ids > 0]).tolist()
        for annotation in coco.imgToAnns[image["id"]]:
            id_, mask = annotation["category_id"], coco.annToMask(annotation)
            assert np.array_equal(mask, ids == id_) and annotation["area"] == mask.sum()
            assert np.array_equal(cv2.imread(folder / f"objects/{id_}" / image["file_name"], 0), 255 * mask)
            assert tuple(annotation["bbox"]) == cv2.boundingRect(mask)
            assert annotation["iscrowd"] == 0 and min(map(len, annotation["segmentation"])) >= 8
            assert annotation["caption"] == scene.object(id_).caption
    export_scene(scene, ids=[mug], invert=True, masks=folder, force=True)
    assert np.array_equal(cv2.imread(folder / "mask/test_0.png", 0) == 0, scene.mask([mug], "test_0"))
    assert not (folder / f"objects/{mug}").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_polygons_give_back_any_mask_with_its_holes_and_islands():
    random = np.random.default_rng(0)
    for _ in range(200):
        mask = cv2.blur(random.random((24, 31)), (int(random.integers(1, 4)),) * 2) > random.uniform(
            0.3, 0.55
        )
        assert np.array_equal(
            coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects(polygons(mask), 24, 31))), mask
        )


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["a/1.JPG", "b/1.JPG"], ["a/1.png", "b/1.png"]),
        (["1.jpg", "1.png"], ["1.jpg.png", "1.png.png"]),
        (["../../x.jpg", "/y.jpg", "c:\\z.jpg"], ["_/_/x.png", "_/y.png", "c__z.png"]),
    ],
)
def test_masks_have_distinct_names_inside_their_folder(names, files):
    assert [*map(str, png_names(names))] == files


def test_the_inventory_has_a_row_for_each_thing_in_metres_and_no_formula(scene, id_of, tmp_path):
    mug, table = id_of["blue mug"], id_of["wooden table"]
    scene.rename(table, '=HYPERLINK("x");@café')
    scene.set_scale(mug, "height", 10 * scene.object(mug).upright_box.size[2])
    export_scene(scene, inventory=tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {int(row["id"]): row for row in csv.DictReader(file)}
    assert rows.keys() == set(id_of.values()) - {id_of["floor"], id_of["cap"]}
    row = rows[mug]
    assert rows[table]["name"] == row["support_name"] == "'=HYPERLINK(\"x\");'@café"
    assert (row["name"], row["support"], row["support_id"]) == ("mug", "on", str(table))
    assert (float(row["height_m"]), float(row["above_floor_m"])) == pytest.approx((1.12, 7.2), abs=0.2)
    assert float(row["world_z"]) == pytest.approx(0.78, abs=0.02) and row["photo"] in scene.views


def test_the_floor_plan_is_to_scale_and_not_mirrored(scene, id_of):
    plan = FloorPlan.of(Selection(scene.state))
    ids = [id_of[name] for name in ("blue mug", "basketball", "wooden table")]
    drawn = np.array([plan.outlines[id_].mean(axis=0) for id_ in ids])
    true = np.array([scene.object(id_).upright_box.center[:2] for id_ in ids])
    areas = [
        np.linalg.det(places[1:] - places[0]) for places in (drawn * [1, -1] / plan.pixels_per_unit, true)
    ]
    assert areas[0] == pytest.approx(areas[1], rel=0.02)
    x, y = drawn[1].astype(int)
    assert plan.picture[y, x, 0] > 2 * int(plan.picture[y, x, 2])  # the ball's orange


def test_the_report_needs_no_other_file_and_keeps_text_as_text(scene, id_of, tmp_path):
    scene.rename(id_of["basketball"], MARKUP)
    export_scene(scene, report=tmp_path / "report.html")
    parser, tags, text = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = (
        lambda tag, pairs: tags.append((tag, dict(pairs))),
        text.append,
    )
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    assert all(entry.caption in text for entry in scene.objects if entry.parent is None)
    assert not any({"href", "onerror"} & set(attributes) for _, attributes in tags)
    assert text[text.index(MARKUP) - 1] == "1" and sum(tag == "polygon" for tag, _ in tags) == 8
    pictures = [re.fullmatch("data:image/jpeg;base64,(.+)", a["src"])[1] for _, a in tags if "src" in a]
    assert len(pictures) > len(scene.objects)
    assert all(np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))).std() > 0 for data in pictures)


@pytest.mark.parametrize(
    ("option", "taken"),
    [
        ("--mesh a.glb", "a.glb"),
        ("--mesh a.obj", "a.jpg"),
        ("--labels a.ply", "a.legend.json"),
        ("--splat a.ply", "a.ply"),
        ("--report a.html", "a.html"),
        ("--masks .", "coco.json"),
        ("--svraster .", "config.yaml"),
    ],
)
def test_nothing_is_overwritten_without_force(scene, cli, option, taken):
    Path(taken).write_text("mine")
    status, _, error = cli(f"export -s scene --ids 3 --points first.ply {option}")
    assert status == 2 and f"{taken} exists" in error
    assert Path(taken).read_text() == "mine" and not Path("first.ply").exists()
    assert cli(f"export -s scene --ids 3 {option} --force")[0] == 0 and Path(taken).read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("", "nothing is asked for"),
        ("--mesh a.stl", "Use .glb or .obj or .ply"),
        ("--points a.ply --format obj", "for the files of --each"),
        ("--each a --format stl", "one of glb, obj"),
        ("--report a.html --centre", "--centre moves points"),
        ("--points a.ply --splat a.ply", "the same file"),
        ("--points a.ply --ids 99", "no id 99"),
        ("--points a.ply --ids mug", "not a list of numbers"),
        ("--points a.ply --ids ''", "no id was given"),
        ("--points a.ply --invert", "with --ids"),
    ],
)
def test_a_wrong_request_gets_one_error(scene, cli, options, reason):
    status, _, error = cli(f"export -s scene {options}")
    assert status == 2 and reason in error and not Path("a.ply").exists()


@pytest.mark.parametrize(
    "box", [np.s_[0:300, 0:257], np.s_[0:1, 5:6], np.s_[290:300, 200:257], np.s_[7:90, 0:9]]
)
def test_two_decoders_read_a_mask_in_its_box(box):
    expected = np.zeros((300, 257), np.uint8)
    expected[box] = 255 * (np.random.default_rng(0).random(expected[box].shape) < 0.7)
    content = mask_png(expected[box] > 0, box, expected.shape)
    assert np.array_equal(Image.open(io.BytesIO(content)), expected)
    assert np.array_equal(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED), expected)
    # Neither decoder insists on the stream's checksum.
    assert len(zlib.decompress(content[content.index(b"IDAT") + 4 : -16])) == 300 * 258
