"""The hash table in which the lifting kernels add up their sums, for voxels and Gaussians alike."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from openvoxel.raster import jobs

# Leaves room in 63 bits for a voxel that fills the largest image that a Camera allows.
FIXED_POINT_ONE = 2.0**35
LEAST_BOUND = 1e-37  # whose inverse is still a float
LEAST_SLOTS = 1 << 12

Fill = Callable[[jobs.LiftTable], None]
Sums = tuple[Tensor, Tensor, Tensor, Tensor]  # [P] rows of the model, [P] labels, [P] weights, [P, C] sums


def largest_magnitude(values: Tensor) -> Tensor:
    return torch.stack(values.aminmax()).abs().max()


def _slots_for(pairs: int) -> int:
    return max(LEAST_SLOTS, 1 << (2 * pairs).bit_length())


class LiftTable:
    """Starts at a size that suits the picture, and grows until a pass fits, since that must be repeated.

    On a CPU, where clearing and searching slots takes time, it shrinks to about what the last pass needed.
    """

    def __init__(self, rows: int) -> None:
        """``rows`` is the number of voxels or Gaussians."""
        self._rows, self._slots = rows, 0

    def lift(self, fill: Fill, labels: Tensor, values: Tensor) -> Sums:
        """``fill`` runs the kernel. The result is sorted by the model's row, and then by the label."""
        if not self._slots or labels.device.type != "cpu":
            self._slots = max(self._slots, _slots_for(min(labels.numel(), self._rows)))
        parts = [self._lift(fill, labels, part) for part in values.split(jobs.MAX_CHANNELS, dim=2)]
        return *parts[0][:3], torch.cat([part[3] for part in parts], dim=1)

    def _lift(self, fill: Fill, labels: Tensor, values: Tensor) -> Sums:
        labels, values = labels.contiguous(), values.contiguous()
        bound = max(float(largest_magnitude(values)), LEAST_BOUND) if values.numel() else 1.0
        while (table := self._filled(fill, labels, values, bound)) is None:
            self._slots *= 4
        keys, sums = table
        used = keys.nonzero()[:, 0]
        # Which row a key gets depends on the threads' timing; sorting removes the trace of that.
        pairs, order = (keys[used] - 1).sort()
        totals = sums.index_select(0, used[order]).float() / FIXED_POINT_ONE
        least = self._slots // 2 if labels.device.type == "cpu" else self._slots
        self._slots = max(least, _slots_for(len(used)))
        return pairs >> 32, pairs & 0xFFFFFFFF, totals[:, 0], totals[:, 1:] * bound

    def _filled(
        self, fill: Fill, labels: Tensor, values: Tensor, bound: float
    ) -> tuple[Tensor, Tensor] | None:
        slots, channels = self._slots, values.shape[2]
        keys, sums, overflow = (
            torch.zeros(shape, dtype=torch.int64, device=labels.device)
            for shape in ((slots,), (slots, 1 + channels), (1,))
        )
        fill(
            jobs.LiftTable(
                **jobs.addresses(labels=labels, values=values, keys=keys, sums=sums, overflow=overflow),
                slots=slots,
                channels=channels,
                value_scale=1 / bound,
                fixed_point_one=FIXED_POINT_ONE,
            )
        )
        return None if overflow.item() else (keys, sums)
