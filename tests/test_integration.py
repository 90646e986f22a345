"""The kernel that fuses depth, and the cells that are read from its field."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import ALL, COMPILED, host_launch

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.raster.integration import BLOCK_POINTS, Blocks, Weighting, integrate, integrate_reference
from openvoxel.raster.rasterizer import launch_for
from openvoxel.reconstruct.cubes import FrustumIndex
from openvoxel.reconstruct.tsdf import DistanceField, blocks_near
from openvoxel.voxels.octree import CORNER_OFFSETS, lattice_keys, lattice_positions

CORNER, UP = 40_000, np.array([0, -1, 0])
ORIGINS = CORNER + 4 * torch.cartesian_prod(*[torch.arange(8)] * 3)
WEIGHTING = Weighting(0.02, 3, trust=2, free_space_weight=0.2, outdated_weight=0.01, time=5)


def fused(backend, depth, since=0, rows=slice(None)):
    device = torch.device("cuda" if backend == "cuda" else "cpu")
    since = torch.zeros(len(ORIGINS), dtype=torch.int32) + since
    own = lattice_keys(ORIGINS), since.int(), *(torch.zeros(len(ORIGINS), 64) for _ in range(2))
    blocks, rows = Blocks(*(tensor.to(device) for tensor in own)), torch.arange(len(ORIGINS))[rows]
    if backend == "reference":
        integrate_reference(blocks, rows, depth, WEIGHTING)
    else:
        launch = launch_for(device) if backend == "cuda" else host_launch(backend)
        integrate(blocks, rows, depth, WEIGHTING, launch)
    return blocks.sums.cpu(), blocks.weights.cpu()


def slanted_view(seed):
    random = np.random.default_rng(seed)
    eye = CORNER + random.uniform(0, 32, 3) - (0, 0, 15 * seed)
    camera = Camera.looking_at(eye, np.full(3, CORNER + 16.0), UP, (37, 29), 30)
    values = random.uniform(10, 20 + 15 * seed, (29, 37)) * (random.random((29, 37)) > 0.05)
    return DepthMap(camera, values.astype(np.float32))


@pytest.mark.parametrize("backend", ALL)
@pytest.mark.parametrize(("since", "factor"), [(5, 1), (6, 0.01)])
def test_a_wall_gives_its_distance_with_the_weight_of_the_range(backend, since, factor):
    eye = CORNER + np.array([16, 16, -180.25])
    camera = Camera.looking_at(eye, np.full(3, CORNER + 16.0), UP, (40, 30), 50)
    sums, weights = fused(backend, DepthMap(camera, np.full((30, 40), 200, np.float32)), since)
    z = (ORIGINS[:, None] + BLOCK_POINTS)[..., 2].double().numpy() - eye[2]
    expected = np.select([z < 196, z < 204], [0.2, 1], 0) * 2 * factor / z**2
    np.testing.assert_allclose(weights, expected, rtol=1e-5)
    np.testing.assert_allclose(sums, expected * np.minimum(200 - z, 4), rtol=1e-4)


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_agrees_with_its_twin(backend, seed):
    depth, since, rows = slanted_view(seed), torch.arange(len(ORIGINS)) % 10, slice(1, None, 3)
    for found, expected in zip(
        *(fused(own, depth, since, rows) for own in (backend, "reference")), strict=True
    ):
        assert expected.count_nonzero() > 300
        # A point on the border of two pixels may be rounded to either.
        assert torch.isclose(found, expected, rtol=1e-3, atol=1e-7).float().mean() > 0.999


@pytest.mark.parametrize("seed", range(3))
def test_the_index_finds_every_point_in_view_and_skips_most_others(seed):
    camera = slanted_view(seed).camera
    points = (CORNER + np.random.default_rng(seed).uniform(-300, 300, (100_000, 3))).astype(np.float32)
    rows, (pixels, depths) = FrustumIndex(points).rows(camera, 200), camera.project(points)
    in_view = np.flatnonzero(camera.contains(pixels) & (depths < 200))
    assert np.isin(in_view, rows).all() and 500 < len(in_view) < len({*rows}) == len(rows) < 3 * len(in_view)


def test_the_shell_is_the_cells_that_a_surface_crosses_and_those_behind_their_buried_faces():
    depth = slanted_view(2)
    depth = replace(depth, values=(40 + depth.values / 10) * (depth.values > 0))
    field = DistanceField(blocks_near(depth), torch.device("cpu"))
    field.integrate(depth, time=0)
    cells = CORNER - 30 + torch.cartesian_prod(*[torch.arange(90)] * 3)
    cells = cells[field.at(cells).isfinite()]
    corners = torch.stack([field.at(cells + offset) for offset in CORNER_OFFSETS], dim=1)
    crossed = (corners.amin(dim=1) < 0) & (corners.amax(dim=1) >= 0)
    assert crossed.sum() > 1000
    assert torch.equal(lattice_keys(field.surface_cells()).sort().values, lattice_keys(cells[crossed]))
    shell = [cells[crossed]] + [
        cells[crossed & (corners[:, CORNER_OFFSETS[:, axis] == side] < 0).all(dim=1)] + (2 * side - 1) * step
        for axis, step in enumerate(torch.eye(3).long())
        for side in (0, 1)
    ]
    assert torch.equal(
        lattice_positions(torch.from_numpy(field.shell_keys())), torch.cat(shell).unique(dim=0)
    )
