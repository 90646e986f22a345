"""The label command, its files, and the scoring of classes."""

import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from doubles import ColourAndFacingEmbedder, Models
from meshes import QUICK, yard
from plyfile import PlyData

from openvoxel.evaluation.class_scores import Confusion
from openvoxel.export.labelled_ply import write_labelled_ply
from openvoxel.scene import Scene
from openvoxel.semantics.classes import with_competing_classes
from openvoxel.semantics.labels import Labels

CLASSES = "grey floor,brown table,blue thing"


def read(path):
    vertices = PlyData.read(path)["vertex"]
    return np.stack([vertices[axis] for axis in "xyz"], axis=1), vertices


def test_with_colour_each_object_takes_its_class(cli, own_scene):
    status, out, _ = cli(f"label -s scene --classes '{CLASSES}' --out out.ply")
    points, vertices = read("out.ply")
    legend = json.loads(Path("out.legend.json").read_text())
    assert status == 0 and [entry["class"] for entry in legend] == CLASSES.split(",") and "brown table" in out
    assert (vertices["label"][points[:, 2] < 0.02] == 0).mean() > 0.97
    assert (vertices["label"][np.abs(points[:, 2] - 0.71) < 0.01] == 1).mean() > 0.9
    assert np.bincount(vertices["label"]).tolist() == [entry["points"] for entry in legend]
    colours = trimesh.load("out.ply").colors[:, :3]
    assert [f"#{colours[vertices['label'] == n][0].tobytes().hex()}" for n in range(3)] == [
        e["colour"] for e in legend
    ]


def test_a_repeated_label_renders_nothing_and_asks_only_the_embedders_that_keep_texts(own_scene, monkeypatch):
    def label():
        return Scene(own_scene, models=Models(), changes={"label.views": 4}).label(CLASSES)

    first = label()
    monkeypatch.setattr(Models, "class_embedder", Models.region_embedder)
    monkeypatch.setattr(Models, "region_embedder", lambda models, name: None)
    monkeypatch.delattr(Models, "text_embedder")
    again = label()
    assert np.array_equal(again.labels, first.labels) and np.array_equal(again.uncertainty, first.uncertainty)


def test_a_merge_or_a_removal_renders_nothing_for_labels_but_a_split_does(scene, id_of, monkeypatch):
    scene = Scene(scene.path, models=Models(), changes={"label.views": 4})
    first, owners = scene.label(CLASSES).labels, scene.state.groups.voxel_ids
    table, mug, apple = (id_of[name] for name in ("wooden table", "blue mug", "red apple"))
    assert {*first[owners == table]} == {1} and {*first[owners == mug]} == {2}
    monkeypatch.setattr(ColourAndFacingEmbedder, "embed_regions", None)
    scene.merge([table, mug])
    scene.remove([apple])
    kept = scene.state.kept
    expected, is_grouped = np.where(owners == mug, 1, first)[kept], owners[kept] > 0
    assert np.array_equal(scene.label(CLASSES).labels[is_grouped], expected[is_grouped])
    scene.split(id_of["cap"])
    with pytest.raises(TypeError, match="not callable"):
        scene.label(CLASSES)


@pytest.mark.parametrize("backbone", ["groups", "renderings"])
def test_goals_that_are_not_remembered_write_nothing_and_are_held(own_scene, backbone, monkeypatch):
    quick = {"views": 2, "rotations": 1, "shifts": 1, "max_points": 5000, "min_goal_score": 0}
    changes = {f"label.{name}": value for name, value in (quick | {"backbone": backbone}).items()}
    scene, files = Scene(own_scene, models=Models(), changes=changes), set(own_scene.rglob("*"))
    first = scene.goals("brown level", remember=False)
    monkeypatch.setattr(ColourAndFacingEmbedder, "embed_regions", None)
    assert scene.goals("brown level", remember=False).goals == first.goals != []
    assert set(own_scene.rglob("*")) == files


def test_from_a_mesh_alone_onto_that_mesh(cli):
    mesh = yard().subdivide_to_size(0.1)
    mesh.export("yard.ply")
    Path("names.txt").write_bytes("level\r\nupright, très\r\n\r\n".encode("utf-8-sig"))
    cli("build yard.ply -s scene --depth-only --set build.voxel_size=0.03")
    status, out, err = cli(
        f"label -s scene --classes names.txt --onto yard.ply --neighbours 25 --out out.ply {QUICK}"
    )
    points, vertices = read("out.ply")
    assert status == 0 and "upright, très" in out and "Up is taken to be 0,0,1." in err
    assert np.allclose(points, mesh.vertices, atol=1e-6)
    assert np.array_equal(trimesh.load("out.ply", process=False).faces, mesh.faces)
    assert (vertices["label"][points[:, 2] == 0] == 0).mean() > 0.9
    assert (vertices["label"][np.abs(points[:, 2] - 0.55) < 0.08] == 1).mean() > 0.9
    assert 0 <= vertices["uncertainty"].min() <= vertices["uncertainty"].max() <= 0.5


def test_a_majority_overrules_the_nearest_and_a_tie_goes_to_the_nearer():
    labels = Labels(
        ["a", "b", "c"], np.outer(range(6), [1.0, 0, 0]), np.array([2, 1, 1, 0, 0, 0]), np.arange(6) / 8
    )
    assert [labels.at([-1, 0, 0], count).labels[0] for count in (1, 2, 3, 5, 50)] == [2, 2, 1, 1, 0]
    assert labels.at([[np.nan, 0, 0], [3.1, 0, 0]]).labels.tolist() == [-1, 0]
    assert labels.at([3.1, 0, 0]).uncertainty.tolist() == [3 / 8]


def test_points_far_from_the_origin_keep_their_digits(tmp_path):
    points = 5e6 + np.random.default_rng(0).random((9, 3))
    write_labelled_ply(tmp_path / "far.ply", Labels(["a", "b"], points, np.zeros(9, int), np.zeros(9)))
    assert np.array_equal(read(tmp_path / "far.ply")[0], points)


def test_only_an_earlier_result_is_replaced_unasked(cli, own_scene):
    Path("mine.ply").write_text("precious")
    command = f"label -s scene --classes '{CLASSES}' --out mine.ply"
    assert cli(command)[0] == 2 and Path("mine.ply").read_text() == "precious"
    assert cli(f"{command} --force")[0] == 0 and cli(command)[0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--classes wall", "name 2 to"),
        ("--classes wall,,floor", "named ''"),
        ("--classes 'wall, Wall'", "named twice"),
        ("--classes missing.txt", "missing.txt cannot be read"),
        ("--classes a,b --out a.txt", "Use .ply"),
        ("--classes a,b --backbone other", "label.backbone"),
        ("--classes a,b --neighbours 25", "needs --onto"),
        ("--classes a,b --onto far.ply --out a.ply", "far.ply lies far"),
    ],
)
def test_bad_input(cli, own_scene, options, cause):
    yard().apply_scale(1000).export("far.ply")
    status, _, error = cli(f"label -s scene {options}")
    assert status == 2 and cause in error


def test_labels_do_not_outlive_their_voxels(cli, own_capture):
    def latest():
        return Scene("scene", models=Models()).labeller(None, None).latest()

    cli("build capture -s scene --depth-only")
    cli(f"label -s scene --classes level,upright {QUICK}")
    assert latest().classes == ["level", "upright"]
    cli("build capture -s scene --set build.pixels_per_voxel=4")
    assert latest() is None and not [*Path("scene").glob("[fl]*-*")]


def test_a_goals_class_does_not_compete_with_its_synonym():
    class Unrelated:
        def embed_texts(self, texts):
            return np.eye(len(texts))

    class SeatsAlike:
        def embed_texts(self, texts):
            return np.array(
                [[text in ("couch", "sofa"), text not in ("couch", "sofa")] for text in texts], float
            )

    classes = with_competing_classes("couch", ["piano", "wall"], SeatsAlike())
    assert classes[:3] == ["couch", "piano", "wall"] and "sofa" not in classes and classes.count("wall") == 1
    assert {"bed", "table"} & set(with_competing_classes("bedside table", [], Unrelated())) == {"bed"}


def test_scores_against_a_worked_example():
    scores = Confusion.of(np.array([0, 0, 0, 1, 1, -1]), np.array([0, 0, 1, 1, -1, 0]), 3)
    assert scores.accuracy == 60 and scores.ious == pytest.approx([200 / 3, 100 / 3, 0])
    assert scores.mean_iou == pytest.approx(50) and scores.mean_accuracy == pytest.approx((200 / 3 + 50) / 2)


def test_eval_scores_labelled_points(cli, own_scene):
    places = [("grey floor", [1.2, 0, 0]), ("brown table", [0.58, 0, 0.72]), ("grey floor", [-0.58, 0, 0.72])]
    Path("classes.json").write_text(json.dumps([{"class": c, "point": p} for c, p in places]), "utf-8-sig")
    report = json.loads(cli("eval classes.json -s scene --json")[1])
    assert report["accuracy"] == pytest.approx(200 / 3) and report["mean_iou"] == 50
    assert "66.7" in cli("eval classes.json -s scene")[1]
    Path("classes.json").write_text('[{"class": "wall", "point": [1, 2]}]')
    assert "classes.json: 0.point" in cli("eval classes.json -s scene")[2]
