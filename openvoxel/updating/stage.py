"""Groups what later frames newly show, and joins the result to the earlier groups under their ids."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from openvoxel.capture.frames import Frame
from openvoxel.geometry.camera import Camera
from openvoxel.grouping import structure
from openvoxel.grouping.best_views import best_observations, truncated_ids
from openvoxel.grouping.projection import Keyframe, Prior
from openvoxel.grouping.stage import Grouper
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.incremental import Extension
from openvoxel.relations.shapes import Shape
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.observations import Observations
from openvoxel.segmentation.crops import CropEmbedder
from openvoxel.segmentation.keyframes import KeyframeOptions, choose_keyframes
from openvoxel.segmentation.masks import Masks
from openvoxel.settings import MAX_CAPTION_VIEWS
from openvoxel.updating.association import Association, Labelling, associate, evidence_shares
from openvoxel.updating.change_detection import Instance, Move, emptied_shares, reidentify
from openvoxel.updating.earlier_keyframes import covisible_keyframes
from openvoxel.updating.novelty import Novelty, novelty
from openvoxel.updating.options import UpdateOptions
from openvoxel.updating.relabelling import relabelled
from openvoxel.voxels.model import VoxelModel

logger = logging.getLogger(__name__)

COMPARED_VIEWS = 3


@dataclass(frozen=True, eq=False)
class EarlierScene:
    """All that an update needs of the scene so far. Its photos are not among that."""

    rasterizer: Rasterizer
    cameras: Sequence[Camera]
    segmented: Sequence[tuple[Frame, Masks]]  # the keyframes
    groups: Groups  # with what grouping noted of them
    embeddings: np.ndarray  # [O, D] of the crops, in the groups' order
    last_id: int  # the highest that groups or corrections have given
    corrected: Collection[int] = ()


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects of the later frames, with ids of their own, on the extended voxels."""

    groups: Groups
    keyframes: list[Keyframe]
    earlier_keyframes: list[Keyframe]  # those that show some of the same surface
    novelty: Novelty


@dataclass(frozen=True, eq=False)
class UpdatedGroups:
    model: VoxelModel
    earlier_rows: np.ndarray  # [N] each voxel's row in the earlier model, or -1
    groups: Groups
    observations: Observations  # in the later frames, of the ids that need a caption
    earlier_weights: dict[int, float]  # of those that had one: what its embedding counts against the new
    motions: dict[int, np.ndarray]  # 4x4 by which each moved thing went
    taken_along: dict[int, int]  # by each id that has ended, the moved thing of which it was a piece
    separated: set[int]  # the new ids whose surface the scene had already


def detect(
    earlier: EarlierScene,
    extension: Extension,
    frames: Sequence[Frame],
    grouper: Grouper,
    max_keyframes: int | None,
    progress: Progress,
    options: UpdateOptions,
) -> Detections:
    """Segments as many of the later ``frames`` as cover what they newly show, and groups their masks."""
    rasterizer, is_new = Rasterizer(extension.model), extension.earlier_rows < 0
    cameras = [frame.camera for frame in frames]
    new = novelty(earlier.rasterizer, rasterizer, is_new, earlier.cameras, cameras, options)
    logger.info("%d voxels are newly shown, of which %d appeared.", new.newly_shown.sum(), new.appeared.sum())
    wanted = np.where(new.appeared, options.appeared_weight, new.newly_shown)
    cover = KeyframeOptions(min_frames=0)
    chosen = choose_keyframes(frames, rasterizer, max_keyframes, cover, progress, wanted) if frames else []
    segmented = progress.track("Laying earlier masks on the voxels", earlier.segmented)
    voters = covisible_keyframes(segmented, earlier.rasterizer, rasterizer, new.shown, is_new, options)
    if not chosen:
        return Detections(Groups(np.zeros(len(is_new), np.int32)), [], voters, new)
    kinds = np.full(earlier.groups.last_id + 1, structure.THING, np.int8)
    for id_, (name, _) in earlier.groups.structure.items():
        kinds[id_] = structure.kind_named(name)
    prior = Prior(voters, kinds[np.append(earlier.groups.voxel_ids, 0)[extension.earlier_rows]])
    return Detections(*grouper.group_keyframes(rasterizer, chosen, prior), voters, new)


@dataclass(frozen=True, eq=False)
class GroupUpdater:
    """Joins the objects that later frames show to those of the scene.

    A thing that is seen to have left its place is looked for among the new ones, and is else gone. The
    others are matched by the surface that they share with the later objects.
    """

    earlier: EarlierScene
    extension: Extension
    detections: Detections
    embedder: CropEmbedder  # of the later frames
    classifier: NounClassifier
    options: UpdateOptions = field(default_factory=UpdateOptions)

    def updated(self) -> UpdatedGroups:
        before, later, options = self.earlier.groups, self.detections.groups, self.options
        rows, newly_shown = self.extension.earlier_rows, self.detections.novelty.newly_shown
        extension, earlier_areas = self.extension, self.earlier.rasterizer.model.world_sizes() ** 2
        emptied = emptied_shares(
            before.voxel_ids, earlier_areas, extension.emptied, extension.confirmed, options
        )
        left = [id_ for id_ in before.wholes if id_ not in before.structure and emptied[id_] > options.left]
        shares = {id_: round(float(emptied[id_]), 2) for id_ in before.wholes if emptied[id_]}
        logger.info("The shares that are seen to be empty, by id: %s.", shares)
        moves = self._moves(left)

        has_left = np.isin(before.voxel_ids, left)
        finest, wholes = (
            np.append(own * ~has_left, 0)[rows] for own in (before.finest_ids, before.voxel_ids)
        )
        # What is left of such a thing goes with it, but for the surface that it stood on.
        kept = ~np.append(has_left & ~extension.confirmed, False)[rows] | (later.voxel_ids > 0)
        newly_shown = newly_shown | np.append(has_left, False)[rows]
        association = self._association(wholes, {move.after.id: move.before.id for move in moves})
        parent_of = {part: own for part, own in before.parent_of.items() if before.whole_of(part) not in left}
        groups, id_of = relabelled(
            Groups.of_finest(finest, parent_of, self.earlier.last_id),
            later,
            association,
            newly_shown,
            self._areas,
            self.earlier.corrected,
        )

        weights = self._earlier_weights(groups, newly_shown | (groups.voxel_ids != wholes)) | {
            move.before.id: 0.0 for move in moves
        }
        wanted = [id_ for id_ in groups.ids if id_ in weights or id_ not in before.rows]
        observations = self._observations(groups, wanted, MAX_CAPTION_VIEWS)
        # A new id that no keyframe shows could not be captioned.
        unseen = [id_ for id_ in wanted if id_ not in observations and id_ not in before.rows]
        finest = np.where(np.isin(groups.finest_ids, unseen), 0, groups.finest_ids)
        partial = truncated_ids(extension.model, self.detections.keyframes, groups) if wanted else frozenset()
        fresh = self._shares(groups.voxel_ids, np.append(has_left, True)[rows])
        groups = Groups.of_finest(finest[kept], groups.parent_of, groups.last_id)
        observations = {id_: own for id_, own in observations.items() if id_ in groups.rows}
        return UpdatedGroups(
            extension.model.select(torch.from_numpy(kept).to(extension.model.paths.device)),
            rows[kept],
            self._with_notes(groups, id_of, partial, observations.keys()),
            observations,
            {id_: weight for id_, weight in weights.items() if id_ in observations},
            {move.before.id: move.motion for move in moves},
            {piece.id: move.before.id for move in moves for piece in move.pieces},
            {id_ for id_ in groups.wholes if id_ not in before.rows and fresh[id_] <= options.mostly_new},
        )

    def _moves(self, displaced: Sequence[int]) -> list[Move]:
        """The displaced things that are among the later objects, each with the one that it is."""
        before, later = self.earlier.groups, self.detections.groups
        if not displaced or not later.count:
            return []
        rows = self.extension.earlier_rows
        has_arrived = (rows < 0) | np.isin(before.voxel_ids, displaced)[rows]
        shares = self._shares(later.voxel_ids, has_arrived)
        arrivals = [
            i for i in later.wholes if i not in later.structure and shares[i] > self.options.mostly_new
        ]
        if not (seen := self._observations(later, arrivals, COMPARED_VIEWS)):
            return []
        embeddings = self.embedder.mean_embeddings([*seen.values()], "Looking for what has moved")
        earlier = self.earlier.embeddings[[before.rows[id_] for id_ in displaced]]
        return reidentify(
            self._instances(self.earlier.rasterizer.model, before, displaced, earlier),
            self._instances(self.extension.model, later, [*seen], embeddings),
            self.options,
        )

    def _instances(
        self, model: VoxelModel, groups: Groups, ids: Sequence[int], embeddings: np.ndarray
    ) -> list[Instance]:
        centers, sizes, rows = model.world_centers(), model.world_sizes(), groups.voxel_rows()
        nouns = self.classifier.as_wholes(self.classifier.probabilities(embeddings))
        return [
            Instance(
                id_, Shape.of_voxels(centers[rows[id_]], sizes[rows[id_]]), own, self.classifier.name(p)[0]
            )
            for id_, own, p in zip(ids, embeddings, nouns, strict=True)
        ]

    def _association(self, wholes: np.ndarray, moved: dict[int, int]) -> Association:
        later = self.detections.groups
        shares = evidence_shares(
            later.voxel_ids, self.detections.keyframes, self.detections.earlier_keyframes
        )
        overruling = {id_ for id_ in later.wholes if shares[id_] > self.options.evidence or id_ in moved}
        staying = np.where(np.isin(later.voxel_ids, [*moved]), 0, later.voxel_ids)
        found = associate(
            Labelling(wholes, self.earlier.groups.structure),
            Labelling(staying, later.structure),
            self._areas,
            overruling,
            self.earlier.corrected,
            self.options,
        )
        logger.info(
            "Of %d later objects, %d are new, %d have moved and %d are known.",
            later.count,
            len(found.new),
            len(moved),
            len(found.same),
        )
        return replace(found, same=found.same | moved)

    def _earlier_weights(self, groups: Groups, newly_shown: np.ndarray) -> dict[int, float]:
        """For each earlier thing that has grown, what its earlier views count against the later ones."""
        before = self.earlier.groups
        shares = self._shares(groups.voxel_ids, newly_shown & (self.detections.groups.voxel_ids > 0))
        return {
            id_: float((1 - shares[id_]) / shares[id_])
            for id_ in groups.wholes
            if id_ in before.rows and id_ not in before.structure and shares[id_] > self.options.grown
        }

    def _with_notes(
        self, groups: Groups, id_of: Mapping[int, int], truncated: Collection[int], seen: Collection[int]
    ) -> Groups:
        """Adds what grouping noted: of a new id from the later groups, and of the others as it was."""
        before, later = self.earlier.groups, self.detections.groups
        source = {id_: own for own, id_ in id_of.items() if id_ not in before.rows and id_ in groups.rows}
        named = {id_: later.structure[own] for id_, own in source.items() if own in later.structure}
        flatness = {id_: later.flatness[own] for id_, own in source.items() if own in later.flatness}
        completed = {id_ for id_ in seen if id_ not in truncated}
        return replace(
            groups,
            structure=named | {i: own for i, own in before.structure.items() if i in groups.rows},
            flatness=flatness | {i: own for i, own in before.flatness.items() if i in groups.rows},
            partial=frozenset(({*before.partial, *source} - completed) & groups.rows.keys()),
        )

    def _observations(self, groups: Groups, ids: Sequence[int], views: int) -> Observations:
        families = {id_: groups.families[id_] for id_ in ids}
        return best_observations(self.detections.keyframes, groups.finest_ids, families, views) if ids else {}

    def _shares(self, ids: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """By id, the share of its area that the ``chosen`` voxels have."""
        return np.bincount(ids, self._areas * chosen) / np.bincount(ids, self._areas).clip(min=1e-30)

    @cached_property
    def _areas(self) -> np.ndarray:
        return self.extension.model.world_sizes() ** 2
