"""Work on a GPU does not wait for the host more than it must. The CPU stands in, under a GPU's rules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pretend_gpu import GPU, pretend_gpu
from textured import around, write_transforms

from openvoxel.capture.reader import read_capture
from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.geometry.lens import Lens
from openvoxel.progress import Progress
from openvoxel.raster.compiled import CompiledBackend
from openvoxel.raster.cpu import CpuLaunch
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fitting import stage
from openvoxel.reconstruct.fitting.pictures import TargetPictures
from openvoxel.reconstruct.fitting.schedule import ROUNDS
from openvoxel.reconstruct.fitting.seeding import seed, space_for
from openvoxel.reconstruct.fitting.targets import Targets
from openvoxel.settings import Settings


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    cameras = around(3, 64, turns=0.1, lens=Lens("SIMPLE_RADIAL", (-0.2,)))
    folder = write_transforms(tmp_path_factory.mktemp("lens"), cameras, with_depth=range(3))
    return Targets(read_capture(folder, Settings(), Progress()), 64, Progress(), MemoryCheckpoints())


def test_a_fitting_step_reads_no_file_inverts_no_lens_and_copies_nothing_back(targets, monkeypatch):
    model = seed(targets, space_for(targets, 1))
    with pretend_gpu() as gpu:
        state = stage._State(model.to(GPU), torch.zeros(3, 3, 4, 5, device=GPU))
        pictures, copies = TargetPictures(targets, GPU, 1 << 20), []
        for index, camera in enumerate(targets.cameras):
            pictures.wanted(index, camera)
        monkeypatch.delattr(MemoryCheckpoints, "load")
        monkeypatch.delattr(Lens, "rays")
        stage._descend(state, targets.cameras, pictures, ROUNDS[3], 6, lambda: copies.append(len(gpu.copies)))
        assert len(copies) == 6 and len(set(copies)) == 1 and state.model.sh0.any()


@pytest.mark.parametrize("memory", [0, 1 << 20])
def test_a_resized_target_has_the_rays_of_its_camera_kept_or_not(targets, memory):
    pictures, camera = (
        TargetPictures(targets, torch.device("cpu"), memory),
        targets.cameras[1].resized(45, 31),
    )
    for _ in range(2):
        wanted = pictures.wanted(1, camera)
        np.testing.assert_allclose(wanted.rays, camera.lens_rays(), atol=1e-4)
        np.testing.assert_allclose(wanted.stretch, camera.ray_lengths(), atol=1e-4)
    assert len(pictures._kept) == bool(memory)
    assert float(wanted.color.mean()) == pytest.approx(targets[1].photo[..., :3].mean() / 255, abs=0.005)


def test_lifting_takes_one_pass_from_the_first_view_on(fused, views):
    passes, camera = [], views[0].camera
    with pretend_gpu():
        model = fused.model.to(GPU)
        backend = CompiledBackend(model, lambda *job: passes.append(CpuLaunch()(*job)), finished=True)
        away = replace(camera, cx=1e5)
        pairs = [len(Rasterizer(model, backend).lift(own).voxel) for own in (camera, *[away] * 6, camera)]
    assert len(passes) == 8 and pairs[0] > 20_000 and pairs[1] < 100


@pytest.mark.parametrize("width", [16, 21])
def test_masks_come_back_as_bits(width):
    from openvoxel.models.sam import on_host

    masks = torch.rand(2, 3, 5, width, generator=torch.Generator().manual_seed(0)) > 0.5
    with pretend_gpu() as gpu:
        got = on_host(masks.to(GPU))
    assert got.dtype == bool and np.array_equal(got, masks) and gpu.copies == [30 * -(-width // 8)]
