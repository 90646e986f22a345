"""Hands out the adapter for each role, and keeps it loaded for its next use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from openvoxel.models.cpu.int8 import suits_int8
from openvoxel.models.embedders import Dino, SentenceEmbedder, Siglip
from openvoxel.models.loading import Loader, release_memory
from openvoxel.models.protocols import (
    Chat,
    Describer,
    ImageEmbedder,
    PatchEmbedder,
    RegionEmbedder,
    Segmenter,
    TextEmbedder,
)
from openvoxel.models.text_cache import CachedTexts
from openvoxel.settings import ChatSettings

Adapter = TypeVar("Adapter")


class ModelRegistry:
    """Gives the same adapter for the same name and options, so that its weights are loaded once.

    Embedders and the chat model are kept until :meth:`release`. The segmenter and the describer set a run's
    peak of memory, and each serves one step. So the others are released before one of them is loaded, and it
    lives only while its caller holds it.

    Adapters that import transformers are imported late: it takes seconds, and a query needs none of it.

    Args:
        loader: Reads the weights. It may be replaced, as when a scene is opened again.
    """

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._alive: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._kept: dict[Hashable, object] = {}

    def release(self) -> None:
        """Frees the models that nothing else holds. They are loaded again when they are next asked for."""
        self._kept.clear()
        release_memory()

    def segmenter(self, name: str, side: int) -> Segmenter:
        from openvoxel.models.sam import Sam

        return self._shared(Sam, name, side, keep=False)

    def describer(self, name: str, *, int8: bool = False) -> Describer:
        from openvoxel.models.smolvlm import SmolVlm

        return self._shared(SmolVlm, name, self._uses_int8(int8), keep=False)

    def chat(self, name: str, settings: ChatSettings, url: str | None) -> Chat:
        if url:
            from openvoxel.models.chat.endpoint import EndpointChat

            return EndpointChat(name, url, settings, self.loader.progress)
        from openvoxel.models.chat.local import LocalChat

        return self._shared(LocalChat, name, settings)

    def image_embedder(self, name: str, *, int8: bool = False) -> ImageEmbedder:
        return self._shared(Siglip, name, self._uses_int8(int8))

    def region_embedder(self, name: str) -> RegionEmbedder:
        return self._shared(Siglip, name, False)

    def noun_embedder(self, name: str, *, int8: bool = False) -> TextEmbedder:
        """The image embedder's text tower, with its embeddings kept on disk from one scene to the next."""
        embedder = partial(self.image_embedder, name, int8=int8)
        return CachedTexts(name, self.loader, embedder, self._uses_int8(int8))

    def class_embedder(self, name: str) -> TextEmbedder:
        """The region embedder's text tower, with its embeddings kept on disk apart from the vocabulary's."""
        return CachedTexts(name, self.loader, partial(self.region_embedder, name), "classes")

    def text_embedder(self, name: str) -> TextEmbedder:
        return self._shared(SentenceEmbedder, name)

    def gloss_embedder(self, name: str) -> TextEmbedder:
        """The text embedder, with its embeddings kept on disk from one scene to the next."""
        return CachedTexts(name, self.loader, partial(self.text_embedder, name))

    def patch_embedder(self, name: str) -> PatchEmbedder:
        return self._shared(Dino, name)

    def clip_text(self, name: str) -> TextEmbedder:
        from openvoxel.models.point_texts import ClipText

        return self._shared(ClipText, name)

    def open_clip_text(self, name: str) -> TextEmbedder:
        from openvoxel.models.point_texts import OpenClipText

        return self._shared(OpenClipText, name)

    def _uses_int8(self, wanted: bool) -> bool:
        return wanted and suits_int8(self.loader.device)

    def _shared(
        self, kind: Callable[..., Adapter], name: str, *options: Hashable, keep: bool = True
    ) -> Adapter:
        self.loader.check_source(name)  # an adapter from before the loader was replaced would not ask
        key = kind, name, self.loader.device, options
        if (adapter := self._alive.get(key)) is None:
            if not keep:
                self.release()
            adapter = self._alive[key] = kind(name, self.loader, *options)
        if keep:
            self._kept[key] = adapter
        return adapter
