"""The backward pass against autograd on the reference, and rendering through lenses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import COMPILED, backend_of, placed, rasterizer
from random_voxels import random_camera
from test_raster_parity import SIZE, assert_same_image, random_case

from openvoxel.geometry.lens import Lens
from openvoxel.raster import descent
from openvoxel.raster.rasterizer import backend_for

LENSES = [Lens("OPENCV", (-0.4, 0.02, 0.01, -0.01)), Lens("FISHEYE"), Lens("EQUIRECTANGULAR")]


def through(lens, camera):
    focal = SIZE[0] / (2 * np.pi) * (1.3 if lens.model == "EQUIRECTANGULAR" else 1.8)
    return replace(camera, lens=lens, fx=focal, fy=focal) if lens.is_wide else replace(camera, lens=lens)


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("seed", range(12))
def test_gradients_match_autograd(backend, seed):
    model, camera = random_case(seed)
    camera = through(LENSES[seed % 3], camera) if seed >= 9 else camera
    upstream = torch.randn(7, *SIZE[::-1], generator=torch.Generator().manual_seed(seed)) * 1e-6
    reference, compiled = backend_of(model, "reference"), backend_of(model, backend)
    shaded = compiled.shade(camera)
    torch.testing.assert_close(shaded.planes.cpu(), reference.shade(camera).planes, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        compiled.peak_weights(camera).cpu(), reference.peak_weights(camera), atol=5e-4, rtol=0
    )
    actual = compiled.gradients(camera, shaded, upstream.to(shaded.planes.device))
    expected = reference.gradients(camera, shaded, upstream)
    assert expected.density.abs().max() > 1e-8
    for name, wanted in vars(expected).items():
        tolerance = (2e-2 if name == "priority" else 2e-3) * float(wanted.abs().max())
        torch.testing.assert_close(getattr(actual, name).cpu(), wanted, atol=tolerance, rtol=0)


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("seed", range(4))
def test_descent_takes_the_steps_of_adam_without_momentum(backend, seed, monkeypatch):
    monkeypatch.setattr(descent, "DECAY", 0.8)
    monkeypatch.setattr(descent, "RESCALE_EVERY", 3)
    rates, noise = descent.Rates(density=0.03, sh0=0.02, shs=0.01), torch.Generator().manual_seed(seed)
    (model, launch), (twin, _) = (placed(random_case(seed)[0], backend) for _ in range(2))
    ours, plain, priority = descent.Descent(model, rates, launch), backend_of(twin, backend), 0
    groups = [{"params": [getattr(twin, name)], "lr": rate} for name, rate in vars(rates).items()]
    adam = torch.optim.Adam(groups, betas=(0.0, 0.8), eps=descent.EPSILON)
    for step in range(8):
        camera = random_camera(step, model.space, SIZE, distance=0.6)
        upstream = torch.randn(7, *SIZE[::-1], generator=noise).to(model.sh0.device) * 1e-6
        gradients = plain.gradients(camera, plain.shade(camera), upstream)
        assert 0 < gradients.priority.count_nonzero() < len(model)
        priority += gradients.priority
        ours.step(camera, ours.shade(camera), upstream)
        for name in vars(rates):
            getattr(twin, name).grad = getattr(gradients, name)
        adam.step()
        for name in vars(rates):
            torch.testing.assert_close(getattr(model, name), getattr(twin, name), atol=1e-5, rtol=0)
            getattr(twin, name).copy_(getattr(model, name))  # since rounding would grow
    torch.testing.assert_close(ours.priority, priority, atol=0, rtol=1e-5)


def test_gradients_have_the_same_bits_on_any_number_of_threads():
    model, small = random_case(0)
    camera, upstream, backend = small.resized(320, 240), torch.randn(7, 240, 320), backend_for(model)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            results.append(backend.gradients(camera, backend.shade(camera), upstream))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *(vars(result).values() for result in results)))


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("lens", LENSES, ids=lambda lens: lens.model)
def test_rendering_through_a_lens_matches_the_reference(backend, lens):
    model, camera = random_case(2)
    camera = through(lens, camera)
    expected, actual = (rasterizer(model, name).render(camera) for name in ("reference", backend))
    assert expected.hits.transmittance.min() < 0.9
    assert_same_image(actual.color, expected.color)
    assert_same_image(actual.hits.mean_depth, expected.hits.mean_depth)
    lifted = rasterizer(model, backend).lift(camera)
    assert float(lifted.weight.sum()) == pytest.approx(float((1 - expected.hits.transmittance).sum()), 1e-3)
