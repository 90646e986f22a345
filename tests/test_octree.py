from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from random_voxels import random_model

from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.voxels.model import VoxelSpace
from openvoxel.voxels.octree import check_leaves, child_table, grid_points, lowest_corners, paths_from_cells


def test_paths_and_grid_points_are_numbered_as_in_svraster():
    levels = torch.tensor([2, 1, 2])
    paths = paths_from_cells(torch.tensor([[2, 1, 1], [1, 0, 1], [3, 1, 1]]), levels)
    assert paths.tolist() == [0x8C0000000000, 0xA00000000000, 0x9C0000000000]
    points, rows = grid_points(paths, levels)
    digits = " ".join("".join(map(str, point)) for point in (points // 16384).tolist())
    assert digits == "202 204 211 212 221 222 224 311 312 321 322 402 404 411 412 421 422 424"
    assert rows.tolist() == [
        [2, 3, 4, 5, 7, 8, 9, 10],
        [0, 1, 5, 6, 11, 12, 16, 17],
        [7, 8, 9, 10, 13, 14, 15, 16],
    ]


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 16), st.tuples(*[st.integers(0, 65535)] * 3))
def test_a_cell_survives_its_path(level, position):
    cell = torch.tensor([position]) >> 16 - level
    assert torch.equal(lowest_corners(paths_from_cells(cell, torch.tensor([level]))), cell << 16 - level)


def test_every_voxel_is_found_by_following_its_path():
    model = random_model(0, VoxelSpace(extent=1), depth=16, splits=3)
    table = child_table(model.paths, model.levels).tolist()
    for voxel, (path, level) in enumerate(zip(model.paths.tolist(), model.levels.tolist(), strict=True)):
        node = 0
        for step in range(1, level + 1):
            node = table[node][path >> 3 * (16 - step) & 7]
        assert node == ~voxel


@pytest.mark.parametrize(
    ("paths", "levels", "fault"),
    [
        ([0], [0], "level"),
        ([0], [17], "level"),
        ([1], [15], "path"),
        ([1 << 48], [1], "path"),
        ([-8], [15], "path"),
        ([8, 8], [15, 15], "overlap"),
        ([0, 7 << 42], [1, 2], "overlap"),
    ],
)
def test_what_is_no_octree_is_refused(paths, levels, fault):
    with pytest.raises(ValueError, match=fault):
        check_leaves(torch.tensor(paths), torch.tensor(levels))


def test_arrays_that_would_let_a_kernel_read_out_of_bounds_are_refused():
    model = random_model(0, VoxelSpace(extent=1, sh_degree=3))
    for change in (
        {"sh0": model.sh0[1:]},
        {"shs": model.shs[:, :8]},
        {"density": model.density[1:]},
        {"sh0": model.sh0.half()},
    ):
        with pytest.raises(ValueError):
            replace(model, **change)


def test_world_centres_are_the_scene_frames_at_every_level():
    world = ScaleAndShift(0.37, (1e6, -2.0, 0.1))
    model = random_model(0, VoxelSpace(center=(0.3, -1, 7), extent=2.7, world_from_scene=world), depth=16)
    assert model.levels.unique().tolist()[-1] == 16
    assert (model.world_centers() == world.points(model.centers().numpy())).all()
    assert (model.world_sizes() == 0.37 * model.sizes().numpy()).all()
