"""Grouping as in the OpenVoxel paper (https://arxiv.org/abs/2601.09575)."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.checkpoints import Checkpoints, digest
from openvoxel.geometry.masks import contingency_table, iou_table
from openvoxel.grouping.centroid_field import CentroidField
from openvoxel.grouping.projection import Keyframe, Prior
from openvoxel.grouping.stage import numbers_by_size
from openvoxel.models.protocols import Proposal, SegmentedPhoto, Segmenter
from openvoxel.models.workers import THIS_PROCESS, ModelJob, Workers
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.groups import Groups
from openvoxel.segmentation.masking import masked_hits, masked_photo
from openvoxel.segmentation.masks import Masks, interior_distance
from openvoxel.segmentation.prompting import acceptable
from openvoxel.segmentation.stage import PHOTO_SIZE
from openvoxel.settings import GroupSettings

logger = logging.getLogger(__name__)

GRID_ROUND = 64
GRID_BOX_IOU = 0.7
# SAM 2 is surer of a plain part than of the whole it belongs to; this times the log of the area is added.
SIZE_BONUS = 0.1
MIN_SHARE_LEFT = 0.3
# A mask that matches no group still joins one that holds this share of it.
JOIN_SHARE = 0.9
HINT_LOGIT = 20.0
INSIDE_SHARE = 0.9
INSIDE_POINTS = 3
OUTSIDE_POINTS = 3


@dataclass(frozen=True)
class PaperGrouper:
    """Adds evenly spaced views one by one to a field of centroids, and merges groups by prompting again.

    It finds no parts. Where the paper is silent, these choices are ours:

    - Nested masks are flattened by their predicted IoU, with a bonus for size.
    - Each group takes the mask of highest IoU. A mask that is left joins a group that holds 90% of it.
    - A group keeps its first centroid, also after a merge.
    - A new prompt has three points inside the group and three on other groups.
    - Groups that fill less than ``group.min_area`` of every view are dropped.
    """

    make_segmenter: Callable[[], Segmenter]
    masks: Checkpoints  # of this segmenter alone, by frame
    checkpoints: Checkpoints  # for the merges, which depend on the frames before
    settings: GroupSettings
    progress: Progress
    workers: Workers = THIS_PROCESS

    def group(self, rasterizer: Rasterizer, frames: Sequence[Frame]) -> tuple[Groups, list[Keyframe]]:
        rows = evenly_spaced(len(frames), self.settings.max_views or len(frames))
        return self.group_keyframes(rasterizer, [frames[row] for row in rows])

    def group_keyframes(
        self, rasterizer: Rasterizer, chosen: Sequence[Frame], prior: Prior | None = None
    ) -> tuple[Groups, list[Keyframe]]:
        """The ``prior`` is not used, since a merge prompts the segmenter on each keyframe's photo."""
        # In one process, a photo's encoding serves both its grid and its merges.
        if self.workers is not THIS_PROCESS:
            deque(self.workers.run(self.make_segmenter, self._grid_jobs(chosen), self.masks), maxlen=0)
        settings, field, next_id = self.settings, CentroidField(rasterizer), 1
        keyframes: list[Keyframe] = []
        for frame in self.progress.track("Segmenting views", chosen):
            hits = masked_hits(rasterizer, frame.limited_to(settings.working_size))
            name, photo, size = self._photo(frame)
            prepared = cache(partial(self._prepare, photo, size))
            if (masks := Masks.stored(self.masks, name, size)) is None:
                masks = _grid_masks(name, prepared(), size, settings, self.masks)
            keyframes.append(Keyframe(frame, hits.voxels(), masks))
            if settings.merge == "reprompt" and len(keyframes) % settings.merge_every == 0:
                pairs = self._merges(f"merges-after-{len(keyframes)}", prepared, field.project(hits))
                graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (next_id, next_id))
                component = connected_components(graph, directed=False)[1]
                field.rename(np.unique(component, return_index=True)[1][component])

            labels = masks.flattened(SIZE_BONUS, MIN_SHARE_LEFT)[masks.atoms] * (keyframes[-1].voxels >= 0)
            group_of_label = associate(labels, field.project(hits), settings.match_iou)
            unmatched = np.flatnonzero(group_of_label[1:] == 0) + 1
            group_of_label[unmatched] = next_id + np.arange(len(unmatched))
            next_id += len(unmatched)
            logger.info("%s: %d masks, of which %d start a group.", frame.name, labels.max(), len(unmatched))
            field.add(hits, labels, group_of_label)
        ids = field.voxel_groups()
        return Groups(numbers_by_size(ids, keyframes, settings.min_area)[ids]), keyframes

    @cached_property
    def _segmenter(self) -> Segmenter:
        return self.make_segmenter()

    def _prepare(self, photo: np.ndarray, size: tuple[int, int]) -> SegmentedPhoto:
        return self._segmenter.prepare(photo, size)

    def _photo(self, frame: Frame) -> tuple[str, np.ndarray, tuple[int, int]]:
        """The name of a frame's masks in the store, its photo, and the masks' size."""
        own, photo = self.settings, masked_photo(frame.limited_to(PHOTO_SIZE))
        camera = frame.camera.limited_to(own.working_size)
        size = camera.width, camera.height
        return digest(photo, size, own.grid_side, own.min_score, own.min_stability, own.min_area), photo, size

    def _grid_jobs(self, frames: Sequence[Frame]) -> Iterator[tuple[str, ModelJob[Segmenter, Masks]]]:
        for name, photo, size in map(self._photo, self.progress.track("Prompting on a grid", frames)):
            if Masks.stored(self.masks, name, size) is None:
                yield name, partial(_grid_job, name, photo, size, self.settings)

    def _merges(self, name: str, prepared: Callable[[], SegmentedPhoto], known: np.ndarray) -> np.ndarray:
        if (saved := self.checkpoints.load(name)) is None:
            saved = {"pairs": merges_by_reprompting(prepared(), known, self.settings.min_area)}
            self.checkpoints.save(name, saved)
        return saved["pairs"]


def _grid_job(
    name: str,
    photo: np.ndarray,
    size: tuple[int, int],
    settings: GroupSettings,
    segmenter: Segmenter,
    store: Checkpoints,
) -> Masks:
    return _grid_masks(name, segmenter.prepare(photo, size), size, settings, store)


def _grid_masks(
    name: str, photo: SegmentedPhoto, size: tuple[int, int], settings: GroupSettings, store: Checkpoints
) -> Masks:
    masks = Masks.of(prompt_on_grid(photo, size, settings), size[::-1])
    store.save(name, masks.packed())
    return masks


def prompt_on_grid(photo: SegmentedPhoto, size: tuple[int, int], settings: GroupSettings) -> list[Proposal]:
    """SAM's automatic mask generator: a point in each cell, then suppression by the masks' boxes."""
    middles = (np.arange(settings.grid_side) + 0.5) / settings.grid_side
    points = np.stack(np.meshgrid(middles, middles), axis=-1).reshape(-1, 2) * size - 0.5
    found = [
        proposal
        for start in range(0, len(points), GRID_ROUND)
        for nested in photo.propose(points[start : start + GRID_ROUND])
        for proposal in acceptable(nested, settings.min_score, settings.min_stability, settings.min_area)
    ]
    found.sort(key=lambda proposal: -proposal.score)
    boxes = [cv2.boundingRect(proposal.mask.view(np.uint8)) for proposal in found]
    return [found[index] for index in cv2.dnn.NMSBoxes(boxes, [p.score for p in found], 0, GRID_BOX_IOU)]


def associate(labels: np.ndarray, known: np.ndarray, min_iou: float) -> np.ndarray:
    """For each mask of ``labels``, the known group that it continues, or 0."""
    shared = contingency_table(labels, known)
    scores = iou_table(shared)
    scores[0], scores[:, 0] = 0, 0
    picked = (scores == scores.max(axis=0)) & (scores >= min_iou)
    groups = np.where(picked, scores, 0).argmax(axis=1)
    holder = np.where(shared >= JOIN_SHARE * shared.sum(axis=1, keepdims=True), shared, 0).argmax(axis=1)
    holder[0] = 0
    return np.where(groups > 0, groups, holder)


def merges_by_reprompting(photo: SegmentedPhoto, known: np.ndarray, min_area: float) -> np.ndarray:
    """[M, 2] pairs (smaller, larger) of groups where the smaller's new mask lies inside the larger's."""
    areas = np.bincount(known.ravel())
    groups = [int(group) for group in np.flatnonzero(areas >= max(1, min_area * known.size)) if group]
    if len(groups) < 2:
        return np.zeros((0, 2), np.int64)
    depth_inside = interior_distance(known)
    pixels = [np.argwhere(known == group)[:, ::-1] for group in groups]  # (x, y)
    # The innermost pixel: the mean of a bent or hollow shape lies outside it.
    middles = np.array([own[depth_inside[own[:, 1], own[:, 0]].argmax()] for own in pixels])
    random = np.random.default_rng(0)
    masks = []
    for index, (group, own) in enumerate(zip(groups, pixels, strict=True)):
        inside = own[random.integers(len(own), size=INSIDE_POINTS)]
        outside = random.permutation(np.delete(middles, index, axis=0))[:OUTSIDE_POINTS]
        hint = HINT_LOGIT * np.where(known == group, 1.0, np.where(known > 0, -1.0, 0.0))
        masks.append(np.packbits(photo.refine(inside, outside, hint)))

    bits, merges = np.stack(masks), []
    sizes = np.bitwise_count(bits).sum(axis=1)
    by_size = np.lexsort((areas[groups], sizes))
    for rank, index in enumerate(by_size[:-1]):
        larger = by_size[rank + 1 :]
        shared = np.bitwise_count(bits[larger] & bits[index]).sum(axis=1)
        if shared.max() > INSIDE_SHARE * sizes[index]:
            merges.append((groups[index], groups[larger[shared.argmax()]]))
    return np.array(merges, np.int64).reshape(-1, 2)
