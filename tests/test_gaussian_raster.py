"""The Gaussian renderer and its lifting pass, against closed forms and the torch reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from backends import ALL, COMPILED, gaussian_rasterizer
from generated_splats import discs, joined, random_splat, splat
from pretend_gpu import GPU, pretend_gpu
from scipy.spatial.transform import Rotation

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.lens import Lens
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.raster import GaussianRasterizer, gaussian_compiled

SIZE = (53, 38)  # a multiple of no cell, tile or block
# At the origin, looking along z. The axis goes through the centre of pixel (20, 15).
FRONT = Camera(41, 31, 50, 50, 20.5, 15.5, np.eye(4))
X, Y = np.meshgrid(np.arange(41) - 20, np.arange(31) - 15)
UP = np.array([0, 0, 1])


def random_case(seed):
    """The camera is inside the splat for odd seeds."""
    random = np.random.default_rng(seed)
    eye, target, up = random.normal(size=(3, 3))
    eye *= [3, 0.6][seed % 2] / np.linalg.norm(eye)
    camera = replace(Camera.looking_at(eye, 0.1 * target, up, SIZE, 45), fy=52, cx=22.3)
    return random_splat(seed, degree=seed % 5, antialiased=seed % 3 == 2), camera


def arrays(picture):
    return [image.cpu().numpy() for image in vars(picture).values()]


def assert_same_picture(actual, expected, scale=1, tolerance=5e-4):
    """Rounding can tip the cut at an alpha of 1/255, and the choice of the median, in a rare pixel."""
    actual = replace(actual, depth=actual.depth / scale)
    for ours, theirs in zip(arrays(actual), arrays(expected), strict=True):
        assert (~(np.abs(ours - theirs) <= tolerance)).reshape(*ours.shape[:2], -1).any(axis=2).sum() <= 3


def dense(lifted, count, labels):
    rows = torch.column_stack([lifted.weight, lifted.sums]).cpu()
    return torch.zeros(count, labels, rows.shape[1]).index_put(
        (lifted.gaussian.cpu(), lifted.label.cpu()), rows
    )


@pytest.mark.parametrize("backend", ALL)
def test_a_turned_gaussian_has_the_closed_form_with_the_low_pass_filter(backend):
    turn = Rotation.from_euler("z", 30, degrees=True)
    one = splat((0, 0, 2), (0.2, 0.04, 0.5), 0.8, (1, 0.5, 0.25), turn.as_quat(scalar_first=True))
    color, alpha, depth, row = arrays(gaussian_rasterizer(one, backend).render(FRONT))
    along, across = (
        X * np.cos(np.pi / 6) + Y * np.sin(np.pi / 6),
        Y * np.cos(np.pi / 6) - X * np.sin(np.pi / 6),
    )
    wanted = 0.8 * np.exp(-(along**2 / (5**2 + 0.3) + across**2 / (1**2 + 0.3)) / 2)
    wanted[wanted < 1 / 255] = 0
    np.testing.assert_allclose(alpha, wanted, atol=1e-5)
    np.testing.assert_allclose(color, wanted[..., None] * (1, 0.5, 0.25), atol=1e-5)
    assert np.array_equal(depth > 0, wanted >= 0.5) and np.array_equal(row == 0, wanted >= 0.5)
    assert depth[15, 20] == pytest.approx(2)


@pytest.mark.parametrize("backend", ALL)
def test_an_antialiased_gaussian_grows_fainter_as_the_filter_widens_it(backend):
    speck = splat((0, 0, 2), 0.02, 0.8, antialiased=True)  # half a pixel
    alpha = gaussian_rasterizer(speck, backend).render(FRONT).alpha
    assert float(alpha[15, 20]) == pytest.approx(0.8 * 0.5**2 / (0.5**2 + 0.3), rel=1e-5)


@pytest.mark.parametrize("backend", ALL)
def test_layers_blend_nearest_first_and_lift_with_the_same_weights(backend):
    layers = splat([(0, 0, 3), (0, 0, 1), (0, 0, 2), (0, 0, -1)], 0.1, [1, 0.3, 0.4, 1], np.eye(4, 3))
    rasterizer = gaussian_rasterizer(layers, backend)
    color, alpha, depth, row = (image[15, 20] for image in arrays(rasterizer.render(FRONT)))
    weights = [0.7 * 0.6 * 0.99, 0.3, 0.7 * 0.4]
    assert color == pytest.approx(weights, abs=1e-5) and alpha == pytest.approx(sum(weights))
    assert (depth, row) == (pytest.approx(2), 2)
    labels = np.where((X == 0) & (Y == 0), 7, -1)
    lifted = rasterizer.lift(FRONT, labels, values=torch.full((31, 41, 1), -3.0))
    assert (lifted.gaussian.tolist(), lifted.label.tolist()) == ([0, 1, 2], [7] * 3)
    assert lifted.weight.tolist() == pytest.approx(weights, abs=1e-5)
    assert lifted.sums[:, 0].tolist() == pytest.approx(-3 * np.array(weights), abs=1e-4)


@pytest.mark.parametrize("backend", ALL)
def test_harmonics_follow_the_direction_from_the_camera_to_the_gaussian(backend):
    rest = np.zeros((1, 3, 3))
    rest[0, [2, 0, 1], [0, 1, 2]] = 1  # red by -x, green by -y and blue by z
    rasterizer = gaussian_rasterizer(splat((0, 0, 0), 1, 1, (0.5,) * 3, sh_rest=rest), backend)
    towards = np.array([2, -3, 6]) / 7
    color = rasterizer.render(Camera.looking_at(-4 * towards, np.zeros(3), UP, (1, 1), 50)).color
    assert color[0, 0].tolist() == pytest.approx(0.99 * (0.5 + 0.4886025 * towards * (-1, -1, 1)), abs=1e-5)


def floor(spacing, half=3):
    grid = np.mgrid[-half:half:spacing, -half:half:spacing, 0:1].reshape(3, -1).T
    return discs(grid, UP, 0.8 * spacing)


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("spacing", [0.3, 0.03])
def test_the_depth_of_flat_gaussians_lies_on_their_plane_at_a_grazing_angle(backend, spacing):
    camera = Camera.looking_at(np.array([-2.5, 0.1, 0.5]), np.array([1, 0, 0]), UP, (96, 64), 150)
    depth = gaussian_rasterizer(floor(spacing), backend).render(camera).depth.cpu().numpy()
    true = -0.5 / camera.rays()[..., 2]
    on_floor = (true > 0) & (true < 4.5)  # down to 6 degrees
    assert on_floor.sum() > 3000 and (depth[on_floor] > 0).all()
    heights = camera.unproject(depth)[on_floor][:, 2]
    assert np.median(np.abs(heights)) < 1e-4 and (np.abs(heights) < true[on_floor] / 150).all()


@pytest.mark.parametrize("backend", ALL)
def test_a_disc_seen_edge_on_throws_no_depth_far_away(backend):
    depth = arrays(gaussian_rasterizer(discs([(0, 0.01, 2)], (0, 1, 0), 0.05), backend).render(FRONT))[2]
    assert depth.any() and np.abs(depth[depth > 0] - 2).max() <= 3 * 0.05 + 8 * 2 / 50 + 1e-5


@pytest.mark.parametrize("backend", COMPILED)
@pytest.mark.parametrize("seed", range(10))
def test_rendering_and_lifting_match_the_reference(backend, seed):
    gaussians, camera = random_case(seed)
    compiled, reference = (gaussian_rasterizer(gaussians, name) for name in (backend, "reference"))
    expected = reference.render(camera)
    assert (expected.depth > 0).sum() > 50
    assert_same_picture(compiled.render(camera), expected)
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(-1, 3, SIZE[::-1], generator=random)
    values = torch.randn(*SIZE[::-1], seed % 7, generator=random)
    ours, theirs = (dense(r.lift(camera, labels, values=values), 150, 3) for r in (compiled, reference))
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=1e-4)


@pytest.mark.parametrize("backend", COMPILED)
def test_batches_and_a_growing_table_change_nothing(backend, monkeypatch):
    gaussians, camera = random_case(1)
    whole = gaussian_rasterizer(gaussians, backend).render(camera)
    monkeypatch.setattr(gaussian_compiled, "BATCH_PAIRS", 10)  # fewer than the largest Gaussian has
    rasterizer = gaussian_rasterizer(gaussians, backend)
    assert_same_picture(rasterizer.render(camera), whole, tolerance=1e-6)
    lifted = rasterizer.lift(camera, torch.arange(53 * 38).view(38, 53))
    torch.testing.assert_close(dense(lifted, 150, 53 * 38).sum(dim=0).view(38, 53), whole.alpha.cpu())


def test_the_result_has_the_same_bits_on_any_number_of_threads():
    rasterizer = GaussianRasterizer(floor(0.05))
    camera = Camera.looking_at(np.array([0, -1, 5]), np.zeros(3), UP, (160, 120), 120)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            results.append([*arrays(rasterizer.render(camera)), *arrays(rasterizer.lift(camera))])
    finally:
        torch.set_num_threads(threads)
    assert all(map(np.array_equal, *results))


@pytest.mark.parametrize(("scale", "shift"), [(2.0**-40, 0), (2.0**40, 0), (1, 2.0**14)])
def test_the_picture_is_the_same_at_any_scale_and_origin(scale, shift):
    gaussians, camera = random_case(1)
    gaussians = replace(gaussians, means=(gaussians.means * 256).round() / 256)  # which a shift keeps exact
    move = ScaleAndShift(scale, (shift, -shift, shift))
    moved = replace(
        gaussians, means=move.points(gaussians.means), log_scales=gaussians.log_scales + np.log(scale)
    )
    expected = GaussianRasterizer(gaussians).render(camera)
    assert_same_picture(GaussianRasterizer(moved).render(move.camera(camera)), expected, scale)


@pytest.mark.parametrize("seed", [0, 3, 7])
def test_a_turned_splat_looks_the_same_from_the_turned_camera(seed):
    gaussians, camera = random_case(seed)
    turn = Rotation.random(rng=seed).as_matrix()
    matrix, pose = np.eye(4), np.eye(4)
    matrix[:3] = np.column_stack([2.5 * turn, (1, 2, 3)])
    pose[:3] = np.column_stack([turn @ camera.rotation, (matrix @ camera.world_from_cam)[:3, 3]])
    turned = GaussianRasterizer(gaussians.transformed(matrix), near=0.25)
    expected = GaussianRasterizer(gaussians, near=0.1).render(camera)
    assert_same_picture(turned.render(replace(camera, world_from_cam=pose)), expected, 2.5)
    with pytest.raises(ValueError, match="mirrored"):
        gaussians.transformed(np.diag([1, 1, -1, 1]))


@pytest.mark.parametrize("backend", ALL)
def test_rows_that_cannot_be_drawn_are_skipped_and_keep_their_numbers(backend):
    gaussians, camera = random_case(2)
    broken = gaussians.select(np.arange(7))
    for row, values in enumerate(broken.arrays().values()):
        values[row] = np.nan
    broken.rotations[6] = 0
    assert not broken.drawable().any()
    gaussians = replace(gaussians, antialiased=False)
    expected = gaussian_rasterizer(gaussians, backend).render(camera)
    expected = replace(expected, gaussian=expected.gaussian + 7 * (expected.gaussian >= 0))
    assert_same_picture(gaussian_rasterizer(joined(broken, gaussians), backend).render(camera), expected)


@pytest.mark.parametrize("count", [0, 1])
def test_nothing_in_sight_gives_an_empty_picture(count):
    rasterizer = GaussianRasterizer(splat(np.tile([0, 0, -1], count), 0.1))
    assert not rasterizer.render(FRONT).alpha.any() and not len(rasterizer.lift(FRONT).weight)


LENSES = {
    "radial": Camera(80, 60, 70, 70, 41, 29, np.eye(4), Lens("SIMPLE_RADIAL", (-0.15,))),
    "fisheye": Camera(80, 80, 26, 26, 40, 40, np.eye(4), Lens("OPENCV_FISHEYE", (0, 0, 0, 0))),
    "panorama": Camera.panorama(160, 80, np.eye(4)),
}


@pytest.mark.parametrize("name", LENSES)
def test_a_lens_sees_a_sphere_around_it_where_its_rays_meet_it(name):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.random(rng=1).as_matrix()
    camera = replace(LENSES[name], world_from_cam=pose)
    z, turn = np.linspace(-1, 1, 6000), np.arange(6000) * np.pi * (3 - 5**0.5)
    normals = np.column_stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z])
    rasterizer = GaussianRasterizer(discs(2 * normals, normals, 0.06, colours=(1 + normals) / 2))
    color, alpha, depth, rows = arrays(rasterizer.render(camera))
    rays = camera.rays() / camera.ray_lengths()[..., None]
    seen = np.isfinite(rays).all(axis=2)
    assert seen.mean() > 0.7 and alpha[seen].min() > 0.95 and not alpha[~seen].any()
    assert np.abs(color / alpha.clip(0.5)[..., None] - (1 + rays) / 2)[seen].max() < 0.06
    assert np.abs(np.linalg.norm(camera.unproject(depth), axis=2) - 2)[seen].max() < 0.05
    assert np.linalg.norm(normals[rows] - rays, axis=2)[seen].max() < 0.15
    lifted = rasterizer.lift(camera, rays[..., 0] > 0)
    side = normals[lifted.gaussian, 0]
    assert np.array_equal(lifted.label.numpy()[np.abs(side) > 0.2], side[np.abs(side) > 0.2] > 0)
    assert 0.7 < float(lifted.weight.sum()) / seen.sum() <= 1


@pytest.mark.parametrize("camera", [random_case(1)[1], LENSES["panorama"]])
def test_every_tensor_stays_on_the_device(camera):
    gaussians = random_case(1)[0]
    expected = GaussianRasterizer(gaussians)
    with pretend_gpu():
        rasterizer = GaussianRasterizer(gaussians, GPU)
        picture, lifted = rasterizer.render(camera), rasterizer.lift(camera)
        assert {tensor.device for tensor in (*vars(picture).values(), *vars(lifted).values())} == {GPU}
        results = [*arrays(picture), *arrays(lifted)]
    assert all(
        map(np.array_equal, results, [*arrays(expected.render(camera)), *arrays(expected.lift(camera))])
    )
