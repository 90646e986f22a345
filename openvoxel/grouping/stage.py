"""The grouping stage: segments views one after another and lifts their masks into a field of group ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from openvoxel.capture.views import View, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.grouping import view_choice
from openvoxel.grouping.colours import unlikeness
from openvoxel.grouping.consensus import Togetherness, wholes
from openvoxel.grouping.drift import Drift
from openvoxel.grouping.fields import CentroidField, GroupField, VoteField
from openvoxel.grouping.groups import Groups
from openvoxel.grouping.hierarchy import rows_by_id
from openvoxel.grouping.hunches import MAX_AREA
from openvoxel.grouping.masks import Masks, pack
from openvoxel.grouping.matching import match, matching_masks
from openvoxel.grouping.neighbours import nearest_voxels, touching
from openvoxel.grouping.part_prompting import prompt_for_parts
from openvoxel.grouping.parts import Part, PartFinder, nest, without_pinholes
from openvoxel.grouping.prompting import prompt_adaptively, prompt_on_grid
from openvoxel.grouping.reprompting import merges_by_reprompting
from openvoxel.grouping.seams import Borders, with_legs_and_edges, without_foreign_pieces
from openvoxel.models.roles import Segmenter
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.settings import GroupSettings
from openvoxel.stages import Checkpoints, Progress

PHOTO_SIZE = 1024  # SAM 2 looks at no more
SURVEYED_VIEWS = 1000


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
        surveyed = evenly_spaced(len(views), max(SURVEYED_VIEWS, settings.max_views))
        best = view_choice.covering([views[i] for i in surveyed], rasterizer, settings.max_views, progress)
        chosen = [surveyed[index] for index in best]
    grouper = _Grouper(rasterizer, settings)
    for index in progress.track("Segmenting views", chosen):
        grouper.add_view(views[index], segmenter, checkpoints, f"view-{index}")
    if settings.merge == "consensus":
        grouper.merge_by_consensus()
    groups = grouper.finish([views[index].name for index in chosen])
    if not groups.count:
        raise CaptureError("the segmenter found nothing on the voxels. Check that the photos show the scene.")
    found = f"{groups.count} objects and {len(groups.parents)} parts"
    progress.note(f"Found {found} in {len(chosen)} of {len(views)} views.")
    return groups


@dataclass(frozen=True, eq=False)
class _Segmented:
    camera: Camera
    voxels: Tensor  # [H, W] the one that each pixel shows, -1 = none
    on_photo: Masks
    on_voxels: Masks  # shifted by the drift
    with_parts: Masks  # likewise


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
        self._segmented: list[_Segmented] = []

    def add_view(self, view: View, segmenter: Segmenter, checkpoints: Checkpoints, name: str) -> None:
        """Only the segmenter's answers are checkpointed; the rest is quick and repeats exactly."""
        settings = self._settings
        view_camera = view.camera.limited_to(settings.working_size)
        hits = self._rasterizer.trace(view_camera)
        known = self._field.project(hits)
        saved = checkpoints.load(name)
        if saved is None:
            saved = self._segment(view, segmenter, known.cpu().numpy(), hits.solid.cpu().numpy())
            checkpoints.save(name, saved)
        drift = Drift.of(view, self._rasterizer) if settings.align else Drift.none()
        found, count = Masks.unpacked(saved, known.shape, known.device, "part_"), len(saved["bits"])
        on_photo, shifted = found.first(count), found.moved(drift.sources(known.shape))
        voxels = hits.voxel.where(hits.solid, -1)
        self._segmented.append(_Segmented(view_camera, voxels, on_photo, shifted.first(count), shifted))
        if len(saved["merges"]):
            self._merge(saved["merges"])
            known = self._field.project(hits)

        labels = shifted.painted(on_photo.flat) * hits.solid
        group_of_label = match(labels, known, settings.match_iou)
        unmatched = np.flatnonzero(group_of_label[1:] == 0) + 1
        group_of_label[unmatched] = self._next_id + np.arange(len(unmatched))
        self._next_id += len(unmatched)
        self._field.add(hits, labels, group_of_label)

    def merge_by_consensus(self) -> None:
        ids = self._field.settled()
        present = np.unique(ids[ids > 0])
        togetherness = Togetherness(present)
        for view, known in self._revisit(ids):
            togetherness.add(known, view.on_photo.winners())
        self._merge(togetherness.merges(unlikeness(self._rasterizer.model, ids, present)))

    def finish(self, view_names: list[str]) -> Groups:
        """Drops the groups that no view shows enough of, joins pieces into wholes, and finds parts."""
        self._field.rename(self._only_shown(self._field.settled()))
        # Their voxels fall to other groups, which can leave one of those in pieces.
        ids, model = self._field.settled(), self._rasterizer.model
        mends = self._settings.merge == "consensus" and ids.any()
        if mends:
            ids = without_foreign_pieces(model, ids, self._neighbours)
        ids = pieces = _numbered_by_size(self._only_shown(ids)[ids])
        if mends:
            ids = _numbered_by_size(wholes(*self._links(pieces), int(pieces.max()))[pieces])
            tops = -np.sum([view.camera.rotation[:, 1] for view in self._segmented], axis=0)
            ids = _numbered_by_size(
                with_legs_and_edges(model, ids, tops / (np.linalg.norm(tops) + 1e-9))[ids]
            )
        view_masks = {
            name: matching_masks(known, view.on_photo)
            for name, (view, known) in zip(view_names, self._revisit(ids), strict=True)
        }
        return Groups(ids, *self._links(ids)[:2], view_masks, *self._parts(ids, pieces))

    def _links(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Touching groups that may be one, in what share of their views they were, and how unlike."""
        present = np.arange(1, ids.max() + 1)
        togetherness, is_surface = Togetherness(present), np.zeros(len(present) + 1, bool)
        borders = Borders(len(present))
        for view, known in self._revisit(ids):
            togetherness.add(known, view.on_photo)
            borders.add(known, view.on_voxels, self._rasterizer.render(view.camera).color)
            is_surface |= _fill_more_than(MAX_AREA, known, len(is_surface))
        shares, unlike = togetherness.shares(), unlikeness(self._rasterizer.model, ids, present)
        # Stretches of one surface that were seen from different places never get into one mask.
        shares[(unlike == 0) & borders.unseen()] = 1
        # The mask of a large surface runs over what stands on it, which is no piece of it.
        shares[is_surface[1:, None] & (unlike == 1)] = 0
        linked = np.triu(touching(ids, self._neighbours)[1:, 1:] & (shares > 0), 1)
        return np.argwhere(linked).astype(np.int32) + 1, shares[linked], unlike[linked]

    def _parts(self, ids: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self._settings.max_parts:
            return nest([], ids, 0)
        finder = PartFinder(self._rasterizer, ids)
        for view, known in self._revisit(ids):
            finder.add(view.camera, known, view.with_parts)
        # The pieces come first: were two things joined by mistake, each can still be found.
        rows = rows_by_id(pieces, int(pieces.max()))[1:]
        joined = [Part(int(ids[own[0]]), own, np.inf) for own in rows]
        labels, parents = nest(joined + finder.parts(), ids, self._settings.max_parts)
        return without_pinholes(labels, ids, self._neighbours), parents

    def _only_shown(self, ids: np.ndarray) -> np.ndarray:
        """For each id, itself if some view shows enough of the group, and otherwise 0."""
        shown = np.zeros(max(self._next_id, ids.max() + 1), bool)
        for _, known in self._revisit(ids):
            shown |= _fill_more_than(self._settings.min_area, known, len(shown))
        return np.where(shown, np.arange(len(shown)), 0)

    def _segment(
        self, view: View, segmenter: Segmenter, known: np.ndarray, solid: np.ndarray
    ) -> dict[str, np.ndarray]:
        settings, size = self._settings, (known.shape[1], known.shape[0])
        pixels = view.limited_to(PHOTO_SIZE).photo()
        photo = segmenter.prepare(pixels, size)
        if settings.prompts == "grid":
            proposals = prompt_on_grid(photo, size, settings)
        else:
            proposals = prompt_adaptively(photo, known, solid, settings)
        merges = np.zeros((0, 2), np.int64)
        if settings.merge == "reprompt" and (len(self._segmented) + 1) % settings.merge_every == 0:
            merges = merges_by_reprompting(photo, known, settings.min_area)
        of_parts, packed = [], pack(proposals)
        if settings.max_parts:
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            found = Masks.unpacked(packed, known.shape, self._rasterizer.device)
            things = found.painted(found.flat).cpu().numpy() * solid
            of_parts = prompt_for_parts(
                photo, pixels, things, settings.part_prompts, seed=len(self._segmented)
            )
        return packed | pack(of_parts, "part_") | {"merges": merges}

    def _merge(self, pairs: np.ndarray) -> None:
        graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (self._next_id, self._next_id))
        component = connected_components(graph, directed=False)[1]
        self._field.rename(np.unique(component, return_index=True)[1][component])

    def _revisit(self, ids: np.ndarray) -> Iterator[tuple[_Segmented, Tensor]]:
        """Each segmented view, with its picture of these voxel ids."""
        with_none_last = torch.from_numpy(np.pad(ids, (0, 1))).to(self._rasterizer.device)
        for view in self._segmented:
            yield view, with_none_last[view.voxels]


def _fill_more_than(share: float, known: Tensor, length: int) -> np.ndarray:
    return known.flatten().bincount(minlength=length).cpu().numpy() > share * known.numel()


def _numbered_by_size(ids: np.ndarray) -> np.ndarray:
    present, sizes = np.unique(ids[ids > 0], return_counts=True)
    numbers = np.zeros(ids.max() + 1, np.int32)
    numbers[present[np.argsort(-sizes, kind="stable")]] = np.arange(1, len(present) + 1)
    return numbers[ids]
