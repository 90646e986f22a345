"""The residual U-Net that both published networks are, once their norms are folded into the convolutions."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from openvoxel.semantics.networks.sparse import Grid


@dataclass(frozen=True)
class Layer:
    kernel: Tensor  # [x, y, z, in, out]
    bias: Tensor

    def __call__(self, grid: Grid, features: Tensor) -> Tensor:
        return grid.convolve(features, self.kernel).add_(self.bias)


@dataclass(frozen=True)
class Block:
    first: Layer
    second: Layer
    shortcut: Layer | None

    def __call__(self, grid: Grid, features: Tensor) -> Tensor:
        skipped = self.shortcut(grid, features) if self.shortcut else features
        return self.second(grid, self.first(grid, features).relu_()).add_(skipped).relu_()


@dataclass(frozen=True)
class Level:
    """The way down from one grid to the next, and back."""

    down: Layer
    encoder: list[Block]
    up: Layer
    decoder: list[Block]


@dataclass(frozen=True)
class UNet:
    stem: Layer
    levels: list[Level]  # the finest first
    final: Layer  # 1x1. It is left to the caller, since its output is eight times as wide as its input

    def hidden(self, grid: Grid, features: Tensor) -> Tensor:
        return self._through(0, grid, self.stem(grid, features).relu_())

    def _through(self, depth: int, grid: Grid, skip: Tensor) -> Tensor:
        if depth == len(self.levels):
            return skip
        level = self.levels[depth]
        features = grid.down(skip, level.down.kernel).add_(level.down.bias).relu_()
        for block in level.encoder:
            features = block(grid.coarser, features)
        features = self._through(depth + 1, grid.coarser, features)
        features = torch.cat([grid.up(features, level.up.kernel).add_(level.up.bias).relu_(), skip], dim=1)
        for block in level.decoder:
            features = block(grid, features)
        return features
