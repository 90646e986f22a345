"""Hands grouping and captioning their models, each with the scene's store of what it has made before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from openvoxel.captioning.method import CaptionMethod
from openvoxel.captioning.stage import CaptionModels
from openvoxel.capture.frames import Frame, known_up
from openvoxel.checkpoints import Checkpoints
from openvoxel.grouping.consensus import ConsensusGrouper
from openvoxel.grouping.options import BLURRED_FRAMES, ConsensusOptions
from openvoxel.grouping.paper import PaperGrouper
from openvoxel.grouping.stage import Grouper
from openvoxel.models.registry import ModelRegistry
from openvoxel.models.workers import THIS_PROCESS, Workers
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.relations.up import up_direction
from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.vocabulary import Vocabulary
from openvoxel.segmentation.crops import CropEmbedder, Photos
from openvoxel.segmentation.prompting import PromptOptions
from openvoxel.segmentation.stage import Segmentation
from openvoxel.settings import Settings
from openvoxel.store.folder import SceneWriter, fingerprint

# Raise it when a change to the code outdates the masks, embeddings or replies that scenes keep.
REVISION = 1


@dataclass(frozen=True)
class StageModels:
    folder: SceneWriter
    rasterizer: Rasterizer
    views: Sequence[Frame]
    settings: Settings
    vocabulary: Vocabulary
    registry: ModelRegistry
    progress: Progress
    workers: Workers = THIS_PROCESS

    def grouper(self, checkpoints: Checkpoints) -> Grouper:
        own, name = self.settings.group, self.settings.models.segmenter
        segmenter = partial(self.registry.segmenter, name, own.segmenter_size)
        masks = self._store("masks", name, own.segmenter_size)
        if own.method == "paper":
            return PaperGrouper(segmenter, masks, checkpoints, own, self.progress, self.workers)
        prompts = PromptOptions(own.max_prompts, own.min_score, own.min_stability, own.min_area)
        segmentation = Segmentation(segmenter, masks, prompts, own.working_size, self.workers)
        source = self.folder.manifest.source
        options = BLURRED_FRAMES if source and source.vertex_colours else ConsensusOptions()
        embedder = self._crop_embedder()
        return ConsensusGrouper(segmentation, embedder, self._classifier(), own, self.progress, options)

    def for_captions(self, method: CaptionMethod) -> CaptionModels:
        names, int8 = self.settings.models, self.settings.caption.int8
        return CaptionModels(
            self._crop_embedder,
            self._classifier(),
            lambda: method.captioner(
                self.registry,
                self._store("replies", names.describer, int8),
                self.workers,
                on_cpu=self.rasterizer.device.type == "cpu",
            ),
            partial(self.registry.image_embedder, names.image_embedder, int8=int8),
            partial(self.registry.text_embedder, names.text_embedder),
        )

    @cached_property
    def photos(self) -> Photos:
        cameras = [frame.camera for frame in self.views]
        up = np.array(
            self.settings.caption.up or known_up(self.views) or up_direction(self.rasterizer, cameras)
        )
        return Photos(self.views, up / np.linalg.norm(up))

    def _crop_embedder(self) -> CropEmbedder:
        name, int8 = self.settings.models.image_embedder, self.settings.caption.int8
        embedder, store = (
            partial(self.registry.image_embedder, name, int8=int8),
            self._store("embeddings", name, int8),
        )
        return CropEmbedder(self.photos, embedder, store, self.rasterizer.device, self.progress, self.workers)

    def _classifier(self) -> NounClassifier:
        name, int8 = self.settings.models.image_embedder, self.settings.caption.int8
        return NounClassifier.of(self.vocabulary, self.registry.noun_embedder(name, int8=int8))

    def _store(self, kind: str, *model: object) -> Checkpoints:
        return self.folder.store(f"{kind}-{fingerprint(REVISION, *model)}")
