"""Keeps the embeddings of nouns and classes on disk, since they take minutes and no scene changes them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.numpy import load, save

from openvoxel.atomic import write_atomically
from openvoxel.models.loading import SAFETENSORS, Loader, cache_file
from openvoxel.models.protocols import TextEmbedder

TEXTS_AT_ONCE = 64


class CachedTexts:
    """A text embedder that is loaded only for new texts. ``variant`` tells a model's forms apart."""

    def __init__(
        self, name: str, loader: Loader, make: Callable[[], TextEmbedder], variant: object = ""
    ) -> None:
        self._name, self._loader, self._make, self._variant = name, loader, make, variant

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        path = cache_file(self._loader.file(self._name, *SAFETENSORS), self._variant, ".safetensors")
        keys, known = [hashlib.sha256(text.encode()).hexdigest() for text in texts], {}
        # Without its file, or a folder to write it to, the work is only done again.
        with suppress(OSError, SafetensorError):
            known = load(path.read_bytes())
        if new := [*{key: text for key, text in zip(keys, texts, strict=True) if key not in known}.items()]:
            embedder = self._make()
            for batch in self._loader.progress.batches("Embedding new words, once", new, TEXTS_AT_ONCE):
                own_keys, own_texts = zip(*batch, strict=True)
                known |= zip(own_keys, embedder.embed_texts(own_texts), strict=True)
            with suppress(OSError), FileLock(path.with_suffix(".lock")):
                write_atomically(path, save(known))  # another process may be reading it
        return np.array([known[key] for key in keys])
