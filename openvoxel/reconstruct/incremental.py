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
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct import fusion
from openvoxel.reconstruct.changes import NEIGHBOURING, large_clusters
from openvoxel.reconstruct.cubes import Cubes
from openvoxel.reconstruct.depth_source import with_usable_depth
from openvoxel.reconstruct.fusion import Fusion, mean_colours
from openvoxel.reconstruct.keyframes import Survey, depth_and_colour_keyframes
from openvoxel.reconstruct.pose_refinement import PoseRefiner
from openvoxel.reconstruct.revisiting import LaterDepth, forerunners, holds_surface
from openvoxel.reconstruct.tsdf import LATTICE_SIDE
from openvoxel.settings import BuildSettings, Settings
from openvoxel.voxels.harmonics import SH_CONSTANT, sh0_from_color
from openvoxel.voxels.merging import merged
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import MAX_LEVEL

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExtensionOptions:
    colour_cube: int = 3  # voxels along the side of a cube whose mean colour is compared
    colour_change: float = 0.3  # the distance in RGB, each in 0..1, from which a cube's look has changed
    min_cubes: int = 6  # of a connected change of colour


OPTIONS = ExtensionOptions()


@dataclass(frozen=True, eq=False)
class Extension:
    model: VoxelModel
    # [N] int64: each voxel's row in the earlier model, -1 for a new one. Where a surface was measured anew,
    # it is the row of the nearest earlier voxel, which several may share.
    earlier_rows: np.ndarray
    emptied: np.ndarray  # [N_earlier] bool: later depth saw through it, so it is gone
    confirmed: np.ndarray  # [N_earlier] bool: later depth saw it again
    cameras: dict[str, Camera]  # by frame name, the colour cameras as refined, in the model's world


def extend(
    model: VoxelModel,
    frames: Sequence[Frame],
    settings: Settings,
    device: torch.device,
    progress: Progress,
    earlier: Sequence[Camera] = (),
) -> Extension:
    """Brings a model up to date with later frames. The frames that it was built from are not needed.

    Voxels that are seen again stay as they are, unless their colour has plainly changed. Some are neither
    in the result nor ``emptied``: guessed, faint or badly measured ones, which gave way to better ones.

    Args:
        model: Fused, fitted or imported.
        frames: In the order of time, and in the model's world up to drift. They need not overlap the model.
            Those that are held out change no voxel.
        settings: The section ``build`` is read.
        earlier: The cameras that the model was made from. What they saw only from afar is less exact: it
            takes more to call it gone, and a much nearer view replaces it.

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
    with_depth = depth_and_colour_keyframes(training, own.max_views, survey.distance)[0]
    in_reach = _in_reach(model, with_depth, survey)
    nearby, nearby_rows = model.select(in_reach), in_reach.nonzero()[:, 0].cpu().numpy()

    def on_device(chosen: np.ndarray) -> Tensor:
        return torch.from_numpy(chosen).to(device)

    def of_all(chosen: np.ndarray) -> np.ndarray:
        result = np.zeros(len(model), bool)
        result[nearby_rows] = chosen
        return result

    refiner = PoseRefiner(survey, own, progress) if own.refine_poses and training == given else None
    refined = refiner.refine(frames, Rasterizer(nearby)) if refiner else training
    training = [frame.limited_to(own.working_size) for frame in refined if not frame.held_out]
    fused = Fusion(training, survey, lattice_from_world, own, progress)
    if (addition := fused.shell(device)) is None:
        raise CaptureError("the frames to add would make too many voxels.", "Raise build.max_voxels.")

    later = LaterDepth(fused.reduced_depths, lattice_from_world, fused.usual_depth, progress)
    centers = later.centers(nearby)
    revisit = later.revisit(nearby, centers, earlier)
    dropped = revisit.emptied | revisit.refuted
    remainder = Rasterizer(nearby.cleared(on_device(dropped | revisit.superseded)))
    addition = addition.select(on_device(later.unexplained(later.centers(addition), remainder)))
    del remainder

    emptied, confirmed = of_all(revisit.emptied), of_all(revisit.confirmed)
    yielding = of_all(revisit.superseded | ~holds_surface(nearby).cpu().numpy())
    measured = replace(model, guessed=model.was_guessed() & on_device(~confirmed))
    try:
        extended, rows = merged(measured, on_device(~of_all(dropped)), on_device(~yielding), addition)
    except OverflowError:
        raise CaptureError(
            f"the frames to add lie too far from the scene, which can span {2**MAX_LEVEL:,} of its voxels.",
            "Check that their poses are in the scene's world, or make a scene of their own.",
        ) from None
    shown = (rows < 0) | torch.cat([in_reach, in_reach.new_zeros(1)])[rows]
    rasterizer, is_new = Rasterizer(extended.select(shown)), (rows < 0)[shown].cpu().numpy()
    shown_centers, earlier_rows = later.centers(rasterizer.model), rows.cpu().numpy()
    earlier_rows[earlier_rows < 0] = np.append(nearby_rows, -1)[
        forerunners(shown_centers[is_new], centers, revisit)
    ]
    if fused.with_colour:
        _repaint(extended, shown, shown_centers, is_new, fused.colour_totals(rasterizer))
    if refiner:
        refined = refiner.with_held_out_aligned(rasterizer, refined)
    counts = (earlier_rows < 0).sum(), emptied.sum(), confirmed.sum(), revisit.superseded.sum()
    log.info("%d voxels are new, %d gone and %d seen again, of which %d are measured anew.", *counts)
    cameras = {frame.name: frame.camera for frame in (*frames, *refined)}
    return Extension(extended, earlier_rows, emptied, confirmed, cameras)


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


def _repaint(
    model: VoxelModel, shown: Tensor, centers: np.ndarray, is_new: np.ndarray, totals: Tensor
) -> None:
    """Colours the new voxels and those whose look has changed, in place. The rest is of those ``shown``."""
    rows = shown.nonzero()[:, 0]
    compared = np.flatnonzero(~is_new & (totals[:, 3] > 0).cpu().numpy())
    earlier = (model.sh0[rows] * SH_CONSTANT + 0.5).cpu().numpy()
    painted = is_new.copy()
    painted[compared] = _changed_look(centers[compared], earlier[compared], totals.cpu().numpy()[compared])
    log.info("%d voxels have changed their colour.", painted[compared].sum())
    chosen = torch.from_numpy(painted).to(rows.device)
    model.sh0[rows[chosen]] = sh0_from_color(mean_colours(model.paths[rows], totals)[chosen])
    model.shs[rows[chosen]] = 0


def _changed_look(points: np.ndarray, earlier: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """[N] bool: the voxels in cubes whose colour differs plainly, once exposure and tint are taken out."""
    cubes = Cubes(points, OPTIONS.colour_cube)
    weights = cubes.means(totals[:, 3])[:, None]
    if not (seen := weights[:, 0] * cubes.counts >= 1).any():
        return np.zeros(len(points), bool)
    before, now = cubes.means(earlier * totals[:, 3:]) / weights, cubes.means(totals[:, :3]) / weights
    gain = np.median((before[seen] + 0.05) / (now[seen] + 0.05), axis=0)
    differs = seen & (np.linalg.norm(np.minimum(now * gain, 1) - before, axis=1) > OPTIONS.colour_change)
    reach = NEIGHBOURING * OPTIONS.colour_cube
    return large_clusters(cubes.means(points), differs, reach, OPTIONS.min_cubes)[cubes.of_point]
