import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from doubles import ColourDescriber, Interrupted, Models, TrueSegmenter

from openvoxel.errors import CaptureError, SceneError, SetupError
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.relations.shapes import Shape
from openvoxel.scene import Scene
from openvoxel.scenemap.groups import Groups
from openvoxel.store.folder import SceneFolder
from openvoxel.store.results import load_masks
from openvoxel.synthetic.room import footprint
from openvoxel.synthetic.things import TABLE_HEIGHT, bottle, plant
from openvoxel.updating.association import Labelling, associate
from openvoxel.updating.change_detection import Instance, reidentify
from openvoxel.updating.options import UpdateOptions

PLACE = np.array([0.0, 0.0, TABLE_HEIGHT])


def middle(thing):
    return np.append(np.mean(footprint(thing), axis=0), TABLE_HEIGHT)


def recorded(tabletop, folder, things, views=slice(None)):
    """A later capture of the table with these things, and the models that know it."""
    cameras = {name: own for name, own in tabletop.cameras.items() if name not in tabletop.held_out}
    later = replace(tabletop, things=things, cameras=dict([*cameras.items()][views]), held_out=[])
    later.write(folder)
    return folder, Models(TrueSegmenter(later, folder))


def without(tabletop, *names):
    return [thing for thing in tabletop.things if thing.name not in names]


def thing(tabletop, name):
    return next(own for own in tabletop.things if own.name == name)


def id_at(scene, place):
    things = [entry for entry in scene.objects if entry.kind == "thing"]
    nearest = min(things, key=lambda entry: np.linalg.norm(entry.center[:2] - place[:2]))
    assert np.linalg.norm(nearest.center[:2] - place[:2]) < 0.06
    return nearest.id


def results(folder):
    kept = (file for file in folder.rglob("*") if file.is_file())
    return {
        file: file.read_bytes() for file in kept if not file.parent.name.startswith(("masks", "emb", "repl"))
    }


@pytest.fixture(scope="module")
def story(tabletop, capture, tmp_path_factory):
    """A scene that is updated after its ball has gone, its mug has moved and a bottle has come."""
    folder = tmp_path_factory.mktemp("story")
    first = replace(tabletop, things=without(tabletop, "green bottle", "potted plant"))
    first.write(folder / "first")
    request = runner.Request(folder / "scene", capture=folder / "first")
    runner.run(request, Progress(), Models(TrueSegmenter(first, folder / "first")))
    shutil.copytree(folder / "scene", folder / "before")

    mug, place = thing(tabletop, "blue mug"), middle(thing(tabletop, "potted plant"))
    moved = mug.placed(np.append((place - middle(mug))[:2], 0), 0)
    things = [*without(tabletop, "potted plant", "blue mug", "basketball"), moved]
    later, models = recorded(tabletop, folder / "later", things)
    scene = Scene(folder / "scene", models=models)
    ids = {own.name: id_at(scene, middle(own)) for own in first.things[2:]}
    scene.rename(ids["blue mug"], "my cup")
    scene.rename(ids["basketball"], "the ball")
    earlier = scene.scene_map
    hidden = shutil.move(folder / "first", folder / "away")
    changes = scene.update(later)
    shutil.move(hidden, folder / "first")
    return {
        "scene": scene,
        "changes": changes,
        "earlier": earlier,
        "ids": ids,
        "moved": moved,
        "folder": folder,
    }


def test_it_reports_what_came_moved_and_went_without_the_earlier_capture(story, tabletop):
    scene, changes, ids = story["scene"], story["changes"], story["ids"]
    assert [(own.id, own.category) for own in changes.gone] == [(ids["basketball"], "the ball")]
    assert [own.id for own in changes.added] == [id_at(scene, middle(thing(tabletop, "green bottle")))]
    [moved] = changes.moved
    assert moved.id == ids["blue mug"] == id_at(scene, middle(story["moved"]))
    assert moved.earlier_center == story["earlier"].by_id[moved.id].center
    assert changes.added[0].id > max(story["earlier"].by_id)


def test_what_stayed_keeps_its_id_and_words_and_a_moved_thing_its_correction(story):
    scene, earlier, ids = story["scene"], story["earlier"].by_id, story["ids"]
    for name in ("red apple", "banana", "white die"):
        now, was = scene.object(ids[name]), earlier[ids[name]]
        assert (now.category, now.description, now.views) == (was.category, was.description, was.views)
        assert now.center == pytest.approx(was.center, abs=0.005)
    assert [own.name for own in scene.corrections] == ["my cup"]
    assert scene.query("my cup").ids == [ids["blue mug"]]
    assert scene.scene_map.floor_from_world == story["earlier"].floor_from_world


def test_the_voxels_are_those_of_the_later_view(story, tabletop):
    scene, camera = story["scene"], tabletop.cameras["test_0"]
    things = [*without(tabletop, "potted plant", "blue mug", "basketball"), story["moved"]]
    truth, shown = replace(tabletop, things=things).shoot(camera), scene.render(camera)
    earlier = replace(tabletop, things=without(tabletop, "green bottle", "potted plant")).shoot(camera)
    changed = np.abs(earlier.depth - truth.depth) > 0.03
    assert np.mean(np.abs(shown.depth - truth.depth)[changed] < 0.03) > 0.8
    mask, mug = scene.mask([story["ids"]["blue mug"]], camera), truth.ids == len(things)
    assert (mask & mug).sum() > 0.7 * (mask | mug).sum()


def test_earlier_masks_lose_what_has_left_and_keep_the_rest(story, tabletop):
    before, after = (
        load_masks(SceneFolder(story["folder"] / name), story["scene"].views) for name in ("before", "scene")
    )
    assert before.keys() < after.keys()
    first = replace(tabletop, things=without(tabletop, "green bottle", "potted plant"))
    ids = first.shoot(tabletop.cameras["view_00"]).ids
    ball, die = (ids == 1 + first.things.index(thing(tabletop, name)) for name in ("basketball", "white die"))
    was, now = (own.members.any(axis=0)[own.atoms] for own in (before["view_00.png"], after["view_00.png"]))
    assert was[ball].mean() > 0.9 and now[ball].mean() < 0.25 and now[die].mean() > 0.8


def test_views_of_both_captures_open_though_their_names_clash(story):
    scene = story["scene"]
    assert {"view_00.png", "update-1/view_00.png"} <= {*scene.views}
    assert not np.array_equal(scene.photo("view_00"), scene.photo("update-1/view_00"))


def test_known_frames_change_nothing_and_an_id_is_not_used_again(story, tabletop, tmp_path):
    folder, gone = story["folder"], story["changes"].added[0].id
    path = shutil.copytree(folder / "scene", tmp_path / "scene")
    files = results(path)
    for capture in ("first", "later"):
        assert Scene(path, models=Models()).update(folder / capture).frames == 0
    assert results(path) == files
    others = [*without(tabletop, "potted plant", "blue mug", "basketball", "green bottle"), story["moved"]]
    later, models = recorded(tabletop, tmp_path / "third", others)
    assert [own.id for own in Scene(path, models=models).update(later).gone] == [gone]
    later, models = recorded(tabletop, tmp_path / "fourth", [*others, bottle().placed(PLACE, 0)])
    [added] = Scene(path, models=models).update(later).added
    assert added.id > gone


def test_a_run_keeps_the_updates_unless_it_is_forced(story, tabletop, tmp_path):
    first, path = story["folder"] / "first", shutil.copytree(story["folder"] / "scene", tmp_path / "scene")
    objects = Scene(path).objects
    runner.run(runner.Request(path, capture=first), Progress(), Models())
    assert Scene(path).objects == objects
    for request in ({"capture": story["folder"] / "later"}, {"changes": {"build.pixels_per_voxel": 3}}):
        with pytest.raises(SceneError, match="would lose what the updates added"):
            runner.run(runner.Request(path, **request), Progress(), Models())
    runner.run(runner.Request(path, ["caption"], changes={"caption.views": 1}), Progress(), Models())
    assert [entry.id for entry in Scene(path).objects] == [entry.id for entry in objects]
    runner.run(runner.Request(path, capture=first, force=True, drop_corrections=True), Progress(), Models())
    assert not any(name.startswith("update") for name in Scene(path).views)


def test_a_thing_that_was_not_looked_at_is_not_gone(story, tabletop, tmp_path):
    path, ball = (
        shutil.copytree(story["folder"] / "before", tmp_path / "scene"),
        thing(tabletop, "basketball"),
    )
    opposite = middle(ball) * [-1, -1, 1]
    eye = np.array([0, 0, TABLE_HEIGHT + 0.6])
    camera = tabletop.cameras["test_0"].looking_at(eye, 2 * opposite - PLACE, np.eye(3)[2], (240, 180), 300)
    later = replace(tabletop, things=without(tabletop, "basketball", "green bottle", "potted plant"))
    assert not (tabletop.shoot(camera).ids == 1 + tabletop.things.index(ball)).any()
    shot, scene = (
        later.shoot(camera),
        Scene(path, models=Models(TrueSegmenter(later, story["folder"] / "first"))),
    )
    changes = scene.update([((shot.color * 255).round().astype(np.uint8), shot.depth, camera)], world="same")
    assert (changes.frames, changes.added, changes.moved, changes.gone) == (1, [], [], [])
    assert Scene(shutil.move(path, tmp_path / "moved")).photo("frame_00000").shape == (180, 240, 3)


def test_an_update_that_is_cut_off_leaves_the_scene_as_it_was(story, tabletop, tmp_path):
    path = shutil.copytree(story["folder"] / "before", tmp_path / "scene")
    files, objects = results(path), Scene(path).objects
    things = [*without(tabletop, "green bottle", "potted plant"), plant().placed(PLACE, 0)]
    later, models = recorded(tabletop, tmp_path / "later", things, slice(2))
    models.the_describer = ColourDescriber(fail_after=0)
    with pytest.raises(Interrupted):
        Scene(path, models=models).update(later)
    assert results(path).items() >= files.items() and Scene(path).objects == objects
    models.the_describer, models.the_segmenter = ColourDescriber(), None
    assert len(Scene(path, models=models).update(later).added) == 1
    assert len([*path.glob("build-*")]) == 1


def test_the_command_prints_json_and_refuses_what_cannot_update(story, cli, tmp_path):
    shutil.copytree(story["folder"] / "scene", tmp_path / "scene")
    code, out, _ = cli(f"update {story['folder'] / 'later'} -s scene --json")
    assert (code, json.loads(out)["added"]) == (0, [])
    scene = Scene(tmp_path / "scene")
    with pytest.raises(CaptureError, match="no posed depth"):
        scene.update(story["folder"] / "later", settings={"capture.use_depth": False})
    with pytest.raises(SetupError, match="keeps the scene's own"):
        scene.update(story["folder"] / "later", settings={"models.segmenter": "another"})


def association(earlier, later, overruling, fixed=()):
    labellings = (Labelling(np.array([*map(int, own)]), {}) for own in (earlier, later))
    return associate(*labellings, np.ones(len(later)), overruling, fixed, UpdateOptions())


def test_the_better_view_joins_and_cuts_but_not_what_the_user_corrected():
    assert association("11122", "11111", [1]).joined == {2: 1}
    assert association("11122", "11111", []).joined == {}
    assert association("11122", "11111", [1], fixed=[2]).joined == {}
    assert association("11111", "11122", [1, 2]).new == [2]
    for kept in (association("11111", "11122", []), association("11111", "11122", [1, 2], fixed=[1])):
        assert (kept.new, kept.same) == ([], {1: 1, 2: 1})
    grown = association("110000", "111122", [2])
    assert (grown.same, grown.new) == ({1: 1}, [2])


def test_a_thing_that_was_in_two_pieces_is_found_again_as_one():
    def pole(id_, x, heights):
        centers = np.array([(x, 0, z / 100) for z in heights])
        return Instance(id_, Shape.of_voxels(centers, np.full(len(centers), 0.01)), np.eye(3)[id_], "post")

    top, whole = pole(0, 0, range(100, 130)), pole(2, 2, range(130))
    assert reidentify([top], [whole], UpdateOptions()) == []
    foot = replace(pole(1, 0, range(92)), category="stick")
    [move] = reidentify([top, foot], [whole], UpdateOptions())
    assert move == (top, whole, [foot])
    assert move.motion[:3, 3] == pytest.approx([2, 0, 0], abs=0.03)
    # A like thing that stood close by and has gone is no piece of one that has moved.
    [move] = reidentify([pole(0, 0, range(130)), pole(1, 0.1, range(130))], [whole], UpdateOptions())
    assert move.pieces == []


def test_groups_with_gaps_keep_their_nesting():
    groups = Groups.of_finest(np.array([0, 9, 4, 2, 7]), {4: 5, 5: 2, 6: 2}, given=12)
    groups.check()
    assert (groups.ids, groups.parent_of, groups.last_id) == ([2, 7, 9, 4, 5], {4: 5, 5: 2}, 12)
    assert groups.voxel_ids.tolist() == [0, 9, 2, 2, 7]
