"""Corrections by pointing, with a segmenter that knows the generated scene's things."""

import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from doubles import CapSegmenter, Models, TrueMasks, TrueSegmenter, ball_and_cap
from PIL import Image
from test_corrections import run_again, top_level_map
from test_updates import middle, recorded, thing, without

import openvoxel
from openvoxel.capture.frames import find_frame
from openvoxel.edits.lifting import LiftingOptions
from openvoxel.edits.pieces import piece_of, rows_of
from openvoxel.errors import QueryError
from openvoxel.evaluation.metrics import mask_iou
from openvoxel.geometry.masks import innermost_pixel
from openvoxel.models.protocols import Proposal
from openvoxel.pipeline import runner
from openvoxel.pipeline.pointing import Pointer
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.scenemap.entries import Room, storeys_of

VIEW = "view_00"


@pytest.fixture
def pixel_of(tabletop):
    ids, names = tabletop.shoot(tabletop.cameras[VIEW]).ids, [thing.name for thing in tabletop.things]
    return lambda name: innermost_pixel(ids == 1 + names.index(name))[0]


@pytest.fixture(scope="module")
def segmenter(tabletop, capture):
    return TrueSegmenter(tabletop, capture)


@pytest.fixture
def missed(scene, id_of, segmenter):
    """The scene with the mug as a piece of the table, and the mug's voxels."""
    opened = Scene(scene.path, models=Models(segmenter))
    mug = opened.state.groups.voxels_of([id_of["blue mug"]])
    opened.merge([id_of["wooden table"], id_of["blue mug"]])
    return opened, mug


def overlap(scene, id_, voxels):
    return mask_iou(scene.state.groups.voxels_of([id_]), voxels)


def test_one_click_cuts_out_a_thing_with_the_sides_that_its_photo_hides(missed, id_of, pixel_of, tmp_path):
    (scene, mug), table = missed, id_of["wooden table"]
    before, last = scene.scene_map, id_of["cap"]
    [new] = scene.cut(VIEW, [pixel_of("blue mug")]).ids
    assert new == last + 1 and overlap(scene, new, mug) > 90

    # From here on, there is no segmenter.
    scene = Scene(scene.path, models=Models())
    entry = scene.object(new)
    assert (entry.kind, entry.category, entry.appearance, entry.views[0]) == (
        "thing",
        "mug",
        "blue",
        f"{VIEW}.png",
    )
    assert (entry.relations[0].kind, entry.relations[0].to) == ("on", table)
    assert (scene.path / top_level_map(scene)[new]["thumbnail"]).read_bytes() == scene.state.thumbnail(new)
    assert scene.query("blue").ids == [new]
    openvoxel.export_scene(scene, inventory=tmp_path / "things.csv")
    rows = csv.DictReader((tmp_path / "things.csv").read_text("utf-8-sig").splitlines())
    assert (str(new), "mug") in {(row["id"], row["name"]) for row in rows}

    after = scene.scene_map
    assert str(scene.undo()) == f"cut out {new} (mug) in {VIEW}.png" and scene.scene_map == before
    assert scene.redo().ids == [new] and scene.scene_map == after


def test_an_undone_cut_keeps_its_id_from_the_next(missed, pixel_of):
    scene, _ = missed
    [first] = scene.cut(VIEW, [pixel_of("blue mug")]).ids
    scene.undo()
    assert (
        scene.cut(VIEW, [pixel_of("blue mug")], name="prize").ids == scene.query("prize").ids == [first + 1]
    )


def test_a_cut_thing_is_in_the_room_that_holds_it(scene, segmenter, id_of, pixel_of, monkeypatch):
    mug, found = scene.object(id_of["blue mug"]), scene.scene_map
    x = (np.array(found.floor_from_world) @ [*mug.center, 1])[0] - 0.1
    plain = {"name": "", "category": "", "confidence": 0, "storey": 0, "floor_height": 0, "area": 50}
    rooms = [
        Room(id=id_, center=mug.center, outline=[(a, -5), (a + 5, -5), (a + 5, 5), (a, 5)], **plain)
        for id_, a in ((1, x - 5), (2, x))
    ]
    divided = found.model_copy(update={"rooms": rooms, "storeys": storeys_of(rooms)})
    monkeypatch.setattr("openvoxel.store.stored_map.read_scene_map", lambda folder: divided)
    scene = Scene(scene.path, models=Models(segmenter))
    scene.merge([id_of["wooden table"], mug.id])
    assert scene.object(scene.cut(VIEW, [pixel_of("blue mug")]).ids[0]).room == 2


def test_a_piece_is_added_to_an_object(missed, id_of, pixel_of):
    (scene, mug), ball = missed, id_of["basketball"]
    both = mug | scene.state.groups.voxels_of([ball])
    scene.add_piece(ball, VIEW, [pixel_of("blue mug")])
    assert overlap(scene, ball, both) > 95 and overlap(scene, id_of["wooden table"], mug) < 1
    with pytest.raises(QueryError, match="already"):
        scene.add_piece(ball, VIEW, [pixel_of("basketball")])


def test_further_photos_add_the_far_side_and_take_nothing_away(
    scene, id_of, pixel_of, segmenter, monkeypatch
):
    scene.merge([id_of["wooden table"], id_of["cap"], id_of["basketball"]])
    ball = scene.state.stored.groups.voxels_of([id_of["basketball"]])
    clicks = scene.state, find_frame(scene.state.frames, VIEW), [pixel_of("basketball")], []
    pointer, true_masks = Pointer(scene.settings, Models(segmenter), Progress()), segmenter.masks
    near_side, whole = (pointer.lifted(*clicks, LiftingOptions(views=views)).rows for views in (0, 4))
    assert ball[near_side].sum() < 0.8 * ball.sum() and ball[whole].sum() > 0.95 * max(ball.sum(), len(whole))

    def striped(camera, ids, wholes):
        return true_masks(camera, np.where(np.arange(ids.shape[1]) % 4, ids, 99), wholes)

    monkeypatch.setattr(segmenter, "masks", striped)  # the first photo is encoded already
    lifted = pointer.lifted(*clicks)
    shown = np.intersect1d(near_side, scene.state.rasterizer.trace(scene.camera(VIEW)).voxels())
    assert len(lifted.observations) > 2 and np.isin(shown, lifted.rows).all()


def test_further_clicks_choose_among_nested_things_or_reshape_the_mask(scene, tabletop, capture, pixel_of):
    segmenter = CapSegmenter(tabletop, capture)
    scene, (ball, cap) = (
        Scene(scene.path, models=Models(segmenter)),
        ball_and_cap(tabletop, tabletop.cameras[VIEW]),
    )
    top, low, mug = innermost_pixel(cap)[0], innermost_pixel(ball & ~cap)[0], pixel_of("blue mug")
    assert np.array_equal(scene.point(VIEW, [top]), ball)
    assert np.array_equal(scene.point(VIEW, [top], [low]), cap)
    assert np.array_equal(scene.point(VIEW, [top, mug]), ball | scene.point(VIEW, [mug]))
    assert segmenter.prepared == [VIEW]


def test_bad_clicks_are_refused_and_change_nothing(scene, segmenter, pixel_of, monkeypatch):
    scene, mug = Scene(scene.path, models=Models(segmenter)), pixel_of("blue mug")
    for arguments, reason in [
        ((VIEW, []), "0 clicks on"),
        ((VIEW, [mug] * 33), "at most 32"),
        ((VIEW, mug), "not two numbers"),
        ((VIEW, [mug], [(240, 0)]), "240, 0 lies outside"),
        ((VIEW, [(float("nan"), 0)]), "lies outside"),
        (("nowhere", [mug]), "no view"),
        (("test_0", [mug]), "held out"),
        ((VIEW, [mug], [], " "), "needs a word"),
        ((VIEW, [mug]), "leave nothing of"),
    ]:
        with pytest.raises(QueryError, match=reason):
            scene.cut(*arguments)
    monkeypatch.setattr(TrueMasks, "refine", lambda self, *_: self.ids < 0)
    monkeypatch.setattr(TrueMasks, "propose", lambda self, _: [[Proposal(self.ids < 0, 1, 1)]])
    with pytest.raises(QueryError, match="no surface"):
        scene.cut(VIEW, [mug])
    assert not (scene.path / "corrections.json").exists()


def test_a_cut_is_found_again_among_other_voxels(missed, pixel_of, tabletop, capture):
    scene, _ = missed
    scene.rename(scene.cut(VIEW, [pixel_of("blue mug")]).ids[0], "prize")
    before = scene.query("prize", "test_0").mask
    again = run_again(scene, capture, TrueSegmenter(tabletop, capture), {"build.pixels_per_voxel": 2})
    answer = again.query("prize", "test_0")
    assert mask_iou(answer.mask, before) > 70
    assert (again.path / again.object(answer.ids[0]).thumbnail).read_bytes() == again.state.thumbnail(
        answer.ids[0]
    )


def test_cut_things_stay_move_and_go_with_an_update(tabletop, pixel_of, tmp_path):
    first = replace(tabletop, things=without(tabletop, "potted plant"))
    first.write(tmp_path / "first")
    names, missed = [own.name for own in first.things], ("blue mug", "red apple", "basketball")
    numbers, table = [1 + names.index(name) for name in missed], 1 + names.index("wooden table")
    blind = TrueSegmenter(first, tmp_path / "first")
    blind.masks = lambda camera, ids, wholes: TrueMasks(np.where(np.isin(ids, numbers), table, ids))
    runner.run(runner.Request(tmp_path / "scene", capture=tmp_path / "first"), Progress(), Models(blind))
    scene = Scene(tmp_path / "scene", models=Models(TrueSegmenter(first, tmp_path / "first")))
    mug, apple, ball = (scene.cut(VIEW, [pixel_of(name)], name=f"my {name}").ids[0] for name in missed)
    before, place = scene.scene_map.by_id, middle(thing(tabletop, "potted plant"))

    shift = np.append((place - middle(thing(tabletop, "blue mug")))[:2], 0)
    things = [*without(first, "blue mug", "basketball"), thing(tabletop, "blue mug").placed(shift, 0)]
    later, models = recorded(tabletop, tmp_path / "later", things)
    changes = Scene(scene.path, models=models).update(later)
    scene.reload()
    assert [[own.id for own in kind] for kind in (changes.moved, changes.gone, changes.added)] == [
        [mug],
        [ball],
        [],
    ]
    assert scene.object(mug).center == pytest.approx(before[mug].center + shift, abs=0.02)
    assert scene.object(apple).center == pytest.approx(before[apple].center, abs=0.005)
    assert [own.name for own in scene.corrections] == ["my blue mug", "my red apple"]
    assert scene.state.last_id > ball


def test_a_piece_gives_back_exactly_its_voxels_far_from_the_origin():
    cells = np.random.default_rng(0).permutation(np.indices((12, 12, 12)).reshape(3, -1).T)[:900]
    centers, rows = 5e6 + 0.01 * cells, np.flatnonzero(np.linalg.norm(cells - 6, axis=1) < 4)[::2]
    assert np.array_equal(rows_of(piece_of(rows, centers, np.full(900, 0.01), VIEW), centers), rows)


def test_the_commands(missed, id_of, pixel_of, segmenter, cli, monkeypatch):
    monkeypatch.setattr("openvoxel.scene.ModelRegistry", lambda loader: Models(segmenter))
    mug, table = (",".join(map(str, pixel_of(name))) for name in ("blue mug", "wooden table"))
    assert cli(f"edit point {VIEW} {mug} --off {table} --overlay seen.png -s scene")[0] == 0
    assert (np.array(Image.open("seen.png")) != missed[0].photo(VIEW)).any()
    assert "such as 320,240" in cli(f"edit cut {VIEW} 1 2 -s scene")[2]
    assert cli(f"edit cut {VIEW} {mug} --name prize -s scene")[1].startswith("Done: cut out")
    assert cli(f"edit add {id_of['basketball']} {VIEW} {mug} -s scene")[1].startswith("Done: add a piece to")


def test_corrections_that_need_no_voxels_do_not_import_torch(missed, id_of):
    commands = [
        ["rename", str(id_of["wooden table"]), "bench"],
        ["rename", "1", "x"],
        ["scale", "1", "length", "2"],
    ]
    commands += [["undo"]] * 4 + [["redo"], ["history"]]
    program = (
        "import sys; from openvoxel.cli.main import app\n"
        f"for words in {commands}: app(['edit', *words], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules and 'scipy' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=missed[0].path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split()[:2] for line in done.stdout.splitlines()[-4:-2]] == [
        ["1", "merge"],
        ["undone", "rename"],
    ]
