"""SigLIP for pictures against texts, DINOv2 for patches, and a sentence embedder for text against text.

transformers is imported late, since a query needs none of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openvoxel.models.attention import speed_up_attention
from openvoxel.models.layers import suits_int8, to_int8_vision, unmap
from openvoxel.models.loading import Loader
from openvoxel.models.model_files import ModelFiles
from openvoxel.models.streams import side_by_side
from openvoxel.models.text_towers import Bert, SiglipText

BATCH = 8


def unit_rows(batches: list[Tensor]) -> np.ndarray:
    return torch.nn.functional.normalize(torch.cat(batches).float(), dim=1).cpu().numpy()


class Siglip:
    """Loads each tower when it is first used: a query needs only the one for text."""

    def __init__(self, name: str, loader: Loader, int8: bool = False) -> None:
        self._name, self._loader, self._int8 = name, loader, int8
        self._loading = Lock()

    @cached_property
    def _vision(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, SiglipVisionModel

        int8 = self._int8 and suits_int8(self._loader.device)
        model = self._loader.model(SiglipVisionModel, self._name, torch.float32 if int8 else None)
        speed_up_attention(model, self._loader)
        if int8:
            to_int8_vision(model)
            unmap(model)
        return model, self._loader.processor(AutoImageProcessor, self._name)

    @cached_property
    def _text(self) -> SiglipText:
        return SiglipText(ModelFiles(self._name, self._loader), self._int8)

    @torch.inference_mode()
    def embed_images(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        with self._loading:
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

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        return unit_rows(side_by_side(self._text, _batches(texts), self._loader.device))


class Dino:
    def __init__(self, name: str, loader: Loader) -> None:
        from transformers import AutoImageProcessor, Dinov2Model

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
    def _sums(self) -> Callable[[Sequence[str]], Tensor]:
        files = ModelFiles(self._name, self._loader)
        return Bert(files) if Bert.reads(files) else _AnyEncoder(self._name, self._loader)

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        return unit_rows([*map(self._sums, _batches(texts))])


class _AnyEncoder:
    def __init__(self, name: str, loader: Loader) -> None:
        from transformers import AutoModel, AutoTokenizer

        self._model = loader.model(AutoModel, name, torch.float32)
        self._tokenizer = loader.processor(AutoTokenizer, name)

    def __call__(self, texts: Sequence[str]) -> Tensor:
        inputs = self._tokenizer(
            list(texts), padding=True, truncation=True, split_special_tokens=True, return_tensors="pt"
        ).to(self._model.device)
        return (self._model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(dim=1)


def _batches(texts: Sequence[str]) -> list[Sequence[str]]:
    return [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
