"""Depth from a network, from structure from motion and from a large scan, on the generated table."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from textured import TABLETOP, Notes, around, photo, save

from openvoxel.capture.frames import Frame
from openvoxel.capture.sources import DepthFile, PhotoFile
from openvoxel.capture.surfaces import Surface
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.errors import CaptureError
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.reconstruct.depth_check import DepthCheck, DepthCheckOptions
from openvoxel.reconstruct.depth_source import has_sensor_depth, with_usable_depth
from openvoxel.reconstruct.keyframes import keyframes
from openvoxel.reconstruct.stage import build
from openvoxel.reconstruct.voxelising import voxelised
from openvoxel.settings import BuildSettings, Settings

CAMERAS = around(8, 192, turns=0.3)
FACTORS = np.random.default_rng(0).uniform(0.8, 1.2, len(CAMERAS))


@pytest.fixture(scope="module")
def true_depths():
    return [TABLETOP.shoot(camera).depth for camera in CAMERAS]


def recorded(folder, depths):
    views = []
    for index, (camera, depth) in enumerate(zip(CAMERAS, depths, strict=True)):
        save(folder / f"{index}.png", photo(camera))
        np.save(folder / f"{index}.npy", depth)
        views.append(
            Frame(
                f"{index}.png", camera, PhotoFile(folder / f"{index}.png"), DepthFile(folder / f"{index}.npy")
            )
        )
    return views


def prepared(views, **settings):
    return with_usable_depth(views, BuildSettings(**settings), Progress())


def built(views, progress=None, **changes):
    settings = Settings().changed(changes)
    return build(views, settings, torch.device("cpu"), progress or Progress(), MemoryCheckpoints()).model


def stretched(values):
    known = values > 0
    return np.interp(values, (values[known].min(), values.max()), (1, 65534)) * known


def inverse(values):
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


def share_right(views, true_depths):
    pairs = zip(views, true_depths, strict=True)
    return np.mean([np.mean(np.abs(v.depth().values - true)[true > 0] < 0.02) for v, true in pairs])


@pytest.mark.parametrize(
    "network",
    [
        lambda depth, factor: depth * factor / 500,
        lambda depth, _: stretched(depth),
        lambda depth, _: stretched(inverse(depth)),
        lambda depth, factor: inverse((inverse(depth) + 0.4 * factor) * (depth > 0)),
    ],
    ids=["scale", "stretched", "disparity", "reciprocal of disparity"],
)
def test_a_networks_depth_is_aligned_and_not_called_metric(tmp_path, true_depths, network):
    views = recorded(tmp_path, map(network, true_depths, FACTORS))
    assert share_right(prepared(views), true_depths) > 0.95 and not has_sensor_depth(views)


def test_a_long_walk_keeps_every_new_view_and_loses_only_repeats(tmp_path, true_depths, monkeypatch):
    monkeypatch.setattr("openvoxel.reconstruct.depth_source.USUAL_FRAMES", 4)
    monkeypatch.setattr("openvoxel.capture.overlap.MAX_SHIFT", 0.005)  # as if each move were far
    views = recorded(tmp_path, map(np.multiply, true_depths, FACTORS))
    standing_still = [replace(views[0], depth_unit=unit) for unit in np.linspace(0.7, 1.3, 12)]
    kept = prepared([*standing_still, *views[1:]])
    assert len(kept) <= 11 and [view.name for view in kept[-8:]] == [view.name for view in views]
    assert share_right(kept[-8:], true_depths) > 0.95


def test_a_map_that_will_not_align_is_left_out(tmp_path, true_depths):
    depths = [depth * factor for depth, factor in zip(true_depths, FACTORS, strict=True)]
    depths[3] = np.random.default_rng(0).uniform(0.5, 3, depths[3].shape)
    views = recorded(tmp_path, depths)
    views[::4] = without_colour(views[::4])  # as in a phone's scan
    views = with_usable_depth(views, BuildSettings(), notes := Notes())
    assert share_right(views[::2], true_depths[::2]) > 0.95
    assert [index for index, view in enumerate(views) if not view.depth_source] == [3]
    assert "1 of the 8 would not align" in notes.heard[1]


def without_colour(frames):
    return [replace(frame, photo_source=None) for frame in frames]


def test_without_photos_a_scale_is_found_and_a_shift_is_refused(tmp_path, true_depths):
    views = recorded(tmp_path, [depth * factor for depth, factor in zip(true_depths, FACTORS, strict=True)])
    assert share_right(prepared(without_colour(views)), true_depths) > 0.9
    with pytest.raises(CaptureError, match="photos are needed"):
        prepared(without_colour(recorded(tmp_path, map(stretched, true_depths))))


def test_maps_that_no_scale_reconciles_are_refused(tmp_path):
    bumps = np.random.default_rng(0).uniform(1, 2, (len(CAMERAS), 6, 8))
    views = recorded(tmp_path, [cv2.resize(own, (192, 144)) for own in bumps])
    with pytest.raises(CaptureError, match="contradict each other"):
        prepared(views)


def test_a_noisy_sensor_with_drifting_poses_is_left_as_it_is(tmp_path, true_depths):
    random = np.random.default_rng(0)
    views = recorded(tmp_path, [depth * random.normal(1, 0.005, depth.shape) for depth in true_depths])
    drift = [ScaleAndShift(1, (*random.normal(0, 0.06, 2), 0)) for _ in views]
    views = [replace(v, camera=moved.camera(v.camera)) for v, moved in zip(views, drift, strict=True)]
    check = DepthCheck(views)
    assert check.as_read.conflict > 5 * DepthCheck(recorded(tmp_path, true_depths)).as_read.conflict
    assert prepared(views) == views and check.is_from_sensor


def test_sparse_depth_becomes_landmarks_and_is_never_fused(tmp_path, true_depths):
    random = np.random.default_rng(0)
    views = recorded(tmp_path, [depth * (random.random(depth.shape) < 0.02) for depth in true_depths])
    assert not has_sensor_depth(views)
    for view, true in zip(prepared(views), true_depths, strict=True):
        pixels, z = view.camera.project(view.landmarks)
        assert view.depth_source is None and len(z) > 300
        assert np.allclose(z, true[tuple(pixels.astype(int).T[::-1])], atol=1e-4)
    with pytest.raises(CaptureError, match=r"explain only \d% of their pixels|no surface"):
        built(views, **{"build.method": "fusion"})
    with pytest.raises(CaptureError, match=r"build\.depth_unit=1\.$"):
        prepared([replace(view, depth_unit=0.001) for view in views])


def test_depth_of_a_small_patch_is_a_sensors_but_no_success(tmp_path, true_depths):
    patch = np.zeros_like(true_depths[0])
    patch[60:84, 80:112] = 1
    views = recorded(tmp_path, [depth * patch for depth in true_depths])
    assert has_sensor_depth(views)
    with pytest.raises(CaptureError, match=r"explain only \d% of what the photos show"):
        built(views)


def test_a_fit_that_is_unlike_its_photos_is_refused(tmp_path, true_depths):
    views = recorded(tmp_path, true_depths)
    for index, view in enumerate(views):
        save(view.photo_source.path, np.roll(photo(view.camera), 37 * index, axis=(0, 1)))
    with pytest.raises(CaptureError, match="look unlike them"):
        built(views, **{"build.method": "fit", "fit.size": 48, "fit.steps": 40, "fit.max_voxels": 10_000})


def in_rooms(views, count):
    rooms = [ScaleAndShift(1, (20.0 * (room % 5), 20.0 * (room // 5), 0)) for room in range(count)]
    return [replace(view, camera=room.camera(view.camera)) for room in rooms for view in views]


def test_many_like_rooms_are_not_taken_for_depth_in_another_unit(tmp_path, true_depths):
    views = in_rooms(recorded(tmp_path, true_depths), 40)
    assert prepared(views) == views and has_sensor_depth(views)
    assert DepthCheck(views, DepthCheckOptions(small_conflict=0)).better_convention is None


def test_a_large_scan_gets_a_frame_of_every_place(views):
    lingering = [views[0]] * 1000
    scan = [*lingering, *in_rooms(views[1:], 2), *lingering]
    assert set(keyframes(scan, 300, 1.0)) < set(keyframes(scan, None, 1.0)) == set(scan)
    assert len(keyframes(scan, None, 1.0)) <= 310


def test_a_slanted_mesh_keeps_to_the_voxel_limit():
    triangle = Surface(np.eye(3), np.array([[0, 1, 2]]))
    assert 12_000 < len(voxelised(triangle, BuildSettings(max_voxels=20_000))) <= 20_000
