"""How far a shaded view is from its photo and from a solid, smooth surface."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from openvoxel.raster.backend import Shaded
from openvoxel.reconstruct.fitting.pictures import Wanted


@dataclass(frozen=True)
class LossOptions:
    depth_tolerance: float = 0.01  # in contracted distance; a larger error pulls less and less
    edge_contrast: float = 0.05  # in colour from 0 to 1, from which the surface may bend
    max_bend: float = 0.2  # as a share of the inverse depth. A sharper bend is the rim of a thing


OPTIONS = LossOptions()


@dataclass(frozen=True)
class Weights:
    """The weights of the losses, each against the mean squared error of the colour."""

    voxel_color: float  # every voxel on a ray should have the pixel's colour, which a mist does not
    distortion: float  # a ray should stop in one place
    measured_depth: float
    guessed_depth: float
    flatness: float  # where the photo shows no edge


def loss(shaded: Shaded, wanted: Wanted, lighting: Tensor, backdrop: Tensor, weights: Weights) -> Tensor:
    """``lighting`` [3, h, w] is the log of this photo's brightness against the others', across the picture.

    ``backdrop`` [3] changes at every step, so only an opaque ray can match an opaque pixel.
    """
    # Split once: the gradient of each slice would be a picture of all the planes.
    color, *sums = shaded.planes.split([3, 1, 1, 1, 1])
    color_squared, distance, opacity, distortion = (plane.squeeze(0) for plane in sums)
    alpha, gain = wanted.alpha, _enlarged(lighting.exp(), *wanted.alpha.shape)
    own = wanted.color - (1 - alpha)
    error = color * gain - own + (alpha - opacity) * backdrop[:, None, None]
    total = (error * error).sum(dim=0) / 3

    plain = (own / gain.detach()) / alpha.clamp(min=0.5)
    spread = color_squared - 2 * (plain * color).sum(dim=0) + opacity * plain.square().sum(dim=0)
    total = total + weights.voxel_color * spread + weights.distortion * distortion

    distance = distance / opacity.clamp(min=0.1)
    trust = alpha * (
        weights.guessed_depth + wanted.measured * (weights.measured_depth - weights.guessed_depth)
    )
    # Logarithmic, so that a wrong guess pulls little.
    total = total + trust * OPTIONS.depth_tolerance * torch.log1p(
        (distance - wanted.distance).abs() / OPTIONS.depth_tolerance
    )
    return (total * (wanted.has_ray & wanted.usable)).mean() + weights.flatness * _bending(distance, wanted)


def _enlarged(grid: Tensor, height: int, width: int) -> Tensor:
    """Bilinear, by products: on a GPU, the gradient of ``interpolate`` is atomic additions to these few."""

    def shares(nodes: int, side: int) -> Tensor:
        places = torch.linspace(0, nodes - 1, side, device=grid.device)
        return (1 - (places[:, None] - torch.arange(nodes, device=grid.device)).abs()).clamp(min=0)

    return shares(grid.shape[1], height) @ grid @ shares(grid.shape[2], width).T


def _bending(distance: Tensor, wanted: Wanted) -> Tensor:
    """The flatness loss: zero on a plane, and the same near and far, so that it pushes no surface away."""
    # Pooled, since the distance moves in steps from one voxel to the next.
    distance, stretch, alpha = functional.avg_pool2d(torch.stack([distance, wanted.stretch, wanted.alpha]), 4)
    color = functional.avg_pool2d(wanted.color, 4)
    # A bend is of three cells, none of which may be hidden.
    hidden = functional.max_pool2d((~wanted.usable)[None].float(), 4)
    alpha = alpha * (1 - functional.max_pool2d(hidden, 3, stride=1, padding=1)[0])
    inverse_depth = stretch * torch.where(
        distance < 1, 1 / distance.clamp(min=0.05), (2 - distance).clamp(min=0.05)
    )
    total = distance.new_zeros(())
    for axis in (-1, -2):
        edges = color.diff(dim=axis).abs().mean(dim=0)
        length = edges.shape[axis] - 1
        plain = torch.exp(
            -(edges.narrow(axis, 0, length) + edges.narrow(axis, 1, length)) / OPTIONS.edge_contrast
        )
        bend = inverse_depth.diff(n=2, dim=axis).abs() / inverse_depth.narrow(axis, 1, length)
        total = total + (plain * alpha.narrow(axis, 1, length) * bend.clamp(max=OPTIONS.max_bend)).mean()
    return total
