"""The later view wins: within one capture, and when later frames extend a model."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from pretend_gpu import GPU, pretend_gpu

from openvoxel.capture.frames import Frame
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct import changes
from openvoxel.reconstruct.fusion import fuse
from openvoxel.reconstruct.incremental import extend
from openvoxel.reconstruct.keyframes import Survey, keyframes
from openvoxel.reconstruct.tsdf import lattice_around
from openvoxel.reconstruct.voxel_limit import most_voxels
from openvoxel.segmentation.masking import masked_hits
from openvoxel.settings import BuildSettings, Settings
from openvoxel.synthetic.furniture import slab
from openvoxel.synthetic.shapes import Part, cast, sphere
from openvoxel.voxels.subdivision import subdivided

CPU, VOXEL, RADIUS = torch.device("cpu"), 0.0125, 0.08
SETTINGS = Settings(build=BuildSettings(voxel_size=VOXEL, refine_poses=False, check_agreement=False))
LEFT, RIGHT = (-0.2, 0, RADIUS), (0.2, 0, RADIUS)
MAGENTA, GREEN, GREY = (1, 0, 1), (0, 1, 0), (0.6, 0.6, 0.6)


@dataclass(frozen=True, eq=False)
class Pixels:
    values: np.ndarray
    path, key = Path("memory"), ""

    def exists(self):
        return True

    def read(self, size, alpha=False):
        return cv2.resize(self.values, size, interpolation=cv2.INTER_NEAREST_EXACT)


@cache
def recording(ball=None, colour=MAGENTA, *, x=0.0, height=0.0, away=1.0, views=5):
    """A floor at ``height``, with a ball on it or none, from all round the place ``x``."""
    things = [[slab(0, 0, height - 0.1, (20, 1.2, 0.1), GREY)]]
    things += [[Part(sphere, ball, (RADIUS,) * 3, colour)]] if ball else []
    frames = []
    for angle in np.arange(views) * 2 * np.pi / views:
        eye = (x, 0, 0) + away * np.array([0.35 * np.sin(angle), 0.35 * np.cos(angle), 0.9])
        camera = Camera.looking_at(eye, np.array([x, 0, 0]), np.array([0, 1, 0]), (160, 120), 150 * away)
        shot = cast(things, camera)
        photo, depth = (shot.color * 255).astype(np.uint8), shot.depth.astype(np.float32)
        frames.append(Frame(f"{ball}-{x}-{angle:.1f}", camera, Pixels(photo), Pixels(depth)))
    return frames


def fused(frames):
    return fuse(frames, SETTINGS.build, CPU, Progress())


def extended(model, frames, earlier=(), device=CPU):
    return extend(model, frames, SETTINGS, device, Progress(), [frame.camera for frame in earlier])


def of_ball(model, place):
    """[N] bool: the voxels at a ball's place that are clear of the floor."""
    centers = model.world_centers()
    return (np.linalg.norm(centers - place, axis=1) < RADIUS + 2 * VOXEL) & (centers[:, 2] > 3 * VOXEL)


def magenta_voxels(model):
    red, green, _ = model.colours().astype(int).T
    return (red - green > 40).sum()


def assert_shows(model, frames, share=0.98):
    rasterizer = Rasterizer(model)
    for frame in frames:
        found, true = (
            own[4:-4, 4:-4] for own in (rasterizer.trace(frame.camera).depth, frame.depth().values)
        )
        assert (abs(found.numpy() - true) < 2 * VOXEL)[true > 0].mean() > share


@pytest.fixture(scope="module")
def before():
    return fused(recording(LEFT))


@pytest.fixture(scope="module")
def both_passes():
    return fused(recording(LEFT, views=15) + recording(RIGHT, GREEN))


def test_a_ball_that_moved_during_a_capture_is_only_at_its_later_place(both_passes, before):
    assert of_ball(before, LEFT).sum() > 400 and not of_ball(both_passes, LEFT).any()
    assert magenta_voxels(before) > 400 and not magenta_voxels(both_passes)
    assert_shows(both_passes, recording(RIGHT, GREEN))
    frame = recording(RIGHT, GREEN)[0]
    error = abs(Rasterizer(both_passes).render(frame.camera).color.numpy() - frame.photo() / 255)
    assert error[frame.photo()[..., 0] == 0].mean() < 0.04


def test_a_surface_that_an_error_of_pose_shifts_is_no_change(monkeypatch):
    frames = recording(LEFT, views=15) + recording((LEFT[0] + 0.04, *LEFT[1:]))
    depths = [frame.depth().mapped(lattice_around(np.zeros(3), VOXEL)) for frame in frames]
    assert not len(changes.ChangedPlaces.among(depths, 1 / VOXEL).points)
    monkeypatch.setattr(changes, "OPTIONS", changes.ChangeOptions(min_points=0, min_share=0))
    assert len(changes.ChangedPlaces.among(depths, 1 / VOXEL).points)


def test_an_earlier_frame_votes_neither_at_the_old_place_nor_at_the_new(both_passes):
    rasterizer, early, late = Rasterizer(both_passes), recording(LEFT)[0], recording(RIGHT, GREEN)[0]
    floor = recording()[0].depth().values
    balls = (early.depth().values != floor) | (late.depth().values != floor)
    solid, voting = rasterizer.trace(early.camera).solid.numpy(), masked_hits(rasterizer, early).solid.numpy()
    assert voting[balls].mean() < 0.05 and (solid & ~voting).sum() < 2 * balls.sum()
    assert torch.equal(masked_hits(rasterizer, late).solid, rasterizer.trace(late.camera).solid)
    # Depth of another scale fits nowhere, and so tells no change.
    assert np.array_equal(masked_hits(rasterizer, replace(early, depth_unit=1.2)).solid, solid)


def test_the_black_border_of_a_photo_colours_no_voxel():
    def framed(frame):
        photo = np.pad(frame.photo()[2:-2, 2:-2], ((2, 2), (2, 2), (0, 0)))
        return replace(frame, photo_source=Pixels(photo))

    assert np.ptp(fused([*map(framed, recording())]).colours()) <= 1


def test_later_frames_move_the_ball_and_keep_the_floor(before):
    later = recording(RIGHT, GREEN)
    result = extended(before, later, recording(LEFT))
    model, rows = result.model, result.earlier_rows
    assert result.emptied[of_ball(before, LEFT)].mean() > 0.97 and of_ball(model, LEFT).sum() < 15
    assert np.linalg.norm(before.world_centers()[result.emptied] - LEFT, axis=1).max() < RADIUS + 4 * VOXEL
    assert of_ball(model, RIGHT).sum() > 400 and (rows[of_ball(model, RIGHT)] < 0).all()
    assert np.median(model.colours()[of_ball(model, RIGHT)], axis=0)[0] < 10
    np.testing.assert_allclose(
        model.world_centers()[rows >= 0], before.world_centers()[rows[rows >= 0]], atol=1e-9
    )
    assert_shows(model, later)


def test_a_model_of_several_levels_is_extended_too(before):
    mixed, later = subdivided(before, torch.arange(len(before)) % 3 == 0), recording(RIGHT, GREEN)
    result = extended(mixed, later)
    assert result.emptied[of_ball(mixed, LEFT)].mean() > 0.95 and result.emptied.mean() < 0.2
    assert_shows(result.model, later)


def test_one_later_frame_can_show_that_a_thing_is_gone(before):
    assert extended(before, recording()[:1]).emptied[of_ball(before, LEFT)].mean() > 0.8


def test_the_same_view_again_changes_nothing(before):
    result = extended(before, recording(LEFT, views=4), recording(LEFT))
    assert not result.emptied.any() and result.confirmed.mean() > 0.7
    new = result.model.world_centers()[result.earlier_rows < 0]
    assert (np.hypot(*new[:, :2].T) < 0.35).sum() < 100


@pytest.mark.parametrize("x", [0.9, 6.0])
def test_what_was_not_looked_at_stays_and_the_seam_has_no_crack(before, x):
    later = recording(x=x, height=0.01)
    result = extended(before, later, recording(LEFT))
    assert not result.emptied.any() and of_ball(result.model, LEFT).sum() == of_ball(before, LEFT).sum()
    assert_shows(result.model, later, 0.995)
    if x < 1:
        seam = Camera.looking_at(np.array([0.5, 0, 1]), np.array([0.5, 0, 0]), np.eye(3)[1], (300, 100), 250)
        assert Rasterizer(result.model).trace(seam).solid.float().mean() > 0.999


@pytest.mark.parametrize(("away", "height"), [(1.0, 0.07), (2.0, 0.02)])
def test_a_surface_that_was_measured_badly_is_replaced_and_is_not_gone(away, height):
    earlier, later = recording(height=height, away=away), recording()
    model = fused(earlier)
    result = extended(model, later, earlier)
    centers = result.model.world_centers()
    middle = np.hypot(*centers[:, :2].T) < 0.25
    assert result.emptied.mean() < 0.01 and centers[middle, 2].max() < VOXEL
    forerunners = result.earlier_rows[middle]
    assert (forerunners >= 0).mean() > 0.95
    assert np.median(abs(model.world_centers()[forerunners] - centers[middle])[:, :2]) < 2 * VOXEL


def test_extending_keeps_a_gpus_rules(before):
    expected = extended(before, recording(RIGHT, GREEN), recording(LEFT))
    with pretend_gpu():
        found = extended(before, recording(RIGHT, GREEN), recording(LEFT), GPU)
        assert found.model.paths.device == GPU
    assert np.array_equal(found.earlier_rows, expected.earlier_rows)


def test_frames_that_cannot_be_added_are_refused(before):
    with pytest.raises(CaptureError, match="no dense depth"):
        extended(before, [replace(frame, depth_source=None) for frame in recording()])
    far = np.eye(4) + np.eye(4, k=3) * 1e4
    with pytest.raises(CaptureError, match="too far from the scene"):
        extended(before, [frame.moved_to(far @ frame.camera.world_from_cam) for frame in recording()])


def test_frames_and_voxels_follow_the_area():
    def walk(places):
        frame = recording()[0]
        shifts = np.repeat(np.arange(places), 15)
        return [frame.moved_to(frame.camera.world_from_cam + np.eye(4, k=3) * x) for x in shifts]

    room, building = Survey.of(walk(16), None), Survey.of(walk(48), None)
    assert (room.rooms, building.rooms) == (1, 3) and building.pixel == room.pixel
    assert len(keyframes(walk(48), None, building.distance)) == 720
    assert most_voxels(BuildSettings(), 3) == 3 * most_voxels(BuildSettings())
    assert most_voxels(BuildSettings(max_voxels=10_000), 3) == 10_000
