"""With colour: each object of the scene map takes the class that fits it best."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from openvoxel.captioning.scene_map import Evidence
from openvoxel.models.roles import TextEmbedder
from openvoxel.retrieval.matcher import CAPTION_WEIGHT
from openvoxel.semantics.backbone import SHARPNESS
from openvoxel.semantics.classes import prototypes


def object_classes(
    classes: Sequence[str], evidence: Evidence, count: int, by_looks: TextEmbedder, by_caption: TextEmbedder
) -> tuple[np.ndarray, np.ndarray]:
    """For the first ``count`` entries, the class and how much of the probability the other classes have."""
    scores = evidence.pictures[:count] @ prototypes(classes, by_looks, ensemble=True).T
    scores += CAPTION_WEIGHT * (evidence.texts[:count] @ by_caption.embed_texts(classes).T).max(axis=1)
    return scores.argmax(axis=1), 1 - softmax(SHARPNESS * scores, axis=1).max(axis=1)
