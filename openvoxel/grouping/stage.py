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
from openvoxel.grouping.neighbours import touching, without_pinholes
from openvoxel.grouping.part_prompting import prompt_for_parts
from openvoxel.grouping.parts import Part, PartFinder, nest
from openvoxel.grouping.prompting import PROMPTS_A_ROUND, prompt_adaptively, prompt_on_grid
from openvoxel.grouping.reprompting import merges_by_reprompting
from openvoxel.grouping.seams import Borders, colour_changes, with_legs_and_edges, without_foreign_pieces
from openvoxel.models.roles import Segmenter
from openvoxel.raster.nearest import nearest_voxels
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
        found, count = Masks.unpacked(saved, known.shape, known.device, "part_"), len(saved["bits"])
        shifted = (
            found.moved(Drift.of(view, self._rasterizer).sources(known.shape)) if settings.align else found
        )
        on_photo = found.first(count)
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
        present = np.flatnonzero(_sizes(ids)[1:]) + 1
        togetherness = Togetherness(present)
        for view, known in self._revisit(ids):
            togetherness.add(known, view.on_photo.winners())
        self._merge(togetherness.merges(unlikeness(self._rasterizer.model, ids, present)))

    def finish(self, view_names: list[str]) -> Groups:
        """Drops the groups that no view shows enough of, joins pieces into wholes, and finds parts."""
        self._field.rename(self._only_shown(self._field.settled()))
        # Their voxels fall to other groups, which can leave one of those in pieces.
        ids, model = self._field.settled(), self._rasterizer.model
        mends = self._settings.merge == "consensus" and bool(ids.any())
        if mends:
            ids = without_foreign_pieces(model, ids, self._neighbours)
        ids = pieces = _numbered_by_size(ids, self._only_shown(ids))
        changes = [colour_changes(self._rasterizer.render(view.camera).color) for view in self._segmented]
        if mends:
            ids = _numbered_by_size(pieces, wholes(*self._links(pieces, changes), int(pieces.max())))
            tops = -np.sum([view.camera.rotation[:, 1] for view in self._segmented], axis=0)
            ids = _numbered_by_size(
                ids, with_legs_and_edges(model, ids, tops / (np.linalg.norm(tops) + 1e-9))
            )
        view_masks = {
            name: matching_masks(known, view.on_photo)
            for name, (view, known) in zip(view_names, self._revisit(ids), strict=True)
        }
        return Groups(
            ids.cpu().numpy(), *self._links(ids, changes)[:2], view_masks, *self._parts(ids, pieces)
        )

    def _links(self, ids: Tensor, changes: list[list[Tensor]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Touching groups that may be one, in what share of their views they were, and how unlike."""
        present = np.arange(1, int(ids.max()) + 1)
        togetherness, borders = Togetherness(present), Borders(len(present), ids.device)
        for (view, known), changed in zip(self._revisit(ids), changes, strict=True):
            togetherness.add(known, view.on_photo)
            borders.add(known, view.on_voxels, changed)
        is_surface = self._fill_more_than(MAX_AREA, ids, len(present) + 1)
        shares, unlike = togetherness.shares(), unlikeness(self._rasterizer.model, ids, present)
        # Stretches of one surface that were seen from different places never get into one mask.
        shares[(unlike == 0) & borders.unseen()] = 1
        # The mask of a large surface runs over what stands on it, which is no piece of it.
        shares[is_surface[1:, None] & (unlike == 1)] = 0
        linked = np.triu(touching(ids, self._neighbours)[1:, 1:] & (shares > 0), 1)
        return np.argwhere(linked).astype(np.int32) + 1, shares[linked], unlike[linked]

    def _parts(self, ids: Tensor, pieces: Tensor) -> tuple[np.ndarray, np.ndarray]:
        on_host = ids.cpu().numpy()
        if not self._settings.max_parts:
            return nest([], on_host, 0)
        finder = PartFinder(self._rasterizer, ids)
        for view, known in self._revisit(ids):
            finder.add(view.camera, known, view.with_parts)
        # The pieces come first: were two things joined by mistake, each can still be found.
        rows = rows_by_id(pieces.cpu().numpy(), int(pieces.max()))[1:]
        joined = [Part(int(on_host[own[0]]), own, np.inf) for own in rows]
        labels, parents = nest(joined + finder.parts(), on_host, self._settings.max_parts)
        closed = without_pinholes(torch.from_numpy(labels).to(ids), ids, self._neighbours)
        return closed.cpu().numpy(), parents

    def _only_shown(self, ids: Tensor) -> np.ndarray:
        """For each id, itself if some view shows enough of the group, and otherwise 0."""
        shown = self._fill_more_than(self._settings.min_area, ids, max(self._next_id, int(ids.max()) + 1))
        return np.where(shown, np.arange(len(shown)), 0)

    def _fill_more_than(self, share: float, ids: Tensor, length: int) -> np.ndarray:
        """For each id below ``length``, whether it fills that share of some view."""
        fills = [
            known.flatten().bincount(minlength=length) > int(share * known.numel())
            for _, known in self._revisit(ids)
        ]
        return torch.stack(fills).any(dim=0).cpu().numpy() if fills else np.zeros(length, bool)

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
            # One at a time, each prompt avoids what the last found. A GPU answers several as fast as one.
            at_once = 1 if self._rasterizer.device.type == "cpu" else PROMPTS_A_ROUND
            of_parts = prompt_for_parts(
                photo, pixels, things, settings.part_prompts, len(self._segmented), at_once
            )
        return packed | pack(of_parts, "part_") | {"merges": merges}

    def _merge(self, pairs: np.ndarray) -> None:
        graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (self._next_id, self._next_id))
        component = connected_components(graph, directed=False)[1]
        self._field.rename(np.unique(component, return_index=True)[1][component])

    def _revisit(self, ids: Tensor) -> Iterator[tuple[_Segmented, Tensor]]:
        """Each segmented view, with its picture of these voxel ids."""
        with_none_last = torch.nn.functional.pad(ids, (0, 1))
        for view in self._segmented:
            yield view, with_none_last[view.voxels]


def _sizes(ids: Tensor) -> np.ndarray:
    return ids.bincount().cpu().numpy()


def _numbered_by_size(ids: Tensor, new_ids: np.ndarray) -> Tensor:
    """Group g becomes ``new_ids[g]``, and those are numbered from the largest."""
    counts = _sizes(ids)
    new_ids = new_ids[: len(counts)]
    sizes = np.bincount(new_ids, counts)
    sizes[0] = 0
    numbers, present = np.zeros(len(sizes), np.int32), np.count_nonzero(sizes)
    numbers[np.argsort(-sizes, kind="stable")[:present]] = np.arange(1, present + 1)
    return torch.from_numpy(numbers[new_ids]).to(ids.device)[ids]
