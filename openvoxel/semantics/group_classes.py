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


def surroundings_of(cloud: Cloud, groups: Hierarchy, embedder: RegionEmbedder, views: int) -> np.ndarray:
    """[O, D] each whole object's embedding in renderings of its surroundings, whatever the classes.

    A crop of a plain surface could be a floor, a table top or a wall. Its surroundings say which.
    """
    numbers, cameras = _numbers(groups), viewpoints(cloud, Augmentation(), views)
    seen, vectors = embedded_regions(cloud, cameras, numbers, embedder, colour=True)
    table = np.zeros((len(groups.wholes) + 1, vectors.shape[1]), np.float32)
    table[seen] = centred(vectors, np.bincount(numbers)[seen], CENTRING)
    return table[1:]


def merged_surroundings(surroundings: np.ndarray, pieces: Hierarchy, groups: Hierarchy) -> np.ndarray:
    """[O, D] for each object of ``groups``, the mean of its pieces' ``surroundings``, by their voxels."""
    if pieces.wholes == groups.wholes:
        return surroundings
    shape = len(groups.wholes) + 1, len(pieces.wholes) + 1
    pairs = np.ravel_multi_index((_numbers(groups), _numbers(pieces)), shape)
    shared = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)[1:, 1:]
    return (shared / shared.sum(axis=1, keepdims=True)).astype(np.float32) @ surroundings


def nearest_grouped(centers: np.ndarray, is_grouped: np.ndarray) -> np.ndarray:
    """For each voxel without an object, the row of the nearest voxel that has one."""
    tree = KDTree(centers[is_grouped], balanced_tree=False)
    return np.flatnonzero(is_grouped)[nearest(tree, centers[~is_grouped], 1)[1][:, 0]].astype(np.int32)


def _numbers(groups: Hierarchy) -> np.ndarray:
    """[N] each voxel's object, counted from 1 without the gaps that corrections leave. 0 = none."""
    numbers = np.zeros(max(groups.wholes) + 1, np.intp)
    numbers[groups.wholes] = np.arange(len(groups.wholes)) + 1
    return numbers[groups.voxel_ids]


@dataclass(frozen=True)
class GroupClasses:
    """Labels voxels by classifying their objects, from crops, captions, renderings and the user's labels."""

    centers: np.ndarray  # [N, 3] of the voxels
    groups: Hierarchy
    surroundings: np.ndarray  # [O, D]
    nearest: np.ndarray  # as nearest_grouped gives it
    user_labels: UserLabels
    embeddings: Embeddings
    image_embedder: TextEmbedder
    text_embedder: TextEmbedder

    def label(self, classes: Sequence[str]) -> Labels:
        """Labels every voxel. One without an object takes the nearest object's class, with uncertainty 1."""
        count, rows = len(self.groups.wholes), _numbers(self.groups) - 1
        rows[rows < 0] = rows[self.nearest]
        image = self.embeddings.image[:count] + self.surroundings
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
