"""Results are never stale, never half written, and never lost."""

import errno
import json
import os
import shutil

import pytest
from doubles import ColourDescriber, Interrupted, Models, TrueSegmenter
from PIL import Image
from textured import Notes

from openvoxel.captioning import stage as captioning
from openvoxel.errors import CaptureError, SceneError
from openvoxel.scene import pipeline
from openvoxel.scene.folder import STAGES, SceneFolder, writing
from openvoxel.scene.scene import Scene


@pytest.fixture
def run(tabletop, capture):
    def run(scene, stages=STAGES, models=None, **request):
        """The stages that were done and not skipped."""
        notes = Notes()
        pipeline.run(
            pipeline.Request(scene, stages, **request),
            notes,
            models or Models(TrueSegmenter(tabletop, capture)),
        )
        return [stage for stage in stages if f"`{stage}` is up to date." not in notes.heard]

    return run


def contents(folder):
    files = [path for path in folder.rglob("[!.]*") if path.is_file() and path.name != "effort.json"]
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("changes", "redone"),
    [
        ({}, []),
        ({"query.min_score": 0.5}, []),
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


def test_a_new_grouping_withdraws_the_captions(run, own_scene):
    run(own_scene, ["group"], changes={"group.max_views": 2})
    assert not (own_scene / "scene_map.json").exists()
    with pytest.raises(SceneError, match="openvoxel caption"):
        Scene(own_scene, models=Models()).query("blue")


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
    with pytest.raises(SceneError, match="openvoxel build"):
        run(own_scene, ["caption"])
    assert run(own_scene, ["build"], capture=own_capture) == ["build"]
    assert not SceneFolder(own_scene).has("group")


def test_another_capture_replaces_a_scene_only_by_force(run, own_scene, own_capture):
    Image.new("RGB", (240, 180)).save(own_capture / "images/view_01.png")
    before = contents(own_scene)
    with pytest.raises(SceneError, match="--force"):
        run(own_scene, capture=own_capture)
    assert contents(own_scene) == before
    assert run(own_scene, ["build"], capture=own_capture, force=True) == ["build"]


def test_an_interrupted_run_resumes_to_the_same_result(
    run, tabletop, capture, finished, tmp_path, monkeypatch
):
    monkeypatch.setattr(captioning, "CAPTIONED_AT_ONCE", 4)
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


@pytest.mark.parametrize("writes_that_succeed", [0, 1, 7, 13, 14])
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
