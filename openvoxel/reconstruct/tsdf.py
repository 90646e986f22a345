"""A truncated signed distance field on a sparse lattice, fused from depth maps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from openvoxel.geometry.box import as_point
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster.integration import BLOCK, BLOCK_POINTS, Blocks, Weighting, integrate
from openvoxel.raster.rasterizer import launch_for
from openvoxel.reconstruct.cubes import FrustumIndex
from openvoxel.voxels.octree import MAX_LEVEL, lattice_keys, lattice_positions

LATTICE_SIDE = 1 << MAX_LEVEL
POINTS_AT_ONCE = 1 << 18
AXIS_KEYS = lattice_keys(torch.eye(3)).tolist()  # what a step along each axis adds to a key
POINT_KEYS = lattice_keys(BLOCK_POINTS).numpy()


@dataclass(frozen=True)
class TsdfOptions:
    # The band around a surface, as a share of the depth: noise and pose errors both grow with distance.
    truncation: float = 0.02
    min_truncation: float = 3.0  # lattice steps
    # A ray that passes a point by says less than one that ends there: with slightly wrong poses, rays
    # that just miss a small thing would carve it away.
    free_space_weight: float = 0.2
    # What was measured before a place changed counts only where no later view says anything.
    outdated_weight: float = 1e-4
    coarse_pixel: float = 0.75  # lattice steps across a pixel of depth, from which none is skipped


OPTIONS = TsdfOptions()


def lattice_around(middle: np.ndarray, step: float) -> ScaleAndShift:
    """``lattice_from_world`` for a lattice of this ``step`` whose centre is the world point ``middle``."""
    return ScaleAndShift(1 / step, as_point(LATTICE_SIDE / 2 - middle / step))


def fused_field(
    depths: Sequence[DepthMap],
    lattice_from_world: ScaleAndShift,
    max_blocks: int,
    device: torch.device,
    progress: Progress,
    changed_at: Callable[[np.ndarray], np.ndarray] | None = None,
) -> DistanceField | None:
    """Fuses depth maps by the running mean of Curless and Levoy (1996), only in blocks near a surface.

    Args:
        depths: In the world, and in the order of time. Each is asked for twice.
        lattice_from_world: Where the lattice lies, as from :func:`lattice_around`.
        max_blocks: The most blocks that the field may have.
        changed_at: For [P, 3] points on the lattice, the first of the maps that shows each as it is now.
            It is called once the maps have all been asked for.

    Returns:
        The field, or None as soon as it would need more blocks.
    """
    found = [np.zeros(0, np.int64)]
    for time, depth in enumerate(progress.track("Finding surfaces", depths)):
        found.append(blocks_near(depth.mapped(lattice_from_world)))
        if sum(map(len, found)) > 2 * len(found[0]) or time == len(depths) - 1:
            found = [_union(found)]
            if len(found[0]) > max_blocks:
                return None
    field = DistanceField(found[0], device, changed_at)
    for time, depth in enumerate(progress.track("Fusing depth", depths)):
        field.integrate(depth.mapped(lattice_from_world), time)
    return field


def blocks_near(depth_map: DepthMap) -> np.ndarray:
    """Keys of the blocks around a depth map's surfaces. Lengths, here and below, are in lattice steps."""
    camera, depth = depth_map.camera, depth_map.values
    if not depth.any():
        return np.zeros(0, np.int64)
    # Pixels are skipped only where that cannot skip a block.
    step = 2 if np.median(depth[depth > 0][::16]) < OPTIONS.coarse_pixel * camera.fx else 1
    depth = depth[::step, ::step]
    x = (np.arange(0.5, camera.width, step, dtype=np.float32) - np.float32(camera.cx)) / np.float32(camera.fx)
    y = ((np.arange(0.5, camera.height, step)[:, None] - camera.cy) / camera.fy).astype(np.float32)
    known = depth > 0
    reach = np.maximum(OPTIONS.truncation * depth[known], OPTIONS.min_truncation) / 2
    along = (depth[known] + reach * np.array([[-1], [0], [1]], np.float32)) / BLOCK
    keys, inside = np.zeros(along.shape, np.int64), np.ones(along.shape, bool)
    for row, axis_key in zip(camera.world_from_cam.astype(np.float32), AXIS_KEYS, strict=False):
        blocks = (x * row[0] + (y * row[1] + row[2]))[known] * along + row[3] / BLOCK
        # Leaves a rim of one block, so that a neighbour of any cell is still on the lattice.
        inside &= (blocks >= 1) & (blocks < LATTICE_SIDE // BLOCK - 2)
        keys += blocks.clip(0, LATTICE_SIDE, out=blocks).astype(np.int64) * (BLOCK * axis_key)
    return _union([_without_repeats(keys[inside])])


class DistanceField:
    """Positive in front of a surface and negative behind it. Blocks go by their lowest points' keys."""

    def __init__(
        self,
        block_keys: np.ndarray,
        device: torch.device,
        changed_at: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """``block_keys`` are distinct and in order."""
        self.device, self._keys, self._launch = device, block_keys, launch_for(device)
        since = changed_at(self._centers()) if changed_at else np.zeros(len(block_keys))
        self._blocks = Blocks(
            torch.from_numpy(block_keys).to(device),
            torch.from_numpy(since.astype(np.int32)).to(device),
            *(torch.zeros(len(block_keys), BLOCK**3, device=device) for _ in range(2)),
        )

    def widened(self, block_keys: Iterable[np.ndarray]) -> DistanceField:
        """The same field, with room in these blocks too."""
        wider = DistanceField(_union([self._keys, *block_keys]), self.device)
        rows = torch.from_numpy(wider._keys.searchsorted(self._keys)).to(self.device)
        for name in ("since", "sums", "weights"):
            getattr(wider._blocks, name).index_copy_(0, rows, getattr(self._blocks, name))
        return wider

    def integrate(self, depth_map: DepthMap, time: int, trust: float = 1.0) -> None:
        """Adds a depth map on the lattice to the means, with ``trust`` times the usual weight."""
        own = OPTIONS
        far = float(depth_map.values.max()) * (1 + own.truncation) + own.min_truncation
        rows = torch.from_numpy(self._index.rows(depth_map.camera, far))
        weighting = Weighting(
            own.truncation, own.min_truncation, trust, own.free_space_weight, own.outdated_weight, time
        )
        integrate(self._blocks, rows, depth_map, weighting, self._launch)

    def at(self, positions: Tensor) -> Tensor:
        """Distances at [N, 3] lattice points, NaN where no view says."""
        return self.at_keys(lattice_keys(positions))

    def at_keys(self, keys: Tensor) -> Tensor:
        """The same for the points' [N] keys. It is fastest if they are in order."""
        blocks, distances = self._blocks, []
        for part in keys.split(POINTS_AT_ONCE):
            within = part & (BLOCK - 1) * sum(AXIS_KEYS)
            origins, runs = (part - within).unique_consecutive(return_inverse=True)
            rows = torch.searchsorted(blocks.keys, origins).clamp_(max=len(blocks.keys) - 1)
            x, y, z = lattice_positions(within).unbind(dim=1)
            places = ((rows.index_select(0, runs) * BLOCK + x) * BLOCK + y) * BLOCK + z
            sums, weights = (own.view(-1).index_select(0, places) for own in (blocks.sums, blocks.weights))
            present = (blocks.keys[rows] == origins).index_select(0, runs)
            distances.append((sums / weights).where(present, torch.nan))
        return torch.cat(distances)

    def surface_cells(self) -> Tensor:
        """[N, 3] cells whose corners are all known and lie on both sides of a surface."""
        return lattice_positions(torch.from_numpy(self._keys_of(self._surface(*self._signs()))))

    def shell_keys(self) -> np.ndarray:
        """Keys of the surface cells and of those just behind, which stop rays that slip between samples."""
        known, negative = self._signs()
        surface = self._surface(known, negative)
        keys = [self._keys_of(surface)]
        for axis, step in enumerate(AXIS_KEYS):
            buried = self._all_of(negative, [other for other in range(3) if other != axis])
            keys.append(self._keys_of(surface & buried) - step)
            keys.append(self._keys_of(surface & self._next(buried, axis)) + step)
        return _union(keys)

    # A block has 64 points, so a truth for each is one integer, and the methods below work on these [B] bits.

    def _signs(self) -> tuple[np.ndarray, np.ndarray]:
        """The points that are known, and those that lie behind a surface."""
        known, negative = (
            np.packbits(own.cpu().numpy().ravel(), bitorder="little").view("<u8")
            for own in (self._blocks.weights > 0, self._blocks.sums < 0)
        )
        return known, negative

    def _surface(self, known: np.ndarray, negative: np.ndarray) -> np.ndarray:
        all_known, all_behind, all_ahead = (
            self._all_of(own, range(3)) for own in (known, negative, ~negative)
        )
        return all_known & ~all_behind & ~all_ahead

    def _all_of(self, bits: np.ndarray, axes: Iterable[int]) -> np.ndarray:
        """True at the lowest corner of each face or cell along these axes whose corners are all true."""
        for axis in axes:
            bits = bits & self._next(bits, axis)
        return bits

    def _next(self, bits: np.ndarray, axis: int) -> np.ndarray:
        """The truth one step further along an axis. It is false outside the blocks."""
        stride = BLOCK ** (2 - axis)
        last = np.uint64(sum(1 << point for point in range(BLOCK**3) if point // stride % BLOCK == BLOCK - 1))
        beyond = np.append(bits, np.uint64(0))[self._neighbours[axis]]
        return bits >> stride & ~last | beyond << (BLOCK - 1) * stride & last

    def _keys_of(self, bits: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(bits)
        points = np.flatnonzero(np.unpackbits(bits[rows].view(np.uint8), bitorder="little").view(bool))
        return self._keys[rows][points // BLOCK**3] + POINT_KEYS[points & BLOCK**3 - 1]

    @cached_property
    def _neighbours(self) -> np.ndarray:
        """[3, B] the row of the next block along each axis, or -1."""
        wanted = self._keys + BLOCK * np.array(AXIS_KEYS)[:, None]
        rows = self._keys.searchsorted(wanted)
        return np.where(np.append(self._keys, -1)[rows] == wanted, rows, -1)

    @cached_property
    def _index(self) -> FrustumIndex:
        return FrustumIndex(self._centers(), margin=BLOCK)

    def _centers(self) -> np.ndarray:
        return lattice_positions(torch.from_numpy(self._keys)).float().numpy() + (BLOCK - 1) / 2


def _union(keys: Sequence[np.ndarray]) -> np.ndarray:
    return _without_repeats(np.sort(np.concatenate(keys)))


def _without_repeats(keys: np.ndarray) -> np.ndarray:
    """Drops each key that equals the one before."""
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
