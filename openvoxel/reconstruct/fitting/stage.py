"""Posed photos to voxels, by gradient descent through the rasterizer."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from openvoxel.capture.frames import Frame, evenly_spaced, photo_place
from openvoxel.capture.overlap import overlapping_frames
from openvoxel.checkpoints import Checkpoints
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.progress import Progress
from openvoxel.raster.backend import Shaded
from openvoxel.raster.descent import Descent, Rates
from openvoxel.raster.rasterizer import launch_for
from openvoxel.reconstruct.fitting.densification import densify
from openvoxel.reconstruct.fitting.losses import loss
from openvoxel.reconstruct.fitting.pictures import TargetPictures
from openvoxel.reconstruct.fitting.schedule import ROUNDS, USUAL_VIEWS, Budget, Round
from openvoxel.reconstruct.fitting.seeding import seed, space_for
from openvoxel.reconstruct.fitting.targets import Targets
from openvoxel.settings import FitSettings
from openvoxel.voxels.model import VoxelModel, VoxelSpace

log = logging.getLogger(__name__)
RATES = Rates(density=0.15, sh0=0.04, shs=0.004)
TASK = "Fitting voxels"


@dataclass(frozen=True)
class FitOptions:
    min_views: int = 3
    # Exposure, vignetting and the photographer's shadow differ between photos. A gain for each, on a grid of
    # these rows and columns, takes that up, where the voxels would explain it with floaters.
    lighting_grid: tuple[int, int] = (4, 5)
    lighting_rate: float = 0.01
    lighting_pull: float = 0.02  # towards a gain of 1, against the colour's squared error
    # The pictures' size varies by this share, so that rays do not always cross a voxel in the same places.
    size_jitter: float = 0.1
    min_side: int = 16  # pixels


OPTIONS = FitOptions()


@dataclass(frozen=True)
class _State:
    model: VoxelModel
    lighting: Tensor  # [V, 3, h, w]
    rounds_done: int = 0

    def arrays(self) -> dict[str, np.ndarray]:
        tensors = self.model.tensors() | {
            "lighting": self.lighting,
            "rounds_done": torch.tensor([self.rounds_done]),
        }
        return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], space: VoxelSpace, device: torch.device) -> _State:
        tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        lighting, rounds_done = tensors.pop("lighting"), int(tensors.pop("rounds_done"))
        return cls(VoxelModel(**tensors, space=space), lighting, rounds_done)


def fit(
    frames: Sequence[Frame],
    settings: FitSettings,
    device: torch.device,
    progress: Progress,
    checkpoints: Checkpoints,
) -> VoxelModel:
    """Fits voxels to photos from coarse to fine, as SVRaster does (https://arxiv.org/abs/2412.04459).

    A guess at each view's depth comes first, which lets a tenth of SVRaster's 20,000 steps do. Its SSIM term
    is left out, and a flatness loss takes the place of its total variation and normal losses.

    Args:
        frames: All have colour. A frame's depth or landmarks, where it has any, give its guess.
        checkpoints: Holds the targets, and the state after each round, from which a fit goes on.

    Returns:
        Voxels of several sizes, on ``device``.

    Raises:
        CaptureError: If the photos are too few, contradict their poses, or form no surface.
    """
    folder = photo_place(frames)
    if len(frames) < OPTIONS.min_views:
        raise CaptureError(
            f"{folder} has {len(frames)} photos to build from.",
            f"Take {OPTIONS.min_views} or more, or add depth.",
        )
    frames = _fitted_frames(frames, settings.max_views, progress)
    budget = Budget.choose(settings, [frame.camera for frame in frames], device)
    log.info("Fitting at %d pixels for %d steps.", budget.size, budget.steps)
    targets = Targets(frames, budget.size, progress, checkpoints)
    space = space_for(targets, settings.sh_degree)
    if saved := checkpoints.load("fit"):
        state = _State.of(saved, space, device)
    else:
        state = _State(
            seed(targets, space).to(device),
            torch.zeros(len(frames), 3, *OPTIONS.lighting_grid, device=device),
        )

    steps = [max(1, round(plan.steps * budget.steps)) for plan in ROUNDS]
    total, done = sum(steps[state.rounds_done :]), itertools.count()
    pictures = TargetPictures(targets, device, budget.picture_memory)

    def report() -> None:
        progress.update(TASK, next(done), total)

    for plan, count in list(zip(ROUNDS, steps, strict=True))[state.rounds_done :]:
        priority = _descend(state, targets.cameras, pictures, plan, count, report)
        model = densify(state.model, priority, targets.cameras, plan, budget.max_voxels, targets.usable)
        if not len(model):
            raise CaptureError(
                f"no surface formed from the photos in {folder}.", "Check their poses, or raise fit.steps."
            )
        state = replace(state, model=model, rounds_done=state.rounds_done + 1)
        log.info("Round %d leaves %d voxels.", state.rounds_done, len(model))
        checkpoints.save("fit", state.arrays())
    progress.update(TASK, total, total)
    return state.model


def _fitted_frames(frames: Sequence[Frame], limit: int | None, progress: Progress) -> list[Frame]:
    if limit:
        kept = [frames[row] for row in evenly_spaced(len(frames), limit)]
    else:
        kept = overlapping_frames(frames, USUAL_VIEWS, progress)
    if len(kept) < len(frames):
        progress.note(f"Fitting {len(kept)} well spread photos of {len(frames)}; see fit.max_views.")
    return kept


def _descend(
    state: _State,
    cameras: Sequence[Camera],
    pictures: TargetPictures,
    plan: Round,
    steps: int,
    report: Callable[[], None],
) -> Tensor:
    """Changes the state's tensors in place, one photo a step. Returns the voxels' priorities."""
    rates, device = Rates(*(rate * plan.rate for rate in astuple(RATES))), state.lighting.device
    descent = Descent(state.model, rates, launch_for(device))
    lights = [light.detach().requires_grad_() for light in state.lighting]
    light_optimiser = torch.optim.Adam(lights, OPTIONS.lighting_rate * plan.rate, betas=(0.5, 0.9), eps=1e-15)
    random = np.random.default_rng(state.rounds_done)
    order = np.concatenate([random.permutation(len(cameras)) for _ in range(steps // len(cameras) + 1)])
    backdrops = torch.from_numpy(random.random((steps, 3), np.float32)).to(device)
    for index, backdrop in zip(order[:steps].tolist(), backdrops, strict=True):
        report()
        zoom, camera = plan.zoom * random.uniform(1 - OPTIONS.size_jitter, 1), cameras[index]
        camera = camera.resized(
            *(max(OPTIONS.min_side, round(zoom * side)) for side in (camera.width, camera.height))
        )
        wanted = pictures.wanted(index, camera)
        shaded = descent.shade(camera, wanted.rays)
        with torch.enable_grad():
            planes = shaded.planes.detach().requires_grad_()
            error = loss(Shaded(planes), wanted, lights[index], backdrop, plan.weights)
            error = error + OPTIONS.lighting_pull * lights[index].square().mean()
        light_optimiser.zero_grad()
        upstream, lights[index].grad = torch.autograd.grad(error, [planes, lights[index]])
        descent.step(camera, shaded, upstream, wanted.rays)
        light_optimiser.step()
    return descent.priority
