"""UTTO, uncertainty-guided test-time optimisation (https://arxiv.org/abs/2607.00978)."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from openvoxel.checkpoints import Checkpoints
from openvoxel.errors import SetupError
from openvoxel.models.protocols import PatchEmbedder, TextEmbedder
from openvoxel.progress import Progress
from openvoxel.semantics.backbone import LOGIT_SCALE, Augmentation, Backbone, Features, augmentations
from openvoxel.semantics.classes import prototypes
from openvoxel.semantics.cloud import Cloud
from openvoxel.semantics.depth_features import depth_features
from openvoxel.semantics.graphs import Graph, geometric_graph, semantic_graph
from openvoxel.semantics.labels import Labels
from openvoxel.semantics.solver import minimise
from openvoxel.settings import LabelSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PooledPredictions:
    """A backbone's predictions, pooled over the augmentations."""

    distributions: np.ndarray  # [V, C] the mean of the predictions
    agreement: np.ndarray  # [V] the share of them that vote for the most frequent class

    @classmethod
    def of(cls, predictions: Iterable[Features], prototypes: np.ndarray) -> PooledPredictions:
        sums, votes = np.zeros((), np.float32), []
        for features in predictions:
            if features.basis.shape[1] != prototypes.shape[1]:
                raise SetupError("the text model is not the one of this backbone.", "Check label.text_model.")
            distributions = softmax(LOGIT_SCALE * features.cosines(prototypes), axis=1)
            sums = sums + distributions[features.rows]
            votes.append(distributions.argmax(axis=1)[features.rows])
        majority = np.max([np.sum([vote == other for other in votes], axis=0) for vote in votes], axis=0)
        return cls(sums / len(votes), (majority / len(votes)).astype(np.float32))


@dataclass(frozen=True)
class Utto:
    """Labels a cloud from its geometry alone.

    The backbone predicts under several augmentations. A point holds on to its mean prediction as firmly as
    those agree, and a geometric and a semantic graph smooth the rest.

    Attributes:
        text_embedder: embeds class names in the backbone's space.
        patch_embedder: makes the model of the semantic graph, if that graph is not yet in the store.
        store: keeps the features and the graphs, which do not depend on the classes.
    """

    cloud: Cloud
    backbone: Backbone
    text_embedder: TextEmbedder
    patch_embedder: Callable[[], PatchEmbedder]
    store: Checkpoints
    progress: Progress
    plain_other: bool = False  # the backbone's authors prompt a catch-all class as just "other"

    def label(self, classes: Sequence[str], settings: LabelSettings) -> Labels:
        """Labels every voxel. Its uncertainty is the share of the predictions that were outvoted."""
        settings = settings if settings.refine else settings.unrefined()
        vectors = prototypes(
            classes, self.text_embedder, ensemble=settings.prompt_ensemble, plain_other=self.plain_other
        )
        seen = PooledPredictions.of(self.predictions(settings), vectors)
        edges = csr_array((len(self.cloud),) * 2, dtype=np.float32)
        if settings.geometric_weight:
            edges += settings.geometric_weight * self._geometric_edges
        if settings.semantic_weight:
            edges += settings.semantic_weight * self._semantic_graph(settings.views).edges()
        weights = seen.agreement.clip(min=settings.min_weight if settings.reliability else 1)
        refined = minimise(seen.distributions, weights, edges, self.cloud.rasterizer.device)
        best, rows = refined.argmax(axis=1), self.cloud.point_of_voxel
        logger.info(
            "Labelled %d points. The predictions agree by %.2f on average, and the graphs changed %d labels.",
            len(best),
            seen.agreement.mean(),
            np.count_nonzero(best != seen.distributions.argmax(axis=1)),
        )
        return Labels(
            list(classes), self.cloud.rasterizer.model.world_centers(), best[rows], 1 - seen.agreement[rows]
        )

    def predictions(self, settings: LabelSettings) -> Iterator[Features]:
        """The backbone's features under each augmentation, from the store where it has them."""
        changes = augmentations(settings.rotations, settings.shifts) if settings.refine else [Augmentation()]
        return map(self._features, self.progress.track("Looking at the geometry", changes))

    def _features(self, augmentation: Augmentation) -> Features:
        name = "features-" + "-".join(f"{value:.4f}" for value in (augmentation.turn, *augmentation.shift))
        return Features(**self._kept(name, lambda: self.backbone.features(self.cloud, augmentation)))

    @cached_property
    def _geometric_edges(self) -> csr_array:
        def make() -> Graph:
            return geometric_graph(self.cloud.points, self.cloud.normals, self.cloud.neighbours)

        return Graph(**self._kept("geometric-graph", make)).edges()

    def _semantic_graph(self, views: int) -> Graph:
        def make() -> Graph:
            return semantic_graph(depth_features(self.cloud, self.patch_embedder(), views, self.progress))

        return Graph(**self._kept("graph", make))

    def _kept(self, name: str, make: Callable[[], Features | Graph]) -> dict[str, np.ndarray]:
        if (arrays := self.store.load(name)) is None:
            self.store.save(name, arrays := vars(make()))
        return arrays
