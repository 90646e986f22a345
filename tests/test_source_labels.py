"""The ids of a source's Gaussians, faces and points, for a crate and a ball on a floor."""

import numpy as np
import pytest
import torch
import trimesh
from generated_splats import discs, joined, splat

from openvoxel.capture.surfaces import Surface
from openvoxel.export.source_labels import LabelOptions, label_source
from openvoxel.progress import Progress
from openvoxel.raster import Camera, Rasterizer
from openvoxel.scenemap.groups import Groups
from openvoxel.voxels import VoxelModel, VoxelSpace

FLOOR, CRATE, BALL, CAP = 1, 9, 3, 6  # with gaps, as updates leave them
VOXEL = 1 / 64
CRATE_MIDDLE, CRATE_HALF = np.array([-0.4, 0, 0.3]), 0.3
BALL_MIDDLE, RADIUS = np.array([0.5, 0, 0.4]), 0.25  # it hovers, and its cap lies above its middle
CAMERAS = [
    Camera.looking_at(
        np.array([2 * np.cos(turn), 2 * np.sin(turn), 1.7]), np.zeros(3), np.array([0, 0, 1]), (160, 120), 150
    )
    for turn in np.arange(8) * np.pi / 4 + 0.3
]


def meshes():
    floor = trimesh.Trimesh(
        [(-0.95, -0.95, 0), (0.95, -0.95, 0), (0.95, 0.95, 0), (-0.95, 0.95, 0)], [(0, 1, 2), (0, 2, 3)]
    )
    crate = trimesh.creation.box([2 * CRATE_HALF] * 3).apply_translation(CRATE_MIDDLE)
    return floor, crate, trimesh.creation.icosphere(3, RADIUS).apply_translation(BALL_MIDDLE)


def sampled(spacing):
    """For each mesh, points and normals on all but the crate's underside and the floor beneath it."""
    for mesh in meshes():
        points, faces = trimesh.sample.sample_surface(mesh, int(mesh.area / spacing**2), seed=0)
        is_open = (np.abs(points - CRATE_MIDDLE)[:, :2].max(axis=1) > CRATE_HALF - 1e-6) | (
            points[:, 2] > 1e-6
        )
        yield points[is_open], mesh.face_normals[faces[is_open]]


@pytest.fixture(scope="module")
def label():
    points = [points for points, _ in sampled(VOXEL / 3)]
    cells, first = np.unique(
        np.floor((np.vstack(points) + 1) / VOXEL - 0.4).astype(int), axis=0, return_index=True
    )
    ids = np.repeat([FLOOR, CRATE, BALL], list(map(len, points)))[first].astype(np.int32)
    model = VoxelModel.from_cells(
        torch.from_numpy(cells), 7, torch.ones(len(cells), 3), 1e4, VoxelSpace(extent=2)
    )
    centers = model.world_centers()
    # Grouping's usual faults: a speck of the ball on the crate, and a hole in the crate's ids.
    ids[np.linalg.norm(centers - (-0.4, 0.1, 0.6), axis=1) < 1.5 * VOXEL] = BALL
    ids[np.linalg.norm(centers - (-0.4, -0.1, 0.6), axis=1) < 3 * VOXEL] = 0
    parts = CAP * ((ids == BALL) & (centers[:, 2] > BALL_MIDDLE[2]) & (centers[:, 0] > 0))
    groups, voxels = Groups.of_finest(np.where(parts, parts, ids), {CAP: BALL}, 10), Rasterizer(model)
    return lambda source: label_source(source, voxels, groups, CAMERAS, Progress(), LabelOptions(views=8))


def assert_right(ids, places, truth):
    """Away from the crate's foot and the cap's rim, where the voxels' own ids are a little off."""
    around_crate = np.abs(places - CRATE_MIDDLE)[:, :2].max(axis=1) - CRATE_HALF
    at_foot = (np.abs(around_crate) < 4 * VOXEL) & (places[:, 2] < 3 * VOXEL)
    at_rim = (truth == BALL) & (np.abs(places[:, 2] - BALL_MIDDLE[2]) < 3 * VOXEL)
    assert not places[(np.where(ids == CAP, BALL, ids) != truth) & ~at_foot].round(2).tolist()
    assert np.array_equal((ids == CAP)[~at_rim], ((truth == BALL) & (places[:, 2] > BALL_MIDDLE[2]))[~at_rim])


def test_a_splats_objects_come_out_whole_with_their_insides_and_without_floaters(label):
    random = np.random.default_rng(0)
    surfaces = [discs(points, normals, 0.02) for points, normals in sampled(0.02)]
    inside = splat(CRATE_MIDDLE + random.uniform(-0.25, 0.25, (60, 3)), 0.005)
    strays = [
        splat(random.normal((-0.4, 0, 0.78), 0.005, (30, 3)), 0.015),  # a solid floater above the crate
        splat([(-0.4, 0.45, 0.4), (0.08, 0, 0.35)], 0.01, 0.001),  # floaters too faint to be seen
        splat([(-0.4, 0, -0.3), (-0.4, 0, -0.6)], 0.02),  # under the floor, and hidden by the crate too
        splat([(30, 0, -9), (0, 30, -9), (-30, 0, -9)], 5),  # a backdrop
        splat((np.nan, 0, 0), 0.1),
    ]
    source = joined(*surfaces, inside, *strays)
    truth = np.repeat([FLOOR, CRATE, BALL, CRATE, 0], [*map(len, surfaces), 60, sum(map(len, strays))])
    assert_right(label(source), source.means, truth)


def test_a_clouds_points_get_their_objects(label):
    points = [points for points, _ in sampled(0.02)] + [np.full((2, 3), np.nan)]
    cloud = Surface(np.vstack(points), np.zeros((0, 3), int))
    assert_right(label(cloud), cloud.points, np.repeat([FLOOR, CRATE, BALL, 0], list(map(len, points))))


@pytest.mark.parametrize("seams", [False, True])
def test_a_meshs_large_and_unseen_faces_go_with_their_object(label, seams):
    pieces = [*meshes(), trimesh.creation.icosphere(1, 0.1).apply_translation(CRATE_MIDDLE)]
    mesh = trimesh.util.concatenate(pieces)
    if seams:
        mesh.unmerge_vertices()
    truth = np.repeat([FLOOR, CRATE, BALL, CRATE], [len(piece.faces) for piece in pieces])
    assert_right(label(Surface(np.array(mesh.vertices), np.array(mesh.faces))), mesh.triangles_center, truth)
