"""Chooses the frames to segment: sharp ones, until every surface has been seen well a few times."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.capture.sharpness import edge_strength
from openvoxel.geometry.view_cover import greedy_cover
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.keyframes import keyframes as novel_poses
from openvoxel.segmentation.masking import masked_hits
from openvoxel.voxels.octree import ancestors

logger = logging.getLogger(__name__)

SURVEYED_FRAMES = 2000  # evenly spaced, and any other that looks from somewhere new
RANGING_FRAMES = 32
SURVEY_SIZE = 128
DETAIL_SIZE = 512


@dataclass(frozen=True)
class KeyframeOptions:
    patch_levels: int = 3  # a patch is the voxels that share an ancestor this many levels up
    repeat_value: float = 0.6  # what a further view of a patch is worth, against the view before it
    min_gain: float = 0.04  # the share of an average frame's coverage that the next keyframe must add
    min_frames: int = 40  # around each frame: consensus needs many votes, also where a few frames show all
    reach: int = 3  # the steps from one frame to another that it overlaps, which count as around it
    min_overlap: float = 0.05  # two frames overlap if each has this share of its pixels on patches of both


def choose_keyframes(
    frames: Sequence[Frame],
    rasterizer: Rasterizer,
    limit: int | None,
    options: KeyframeOptions,
    progress: Progress,
    wanted: np.ndarray | None = None,
) -> list[Frame]:
    """Chooses the frames to segment by a greedy view cover, the most useful first.

    The surface is cut into patches that count alike, so small objects are covered too. A frame shows a patch
    the better, the more pixels the patch fills and the sharper the frame is.

    Args:
        limit: the most keyframes, or None for as many as the cover needs.
        wanted: [N] how much each voxel still needs to be seen, as bools or weights; None is 1 for all. A
            pixel counts that much towards a frame's gain, while ``min_gain`` stays a share of an average
            frame's whole coverage.
    """
    frames = _candidates(frames, rasterizer, max(SURVEYED_FRAMES, limit or 0))
    pixels, detail, wanted_pixels = _survey(frames, rasterizer, options, progress, wanted)
    if not pixels.nnz:
        return []
    frame, patch = pixels.coords
    view_counts = np.bincount(patch, minlength=pixels.shape[1]).clip(min=1)
    # Edge strength says as much about the content as about blur, so compare views on the same patches.
    usual_detail = np.bincount(patch, detail / pixels.data, minlength=len(view_counts)) / view_counts
    sharpness = np.bincount(frame, detail, len(frames)) / (pixels @ usual_detail).clip(min=1e-9)
    weights = sharpness[frame].clip(0.1, 2)
    quality = coo_array((np.sqrt(wanted_pixels * weights), (frame, patch)), pixels.shape).tocsr()
    quality.eliminate_zeros()  # a frame that shows only the unwanted voxels of a patch leaves its worth

    enough = options.min_gain * np.sqrt(pixels.data * weights).sum() / len(frames)
    chosen: list[Frame] = []
    overlaps, around = _overlaps(pixels.tocsr(), options.min_overlap), np.zeros(len(frames), int)
    for index, gain in greedy_cover(quality, options.repeat_value):
        if len(chosen) == limit or gain <= 0:
            break
        if gain > enough or around[index] < options.min_frames:
            chosen.append(frames[index])
            near = np.array([index])
            for _ in range(options.reach):
                near = np.flatnonzero(np.bincount(overlaps[near].indices))
            around[near] += 1
    logger.info(
        "Chose %d keyframes of %d frames, to cover %d patches.",
        len(chosen),
        len(frames),
        len(np.unique(patch)),
    )
    return chosen


def _candidates(frames: Sequence[Frame], rasterizer: Rasterizer, count: int) -> list[Frame]:
    """So many evenly spaced frames, and those whose pose is new: a long capture has rooms that few show."""
    chosen = {frames[row] for row in evenly_spaced(len(frames), count)}
    if len(frames) > count:
        cameras = [frames[row].camera.limited_to(32) for row in evenly_spaced(len(frames), RANGING_FRAMES)]
        depths = np.concatenate(
            [hits.depth[hits.solid].cpu().numpy() for hits in map(rasterizer.trace, cameras)]
        )
        chosen.update(novel_poses(frames, None, float(np.median(depths))) if len(depths) else ())
    return [frame for frame in frames if frame in chosen]


def _overlaps(pixels: csr_array, least: float) -> csr_array:
    """[V, V] whether two frames overlap. A glimpse of another room from afar does not count."""
    shares = diags_array(1 / pixels.sum(axis=1).clip(min=1)) @ pixels @ (pixels > 0).T
    return shares.minimum(shares.T) >= least


def _survey(
    frames: Sequence[Frame],
    rasterizer: Rasterizer,
    options: KeyframeOptions,
    progress: Progress,
    wanted: np.ndarray | None,
) -> tuple[coo_array, np.ndarray, np.ndarray]:
    """The pixels that each patch fills in each view, as [V, patches].

    For each of its entries follow two sums over those pixels: of their edge strength, and of ``wanted``.
    """
    model = rasterizer.model
    patches, patch_of = ancestors(model.paths, model.levels, options.patch_levels).unique(return_inverse=True)
    patch_of = patch_of.cpu().numpy()
    entries = []
    for row, frame in enumerate(progress.track("Choosing keyframes", frames)):
        voxels = masked_hits(rasterizer, frame.limited_to(SURVEY_SIZE)).voxels()
        edges = edge_strength(frame.limited_to(DETAIL_SIZE).photo(), voxels.shape[::-1])[voxels >= 0]
        voxels = voxels[voxels >= 0]
        seen, which, pixels = np.unique(patch_of[voxels], return_inverse=True, return_counts=True)
        wanted_pixels = pixels if wanted is None else np.bincount(which, wanted[voxels])
        entries.append((np.full(len(seen), row), seen, pixels, np.bincount(which, edges), wanted_pixels))
    rows, columns, pixels, detail, wanted_pixels = map(np.concatenate, zip(*entries, strict=True))
    return coo_array((pixels, (rows, columns)), (len(frames), len(patches))), detail, wanted_pixels
