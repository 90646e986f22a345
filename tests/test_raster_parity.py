"""The compiled back ends against the torch reference, on random octrees of mixed levels."""

import threading

import pytest
import torch
from backends import COMPILED, rasterizer
from random_voxels import random_camera, random_model

from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.voxels.model import VoxelSpace

SIZE = (37, 22)  # a multiple of no packet, tile or block


def random_case(seed):
    space = VoxelSpace(
        center=(0.3, -1, 2),
        extent=2,
        sh_degree=seed % 4,
        samples=1 + seed % 3,
        density_scale=[3, 100][seed % 2],
        near=[0.02, 0.2][seed // 4 % 2],
    )
    return random_model(seed, space), random_camera(
        seed, space, SIZE, distance=[1.2, 0.4, 0.15][seed // 2 % 3]
    )


def assert_same_image(actual, expected, strays=0):
    wrong = ((actual.cpu() - expected).abs() > 5e-4).reshape(SIZE[0] * SIZE[1], -1).any(dim=1)
    assert int(wrong.sum()) <= strays


def dense(lifted, voxels, labels):
    rows = torch.cat([lifted.weight[:, None], lifted.sums], dim=1).cpu()
    return torch.zeros(voxels, labels, rows.shape[1]).index_put(
        (lifted.voxel.cpu(), lifted.label.cpu()), rows
    )


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("seed", range(12))
def test_rendering_matches_the_reference(backend, seed):
    model, camera = random_case(seed)
    expected = rasterizer(model, "reference").render(camera, surface=True)
    assert expected.hits.transmittance.min() < 0.9
    compiled = rasterizer(model, backend)
    actual = compiled.render(camera, surface=True)
    assert_same_image(actual.color, expected.color)
    assert_same_image(compiled.render(camera).color, expected.color)
    assert_same_image(actual.normal, expected.normal)
    # The median and the top voxel are choices, which rounding can tip in a rare pixel.
    assert_same_image(actual.median_depth, expected.median_depth, strays=1)
    for hits in (actual.hits, compiled.trace(camera)):
        assert_same_image(hits.transmittance, expected.hits.transmittance)
        assert_same_image(hits.mean_depth, expected.hits.mean_depth)
        assert_same_image(hits.voxel, expected.hits.voxel, strays=1)


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize(("seed", "channels"), [(0, 0), (1, 1), (2, 3), (3, 4), (4, 9), (5, 2)])
def test_lifting_matches_the_reference(backend, seed, channels):
    model, camera = random_case(seed)
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(-1, 5, SIZE[::-1], generator=random)
    values = torch.randn(*SIZE[::-1], channels, generator=random) * 3
    actual, expected = (
        dense(rasterizer(model, name).lift(camera, values=values, labels=labels), len(model), 5)
        for name in (backend, "reference")
    )
    assert expected.abs().max() > 1
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("backend", COMPILED)
def test_lifting_loses_nothing_when_its_table_has_to_grow(backend):
    model, small = random_case(0)
    camera = small.resized(160, 120)
    compiled = rasterizer(model, backend)
    lifted = compiled.lift(camera, labels=torch.arange(120 * 160).view(120, 160))
    per_pixel = torch.zeros(120 * 160).index_add(0, lifted.label.cpu(), lifted.weight.cpu())
    opacity = 1 - compiled.trace(camera).transmittance.flatten().cpu()
    torch.testing.assert_close(per_pixel, opacity, atol=1e-5, rtol=0)


def test_lifting_gives_the_same_bits_on_any_number_of_threads():
    model, small = random_case(0)
    camera, values = small.resized(320, 240), torch.rand(240, 320, 3)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2, 7):
            torch.set_num_threads(count)
            results.append(dense(Rasterizer(model).lift(camera, values=values), len(model), 1))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(results[0], other) for other in results[1:])


def test_one_rasterizer_serves_several_python_threads():
    model, camera = random_case(0)
    shared, pictures = Rasterizer(model), []
    threads = [
        threading.Thread(target=lambda: pictures.append(shared.render(camera).color)) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [torch.equal(picture, shared.render(camera).color) for picture in pictures] == [True] * 4


def test_lifting_refuses_images_of_another_size():
    model, camera = random_case(0)
    with pytest.raises(ValueError, match="22 x 37"):
        Rasterizer(model).lift(camera, values=torch.zeros(37, 22, 1))
