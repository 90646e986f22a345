"""Grouping by view consensus: superpoints are merged into a tree, from which objects and parts are taken.

The merging follows SAI3D (https://arxiv.org/abs/2312.11557), on nested masks in place of flat ones. All views
vote at once, so neither their order nor one bad mask decides anything.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import eye_array

from openvoxel.capture.frames import Frame
from openvoxel.geometry.masks import contingency_table
from openvoxel.geometry.superpoints import normal_distance, superpoints
from openvoxel.grouping import structure
from openvoxel.grouping.best_views import membership
from openvoxel.grouping.boundaries import mask_boundaries, refine_boundaries
from openvoxel.grouping.objects import ObjectExtractor, Objects
from openvoxel.grouping.options import ConsensusOptions
from openvoxel.grouping.parts import find_parts
from openvoxel.grouping.projection import Keyframe, Prior, with_photos
from openvoxel.grouping.recognition import Moments, Recogniser
from openvoxel.grouping.region_graph import RegionGraph, one_hot
from openvoxel.grouping.stage import numbers_by_size
from openvoxel.grouping.surface import Surface, colour_distance
from openvoxel.grouping.tree import MergeTree, agglomerate, numbered
from openvoxel.grouping.zones import Zones
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.vocabulary import UNDERFOOT
from openvoxel.segmentation.crops import CropEmbedder
from openvoxel.segmentation.keyframes import choose_keyframes
from openvoxel.segmentation.masking import masked_hits
from openvoxel.segmentation.stage import Segmentation
from openvoxel.settings import GroupSettings
from openvoxel.voxels.model import VoxelModel

logger = logging.getLogger(__name__)

CONSENSUS_STEP = 0.05


class Clustering(NamedTuple):
    """The superpoints of a scene and their merge tree. No model but the segmenter has been used so far."""

    keyframes: Sequence[Keyframe]
    surface: Surface
    labels: np.ndarray  # [P] each point's superpoint
    superpoints: RegionGraph
    tree: MergeTree


def cluster(model: VoxelModel, keyframes: Sequence[Keyframe], options: ConsensusOptions) -> Clustering:
    """Cuts the visible surface into superpoints, and merges them as the consensus threshold falls."""
    surface = Surface.of(model, [keyframe.voxels for keyframe in with_photos(keyframes)])
    first, second = surface.edges.T
    # The masks' own edges count too, since the normals of a fitted model are poor.
    costs = (
        normal_distance(surface.normals, surface.edges)
        + options.colour_edges * colour_distance(surface.colours[first], surface.colours[second]) / 100
        + options.mask_edges * mask_boundaries(surface, keyframes)
    )
    labels = superpoints(len(surface), surface.edges, costs, options.superpoints)
    leaves = RegionGraph.of(labels, surface, keyframes)
    thresholds = np.arange(1 - CONSENSUS_STEP, options.piece_consensus - 1e-6, -CONSENSUS_STEP)
    levels = agglomerate(leaves, lambda graph, _: graph.consensus(options.piece_size_power), thresholds)
    logger.info(
        "Cut %d surface points into %d superpoints, which the masks merged into %d pieces.",
        len(surface),
        len(leaves),
        levels[-1].max() + 1,
    )
    return Clustering(keyframes, surface, labels, leaves, MergeTree.of(leaves, levels))


@dataclass(frozen=True)
class ConsensusGrouper:
    """The default grouper.

    Attributes:
        segmentation: gives each keyframe's nested masks.
        embedder: embeds crops of regions, which ``classifier`` compares with the vocabulary.
        settings: what users may change.
        options: the method's thresholds.
    """

    segmentation: Segmentation
    embedder: CropEmbedder
    classifier: NounClassifier
    settings: GroupSettings
    progress: Progress
    options: ConsensusOptions = field(default_factory=ConsensusOptions)

    def group(self, rasterizer: Rasterizer, frames: Sequence[Frame]) -> tuple[Groups, list[Keyframe]]:
        """Segments keyframes, clusters superpoints by their masks, and extracts the objects and parts."""
        return self.group_keyframes(rasterizer, self.choose(rasterizer, frames))

    def choose(self, rasterizer: Rasterizer, frames: Sequence[Frame]) -> list[Frame]:
        """The frames to segment, so that all voxels are seen well."""
        return choose_keyframes(
            frames, rasterizer, self.settings.max_views, self.options.keyframes, self.progress
        )

    def group_keyframes(
        self, rasterizer: Rasterizer, chosen: Sequence[Frame], prior: Prior | None = None
    ) -> tuple[Groups, list[Keyframe]]:
        """Segments exactly the ``chosen`` frames, and groups the voxels that they show."""
        keyframes = self.keyframes(rasterizer, chosen)
        if not any(len(keyframe.masks) and keyframe.voxels.max() >= 0 for keyframe in keyframes):
            return Groups(np.zeros(len(rasterizer.model), np.int32)), keyframes
        voters = [*keyframes, *(prior.keyframes if prior else ())]
        return self.extract(cluster(rasterizer.model, voters, self.options), prior), keyframes

    def keyframes(self, rasterizer: Rasterizer, chosen: Sequence[Frame]) -> list[Keyframe]:
        """Segments the ``chosen`` frames, and aligns their masks with the voxels."""
        settings, up = self.settings, self.embedder.photos.up
        found = zip(chosen, self.segmentation.masks(chosen, up, self.progress), strict=True)
        return [
            Keyframe(frame, masked_hits(rasterizer, frame.limited_to(settings.working_size)).voxels(), masks)
            for frame, masks in self.progress.track("Laying masks on the voxels", [*found])
        ]

    def extract(self, clustering: Clustering, prior: Prior | None = None) -> Groups:
        """Takes the objects, the structure and the parts from the merge tree, and labels the voxels."""
        keyframes, surface, labels, leaves, tree = clustering
        options, up = self.options, self.embedder.photos.up
        photos = with_photos(keyframes)
        zones = Zones.of(surface, keyframes, up, options.zones)
        logger.info("The keyframes fall into zones of %s.", np.bincount(zones.labels).tolist())
        moments = Moments.of(surface, up, zones.origin).merged(labels)
        recogniser = Recogniser(
            leaves,
            moments,
            zones,
            surface.on_voxels(labels, -1),
            photos,
            self.embedder,
            self.classifier,
        )
        least_pixels = max(1.0, self.settings.min_area * recogniser.frame_pixels)
        known = contingency_table(recogniser.superpoint_of_voxel + 1, prior.kinds)[1:] if prior else None
        objects = ObjectExtractor(tree, recogniser, least_pixels, options, known).objects()
        kinds = np.append(objects.kinds, structure.THING)[objects.labels]
        homes = zones.of_regions(leaves)
        planes = structure.wall_planes(kinds == structure.WALL, homes, labels, leaves.edges, surface, up)
        # A storey's floor and its ceiling are one object each, and so is each plane of the walls.
        within = np.where(kinds == structure.WALL, planes, objects.labels)
        homes = zones.of_regions(leaves.unions(one_hot(objects.labels + 1)))[objects.labels + 1]
        for on_it in (kinds == structure.FLOOR, kinds == structure.CEILING):
            within[on_it] = structure.storeys(on_it, homes, moments, zones.eyes)[on_it]
        ids = np.where(within >= 0, numbered(kinds * len(kinds) + within) + 1, 0)
        largest_share = leaves.unions(one_hot(ids)).most_pixels[ids] / recogniser.frame_pixels
        ids[(kinds != structure.THING) & (largest_share < structure.LEAST_SHARE)] = 0

        voxel_ids = refine_boundaries(
            ids[labels], eye_array(ids.max() + 1).tocsr(), surface, keyframes, options.border_reach
        )
        numbers = np.zeros(ids.max() + 1, np.int32)
        numbers[: voxel_ids.max() + 1] = numbers_by_size(voxel_ids, photos, self.settings.min_area)
        ids, groups = numbers[ids], Groups(numbers[voxel_ids])
        if not groups.count:
            return groups
        groups = replace(groups, structure=self._structure(ids, objects, moments.area))
        logger.info("Structure: %s.", dict(Counter(name for name, _ in groups.structure.values())) or "none")
        things = set(groups.wholes) - groups.structure.keys()
        if (limit := self.settings.max_parts) is None:
            limit = max(options.usual_parts, options.parts_a_keyframe * len(photos))
        finest, parents = find_parts(
            tree, leaves, ids, things, groups.count + 1, options.part_support, least_pixels, limit
        )
        groups = self._with_parts(replace(groups, parents=parents), finest[labels], surface, keyframes)
        flatness = dict(zip(ids.tolist(), objects.recognition.flatness[objects.labels].tolist(), strict=True))
        return replace(groups, flatness={id_: flatness[id_] for id_ in things})

    def _structure(
        self, ids: np.ndarray, objects: Objects, areas: np.ndarray
    ) -> dict[int, tuple[str, float]]:
        """The name and the confidence of each floor, wall and ceiling, by id."""
        found = {}
        for id_ in np.unique(ids[(ids > 0) & (objects.kinds[objects.labels] != structure.THING)]).tolist():
            rows, weights = objects.labels[ids == id_], areas[ids == id_]
            name = structure.NAMES[objects.kinds[rows[0]]]
            if name in UNDERFOOT:
                seen = np.bincount(rows, weights, len(objects.kinds)) @ self.classifier.as_wholes(
                    objects.recognition.probabilities
                )
                name = max(UNDERFOOT, key=lambda own: seen @ self.classifier.named(own))
            found[id_] = name, min(1.0, float(np.average(objects.confidences[rows], weights=weights)))
        return found

    def _with_parts(
        self, groups: Groups, finest: np.ndarray, surface: Surface, keyframes: Sequence[Keyframe]
    ) -> Groups:
        """Adds the parts, from each point's ``finest`` id. A part that shows in no keyframe is dropped."""
        if not len(groups.parents):
            return groups
        members = membership([[0], *groups.families.values()], 0)
        parts = refine_boundaries(finest, members, surface, keyframes, self.options.border_reach)
        whole_of = np.array([0, *map(groups.whole_of, groups.ids)])
        parts *= (parts > groups.count) & (whole_of[parts] == groups.voxel_ids)
        shown = (own.project(parts, 0).ravel() for own in with_photos(keyframes))
        pixels = sum(np.bincount(own, minlength=len(whole_of)) for own in shown)
        kept = (pixels @ members > 0) | (np.arange(len(whole_of)) <= groups.count)
        numbers = ((np.cumsum(kept) - 1) * kept).astype(np.int32)
        return replace(
            groups, voxel_parts=numbers[parts], parents=numbers[groups.parents[kept[groups.count + 1 :]]]
        )
