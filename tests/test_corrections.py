"""Renaming, merging, splitting and removing, and what a new run does with them."""

import errno
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from doubles import CapSegmenter, Models, TrueSegmenter
from hypothesis import given, settings
from hypothesis import strategies as st
from test_scene_folder import contents

import openvoxel
from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.errors import QueryError, SceneError
from openvoxel.evaluation.metrics import mask_iou
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.scenemap.groups import Groups


def top_level_map(scene):
    return {
        entry["id"]: entry for entry in json.loads((scene.path / "scene_map.json").read_bytes())["objects"]
    }


def run_again(scene, capture, segmenter, changes, **options):
    request = runner.Request(scene.path, capture=capture, changes=changes, **options)
    runner.run(request, Progress(), Models(segmenter))
    return Scene(scene.path, models=Models())


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("Zoë's prize", "ZOË'S PRIZE?"),
        ("left speaker", "the left speaker"),
        ("box on the left", "box on the left"),
        ("old trophy", "trophies"),
        ("old trophies", "the trophy"),
        ("奖杯", "奖杯"),
    ],
)
def test_a_given_name_finds_its_object_at_once(scene, id_of, name, query):
    other_program = Scene(scene.path, models=Models())
    assert other_program.query("blue").ids == [id_of["blue mug"]]
    scene.rename(id_of["blue mug"], name)
    assert scene.query(query).ids == other_program.query(query).ids == [id_of["blue mug"]]
    assert top_level_map(scene)[id_of["blue mug"]]["caption"].startswith(f"{name}, on the ")


def test_a_name_serves_as_an_anchor_a_placement_and_a_class(scene, id_of):
    scene.label(["blue", "workbench"])
    scene.rename(id_of["wooden table"], "workbench")
    assert scene.object(id_of["blue mug"]).caption.endswith("for testing, on the workbench")
    _, check = scene.query("the blue thing on the workbench").reasons[0].checks
    assert check.anchors == [[id_of["wooden table"]]] and check.truth > 0.5
    on_the_table = scene.latest_labels().at(np.array([[0, -0.38, 0.72]]))
    assert on_the_table.labels.tolist() == [1] and on_the_table.uncertainty[0] < 0.01


def test_a_merge_is_the_union_and_a_split_gives_it_back(scene, id_of):
    mug, ball, cap = id_of["blue mug"], id_of["basketball"], id_of["cap"]
    before, both = scene.scene_map, scene.mask([mug, ball], "test_0")
    scene.merge([mug, ball])
    assert [entry.id for entry in scene.objects] == [e.id for e in before.objects if e.id != ball]
    assert np.array_equal(scene.render("test_0").ids == mug, both)
    assert np.array_equal(scene.query("blue", "test_0").mask, both)
    assert scene.object(mug).voxels == before.by_id[mug].voxels + before.by_id[ball].voxels
    assert scene.object(cap).parent == mug
    scene.split(mug)
    assert scene.scene_map == before


@pytest.mark.parametrize("named", ["basketball", "cap"])
def test_a_split_makes_an_object_of_a_part(scene, id_of, named):
    ball, cap = (scene.mask([id_of[name]], "test_0") for name in ("basketball", "cap"))
    scene.split(id_of[named])
    ids = scene.render("test_0").ids
    assert np.array_equal(ids == id_of["cap"], cap) and np.array_equal(
        ids == id_of["basketball"], ball & ~cap
    )
    assert scene.object(id_of["cap"]).parent is None and scene.object(id_of["basketball"]).children == []


def test_what_is_removed_is_gone_until_it_is_undone(scene, id_of):
    mug, original = id_of["blue mug"], (scene.path / "scene_map.json").read_bytes()
    before, voxels = scene.render("test_0"), len(scene.label(["blue", "red"]).points)
    size = scene.object(mug).voxels
    scene.remove([mug])
    after, was_mug = scene.render("test_0"), before.ids == mug
    assert mug not in scene.query("blue").ids and mug not in after.ids
    assert not any(
        edge["to"] == mug for entry in top_level_map(scene).values() for edge in entry["relations"]
    )
    assert np.mean(np.abs(after.depth - before.depth)[was_mug] > 0.01) > 0.8
    assert np.median(np.abs(after.depth - before.depth)[~was_mug]) == 0
    assert size <= voxels - len(scene.latest_labels().points) < 1.05 * size  # with its fringe
    assert scene.undo().kind == "remove" and scene.query("blue").ids == [mug]
    assert (scene.path / "scene_map.json").read_bytes() == original


def test_a_correction_that_makes_no_sense_is_refused_and_changes_nothing(scene, id_of):
    for attempt, reason in [
        (lambda: scene.rename(99, "x"), "no id 99"),
        (lambda: scene.rename(1, " \n"), "needs a word"),
        (lambda: scene.merge([1, 1]), "two different"),
        (lambda: scene.merge([id_of["cap"], id_of["basketball"]]), "is a part of"),
        (lambda: scene.split(id_of["blue mug"]), "has no parts"),
        (lambda: scene.remove([entry.id for entry in scene.objects]), "no object"),
        (scene.undo, "no correction"),
    ]:
        with pytest.raises(QueryError, match=reason):
            attempt()
    assert not (scene.path / "corrections.json").exists()


@pytest.mark.parametrize(
    "changes", [{"caption.views": 2}, {"group.max_views": 5}, {"build.pixels_per_voxel": 1.3}]
)
def test_running_a_stage_again_carries_corrections_over(scene, id_of, tabletop, capture, changes):
    scene.rename(id_of["blue mug"], "prize")
    scene.split(id_of["basketball"])
    scene.merge([id_of["blue mug"], id_of["cap"]])
    scene.remove([id_of["floor"]])
    before = scene.query("prize", "test_0").mask
    again = run_again(scene, capture, CapSegmenter(tabletop, capture), changes)
    answer = again.query("prize", "test_0")
    assert mask_iou(answer.mask, before) > 70 and top_level_map(again)[answer.ids[0]]["renamed"]
    assert min(entry.center[2] for entry in again.objects) > 0.3
    assert [again.undo().kind for _ in range(4)] == ["remove", "merge", "split", "rename"]


def test_a_run_that_would_lose_a_correction_stops_and_names_it(scene, id_of, tabletop, capture):
    scene.rename(id_of["cap"], "lid")
    scene.rename(id_of["blue mug"], "prize")
    with pytest.raises(SceneError, match=r"would be lost: rename \d+ \(\w+\) to 'lid'\. .*drop_corrections"):
        run_again(scene, capture, TrueSegmenter(tabletop, capture), {"group.max_parts": 0})
    assert Scene(scene.path, models=Models()).query("lid").ids == [id_of["cap"]]
    again = run_again(
        scene, capture, TrueSegmenter(tabletop, capture), {"group.max_parts": 0}, drop_corrections=True
    )
    assert [correction.name for correction in again.corrections] == ["prize"]
    with pytest.raises(SceneError, match="Open it again"):
        scene.rename(1, "too late")


def test_a_correction_made_during_a_rebuild_is_not_lost_either(scene, id_of, tabletop, capture):
    def run(stage, **options):
        request = runner.Request(scene.path, [stage], changes={"group.max_parts": 0}, **options)
        runner.run(request, Progress(), Models(TrueSegmenter(tabletop, capture)))

    scene.rename(id_of["cap"], "lid")
    run("group", drop_corrections=True)
    scene.remove([id_of["cap"]])
    with pytest.raises(SceneError, match=r"would be lost: .*remove"):
        run("caption")
    assert not scene.outdated and scene.undo().kind == "remove"
    scene.rename(id_of["blue mug"], "prize")
    run("caption")
    scene.reload()
    assert [correction.name for correction in scene.corrections] == ["prize"]


def test_redo_takes_back_undos_until_another_correction_is_made(scene, id_of):
    scene.rename(id_of["blue mug"], "prize")
    scene.remove([id_of["basketball"]])
    corrected = top_level_map(scene)
    scene.undo(), scene.undo()
    assert [Scene(scene.path).redo().kind for _ in range(2)] == ["rename", "remove"]
    assert top_level_map(scene) == corrected
    scene.undo(), scene.rename(1, "other")
    with pytest.raises(QueryError, match="to redo"):
        scene.redo()


@pytest.mark.parametrize("writes_that_succeed", [0, 1])
def test_a_full_disk_during_an_edit_changes_nothing(scene, monkeypatch, writes_that_succeed):
    scene.rename(1, "first")
    before, allowance = contents(scene.path), iter(range(writes_that_succeed))

    def fsync(_):
        assert contents(scene.path) == before  # what a kill would leave
        if next(allowance, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(SceneError, match="No space left"):
        scene.rename(1, "second")
    assert contents(scene.path) == before and scene.object(1).category == "first"


def test_the_commands(scene, id_of, cli):
    mug = id_of["blue mug"]
    assert cli(f"edit rename {mug} '[red]my mug' -s scene")[0] == 0
    assert cli(f"edit -s scene merge {mug} {id_of['basketball']}")[0] == 0
    listed = cli("list --parts -s scene")[1]
    assert "[red]my mug, on the" in listed and f"\n{id_of['basketball']} " not in listed
    assert json.loads(cli("query 'red my mug' --json --explain -s scene")[1])["ids"] == [mug]
    assert [line.split()[1] for line in cli("edit history -s scene")[1].splitlines()[1:]] == [
        "rename",
        "merge",
    ]
    assert cli("edit undo -s scene")[1].startswith("Undone: merge")
    assert cli("edit redo -s scene")[1].startswith("Redone: merge")
    assert cli("edit remove 99 -s scene")[0] == 2
    (scene.path / "corrections.json").write_text('{"of": "another program"}')
    status, _, error = cli("list -s scene")
    assert status == 2 and "corrections.json is damaged" in error
    with pytest.raises(SceneError, match="is damaged"):
        openvoxel.open("scene").render("test_0")


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.data())
def test_any_corrections_leave_a_tree_that_holds_each_voxel_once(data):
    voxel_ids, parts = (
        np.array([0, 1, 1, 1, 2, 2, 3, 4], np.int32),
        np.array([0, 0, 5, 6, 7, 8, 0, 0], np.int32),
    )
    groups = CorrectedGroups.of(Groups(voxel_ids, parts, np.array([6, 1, 2, 2], np.int32)))
    for kind in data.draw(st.lists(st.sampled_from(["merge", "split", "remove"]), max_size=6)):
        offered = [*groups.ids, *(groups.merged - groups.removed if kind == "split" else ())]
        ids = (
            data.draw(st.lists(st.sampled_from(offered), min_size=1, max_size=2, unique=True))
            if offered
            else []
        )
        if ids and not (kind == "merge" and any(ids[0] in groups.families[other] for other in ids[1:])):
            groups = groups.after(kind, ids)
    rows = groups.voxel_rows()
    assert all(len(own) for own in rows.values())
    assert (
        sorted(row for id_ in groups.wholes for row in rows[id_]) == np.flatnonzero(groups.kept)[1:].tolist()
    )
    assert all((groups.voxel_ids[rows[id_]] == id_).all() for id_ in groups.wholes)


def test_a_merge_on_the_command_line_needs_no_torch(scene, id_of):
    ids = [id_ for name, id_ in id_of.items() if name != "cap"][-2:]
    command = [sys.executable, "-X", "importtime", "-m", "openvoxel", "edit", "merge", *map(str, ids)]
    done = subprocess.run(command, cwd=scene.path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and "torch" not in imported
    assert ids[1] not in scene.scene_map.by_id
