"""Adds later RGB-D frames to a finished model: new surfaces come, and what they see through goes."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from openvoxel.capture.frames import Frame
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import as_point
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import SOLID_OPACITY, Rasterizer
from openvoxel.reconstruct import changes, fusion
from openvoxel.reconstruct.changes import History, large_clusters, vanished, verdicts, within
from openvoxel.reconstruct.depth_source import with_usable_depth
from openvoxel.reconstruct.keyframes import Survey, depth_and_colour_keyframes
from openvoxel.reconstruct.pose_refinement import PoseRefiner
from openvoxel.reconstruct.tsdf import LATTICE_SIDE
from openvoxel.settings import BuildSettings, Settings
from openvoxel.voxels.harmonics import SH_CONSTANT, sh0_from_color
from openvoxel.voxels.merging import merged
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import MAX_LEVEL, lattice_keys

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExtensionOptions:
    view_size: int = 320  # pixels along the longer side of the depth maps that are compared with the model
    seam_voxels: float = 3.0  # how far a new surface runs on into an earlier one, so that no crack is left
    colour_cube: int = 3  # voxels along the side of a cube whose mean colour is compared
    colour_change: float = 0.3  # the distance in RGB, each in 0..1, from which a cube's look has changed
    min_cubes: int = 6  # of a connected change of colour


OPTIONS = ExtensionOptions()


@dataclass(frozen=True, eq=False)
class Extension:
    model: VoxelModel
    earlier_rows: np.ndarray  # [N] int64: each voxel's row in the earlier model, -1 for a new one
    emptied: np.ndarray  # [N_earlier] bool: later depth saw through it, so it is gone
    confirmed: np.ndarray  # [N_earlier] bool: later depth saw it again
    cameras: dict[str, Camera]  # by frame name, the colour cameras as refined, in the model's world


def extend(
    model: VoxelModel, frames: Sequence[Frame], settings: Settings, device: torch.device, progress: Progress
) -> Extension:
    """Brings a model up to date with later frames. The frames that it was built from are not needed.

    Voxels that are seen again stay as they are, unless their colour has plainly changed. A few others are
    neither in the result nor ``emptied``: guessed or faint ones, which gave way to a measured surface.

    Args:
        model: Fused, fitted or imported.
        frames: In the order of time, and in the model's world up to drift. They need not overlap the model.
            Those that are held out change no voxel.
        settings: The section ``build`` is read.

    Returns:
        The new model on ``device``, how its voxels relate to the earlier ones, and every frame's camera.

    Raises:
        CaptureError: If no frame has depth, the depth contradicts itself, or the frames lie too far away.
    """
    own, given = settings.build, [frame for frame in frames if not frame.held_out]
    training = with_usable_depth(given, own, progress)
    if not any(frame.has_depth for frame in training):
        raise CaptureError(
            "the frames to add have no dense depth, which alone shows what is new and what is gone.",
            "Record them with a depth sensor, or make a new scene from all photos together.",
        )
    model = model.to(device)
    survey = Survey.of([frame.limited_to(own.working_size) for frame in training], own.max_views)
    lattice_from_world = _lattice_of(model, survey, own)
    keyframes = depth_and_colour_keyframes(training, own.max_views, survey.distance)[0]
    # From here on, lengths are in voxels from the middle of the new frames, which float32 can hold.
    local_from_world = ScaleAndShift(
        lattice_from_world.scale, as_point(np.subtract(lattice_from_world.shift, LATTICE_SIDE / 2))
    )
    in_reach = _in_reach(model, keyframes, survey)
    nearby = model.select(in_reach)

    refiner = PoseRefiner(survey, own, progress) if own.refine_poses and training == given else None
    refined = refiner.refine(frames, Rasterizer(nearby)) if refiner else training
    training = [frame.limited_to(own.working_size) for frame in refined if not frame.held_out]
    with_depth, with_colour = depth_and_colour_keyframes(training, own.max_views, survey.distance)
    depths = [frame.limited_to(OPTIONS.view_size).depth() for frame in with_depth]

    emptied, confirmed, refuted = _revisited(nearby, depths, local_from_world, progress)
    addition = fusion.fused_shell(with_depth, lattice_from_world, survey.distance, own, device, progress)
    if addition is None:
        raise CaptureError("the frames to add would make too many voxels.", "Raise build.max_voxels.")
    remainder = nearby.select(~(emptied | refuted))
    addition = addition.select(_unexplained(addition, remainder, depths, local_from_world, progress))

    def of_all(chosen: Tensor) -> Tensor:
        return torch.zeros_like(in_reach).masked_scatter_(in_reach, chosen)

    confirmed, emptied = of_all(confirmed), of_all(emptied)
    firm = ~of_all(~_holds_surface(nearby))
    measured = replace(model, guessed=model.was_guessed() & ~confirmed)
    try:
        extended, earlier_rows = merged(measured, ~(emptied | of_all(refuted)), firm, addition)
    except OverflowError:
        raise CaptureError(
            f"the frames to add lie too far from the scene, which can span {2**MAX_LEVEL:,} of its voxels.",
            "Check that their poses are in the scene's world, or make a scene of their own.",
        ) from None
    is_new = earlier_rows < 0
    shown = is_new | in_reach[earlier_rows]
    rasterizer = Rasterizer(extended.select(shown))
    if with_colour:
        _repaint(extended, shown, is_new, rasterizer, with_colour, local_from_world, progress)
    if refiner:
        refined = refiner.with_held_out_aligned(rasterizer, refined)
    log.info("%d voxels are new, %d gone and %d seen again.", is_new.sum(), emptied.sum(), confirmed.sum())
    cameras = {frame.name: frame.camera for frame in (*frames, *refined)}
    return Extension(
        extended, earlier_rows.cpu().numpy(), emptied.cpu().numpy(), confirmed.cpu().numpy(), cameras
    )


def _lattice_of(model: VoxelModel, survey: Survey, settings: BuildSettings) -> ScaleAndShift:
    """``lattice_from_world`` for the level of the model's octree that suits the new depth."""
    extent = model.space.world_extent
    level = round(np.log2(extent / (settings.voxel_size or survey.pixel * settings.pixels_per_voxel)))
    if len(model) and model.levels.min() == model.levels.max():
        level = int(model.levels[0])
    finest = int(np.log2(extent / (fusion.OPTIONS.min_pixels * survey.depth_pixel)))
    size, corner = extent / 2 ** min(level, finest, MAX_LEVEL), model.space.world_corner
    middle = corner + np.rint((survey.middle - corner) / size) * size
    return ScaleAndShift(1 / size, as_point(LATTICE_SIDE / 2 - middle / size))


def _in_reach(model: VoxelModel, frames: Sequence[Frame], survey: Survey) -> Tensor:
    """[N] bool: the voxels in the box around the frames' cameras and surfaces, with room for drift."""
    points = np.concatenate(
        [np.vstack([frame.camera.position, frame.limited_to(64).depth().points()]) for frame in frames]
    )
    margin, scene_from_world = 0.2 * survey.distance, model.space.world_from_scene.inverse()
    box = scene_from_world.points(np.array([points.min(axis=0) - margin, points.max(axis=0) + margin]))
    centers = model.centers()
    low, high = centers.new_tensor(box)
    return ((centers - (low + high) / 2).abs() <= (high - low + model.sizes()[:, None]) / 2).all(dim=1)


def _holds_surface(model: VoxelModel) -> Tensor:
    """[N] bool: the voxels that stop most of the light somewhere. A fitted model has many that do not."""
    return model.opacities(densest=True) >= SOLID_OPACITY


def _local_centers(model: VoxelModel, local_from_world: ScaleAndShift) -> Tensor:
    return torch.from_numpy(local_from_world.points(model.world_centers())).to(model.sh0)


def _revisited(
    model: VoxelModel, depths: Sequence[DepthMap], local_from_world: ScaleAndShift, progress: Progress
) -> tuple[Tensor, Tensor, Tensor]:
    """[N] bool each: the voxels that are gone, those that are seen again, and the guesses that were wrong."""
    points, guessed = _local_centers(model, local_from_world), model.was_guessed()
    sizes = torch.from_numpy(model.world_sizes() * local_from_world.scale).to(points)
    history = History(points, sizes.clamp(min=1))
    for depth in progress.track("Looking for changes", depths):
        history.add(depth.mapped(local_from_world))
    trusted = ~guessed & _holds_surface(model)
    emptied = torch.from_numpy(vanished(points.cpu().numpy(), history, trusted.cpu().numpy())).to(guessed)
    confirmed = (history.sightings > history.passes) & ~emptied
    return emptied, confirmed, ~trusted & (history.passes > history.sightings) & ~emptied


def _unexplained(
    addition: VoxelModel,
    model: VoxelModel,
    depths: Sequence[DepthMap],
    local_from_world: ScaleAndShift,
    progress: Progress,
) -> Tensor:
    """[A] bool: the addition's voxels at which the model shows free space, in most views that show them."""
    points, rasterizer = _local_centers(addition, local_from_world), Rasterizer(model)
    votes, slack = torch.zeros_like(points[:, 0]), changes.OPTIONS.slack_voxels
    for depth in progress.track("Finding what is new", depths):
        hits = rasterizer.trace(depth.camera)
        rendered = DepthMap(depth.camera, hits.depth.where(hits.solid, torch.inf).cpu().numpy())
        now, before = (verdicts(own.mapped(local_from_world), points, slack) for own in (depth, rendered))
        votes += ~(now.hidden | now.through) * (
            before.through.float() - (before.seen | before.hidden).float()
        )
    centers = points.cpu().numpy()
    new = large_clusters(centers, (votes > 0).cpu().numpy(), 1.8, changes.OPTIONS.min_voxels)
    return torch.from_numpy(new | within(centers, ~new, centers[new], OPTIONS.seam_voxels)).to(votes.device)


def _repaint(
    model: VoxelModel,
    shown: Tensor,
    is_new: Tensor,
    rasterizer: Rasterizer,
    frames: Sequence[Frame],
    local_from_world: ScaleAndShift,
    progress: Progress,
) -> None:
    """Colours the new voxels and those whose look has changed, in place. The rasterizer holds ``shown``."""
    part, is_new = rasterizer.model, is_new[shown]
    totals = fusion.colour_totals(rasterizer, frames, progress)
    earlier = part.sh0 * SH_CONSTANT + 0.5
    changed = _changed_look(_local_centers(part, local_from_world), earlier, totals * ~is_new[:, None])
    painted = is_new | changed
    rows = shown.nonzero()[:, 0][painted]
    model.sh0[rows] = sh0_from_color(fusion.mean_colours(part.paths[painted], totals[painted]))
    model.shs[rows] = 0
    log.info("%d voxels have changed their colour.", changed.sum())


def _changed_look(points: Tensor, earlier: Tensor, totals: Tensor) -> Tensor:
    """[N] bool: the voxels in cubes whose colour differs plainly, once exposure and tint are taken out."""
    cubes = (points / OPTIONS.colour_cube).floor()
    keys, cube = lattice_keys(cubes + LATTICE_SIDE // 2).unique(return_inverse=True)
    sums = totals.new_zeros(len(keys), 7)
    sums.index_add_(0, cube, torch.cat([earlier * totals[:, 3:], totals], dim=1))
    if not (seen := sums[:, 6] >= 1).any():
        return torch.zeros_like(cube, dtype=torch.bool)
    before, now = (sums[:, :6] / sums[:, 6:]).split(3, dim=1)
    gain = ((before[seen] + 0.05) / (now[seen] + 0.05)).median(dim=0).values
    differs = seen & (((now * gain).clamp(max=1) - before).norm(dim=1) > OPTIONS.colour_change)
    places = cubes.new_zeros(len(keys), 3).index_copy_(0, cube, cubes).cpu().numpy()
    changed = large_clusters(places, differs.cpu().numpy(), 1.8, OPTIONS.min_cubes)
    return torch.from_numpy(changed).to(cube.device)[cube]
