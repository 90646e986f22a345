"""The models that the settings name, each made when a stage asks for it and freed when it is done."""

from __future__ import annotations

from openvoxel.models.loading import Loader
from openvoxel.models.roles import Describer, ImageEmbedder, Segmenter, TextEmbedder


class ModelLibrary:
    """The adapters are imported late: transformers takes seconds, and a build needs none of it."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def segmenter(self, name: str) -> Segmenter:
        from openvoxel.models.sam2 import Sam2

        return Sam2(name, self._loader)

    def describer(self, name: str) -> Describer:
        from openvoxel.models.smolvlm import SmolVlm

        return SmolVlm(name, self._loader)

    def image_embedder(self, name: str) -> ImageEmbedder:
        from openvoxel.models.embedders import Siglip

        return Siglip(name, self._loader)

    def text_embedder(self, name: str) -> TextEmbedder:
        from openvoxel.models.embedders import SentenceEmbedder

        return SentenceEmbedder(name, self._loader)
