"""What geometry adds to the masks: holes, legs, far pieces and surfaces seen piecemeal."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from doubles import TrueMasks, TrueSegmenter, masks_of

from openvoxel.geometry.camera import Camera
from openvoxel.grouping.seams import Borders, colour_changes, with_legs_and_edges, without_foreign_pieces
from openvoxel.grouping.stage import group
from openvoxel.raster.nearest import nearest_voxels
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.reconstruct.holes import bridged
from openvoxel.settings import BuildSettings, GroupSettings
from openvoxel.stages import MemoryCheckpoints, Progress
from openvoxel.voxels.harmonics import sh0_from_color
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import grid_points, paths_from_cells

BROWN, SHADED_BROWN, BLUE = (0.6, 0.4, 0.2), (0.24, 0.16, 0.08), (0.1, 0.2, 0.7)


def blocks(*things):
    """A model and its ids, from each block's (id, lowest cell, highest cell, colour)."""
    cells = [torch.cartesian_prod(*map(torch.arange, low, high)) for _, low, high, _ in things]
    counts = [*map(len, cells)]
    levels = torch.full((sum(counts),), 7, dtype=torch.int8)
    paths = paths_from_cells(torch.cat(cells), levels)
    points, rows = grid_points(paths, levels)
    sh0 = sh0_from_color(torch.tensor(np.repeat([thing[3] for thing in things], counts, axis=0)).float())
    empty = torch.zeros(len(points)), sh0, torch.zeros(len(paths), 0, 3)
    model = VoxelModel(paths, levels, rows, *empty, space=VoxelSpace(extent=1))
    return model, torch.from_numpy(np.repeat([thing[0] for thing in things], counts))


def test_a_hole_in_a_plane_gets_that_plane_and_a_step_or_the_open_does_not():
    rows, columns = np.mgrid[:100, :100]
    plane = 1 / (0.5 + 0.002 * rows + 0.001 * columns)
    hole = (np.abs(rows - 50) < 6) & (np.abs(columns - 40) < 9)
    assert np.allclose(bridged(plane * ~hole, 100), plane * hole)
    step = np.where(columns < 50, 1.0, 3.0) * (np.abs(columns - 50) > 3)
    assert not bridged(step, 100).any()
    assert not bridged(plane * ~hole * (columns < 70), 100).any()


def test_a_patch_that_no_view_measured_is_closed_at_the_right_height(tabletop, views, tmp_path):
    def on_patch(camera, depth):
        return np.linalg.norm(camera.unproject(depth) - [0.02, -0.04, 0.72], axis=2) < 0.045

    holed = []
    for index, x in enumerate((-0.1, 0.0, 0.1)):
        camera = Camera.looking_at([x, -0.1, 1.4], [0, 0, 0.72], [0, 1, 0], (240, 180), 204)
        depth = tabletop.shoot(camera).depth
        np.save(tmp_path / f"{index}.npy", depth * ~on_patch(camera, depth))
        holed.append(replace(views[0], camera=camera, depth_path=tmp_path / f"{index}.npy", depth_unit=1))

    def share_right(**settings):
        model = fuse(holed, BuildSettings(**settings), torch.device("cpu"), Progress())
        hits = Rasterizer(model).trace(camera)
        if model.guessed is not None:
            marked = model.guessed[hits.voxel].numpy() & hits.solid.numpy()
            assert (
                marked[on_patch(camera, depth)].mean() > 0.85
                and marked[~on_patch(camera, depth)].mean() < 0.02
            )
        error = np.abs(hits.depth.numpy() - depth)
        return (error[on_patch(camera, depth)] < 0.01).mean()

    assert share_right(fill_holes=False) < 0.1 and share_right() > 0.9


@pytest.mark.parametrize(
    ("low", "high", "colour", "joined"),
    [
        ((12, 12, 0), (16, 16, 50), BROWN, True),
        ((12, 12, 0), (16, 16, 42), SHADED_BROWN, True),  # the top hides the joint
        ((12, 12, 0), (16, 16, 50), BLUE, False),
        ((12, 12, 52), (16, 16, 90), BROWN, False),  # stands on it
        ((12, 12, 0), (16, 16, 25), BROWN, False),  # stands under it
        ((12, 12, 30), (15, 40, 50), BROWN, False),  # the back of a chair
        ((80, 12, 0), (84, 16, 50), BROWN, False),
        ((10, 9, 45), (70, 10, 50), SHADED_BROWN, True),  # its edge
        ((10, 9, 45), (70, 10, 50), BLUE, False),
        ((20, 8, 42), (50, 10, 52), BROWN, False),  # a chair's back, pushed in
        ((20, 20, 52), (50, 23, 55), BROWN, False),  # a stick on it
    ],
)
def test_only_a_leg_or_an_edge_joins_the_top_over_it(low, high, colour, joined):
    model, ids = blocks((1, (10, 10, 50), (70, 60, 52), BROWN), (2, low, high, colour))
    assert with_legs_and_edges(model, ids, np.array([0, 0.4, 0.92])).tolist() == [0, 1, 1 if joined else 2]


def test_a_fringe_does_not_make_a_leg_stout():
    leg, fringe = (2, (30, 30, 20), (36, 36, 50), BROWN), (2, (50, 30, 30), (53, 33, 39), BROWN)
    model, ids = blocks((1, (10, 10, 50), (70, 60, 52), BROWN), leg, fringe)
    assert with_legs_and_edges(model, ids, np.array([0, 0, 1])).tolist() == [0, 1, 1]


def test_two_lumps_in_line_are_no_edge():
    lumps = [(2, (x, 7, 44), (x + 5, 10, 50), BROWN) for x in (10, 65)]
    model, ids = blocks((1, (10, 10, 50), (70, 60, 52), BROWN), *lumps)
    assert with_legs_and_edges(model, ids, np.array([0, 0, 1])).tolist() == [0, 1, 2]


def test_a_far_piece_leaves_its_group_only_if_it_looks_unlike_it():
    model, ids = blocks(
        (1, (0, 0, 0), (40, 40, 1), BLUE),
        (1, (60, 0, 0), (80, 20, 1), BLUE),
        (1, (0, 0, 30), (20, 20, 31), BROWN),
    )
    assert without_foreign_pieces(model, ids, nearest_voxels(model)).tolist() == [1] * 2000 + [2] * 400


@pytest.mark.parametrize(
    ("outlined", "contrast", "unseen"), [(True, 1.2, False), (True, 1.0, True), (False, 1.2, True)]
)
def test_a_border_needs_both_a_mask_and_a_change_of_colour(outlined, contrast, unseen):
    known, borders = np.tile(np.repeat([1, 2], 20), (30, 1)), Borders(2, "cpu")
    dark = np.dstack([np.where(known == 1, 0.03, 0.03 * contrast)] * 3)
    borders.add(
        torch.from_numpy(known),
        masks_of([known == 1 if outlined else known > 0]),
        colour_changes(torch.from_numpy(dark)),
    )
    assert borders.unseen()[0, 1] == unseen


def test_a_floor_that_each_view_cuts_up_ends_as_one(tabletop, capture, views, fused):
    class Quarters(TrueSegmenter):
        def prepare(self, photo, mask_size):
            ids = super().prepare(photo, mask_size).ids
            camera = tabletop.cameras[self.prepared[-1]].resized(*mask_size)
            x, y, _ = np.moveaxis(camera.unproject(tabletop.shoot(camera).depth), 2, 0)
            return TrueMasks(np.where(ids == 1, 90 + (x > 0.9) + 2 * (y > 0.8), ids))

    def count(merge):
        settings = GroupSettings(merge=merge, max_parts=0)
        return group(
            fused, views, Quarters(tabletop, capture), settings, Progress(), MemoryCheckpoints()
        ).count

    assert count("consensus") == len(tabletop.things) < count("none")
