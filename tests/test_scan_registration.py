"""Second scans of generated rooms, moved by a known rigid motion."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import RigidTransform, Rotation

from openvoxel.capture.reader import read_capture
from openvoxel.errors import CaptureError
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.reconstruct.scan_registration import lies_in_world, register
from openvoxel.settings import BuildSettings, Settings
from openvoxel.synthetic.changing_room import ChangingRoom
from openvoxel.synthetic.room import Room

SIZES = {"views": 18, "width": 80}
MOTION = RigidTransform.from_components([40, -3, 7], Rotation.from_rotvec([2, -1, 0.5]))


def moved(frames, motion=MOTION):
    return [frame.moved_to(motion.as_matrix() @ frame.camera.world_from_cam) for frame in frames]


def shifted(frames, *by):
    return moved(frames, RigidTransform.from_translation(by))


def colourless(frames):
    return [replace(frame, photo_source=None) for frame in frames]


def voxels(frames):
    settings = BuildSettings(voxel_size=0.05, fill_holes=False)
    return Rasterizer(fuse(frames, settings, torch.device("cpu"), Progress()))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A room, the same after its furniture has changed, and another with the same paint and floor."""
    changing = ChangingRoom.generate(0, **SIZES)
    rooms = {"first": changing.before, "second": changing.after, "other": Room.generate(1, **SIZES)}
    for name, room in rooms.items():
        room.write(folder := tmp_path_factory.mktemp(name))
        rooms[name] = read_capture(folder, Settings(), Progress())
    return rooms


@pytest.fixture(scope="module")
def room(scans):
    return voxels(scans["first"])


@pytest.mark.parametrize("prepared", [list, colourless])
def test_half_a_scan_of_a_changed_room_lands_where_it_was_taken(scans, room, prepared):
    left = register(room, prepared(moved(scans["second"][:9])), Progress()) @ MOTION.as_matrix()
    corners = np.array([[3, 3, 0], [-3, 3, 2], [3, -3, 2]])
    assert np.abs(RigidTransform.from_matrix(left).apply(corners) - corners).max() < 0.04


def test_a_scan_of_a_similar_room_is_refused(scans, room):
    with pytest.raises(CaptureError, match="do not overlap enough to register"):
        register(room, moved(scans["other"]), Progress())


def test_a_scan_that_fits_two_places_is_refused(scans):
    twins = voxels(scans["first"] + shifted(scans["first"], 8, 0, 0))
    with pytest.raises(CaptureError, match="several alike places"):
        register(twins, moved(scans["second"][:9]), Progress())


def test_given_poses_are_confirmed_refuted_or_left_open(scans, room):
    second = scans["second"]
    assert lies_in_world(room, second) is lies_in_world(room, shifted(second, 0.03, 0.02, 0)) is True
    # As two phone scans do, these share their floor.
    assert lies_in_world(room, shifted(second, 0.7, 0.4, 0)) is False
    assert lies_in_world(room, scans["other"]) is not True
    assert lies_in_world(room, shifted(second, 100, 0, 0)) is None


def test_photos_without_depth_cannot_be_placed(scans, room):
    photos = [replace(frame, depth_source=None) for frame in scans["second"]]
    assert lies_in_world(room, photos) is None
    with pytest.raises(CaptureError, match="have no depth"):
        register(room, photos, Progress())
