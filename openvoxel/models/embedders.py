"""SigLIP for pictures against texts, DINOv2 for patches, and a sentence embedder for text against text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import (
    AutoImageProcessor,
    AutoModel,
    AutoTokenizer,
    Dinov2Model,
    SiglipTextModel,
    SiglipVisionModel,
)

from openvoxel.models.layers import has_onednn, to_int8, to_onednn
from openvoxel.models.loading import Loader

BATCH = 8


def unit_rows(batches: list[Tensor]) -> np.ndarray:
    return torch.nn.functional.normalize(torch.cat(batches).float(), dim=1).cpu().numpy()


class Siglip:
    """Loads each tower when it is first used: a query needs only the one for text."""

    def __init__(self, name: str, loader: Loader, int8: bool = False) -> None:
        self._name, self._loader, self._int8 = name, loader, int8

    @cached_property
    def _vision(self) -> tuple[Any, Any]:
        model = self._loader.model(SiglipVisionModel, self._name)
        if self._int8 and has_onednn(model.device):
            to_int8(model.encoder)
            # The weights that are left would keep the whole file mapped.
            for weight in model.parameters():
                weight.data = weight.data.clone()
        return model, self._loader.processor(AutoImageProcessor, self._name)

    @cached_property
    def _text(self) -> tuple[Any, Any]:
        model = self._loader.model(SiglipTextModel, self._name, torch.float32)
        if has_onednn(model.device):
            (to_int8 if self._int8 else to_onednn)(model.encoder)
        return model, self._loader.processor(AutoTokenizer, self._name)

    @torch.inference_mode()
    def embed_images(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        model, processor = self._vision
        pixels = processor(
            images=list(pictures), input_data_format="channels_last", return_tensors="pt"
        ).pixel_values
        return unit_rows(
            [model(part.to(model.device, model.dtype)).pooler_output for part in pixels.split(BATCH)]
        )

    @torch.inference_mode()
    def embed_regions(self, picture: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """One pass over the picture. The pooling head is then given each region's mean patch."""
        model, processor = self._vision
        pixels = processor(
            images=picture, input_data_format="channels_last", return_tensors="pt"
        ).pixel_values
        patches = model(pixels.to(model.device, model.dtype)).last_hidden_state[0]
        side = model.config.image_size // model.config.patch_size
        rows, columns = (np.arange(count) * side // count for count in regions.shape)
        pairs = regions * side**2 + rows[:, None] * side + columns
        shares = np.bincount(pairs.ravel(), minlength=(regions.max() + 1) * side**2).reshape(-1, side**2)[1:]
        means = torch.from_numpy(shares / shares.sum(axis=1, keepdims=True)).to(patches) @ patches
        # Attention over a single token is its value alone.
        return unit_rows([model.head(means[:, None])])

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
        return unit_rows([model(part.to(model.device)).pooler_output for part in tokens.split(BATCH)])


class Dino:
    def __init__(self, name: str, loader: Loader) -> None:
        self._model = loader.model(Dinov2Model, name)
        self._processor = loader.processor(AutoImageProcessor, name)

    @torch.inference_mode()
    def embed_patches(self, picture: np.ndarray) -> np.ndarray:
        rows, columns = (side // self._model.config.patch_size for side in picture.shape[:2])
        # Its usual resizing and cropping would take the grid off the picture.
        options = {"do_resize": False, "do_center_crop": False, "input_data_format": "channels_last"}
        pixels = self._processor(images=picture, return_tensors="pt", **options).pixel_values
        tokens = self._model(pixels.to(self._model.device, self._model.dtype)).last_hidden_state
        return unit_rows([tokens[0, -rows * columns :]]).reshape(rows, columns, -1)


class SentenceEmbedder:
    def __init__(self, name: str, loader: Loader) -> None:
        self._name, self._loader = name, loader

    @cached_property
    def _model(self) -> Any:
        return self._loader.model(AutoModel, self._name, torch.float32)

    @cached_property
    def _tokenizer(self) -> Any:
        return self._loader.processor(AutoTokenizer, self._name)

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
        return unit_rows(sums)
