"""Posed depth maps and photos to a shell of opaque, coloured voxels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import as_point
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.holes import bridged
from openvoxel.reconstruct.keyframes import NO_SURFACE, Survey, depth_and_colour_keyframes
from openvoxel.reconstruct.masking import usable_pixels
from openvoxel.reconstruct.tsdf import BLOCK, DistanceField, blocks_near, fused_field, lattice_around
from openvoxel.reconstruct.voxel_limit import coarser
from openvoxel.settings import BuildSettings
from openvoxel.voxels.harmonics import sh0_from_color
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import (
    CORNER_OFFSETS,
    MAX_LEVEL,
    grid_points,
    lattice_keys,
    lattice_positions,
    paths_from_cells,
)

log = logging.getLogger(__name__)
HARDNESS = 40.0  # the optical depth across one voxel, one voxel behind the surface


@dataclass(frozen=True)
class FusionOptions:
    min_pixels: float = 0.5  # of depth across a voxel. Finer voxels form no surface
    # Lattice points in the band of blocks around a surface, for each voxel of the shell.
    points_per_voxel: int = 8
    hole_views: int = 50  # that look for holes in the model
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

    Args:
        frames: At the size at which they are to be read. Any may lack colour or depth, but one has depth.
        settings: Say how many frames are used, how large the voxels are and whether holes are filled.
        survey: Of these frames, if it has been made already.

    Returns:
        Opaque voxels of one size, on ``device``. They are grey if no frame has colour.

    Raises:
        CaptureError: If the depth shows no surface, or the voxels asked for are too fine or too many.
    """
    survey = survey or Survey.of(frames, settings.max_views)
    with_depth, with_colour = depth_and_colour_keyframes(frames, settings.max_views, survey.distance)
    if (count := len({*with_depth, *with_colour})) < len(frames):
        progress.note(f"Fusing {count} of the {len(frames)} frames; build.max_views says how many.")
    log.info("Fusing %d depth maps and %d photos.", len(with_depth), len(with_colour))
    size = settings.voxel_size or survey.pixel * settings.pixels_per_voxel
    if size < OPTIONS.min_pixels * survey.depth_pixel:
        raise CaptureError(
            f"voxels of size {size:g} are finer than the depth, whose pixels are {survey.depth_pixel:.2g} "
            "wide, and would not form a surface.",
            "Raise build.voxel_size or build.pixels_per_voxel.",
        )
    while True:
        lattice_from_world = lattice_around(survey.middle, size)
        model = fused_shell(with_depth, lattice_from_world, survey.distance, settings, device, progress)
        if model is not None and len(model) <= settings.max_voxels:
            break
        size = coarser(size, None if model is None else len(model), settings)
        log.info("Too many voxels; trying a size of %.3g.", size)
    if not with_colour:
        return model
    totals = colour_totals(Rasterizer(model), with_colour, progress)
    return replace(model, sh0=sh0_from_color(mean_colours(model.paths, totals)))


def fused_shell(
    frames: Sequence[Frame],
    lattice_from_world: ScaleAndShift,
    scene_unit: float,
    settings: BuildSettings,
    device: torch.device,
    progress: Progress,
) -> VoxelModel | None:
    """Grey voxels. None if there would be far too many; with too many, their holes are left open."""
    max_blocks = settings.max_voxels * OPTIONS.points_per_voxel // BLOCK**3
    field = fused_field(frames, lattice_from_world, max_blocks, device, progress)
    if field is None:
        return None
    model = _shell(field, measured := _backed(field), lattice_from_world.inverse(), scene_unit)
    fills = settings.fill_holes and len(model) <= settings.max_voxels
    if fills and (guesses := _guessed_depth(model, frames, lattice_from_world, progress)):
        field = field.widened(torch.cat([blocks_near(guess) for guess in guesses]))
        for guess in guesses:
            field.integrate(guess, trust=OPTIONS.guess_trust)
        model = _shell(field, _backed(field), lattice_from_world.inverse(), scene_unit, measured)
    return model


def _guessed_depth(
    model: VoxelModel, frames: Sequence[Frame], lattice_from_world: ScaleAndShift, progress: Progress
) -> list[DepthMap]:
    """Depth maps on the lattice that span the model's holes, for the views that look through any."""
    rasterizer, guesses = Rasterizer(model), []
    for index in progress.track("Filling holes", evenly_spaced(len(frames), OPTIONS.hole_views)):
        frame = frames[index].limited_to(OPTIONS.hole_size)
        # A lens shows less than its pinhole does, so the hidden pixels are what is carried over.
        hidden = DepthMap.through_lens(frame.camera, (~usable_pixels(frame)).astype(np.float32))
        camera = hidden.camera
        guess = bridged(rasterizer.trace(camera).depth.cpu().numpy(), hidden.values == 0, camera.fx)
        if guess.any():
            guesses.append(DepthMap(camera, guess).mapped(lattice_from_world))
    return guesses


def _backed(field: DistanceField) -> Tensor:
    """The surface cells and those just behind them, which stop the rays that slip between samples."""
    surface = field.surface_cells()
    if not len(surface):
        raise CaptureError(*NO_SURFACE)
    offsets = CORNER_OFFSETS.to(surface.device)
    behind = torch.stack([field.at(surface + offset) < 0 for offset in offsets], dim=1)  # [N, 8]
    keys = [lattice_keys(surface)]
    for axis, step in enumerate(lattice_keys(torch.eye(3, device=surface.device))):
        for side in (0, 1):
            buried_face = behind[:, offsets[:, axis] == side].all(dim=1)
            keys.append(keys[0][buried_face] + (2 * side - 1) * step)
    return lattice_positions(torch.cat(keys).unique())


def _shell(
    field: DistanceField,
    cells: Tensor,
    world_from_lattice: ScaleAndShift,
    scene_unit: float,
    measured: Tensor | None = None,
) -> VoxelModel:
    """Grey voxels, in a frame centred on them whose unit is ``scene_unit`` of the world."""
    lowest = cells.amin(dim=0)
    level = max(1, int((cells - lowest).max()).bit_length())
    levels = torch.full((len(cells),), level, dtype=torch.int8, device=cells.device)
    # In path order, voxels that are near in space are near in memory.
    paths, order = paths_from_cells(cells - lowest, levels).sort()
    guessed = None if measured is None else ~torch.isin(lattice_keys(cells[order]), lattice_keys(measured))
    points, rows = grid_points(paths, levels)
    distance = field.at((points >> MAX_LEVEL - level) + lowest).nan_to_num(-1.0)

    size = world_from_lattice.scale / scene_unit
    middle = world_from_lattice.points(lowest.cpu().numpy() + 2 ** (level - 1))
    space = VoxelSpace(
        extent=size * 2**level, world_from_scene=ScaleAndShift(scene_unit, as_point(middle)), samples=2
    )
    density = -distance * HARDNESS / (space.density_scale * size)
    grey, no_harmonics = density.new_zeros(len(paths), 3), density.new_zeros(len(paths), 0, 3)
    return VoxelModel(paths, levels, rows, density, grey, no_harmonics, guessed, space=space)


def colour_totals(rasterizer: Rasterizer, frames: Sequence[Frame], progress: Progress) -> Tensor:
    """[N, 4] the weighted sums of the pixels that each voxel would be blended into, and of the weights."""
    totals = rasterizer.model.sh0.new_zeros(len(rasterizer.model), 4)
    for frame in progress.track("Colouring voxels", frames):
        labels = torch.from_numpy(usable_pixels(frame)).int() - 1
        lifted = rasterizer.lift(frame.camera, values=torch.from_numpy(frame.photo()) / 255, labels=labels)
        totals[lifted.voxel] += torch.cat([lifted.sums, lifted.weight[:, None]], dim=1)
    return totals


def mean_colours(paths: Tensor, totals: Tensor) -> Tensor:
    """[N, 3] for voxels in path order. An unseen one borrows from the smallest cube that a photo shows."""
    seen = totals.cpu()
    filled = seen.clone()
    for step in range(1, MAX_LEVEL + 1):
        cube = (paths.cpu() >> 3 * step).unique_consecutive(return_inverse=True)[1]
        unseen = filled[:, 3] < 1e-3
        if not unseen.any():
            break
        filled[unseen] = torch.zeros_like(seen).index_add_(0, cube, seen)[cube[unseen]]
    return (filled[:, :3] / filled[:, 3:].clamp(min=1e-3)).to(totals.device)
