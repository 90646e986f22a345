import shutil

import numpy as np
import pytest
import torch

import openvoxel
from openvoxel.capture.layouts import kept
from openvoxel.capture.reader import read_capture
from openvoxel.errors import CaptureError, SceneError
from openvoxel.pipeline import runner
from openvoxel.pipeline.inputs import as_capture
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.settings import Settings


def arrays(views):
    return ((view.photo(), view.depth().values, view.camera) for view in views)


def build(frames, scene, **request):
    with as_capture(frames, scene) as capture:
        runner.run(runner.Request(scene, ["build"], capture, **request), Progress())
    return Scene(scene)


def test_arrays_give_the_voxels_of_the_files_and_a_scene_that_stands_alone(views, finished, tmp_path):
    made = build(arrays(views), tmp_path / "scene")
    assert torch.equal(made.state.model.paths, Scene(finished).state.model.paths)
    assert made.metres_per_unit == 1
    moved = shutil.move(tmp_path / "scene", tmp_path / "moved")
    assert np.abs(Scene(moved).photo("frame_00001").astype(int) - views[1].photo()).mean() < 2
    runner.run(runner.Request(moved, ["build"]), Progress())
    assert Scene(moved).state.stored.folder.manifest.stages == made.state.stored.folder.manifest.stages


def test_other_frames_need_force_and_leave_nothing_behind(views, tmp_path):
    build(arrays(views), tmp_path)
    [first] = tmp_path.glob("*frames-*")
    with pytest.raises(SceneError, match="another capture"):
        build(arrays(views[1:]), tmp_path)
    assert list(tmp_path.glob("*frames-*")) == [first]
    build(arrays(views[1:]), tmp_path, force=True)
    assert len(list(tmp_path.glob("*frames-*"))) == 1 and not first.exists()


def test_millimetres_small_depth_and_frames_without_one_picture(views, tmp_path):
    camera, depth = views[0].camera, views[0].depth().values
    frames = [(views[0].photo(), (depth[::2, ::2] * 1000).round().astype(np.uint16), camera)]
    kept.write(tmp_path, [*frames, (None, depth, camera), (views[0].photo(), None, camera)], is_metric=True)
    small, blind, flat = read_capture(tmp_path, Settings(), Progress())
    assert small.depth().values == pytest.approx(depth[::2, ::2], abs=1e-3)
    assert np.array_equal(blind.depth().values, depth) and not blind.has_colour and not flat.has_depth


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda colour, depth, camera: (colour, camera), r"not \(colour, depth, camera\)"),
        (lambda colour, depth, camera: (colour / 255, depth, camera), "colour of frame 0 is float64"),
        (lambda colour, depth, camera: (colour, depth.astype(int), camera), "depth of frame 0 is int"),
        (lambda colour, depth, camera: (colour, depth.T, camera), "and its camera is 240x"),
        (lambda colour, depth, camera: (None, depth, camera), "none of the frames has colour"),
    ],
)
def test_a_wrong_frame_is_named(views, tmp_path, spoil, cause):
    with pytest.raises(CaptureError, match=cause):
        openvoxel.run((spoil(*frame) for frame in arrays(views)), tmp_path)
    assert not list(tmp_path.iterdir())
