"""Removal, on a table top made of voxels and on the generated scene."""

import numpy as np
import pytest
import torch
import trimesh

from openvoxel import export_scene
from openvoxel.edits.removal import Remover
from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.groups import Groups
from openvoxel.synthetic.shapes import cast
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import grid_points, paths_from_cells

SIDE = 128  # voxels, each one unit wide
TABLE, BOX, ROD, FLOOR, PAPER = 1, 2, 3, 4, 5
ABOVE = Camera.looking_at(np.array([64, 64, 1000.0]), np.array([64, 64, 0]), np.eye(3)[1], (128, 128), 960)


def block(x, y, z):
    return {(a, b, c) for a in range(*x) for b in range(*y) for c in range(*z)}


def remover(*pieces, cameras=()):
    """``pieces`` are an id with its cells."""
    cells = torch.tensor([cell for _, own in pieces for cell in sorted(own)])
    ids = np.array([id_ for id_, own in pieces for _ in own], np.int32)
    levels = torch.full((len(cells),), 7, dtype=torch.int8)
    paths = paths_from_cells(cells, levels)
    corners, rows = grid_points(paths, levels)
    colours = torch.from_numpy(ids == TABLE).float()[:, None].repeat(1, 3)
    space = VoxelSpace(center=(SIDE / 2,) * 3, extent=SIDE, density_scale=1, samples=2)
    density, shs = torch.full((len(corners),), 40.0), torch.zeros(len(cells), 0, 3)
    model = VoxelModel(paths, levels, rows, density, colours, shs, space=space)
    return Remover(Rasterizer(model), (model.world_centers(), model.world_sizes()), Groups(ids), {}, cameras)


def heights(scene, *things):
    """The height of what shows from above, by y and x; NaN for nothing."""
    remainder = scene.remainder([frozenset([id_]) for id_ in things])
    hits = remainder.rasterizer(scene.model).trace(ABOVE)
    return np.where(hits.solid, hits.points()[..., 2], np.nan)[::-1]


THE_BOX = block((50, 70), (50, 70), (40, 60)) - block((52, 68), (52, 68), (40, 58))
THE_TOP = block((20, 110), (20, 110), (38, 40)) - block((50, 70), (50, 70), (38, 40))


def test_the_fringe_goes_and_thin_neighbours_stay():
    outline, stump = block((50, 70), (70, 71), (60, 61)), block((49, 50), (50, 70), (43, 46))
    rod, cable = block((71, 72), (60, 61), (40, 58)), block((60, 61), (20, 50), (50, 51))
    scene = remover((TABLE, THE_TOP), (BOX, THE_BOX), (ROD, rod), (0, cable), (0, outline), (TABLE, stump))
    gone = scene.centers[~scene.kept([frozenset([BOX])])].astype(int)
    assert {*map(tuple, gone.tolist())} == THE_BOX | outline | stump


def test_a_patch_is_level_and_has_the_colour_and_the_id_of_its_surface():
    scene = remover((TABLE, THE_TOP), (BOX, THE_BOX))
    assert heights(scene, BOX)[25:105, 25:105] == pytest.approx(40, abs=0.4)
    remainder = scene.remainder([frozenset([BOX])])
    assert (scene.groups.voxel_ids[remainder.rows] == TABLE).all()
    assert (
        np.ptp(remainder.model.colours().astype(int)) <= 2
        and remainder.model.guessed.sum() == remainder.patches
    )
    assert not scene.remainder([frozenset([BOX]), frozenset([TABLE])]).patches


def test_a_patch_stops_at_the_edge_and_leaves_an_opening_that_a_camera_saw_through():
    opening = block((74, 86), (50, 70), (38, 40))
    top = THE_TOP - opening - block((0, 128), (0, 58), (38, 40))  # the box overhangs
    floor = block((0, 128), (0, 128), (0, 1))
    camera = Camera.looking_at(
        np.array([80, 64, 200.0]), np.array([80, 64, 0]), np.eye(3)[1], (160, 160), 300
    )
    found = heights(remover((TABLE, top), (BOX, THE_BOX), (ROD, floor), cameras=[camera]), BOX)
    assert found[61:70, 50:70] == pytest.approx(40, abs=0.6)
    assert found[50:56, 50:70].max() < 2 and found[61:67, 77:83].max() < 2


def test_what_lay_on_a_removed_table_does_not_grow_into_a_new_top():
    top = block((20, 110), (20, 110), (38, 40))
    papers = block((20, 45), (20, 45), (41, 42)) | block((85, 110), (85, 110), (41, 42))
    assert np.isnan(heights(remover((TABLE, top), (BOX, papers)), TABLE)[55:75, 55:75]).all()


def test_a_removed_mug_leaves_the_table_as_it_truly_is(scene, tabletop, id_of, tmp_path):
    mug, table, camera = id_of["blue mug"], id_of["wooden table"], scene.camera("test_0")
    where, middle = scene.render(camera).ids == mug, scene.object(mug).center
    export_scene(scene, ids=[mug], invert=True, mesh=tmp_path / "rest.ply")
    scene.remove([mug])
    truth = cast([thing.parts for thing in tabletop.things if thing.name != "blue mug"], camera)
    after, where = scene.render(camera), where & (truth.ids == 2)
    is_right = (np.abs(after.depth - truth.depth) < 0.015) & (after.ids == table)
    assert is_right[where].mean() > 0.98  # the others lie on the table's far edge
    assert np.abs(after.color - truth.color)[where].mean() < 0.08

    mesh = trimesh.load(tmp_path / "rest.ply", process=False)
    near = (np.abs(mesh.vertices - middle) < (0.08, 0.08, 0.1)).all(axis=1)
    assert mesh.vertices[near, 2] == pytest.approx(0.72, abs=0.005)
    open_edges = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)]
    assert near.sum() > 300 and not near[open_edges].any()
