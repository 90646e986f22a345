"""Posed depth maps and photos to a shell of opaque, coloured voxels."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import as_point
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster.integration import BLOCK
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.changes import ChangedPlaces, reduced
from openvoxel.reconstruct.holes import bridged
from openvoxel.reconstruct.keyframes import NO_SURFACE, Survey, depth_and_colour_keyframes
from openvoxel.reconstruct.masking import black_border, usable_pixels
from openvoxel.reconstruct.tsdf import DistanceField, blocks_near, fused_field, lattice_around
from openvoxel.reconstruct.voxel_limit import coarser, most_voxels
from openvoxel.settings import BuildSettings
from openvoxel.voxels.harmonics import sh0_from_color
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import (
    MAX_LEVEL,
    grid_keys,
    lattice_keys,
    lattice_positions,
    paths_from_cells,
    sorting_order,
)

log = logging.getLogger(__name__)
HARDNESS = 40.0  # the optical depth across one voxel, one voxel behind the surface
KEPT_DEPTH_BYTES = 400_000_000


@dataclass(frozen=True)
class FusionOptions:
    min_pixels: float = 0.5  # of depth across a voxel. Finer voxels form no surface
    # Lattice points in the band of blocks around a surface, for each voxel of the shell.
    points_per_voxel: int = 8
    colour_pixels: float = 2.0  # across a voxel at the usual distance. Finer photos add time and no detail
    hole_views: int = 50  # for each room, that look for holes in the model
    hole_size: int = 320  # pixels along their longer side
    guess_trust: float = 0.01  # the weight of a depth that spans a hole, so that any measurement overrules it


OPTIONS = FusionOptions()


def fuse(
    frames: Sequence[Frame],
    settings: BuildSettings,
    device: torch.device,
    progress: Progress,
    survey: Survey | None = None,
) -> VoxelModel:
    """Fuses depth maps into a signed distance field, and colours the voxels at its surface from the photos.

    Where a thing came or left during the capture, the later frames win.

    Args:
        frames: In the order of time, and at the size at which they are to be read. Any may lack colour or
            depth, but one has depth.
        settings: Say how many frames are used, how large the voxels are and whether holes are filled.
        survey: Of these frames, if it has been made already.

    Returns:
        Opaque voxels of one size, on ``device``. They are grey if no frame has colour.

    Raises:
        CaptureError: If the depth shows no surface, or the voxels asked for are too fine or too many.
    """
    survey = survey or Survey.of(frames, settings.max_views)
    size = settings.voxel_size or survey.pixel * settings.pixels_per_voxel
    if size < OPTIONS.min_pixels * survey.depth_pixel:
        raise CaptureError(
            f"voxels of size {size:g} are finer than the depth, whose pixels are {survey.depth_pixel:.2g} "
            "wide, and would not form a surface.",
            "Raise build.voxel_size or build.pixels_per_voxel.",
        )
    while True:
        fusion = Fusion(frames, survey, lattice_around(survey.middle, size), settings, progress)
        model = fusion.shell(device)
        if model is not None and len(model) <= most_voxels(settings, survey.rooms):
            break
        size = coarser(size, None if model is None else len(model), settings, survey.rooms)
        log.info("Too many voxels; trying a size of %.3g.", size)
    if (count := len({*fusion.with_depth, *fusion.with_colour})) < len(frames):
        progress.note(f"Fused {count} of the {len(frames)} frames; build.max_views says how many.")
    if not fusion.with_colour:
        return model
    totals = fusion.colour_totals(Rasterizer(model))
    return replace(model, sh0=sh0_from_color(mean_colours(model.paths, totals)))


class Fusion:
    """The keyframes of a capture on one lattice: first their :meth:`shell`, then :meth:`colour_totals`."""

    def __init__(
        self,
        frames: Sequence[Frame],
        survey: Survey,
        lattice_from_world: ScaleAndShift,
        settings: BuildSettings,
        progress: Progress,
    ) -> None:
        self.with_depth, self.with_colour = depth_and_colour_keyframes(
            frames, settings.max_views, survey.distance
        )
        self.lattice_from_world = lattice_from_world
        self.usual_depth = survey.distance * lattice_from_world.scale
        self._survey, self._settings, self._progress = survey, settings, progress
        self._depths, fused = _DepthMaps(self.with_depth), {*self.with_depth}
        self._times = dict(zip(frames, accumulate((own in fused for own in frames), initial=0), strict=False))

    def shell(self, device: torch.device) -> VoxelModel | None:
        """Grey voxels. None if there would be far too many; with too many, their holes are left open."""
        log.info("Fusing %d depth maps and %d photos.", len(self.with_depth), len(self.with_colour))
        limit = most_voxels(self._settings, self._survey.rooms)
        field = fused_field(
            self._depths,
            self.lattice_from_world,
            limit * OPTIONS.points_per_voxel // BLOCK**3,
            device,
            self._progress,
            lambda points: self._changes.changed_at(points),
        )
        if field is None:
            return None
        measured = field.shell_keys()
        if self._settings.fill_holes and len(measured) <= limit:
            guesses = [*self._guessed_depth(Rasterizer(self._voxels(field, measured)))]
            field = field.widened(map(blocks_near, guesses))
            for guess in guesses:
                field.integrate(guess, len(self.with_depth), OPTIONS.guess_trust)
            if guesses:
                return self._voxels(field, field.shell_keys(), measured)
        return self._voxels(field, measured)

    def colour_totals(self, rasterizer: Rasterizer) -> Tensor:
        """[N, 4] the weighted sums of the pixels that each voxel is blended into, and of the weights."""
        totals = rasterizer.model.sh0.new_zeros(len(rasterizer.model), 4)
        for whole in self._progress.track("Colouring voxels", self.with_colour):
            camera = whole.camera
            share = OPTIONS.colour_pixels * self.usual_depth / camera.fx
            frame = whole.limited_to(math.ceil(share * max(camera.width, camera.height)))
            photo, on_lattice = frame.photo(), self.lattice_from_world.camera(frame.camera)
            outdated = self._changes.outdated_pixels(on_lattice, self._times[whole])
            labels = torch.from_numpy(usable_pixels(frame) & ~black_border(photo) & ~outdated).int() - 1
            lifted = rasterizer.lift(frame.camera, values=torch.from_numpy(photo) / 255, labels=labels)
            totals.index_add_(0, lifted.voxel, torch.cat([lifted.sums, lifted.weight[:, None]], dim=1))
        return totals

    @cached_property
    def reduced_depths(self) -> list[DepthMap]:
        """Small copies of the maps that :meth:`shell` has read, on the lattice."""
        return [depth.mapped(self.lattice_from_world) for depth in self._depths.reduced]

    @cached_property
    def _changes(self) -> ChangedPlaces:
        changes = ChangedPlaces.among(self.reduced_depths, self.usual_depth)
        log.info("%d points of the surface came or left during the capture.", len(changes.points))
        return changes

    def _guessed_depth(self, rasterizer: Rasterizer) -> Iterator[DepthMap]:
        """Depth maps on the lattice that span the model's holes, for the views that look through any."""
        chosen = evenly_spaced(len(self.with_depth), round(OPTIONS.hole_views * self._survey.rooms))
        for index in self._progress.track("Filling holes", chosen):
            frame = self.with_depth[index].limited_to(OPTIONS.hole_size)
            # A lens shows less than its pinhole does, so the hidden pixels are what is carried over.
            hidden = DepthMap.through_lens(frame.camera, (~usable_pixels(frame)).astype(np.float32))
            camera = hidden.camera
            guess = bridged(rasterizer.trace(camera).depth.cpu().numpy(), hidden.values == 0, camera.fx)
            if guess.any():
                yield DepthMap(camera, guess).mapped(self.lattice_from_world)

    def _voxels(
        self, field: DistanceField, keys: np.ndarray, measured: np.ndarray | None = None
    ) -> VoxelModel:
        """Grey voxels at the cells of these keys, in a frame that is centred on them."""
        if not len(keys):
            raise CaptureError(*NO_SURFACE)
        paths, lowest, level = _in_octree(torch.from_numpy(keys).to(field.device))
        # In path order, voxels that are near in space are near in memory.
        order = sorting_order(paths)
        paths, guessed = paths.index_select(0, order), None
        if measured is not None:
            known = measured[measured.searchsorted(keys).clip(max=len(measured) - 1)] == keys
            guessed = torch.from_numpy(~known).to(field.device).index_select(0, order)
        levels = torch.full_like(paths, level, dtype=torch.int8)
        corners, rows = grid_keys(paths, levels)
        distance = field.at_keys((corners >> MAX_LEVEL - level) + lattice_keys(lowest)).nan_to_num_(-1.0)

        middle = self.lattice_from_world.inverse().points(lowest.cpu().numpy() + 2 ** (level - 1))
        size, world_from_scene = 1 / self.usual_depth, ScaleAndShift(self._survey.distance, as_point(middle))
        space = VoxelSpace(extent=size * 2**level, world_from_scene=world_from_scene, samples=2)
        density = distance.mul_(-HARDNESS / (space.density_scale * size))
        grey, no_harmonics = density.new_zeros(len(paths), 3), density.new_zeros(len(paths), 0, 3)
        return VoxelModel(paths, levels, rows, density, grey, no_harmonics, guessed, space=space)


class _DepthMaps(Sequence[DepthMap]):
    """The frames' depth maps. As many as fit are kept from their first reading until their second."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._frames, self._kept, self._room = frames, dict[int, DepthMap](), KEPT_DEPTH_BYTES
        self.reduced: list[DepthMap] = []  # of those that have been read

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> DepthMap:  # type: ignore[override]
        depth = self._kept.pop(index, None) or self._frames[index].depth()
        if index == len(self.reduced):
            self.reduced.append(reduced(depth))
            self._room -= depth.values.nbytes
            if self._room > 0:
                self._kept[index] = depth
        return depth


def _in_octree(keys: Tensor) -> tuple[Tensor, Tensor, int]:
    """The cells' paths in the least root cube that holds them, its lowest corner, and their level."""
    cells = lattice_positions(keys)
    lowest = torch.stack([own.min() for own in cells.unbind(dim=1)])
    level = max(1, int(cells.sub_(lowest).max()).bit_length())
    return paths_from_cells(cells, keys.new_tensor([level])), lowest, level


def mean_colours(paths: Tensor, totals: Tensor) -> Tensor:
    """[N, 3] for voxels in path order. An unseen one borrows from the smallest cube that a photo shows."""
    nodes, sums = paths.cpu(), totals.cpu()
    filled = sums.clone()
    unseen = cube = (sums[:, 3] < 1e-3).nonzero()[:, 0]
    for _ in range(MAX_LEVEL):
        if not len(unseen):
            break
        coarser_nodes, parents = (nodes >> 3).unique_consecutive(return_inverse=True)
        if len(coarser_nodes) < len(nodes):
            sums = torch.stack([parents.bincount(column) for column in sums.T], dim=1)
        nodes, cube = coarser_nodes, parents[cube]
        filled[unseen] = sums[cube]
        left = sums[cube, 3] < 1e-3
        unseen, cube = unseen[left], cube[left]
    return (filled[:, :3] / filled[:, 3:].clamp(min=1e-3)).to(totals.device)
