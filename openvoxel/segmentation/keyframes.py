"""Chooses the frames to segment: sharp ones, until every surface has been seen well a few times."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.sparse import coo_array

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.capture.sharpness import edge_strength
from openvoxel.geometry.view_cover import greedy_cover
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.segmentation.masking import masked_hits
from openvoxel.voxels.octree import ancestors

logger = logging.getLogger(__name__)

SURVEYED_FRAMES = 2000
SURVEY_SIZE = 128
DETAIL_SIZE = 512


@dataclass(frozen=True)
class KeyframeOptions:
    patch_levels: int = 3  # a patch is the voxels that share an ancestor this many levels up
    repeat_value: float = 0.6  # what a further view of a patch is worth, against the view before it
    min_gain: float = 0.04  # the share of an average frame's coverage that the next keyframe must add
    min_frames: int = 40  # consensus needs many votes, also where a few frames show everything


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
    frames = [frames[index] for index in evenly_spaced(len(frames), max(SURVEYED_FRAMES, limit or 0))]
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
    for index, gain in islice(greedy_cover(quality, options.repeat_value), limit or None):
        if gain <= enough * (len(chosen) >= options.min_frames):
            break
        chosen.append(frames[index])
    logger.info(
        "Chose %d keyframes of %d frames, to cover %d patches.",
        len(chosen),
        len(frames),
        len(np.unique(patch)),
    )
    return chosen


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
