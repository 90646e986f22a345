"""With colour: each object of the scene map takes the class that fits it best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from openvoxel.geometry.points import nearest
from openvoxel.models.protocols import RegionEmbedder, TextEmbedder
from openvoxel.retrieval.user_labels import UserLabels
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.hierarchy import Hierarchy
from openvoxel.semantics.backbone import LOGIT_SCALE, Augmentation
from openvoxel.semantics.classes import prototypes
from openvoxel.semantics.cloud import Cloud
from openvoxel.semantics.labels import Labels
from openvoxel.semantics.renderings import centred, embedded_regions
from openvoxel.semantics.viewpoints import viewpoints

CENTRING = 0.5  # the share of the objects' mean embedding that is subtracted
# Sentence similarities spread about six times as widely as SigLIP's, and count for half as much.
CAPTION_WEIGHT = 0.07


@dataclass(frozen=True, eq=False)
class GroupFeatures:
    """The costly part of labelling by objects, which does not depend on the classes."""

    # A crop of a plain surface could be a floor, a table top or a wall. Its surroundings say which.
    surroundings: np.ndarray  # [O, D] each object's embedding in renderings of its surroundings
    rows: np.ndarray  # [N] the row of each voxel's object, or else of the nearest one

    @classmethod
    def of(cls, cloud: Cloud, groups: Hierarchy, embedder: RegionEmbedder, views: int) -> GroupFeatures:
        # Counted from 1, without the gaps that corrections leave.
        numbers = np.searchsorted([0, *groups.wholes], groups.voxel_ids)
        cameras = viewpoints(cloud, Augmentation(), views)
        seen, vectors = embedded_regions(cloud, cameras, numbers, embedder, colour=True)
        table = np.zeros((len(groups.wholes) + 1, vectors.shape[1]), np.float32)
        table[seen] = centred(vectors, np.bincount(numbers)[seen], CENTRING)
        grouped, centers = numbers > 0, cloud.rasterizer.model.world_centers()
        tree = KDTree(centers[grouped], balanced_tree=False)
        numbers[~grouped] = numbers[grouped][nearest(tree, centers[~grouped], 1)[1][:, 0]]
        return cls(table[1:], (numbers - 1).astype(np.min_scalar_type(len(table))))


@dataclass(frozen=True)
class GroupClasses:
    """Labels voxels by classifying their objects, from crops, captions, renderings and the user's labels."""

    centers: np.ndarray  # [N, 3] of the voxels
    groups: Hierarchy
    features: GroupFeatures
    user_labels: UserLabels
    embeddings: Embeddings
    image_embedder: TextEmbedder
    text_embedder: TextEmbedder

    def label(self, classes: Sequence[str]) -> Labels:
        """Labels every voxel. One without an object takes the nearest object's class, with uncertainty 1."""
        count, rows = len(self.groups.wholes), self.features.rows
        image = self.embeddings.image[:count] + self.features.surroundings
        captions = self.embeddings.text[:count] @ self.text_embedder.embed_texts(classes).T
        scores = image @ prototypes(
            classes, self.image_embedder, ensemble=True
        ).T + CAPTION_WEIGHT * captions.max(axis=1)
        for column, name in enumerate(classes):
            for row, exactly in self.user_labels.matching(name):
                if row < count:
                    scores[row, column] += 1 + exactly
        uncertainty = (1 - softmax(LOGIT_SCALE * scores, axis=1).max(axis=1)).astype(np.float32)
        uncertainty = np.where(self.groups.voxel_ids > 0, uncertainty[rows], 1)
        return Labels(list(classes), self.centers, scores.argmax(axis=1)[rows], uncertainty)
