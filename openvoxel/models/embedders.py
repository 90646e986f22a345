"""SigLIP for pictures and the texts that describe them, and a sentence embedder for text against text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer, SiglipTextModel, SiglipVisionModel

from openvoxel.models.loading import Loader

BATCH = 8


def _unit_rows(batches: list[Tensor]) -> np.ndarray:
    return torch.nn.functional.normalize(torch.cat(batches).float(), dim=1).cpu().numpy()


class Siglip:
    """Loads each tower when it is first used: a query needs only the one for text."""

    def __init__(self, name: str, loader: Loader) -> None:
        self._name, self._loader = name, loader

    @cached_property
    def _vision(self) -> tuple[Any, Any]:
        return self._loader.model(SiglipVisionModel, self._name), self._loader.processor(
            AutoImageProcessor, self._name
        )

    @cached_property
    def _text(self) -> tuple[Any, Any]:
        model = self._loader.model(SiglipTextModel, self._name, torch.float32)
        return model, self._loader.processor(AutoTokenizer, self._name)

    @torch.inference_mode()
    def embed_images(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        model, processor = self._vision
        pixels = processor(
            images=list(pictures), input_data_format="channels_last", return_tensors="pt"
        ).pixel_values
        return _unit_rows(
            [model(part.to(model.device, model.dtype)).pooler_output for part in pixels.split(BATCH)]
        )

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        model, tokenizer = self._text
        # SigLIP was trained on lower case padded to full length, and reads the result off the last position.
        tokens = tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            max_length=model.config.max_position_embeddings,
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).input_ids
        return _unit_rows([model(part.to(model.device)).pooler_output for part in tokens.split(BATCH)])


class SentenceEmbedder:
    def __init__(self, name: str, loader: Loader) -> None:
        self._model = loader.model(AutoModel, name, torch.float32)
        self._tokenizer = loader.processor(AutoTokenizer, name)

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        sums = []
        for start in range(0, len(texts), BATCH):
            batch = list(texts[start : start + BATCH])
            inputs = self._tokenizer(
                batch, padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
            )
            inputs = inputs.to(self._model.device)
            sums.append(
                (self._model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(dim=1)
            )
        return _unit_rows(sums)
