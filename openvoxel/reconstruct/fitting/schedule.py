"""How much work a fit gets, and its rounds from coarse to fine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from openvoxel.geometry.camera import Camera
from openvoxel.reconstruct.fitting.losses import Weights
from openvoxel.settings import FitSettings

STEPS_A_VIEW = 20
MANY_THREADS = 8
# More photos are fitted of a long walk, which then gets more voxels too. They and their gradients are all in
# memory at once, so they grow by at most this factor, and to at most this many.
USUAL_VIEWS, MAX_GROWTH, MOST_VOXELS = 300, 4, 8_000_000
# Radians across an ordinary photo. A fisheye or a panorama gets more pixels, up to a factor.
USUAL_FIELD = 1.5
MAX_WIDENING = 2.0


@dataclass(frozen=True)
class Budget:
    """A fit's effort. It follows from the kind of machine and not from a clock, so that a fit repeats."""

    size: int  # the longest side of the photos in the last rounds
    steps: int
    max_voxels: int
    picture_memory: int  # bytes of the device's memory in which photos are kept

    @classmethod
    def choose(cls, settings: FitSettings, cameras: Sequence[Camera], device: torch.device) -> Budget:
        if device.type == "cuda":
            size, effort, max_voxels = 1024, 3.0, MOST_VOXELS
        elif torch.get_num_threads() >= MANY_THREADS:
            size, effort, max_voxels = 768, 1.5, 2_500_000
        else:
            size, effort, max_voxels = 512, 1.0, 1_200_000
        steps = round(effort * max(2000, STEPS_A_VIEW * len(cameras)))
        max_voxels = min(MOST_VOXELS, round(max_voxels * min(MAX_GROWTH, max(1, len(cameras) / USUAL_VIEWS))))
        fields = [max(c.width, c.height) / c.fx if c.lens and c.lens.is_wide else 0 for c in cameras]
        size = round(size * float(np.clip(np.median(fields) / USUAL_FIELD, 1, MAX_WIDENING)))
        memory = 1 << 31 if device.type == "cuda" else 1 << 29
        return cls(settings.size or size, settings.steps or steps, settings.max_voxels or max_voxels, memory)


@dataclass(frozen=True)
class Round:
    """Steps on one set of voxels, which are then pruned and split."""

    steps: float  # as a share of all
    zoom: float  # the photos' size as a share of the working size
    rate: float  # a factor on the learning rates
    weights: Weights
    min_weight: float  # a voxel goes unless some ray gives it this much
    widest: float  # a voxel splits if it is ever seen wider than this, in pixels of the working size
    narrowest: float  # where detail is missing, it splits if wider than this
    drops_floaters: bool = False


_EARLY = Weights(voxel_color=0.02, distortion=0.02, measured_depth=0.5, guessed_depth=0.1, flatness=0.05)
_MIDDLE = Weights(voxel_color=0.05, distortion=0.1, measured_depth=0.1, guessed_depth=0.05, flatness=0.05)
_LATE = Weights(voxel_color=0.05, distortion=0.2, measured_depth=0.03, guessed_depth=0.02, flatness=0.05)
NEVER = float("inf")

ROUNDS = (
    Round(0.20, 0.25, 1.0, _EARLY, 0.01, 16, 8),
    Round(0.20, 0.375, 1.0, _EARLY, 0.02, 10, 4),
    Round(0.20, 0.5, 1.0, _MIDDLE, 0.03, 8, 3),
    Round(0.20, 0.75, 0.7, _LATE, 0.05, 8, 2, drops_floaters=True),
    Round(0.12, 1.0, 0.5, _LATE, 0.05, NEVER, NEVER, drops_floaters=True),
    Round(0.08, 1.0, 0.15, _LATE, 0.05, NEVER, NEVER),
)
