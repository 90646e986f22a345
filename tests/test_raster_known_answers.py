"""Every back end against figures worked out apart from this code, and against closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import ALL, rasterizer

from openvoxel import Camera
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.voxels.harmonics import sh0_from_color
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import grid_points, paths_from_cells

pytestmark = pytest.mark.parametrize("backend", ALL)

THREE_VOXEL_CAMERA = Camera(
    2, 1, 5, 5, 1, 0.25, np.array([[1, 0, 0, 1.55], [0, -1, 0, -0.4], [0, 0, -1, 5], [0, 0, 0, 1]])
)
# Samples a voxel -> each output for the two pixels, as SVRaster renders them.
THREE_VOXEL_FRAMES = {
    1: {
        "black": [[0.200284, 0.365032, 0.318283], [0.110356, 0.316312, 0.242571]],
        "mean": [[0.260071, 0.496166, 0.426227], [0.194093, 0.499978, 0.393758]],
        "transmittance": [0.384928, 0.539130],
        "mean_depth": [2.652265, 1.728262],
        "median_depth": [5.109375, 4.453125],
        "normal": [[-0.008736, 0.155750, 0.365368], [0, 0.126611, 0.443137]],
    },
    3: {
        "black": [[0.203105, 0.385760, 0.332010], [0.114667, 0.328671, 0.252049]],
        "mean": [[0.260246, 0.514228, 0.437034], [0.197467, 0.514824, 0.404232]],
        "transmittance": [0.359636, 0.521123],
        "mean_depth": [2.574745, 1.701576],
        "median_depth": [4.687500, 4.453125],
        "normal": [[-0.008043, 0.163494, 0.403286], [0, 0.131558, 0.460451]],
    },
}


def three_voxels(**space):
    paths = torch.tensor([0x8C0000000000, 0xA00000000000, 0x9C0000000000])
    levels = torch.tensor([2, 1, 2], dtype=torch.int8)
    return VoxelModel(
        paths,
        levels,
        grid_points(paths, levels)[1],
        density=-6.5 + 0.25 * (7 * torch.arange(18) % 11),
        sh0=torch.tensor([[1.0, 0, -1], [-1, 1, 0], [0, -2, 1]]),
        shs=torch.diag(torch.tensor([0.3, 0.2, 0.4])).expand(3, 3, 3),
        space=VoxelSpace(extent=4, sh_degree=1, **space),
    )


def uniform_voxels(cells, level, raw, color=(1.0, 0.5, 0.25), **space):
    levels = torch.full((len(cells),), level, dtype=torch.int8)
    paths = paths_from_cells(torch.tensor(cells), levels)
    points, rows = grid_points(paths, levels)
    sh0 = sh0_from_color(torch.tensor(color)).expand(len(cells), 3)
    density = torch.full((len(points),), raw)
    return VoxelModel(
        paths, levels, rows, density, sh0, torch.zeros(len(cells), 0, 3), space=VoxelSpace(**space)
    )


def one_ray_along_z(origin):
    pose = np.eye(4)
    pose[:3, 3] = origin
    return Camera(1, 1, 1, 1, 0.5, 0.5, pose)


def assert_near(tensor, expected, tolerance=1e-5):
    np.testing.assert_allclose(tensor.cpu().numpy().squeeze(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("background", ["black", "mean"])
def test_svraster_worked_example(backend, samples, background):
    model = three_voxels(samples=samples, background=background)
    picture = rasterizer(model, backend).render(THREE_VOXEL_CAMERA, surface=True)
    expected = THREE_VOXEL_FRAMES[samples]
    assert_near(picture.color, expected[background])
    assert_near(picture.hits.transmittance, expected["transmittance"])
    assert_near(picture.hits.mean_depth, expected["mean_depth"])
    assert_near(picture.median_depth, expected["median_depth"])
    assert_near(picture.normal, expected["normal"])


def test_lifting_uses_the_blending_weights(backend):
    first, second, third, other_pixel = 0.489960, 0.105762, 0.156041, 0.460870
    weights = [(1 - first) * (1 - second) * third, first, other_pixel, (1 - first) * second]
    lifted = rasterizer(three_voxels(), backend).lift(
        THREE_VOXEL_CAMERA, values=torch.tensor([[[2.0], [-3.0]]]), labels=torch.tensor([[4, 9]])
    )
    assert lifted.voxel.tolist() == [0, 1, 1, 2]
    assert lifted.label.tolist() == [4, 4, 9, 4]
    assert_near(lifted.weight, weights)
    assert_near(lifted.sums, np.multiply(weights, [2, 2, -3, 2]))


def test_results_are_in_the_world_at_any_scale_and_origin(backend):
    world_from_scene = ScaleAndShift(1000.0, (4e9, -3e9, 1e9))
    camera = world_from_scene.camera(THREE_VOXEL_CAMERA)
    hits = rasterizer(three_voxels(world_from_scene=world_from_scene), backend).trace(camera)
    depth = 2652.265 / (1 - 0.384928)
    assert_near(hits.depth, [depth, 0], tolerance=0.02)
    expected = camera.position + depth * np.array([-0.1, -0.05, -1])
    np.testing.assert_allclose(hits.points()[0, 0], expected, atol=0.02, rtol=0)
    assert hits.ids(torch.tensor([5, 6, 7], device=hits.voxel.device)).tolist() == [[6, 0]]


def test_a_uniform_slab_follows_beer_lambert(backend):
    slab = uniform_voxels(
        [[4, 4, z] for z in (2, 3, 4)], 3, raw=2.0, extent=8, density_scale=0.1, background="white"
    )
    picture = rasterizer(slab, backend).render(one_ray_along_z([0.5, 0.5, -10]))
    through = math.exp(-0.1 * 2.0 * 3)
    assert_near(picture.hits.transmittance, through)
    assert_near(picture.color, (1 - through) * np.array([1.0, 0.5, 0.25]) + through)


def test_a_ray_in_the_face_between_two_voxels_is_absorbed_once(backend):
    pair = uniform_voxels([[3, 4, 4], [4, 4, 4]], 3, raw=2.0, extent=8, density_scale=0.1)
    assert_near(rasterizer(pair, backend).trace(one_ray_along_z([0, 0.5, -10])).transmittance, math.exp(-0.2))


def test_nothing_behind_an_opaque_voxel_is_touched(backend):
    wall = uniform_voxels([[4, 4, 2], [4, 4, 6]], 3, raw=50.0, extent=8)
    lifted = rasterizer(wall, backend).lift(one_ray_along_z([0.5, 0.5, -10]))
    assert lifted.voxel.tolist() == [0]
    assert_near(lifted.weight, 0.99999, tolerance=1e-6)


def test_a_voxel_of_the_deepest_level(backend):
    speck = uniform_voxels([[32768, 32768, 32770]], 16, raw=2.0, extent=65536, density_scale=1)
    hits = rasterizer(speck, backend).trace(one_ray_along_z([0.5, 0.5, -1]))
    assert_near(hits.transmittance, math.exp(-2))
    assert_near(hits.depth, 3.5)


def test_a_voxel_around_the_camera_counts_from_behind_it(backend):
    around = uniform_voxels([[4, 4, 4]], 3, raw=2.0, extent=8, density_scale=0.1)
    assert_near(
        rasterizer(around, backend).trace(one_ray_along_z([0.5, 0.5, 0.8])).transmittance, math.exp(-0.2)
    )
    too_near = replace(around, space=VoxelSpace(extent=8, near=0.31))
    assert_near(rasterizer(too_near, backend).trace(one_ray_along_z([0.5, 0.5, 0.2])).transmittance, 1)


def test_supersampling_averages_across_an_edge(backend):
    left_half = uniform_voxels([[0, 0, 1], [0, 1, 1]], 1, raw=50.0, extent=8, supersampling=2)
    camera = replace(one_ray_along_z([0, 0, -1]), fx=10, fy=10)
    assert_near(rasterizer(left_half, backend).render(camera).color, [0.5, 0.25, 0.125], tolerance=1e-4)
