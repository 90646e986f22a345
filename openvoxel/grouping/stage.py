"""The grouping stage: segments views one after another and lifts their masks into a field of group ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from openvoxel.capture.views import View, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.grouping import masks, view_choice
from openvoxel.grouping.consensus import Togetherness
from openvoxel.grouping.fields import CentroidField, GroupField, VoteField, project
from openvoxel.grouping.groups import Groups
from openvoxel.grouping.matching import match, matching_masks
from openvoxel.grouping.neighbours import nearest_voxels, touching
from openvoxel.grouping.prompting import prompt_adaptively, prompt_on_grid
from openvoxel.grouping.reprompting import merges_by_reprompting
from openvoxel.models.roles import Proposal, SegmentedPhoto, Segmenter
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.settings import GroupSettings
from openvoxel.stages import Checkpoints, Progress

PHOTO_SIZE = 1024  # SAM 2 looks at no more


def group(
    rasterizer: Rasterizer,
    views: Sequence[View],
    segmenter: Segmenter,
    settings: GroupSettings,
    progress: Progress,
    checkpoints: Checkpoints,
) -> Groups:
    if settings.views == "even":
        chosen = evenly_spaced(len(views), settings.max_views)
    else:
        chosen = view_choice.covering(views, rasterizer, settings.max_views, progress)
    grouper = _Grouper(rasterizer, settings)
    for index in progress.track("Segmenting views", chosen):
        camera = views[index].camera.limited_to(settings.working_size)
        photo = partial(_prepare, segmenter, views[index], camera)
        grouper.add_view(camera, photo, checkpoints, f"view-{index}")
    if settings.merge == "consensus":
        grouper.merge_by_consensus()
    groups = grouper.finish([views[index].name for index in chosen])
    if not groups.count:
        raise CaptureError("the segmenter found nothing on the voxels. Check that the photos show the scene.")
    progress.note(f"Found {groups.count} groups in {len(chosen)} of {len(views)} views.")
    return groups


def _prepare(segmenter: Segmenter, view: View, camera: Camera) -> SegmentedPhoto:
    return segmenter.prepare(view.limited_to(PHOTO_SIZE).photo(), (camera.width, camera.height))


class _Grouper:
    def __init__(self, rasterizer: Rasterizer, settings: GroupSettings) -> None:
        self._rasterizer, self._settings = rasterizer, settings
        self._neighbours = nearest_voxels(rasterizer.model)
        self._field: GroupField = (
            VoteField(rasterizer, self._neighbours)
            if settings.field == "votes"
            else CentroidField(rasterizer)
        )
        self._next_id = 1
        self._segmented: list[tuple[Camera, dict[str, np.ndarray]]] = []

    def add_view(
        self, camera: Camera, photo: Callable[[], SegmentedPhoto], checkpoints: Checkpoints, name: str
    ) -> None:
        """Only the segmenter's answers are checkpointed; the rest is quick and repeats exactly."""
        settings = self._settings
        hits = self._rasterizer.trace(camera)
        solid = hits.solid.cpu().numpy()
        known = project(self._field, hits)
        saved = checkpoints.load(name)
        if saved is None:
            saved = self._segment(photo(), known, solid)
            checkpoints.save(name, saved)
        self._segmented.append((camera, saved))
        if len(saved["merges"]):
            self._merge(saved["merges"])
            known = project(self._field, hits)

        labels = masks.flatten(masks.unpack(saved, known.shape), known.shape) * solid
        group_of_label = match(labels, known, settings.match_iou)
        unmatched = np.flatnonzero(group_of_label[1:] == 0) + 1
        group_of_label[unmatched] = self._next_id + np.arange(len(unmatched))
        self._next_id += len(unmatched)
        self._field.add(hits, labels, group_of_label)

    def merge_by_consensus(self) -> None:
        ids = self._field.settled()
        togetherness = Togetherness(np.unique(ids[ids > 0]))
        for known, proposals in self._revisit(ids):
            labels = masks.flatten(proposals, known.shape)
            togetherness.add(known, (labels == label for label in range(1, labels.max() + 1)))
        self._merge(togetherness.merges())

    def finish(self, view_names: list[str]) -> Groups:
        """Drops the groups that no view shows enough of, and numbers the rest by size."""
        self._field.rename(self._only_shown(self._field.settled()))
        # Their voxels fall to other groups, which can leave one of those in pieces.
        ids = self._field.settled()
        ids = self._only_shown(ids)[ids]
        present, sizes = np.unique(ids[ids > 0], return_counts=True)
        numbers = np.zeros(self._next_id, np.int32)
        numbers[present[np.argsort(-sizes, kind="stable")]] = np.arange(1, len(present) + 1)
        ids = numbers[ids]

        togetherness = Togetherness(np.arange(1, len(present) + 1))
        view_masks = {}
        for name, (known, proposals) in zip(view_names, self._revisit(ids), strict=True):
            togetherness.add(known, (proposal.mask for proposal in proposals))
            view_masks[name] = matching_masks(known, [proposal.mask for proposal in proposals])
        pairs, shares = togetherness.pairs()
        linked = touching(ids, self._neighbours)[pairs[:, 0], pairs[:, 1]]
        return Groups(ids, pairs[linked].astype(np.int32), shares[linked], view_masks)

    def _only_shown(self, ids: np.ndarray) -> np.ndarray:
        """For each id, itself if some view shows enough of the group, and otherwise 0."""
        shown = np.zeros(self._next_id, bool)
        for known, _ in self._revisit(ids):
            shown |= np.bincount(known.ravel(), minlength=len(shown)) > self._settings.min_area * known.size
        return np.where(shown, np.arange(len(shown)), 0)

    def _segment(self, photo: SegmentedPhoto, known: np.ndarray, solid: np.ndarray) -> dict[str, np.ndarray]:
        settings = self._settings
        if settings.prompts == "grid":
            proposals = prompt_on_grid(photo, (known.shape[1], known.shape[0]), settings)
        else:
            proposals = prompt_adaptively(photo, known, solid, settings)
        merges = np.zeros((0, 2), np.int64)
        if settings.merge == "reprompt" and (len(self._segmented) + 1) % settings.merge_every == 0:
            merges = merges_by_reprompting(photo, known, settings.min_area)
        return masks.pack(proposals) | {"merges": merges}

    def _merge(self, pairs: np.ndarray) -> None:
        graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (self._next_id, self._next_id))
        component = connected_components(graph, directed=False)[1]
        self._field.rename(np.unique(component, return_index=True)[1][component])

    def _revisit(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, list[Proposal]]]:
        """Each segmented view's picture of these voxel ids, with its masks."""
        voxel_ids = torch.from_numpy(ids).to(self._rasterizer.device)
        for camera, saved in self._segmented:
            known = self._rasterizer.trace(camera).ids(voxel_ids).cpu().numpy()
            yield known, masks.unpack(saved, known.shape)
