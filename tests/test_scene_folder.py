"""Results are never stale, never half written, and never lost."""

import errno
import json
import os
import shutil

import pytest
from doubles import ColourDescriber, Interrupted, Models, TrueSegmenter
from PIL import Image
from textured import Notes

from openvoxel.errors import CaptureError, SceneError
from openvoxel.pipeline import runner
from openvoxel.scene import Scene
from openvoxel.store.folder import CACHES, STAGES, SceneFolder, writing
from openvoxel.store.manifest import Manifest


@pytest.fixture
def run(tabletop, capture):
    def run(scene, stages=STAGES, models=None, **request):
        """The stages that were done and not skipped."""
        notes = Notes()
        runner.run(
            runner.Request(scene, stages, **request),
            notes,
            models or Models(TrueSegmenter(tabletop, capture)),
        )
        return [stage for stage in stages if f"`{stage}` is up to date." not in notes.heard]

    return run


def contents(folder):
    files = [path for path in folder.rglob("[!.]*") if path.is_file() and path.name != "effort.json"]
    found = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    if b"openvoxel-scene" in found.get("manifest.json", b""):  # the way to the capture depends on the folder
        found["manifest.json"] = json.loads(found["manifest.json"]) | {"capture": None}
    return found


@pytest.mark.parametrize(
    ("changes", "redone"),
    [
        ({}, []),
        ({"query.min_confidence": 0.5}, []),
        ({"caption.views": 1}, ["caption"]),
        ({"models.describer": "another"}, ["caption"]),
        ({"group.max_views": 3}, ["group", "caption"]),
        ({"build.pixels_per_voxel": 4}, ["build", "group", "caption"]),
    ],
)
def test_a_changed_setting_redoes_what_depends_on_it_and_is_remembered(run, own_scene, changes, redone):
    assert run(own_scene, changes=changes) == redone
    assert run(own_scene) == []
    assert all(len(list(own_scene.glob(f"{stage}-*"))) == 1 for stage in STAGES)


def test_a_scene_answers_as_before_until_its_replacement_is_complete(run, own_scene):
    Scene(own_scene, models=Models()).label(["blue", "red"])
    before, voxels = contents(own_scene), Scene(own_scene).objects[0].voxels
    for stage, changes in (("build", {"build.pixels_per_voxel": 5}), ("group", {})):
        assert run(own_scene, [stage], changes=changes) == [stage]
        after = contents(own_scene)
        assert all(after[name] == before[name] for name in before if not name.startswith(tuple(CACHES)))
    assert Scene(own_scene, models=Models()).query("blue", "test_0").mask.any()
    assert run(own_scene, ["caption"]) == ["caption"]
    assert Scene(own_scene).objects[0].voxels < voxels / 2
    assert [len([*own_scene.glob(f"{kind}*")]) for kind in (*STAGES, "labels", "draft")] == [1, 1, 1, 0, 0]


def test_going_back_to_the_earlier_settings_costs_no_work(run, own_scene, finished):
    run(own_scene, ["build"], changes={"build.pixels_per_voxel": 5})
    with pytest.raises(SceneError, match="result of `group`"):
        run(own_scene, ["caption"])
    assert run(own_scene, changes={"build.pixels_per_voxel": 2.5}) == []
    assert contents(own_scene) == contents(finished)


@pytest.mark.parametrize("folder", ["depth", "images"])
def test_a_capture_that_lost_much_replaces_a_scene_only_by_force(run, own_scene, own_capture, folder):
    run(own_scene, capture=own_capture)
    before = contents(own_scene)
    for file in sorted((own_capture / folder).glob("view_*"))[3:]:
        file.unlink()
    with pytest.raises(SceneError, match=r"has \d .*, and .* was made from \d+\. .*force=True"):
        run(own_scene, ["build"], capture=own_capture)
    assert contents(own_scene) == before
    assert run(own_scene, ["build"], capture=own_capture, force=True) == ["build"]
    assert run(own_scene, ["build"], capture=own_capture) == []


def test_an_open_scene_keeps_its_snapshot_until_it_reloads(run, own_scene):
    other = Scene(own_scene, models=Models())
    [mug] = other.query("blue").ids
    other.rename(mug, "prize")
    labels, mask = other.label(["blue", "red"]).labels, other.mask([mug], "test_0")
    thumbnail, scene = other.state.thumbnail(mug), Scene(own_scene, models=Models())
    run(own_scene, changes={"build.pixels_per_voxel": 2.2})
    assert scene.outdated and (scene.query("prize", "test_0").mask == mask).all()
    assert scene.state.thumbnail(mug) == thumbnail and (scene.latest_labels().labels == labels).all()
    with pytest.raises(SceneError, match="reload"):
        scene.remove([mug])
    scene.reload()
    assert not scene.outdated and scene.objects == Scene(own_scene).objects != other.objects
    assert scene.undo().name == "prize"


def test_a_query_uses_the_models_that_made_the_captions(run, own_scene):
    run(own_scene, ["group"], changes={"models.image_embedder": "another"})
    Scene(own_scene, models=(models := Models())).query("blue")
    assert models.asked_for and "another" not in models.asked_for


def test_a_moved_capture_and_other_test_pixels_change_nothing(run, own_scene, own_capture):
    Image.new("RGB", (240, 180)).save(own_capture / "images/test_0.png")
    (own_capture / "depth/test_0.png").write_bytes(b"not an image")
    fresh = own_scene.with_name("fresh")
    run(fresh, capture=own_capture)
    assert SceneFolder(fresh).manifest.stages == SceneFolder(own_scene).manifest.stages
    assert run(own_scene, capture=own_capture) == []
    shutil.rmtree(own_capture)
    assert Scene(own_scene, models=Models()).query("blue", "test_0").mask.any()
    with pytest.raises(CaptureError, match="new place"):
        run(own_scene, ["group"])


def test_a_changed_photo_is_noticed(run, own_scene, own_capture):
    run(own_scene, capture=own_capture)
    Image.new("RGB", (240, 180)).save(own_capture / "images/view_01.png")
    with pytest.raises(SceneError, match="result of `build`"):
        run(own_scene, ["caption"])
    assert run(own_scene, ["build"], capture=own_capture) == ["build"]
    assert [*SceneFolder(own_scene).read_draft().stages] == ["build"]


def test_another_capture_replaces_a_scene_only_by_force(run, own_scene, own_capture):
    Image.new("RGB", (240, 180)).save(own_capture / "images/view_01.png")
    before = contents(own_scene)
    with pytest.raises(SceneError, match="force=True"):
        run(own_scene, capture=own_capture)
    assert contents(own_scene) == before
    assert run(own_scene, ["build"], capture=own_capture, force=True) == ["build"]


def test_an_interrupted_run_resumes_to_the_same_result(run, tabletop, capture, finished, tmp_path):
    first = TrueSegmenter(tabletop, capture, fail_after=4)
    with pytest.raises(Interrupted):
        run(tmp_path, capture=capture, models=Models(first))
    assert list(SceneFolder(tmp_path).manifest.stages) == ["build"]
    second = TrueSegmenter(tabletop, capture)
    with pytest.raises(Interrupted):
        run(tmp_path, models=Models(second, ColourDescriber(fail_after=1)))
    assert len(second.prepared) == 2 and not set(first.prepared) & set(second.prepared)
    assert run(tmp_path, models=Models(describer=(describer := ColourDescriber()))) == ["caption"]
    assert describer.batches == 1
    assert contents(tmp_path) == contents(finished)


@pytest.mark.parametrize("writes_that_succeed", [0, 7, 14, 15, 16])
def test_a_full_disk_leaves_a_scene_that_answers(run, own_scene, monkeypatch, writes_that_succeed):
    allowance = iter(range(writes_that_succeed))

    def fsync(_):
        if next(allowance, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched, pytest.raises(SceneError, match="No space left"):
        patched.setattr(os, "fsync", fsync)
        run(own_scene, changes={"models.describer": "another"})
    assert Scene(own_scene, models=Models()).query("blue", "test_0").mask.any()


@pytest.mark.parametrize(
    ("stage", "name"), [("build", "voxels.safetensors"), ("group", "groups.safetensors")]
)
def test_a_damaged_file_is_named_and_made_again(run, own_scene, finished, stage, name):
    [path] = own_scene.glob(f"{stage}-*/{name}")
    path.write_bytes(path.read_bytes()[:-4] + b"\x01\x02\x03\x04")
    with pytest.raises(SceneError, match=f"{name} is missing or damaged"):
        Scene(own_scene, models=Models()).query("blue", "test_0")
    assert run(own_scene) == [stage]
    assert contents(own_scene) == contents(finished)


def test_a_deleted_scene_map_comes_back(run, own_scene, finished):
    (own_scene / "scene_map.json").unlink()
    assert run(own_scene) == []
    assert contents(own_scene) == contents(finished)


def test_two_runs_cannot_write_at_once(run, own_scene):
    with writing(own_scene), pytest.raises(SceneError, match="another run"):
        run(own_scene)


def test_a_newer_format_is_refused(run, own_scene):
    (own_scene / "manifest.json").write_text(json.dumps({"format": "openvoxel-scene", "format_version": 3}))
    with pytest.raises(SceneError, match="newer OpenVoxel"):
        run(own_scene)


@pytest.mark.parametrize("name", ["manifest.json", "scene_map.json", "corrections.json"])
def test_other_programs_files_are_not_replaced(run, capture, tmp_path, name):
    (tmp_path / name).write_text('{"name": "mine"}')
    with pytest.raises(SceneError, match=name):
        run(tmp_path, capture=capture)
    assert list(contents(tmp_path).values()) == [b'{"name": "mine"}']


def test_the_users_own_files_in_a_scene_stay(run, own_scene):
    (own_scene / "build-notes").mkdir()
    (own_scene / "build-notes/a.txt").write_text("mine")
    run(own_scene, ["build"], changes={"build.pixels_per_voxel": 5})
    assert (own_scene / "build-notes/a.txt").read_text() == "mine"


def test_a_scene_that_stored_a_setting_which_is_gone_still_opens(own_scene):
    path = own_scene / "manifest.json"
    document = json.loads(path.read_text())
    document["settings"]["group"] |= {"align": True, "max_views": 5}
    path.write_text(json.dumps(document))
    assert Manifest.read(path).settings.group.max_views == 5
