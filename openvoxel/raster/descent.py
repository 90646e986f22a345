"""Gradient descent on a voxel model, with the optimiser in a kernel."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.raster import jobs
from openvoxel.raster.backend import Shaded
from openvoxel.raster.compiled import CompiledBackend
from openvoxel.voxels.model import VoxelModel

DECAY = 0.99  # of the running mean of the squared gradient, in a step
EPSILON = 1e-15  # clear voxels' gradients are tiny
RESCALE_EVERY = 256  # steps


@dataclass(frozen=True)
class Rates:
    """The learning rates of a model's tensors."""

    density: float
    sh0: float
    shs: float


class Descent:
    """Changes a model's tensors in place, as ``torch.optim.Adam`` does with ``betas=(0, DECAY)``.

    There is no momentum, since the next photo shows other voxels. So only the voxels that a step's rays
    meet are written, and the host waits for nothing. In place of the old squares decaying, new ones count
    ever more.

    Attributes:
        priority: [N] the sum of the steps' :attr:`Gradients.priority`.
    """

    def __init__(self, model: VoxelModel, rates: Rates, launch: jobs.Launch) -> None:
        if not all(tensor.is_contiguous() for tensor in (model.density, model.sh0, model.shs)):
            raise ValueError("the model's densities and harmonics must be contiguous")
        self._model, self._rates, self._launch = model, rates, launch
        self._backend = CompiledBackend(model, launch)
        self._sums, self._centres = self._backend.gradient_sums(), model.centers().float().contiguous()
        self._squares = {
            "density_squares": torch.zeros_like(model.density),
            "color_squares": model.sh0.new_zeros(len(model), 1 + model.shs.shape[1], 3),
        }
        self._steps = 0
        self.priority = model.sh0.new_zeros(len(model))

    def shade(self, camera: Camera, rays: Tensor | None = None) -> Shaded:
        """The forward pass. ``rays`` [H, W, 3] are the camera's ``lens_rays``, if they are at hand."""
        return self._backend.shade(camera, rays)

    def step(self, camera: Camera, shaded: Shaded, upstream: Tensor, rays: Tensor | None = None) -> None:
        """``upstream`` [7, H, W] is the gradient of a loss by ``shaded.planes``."""
        model, unit = self._model, self._backend.add_gradients(camera, shaded, upstream, self._sums, rays)
        decayed = DECAY ** (self._steps % RESCALE_EVERY + 1)
        self._steps += 1
        job = jobs.DescentJob(
            **jobs.addresses(**self._sums, **self._squares, unit=unit, centres=self._centres),
            **jobs.addresses(density=model.density, sh0=model.sh0, shs=model.shs, priority=self.priority),
            **{f"{name}_rate": rate for name, rate in vars(self._rates).items()},
            eye=tuple(camera.position),
            square_gain=(1 - DECAY) / decayed,
            square_scale=decayed / (1 - DECAY**self._steps),
            epsilon=EPSILON,
            sh_stored=model.shs.shape[1],
            sh_degree=model.space.sh_degree,
            voxels=len(model),
            count=len(model) + len(model.density),
        )
        self._launch("descend", job)
        if self._steps % RESCALE_EVERY == 0:
            for squares in self._squares.values():
                squares *= decayed
