"""SigLIP for pictures against texts, DINOv2 for patches, and a sentence embedder for text against text.

transformers is imported late, since a query needs none of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from openvoxel.models.cpu.forms import INT8_TEXT, INT8_VISION, PLAIN_BERT, PLAIN_TEXT, probe_picture
from openvoxel.models.cpu.int8 import to_int8_vision, unmap
from openvoxel.models.cpu.text_towers import SIGLIP_VOCABULARIES, Bert, ModelFiles, SiglipText
from openvoxel.models.loading import Loader

BATCH = 8
PICTURES_ON_A_CPU = 4  # the activations of more leave its cache
TextEncoder = Callable[[Sequence[str]], Tensor]  # [T, D], of any length
_PROBE_TEXTS = ["A photo of a café's chair.", "kettle"]


def unit_rows(batches: list[Tensor]) -> np.ndarray:
    return torch.nn.functional.normalize(torch.cat(batches).float(), dim=1).cpu().numpy()


class Siglip:
    """SigLIP 2 (https://arxiv.org/abs/2502.14786), which embeds crops, regions and texts in one space.

    Each tower is loaded when it is first used: a query needs only the one for text.

    Args:
        name: A model on the hub, or a folder.
        loader: Reads the weights, and names the device.
        int8: Multiplies in 8 bits, on a processor that suits them.
    """

    def __init__(self, name: str, loader: Loader, int8: bool = False) -> None:
        self._name, self._loader, self._int8 = name, loader, int8
        self.shares_cores = loader.device.type == "cpu"

    @cached_property
    def _vision(self) -> Any:
        from transformers import SiglipVisionModel

        def load(int8: bool = False) -> Any:
            model = self._loader.model(SiglipVisionModel, self._name, torch.float32 if int8 else None)
            model.use_head = False
            if int8:
                to_int8_vision(model)
                unmap(model)
            return model

        def probe(model: Any) -> Tensor:
            return model.head(self._patches(model, [probe_picture()]))

        if not self._int8:
            return load()
        return INT8_VISION.or_stock(self._name, self._loader, partial(load, True), load, probe)

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        return self._loader.pretrained(AutoImageProcessor, self._name)

    @cached_property
    def _text(self) -> TextEncoder:
        name, loader = self._name, self._loader
        loader.file(name, *SIGLIP_VOCABULARIES)  # before the stock code downloads only the slower one
        own: Callable[[bool], TextEncoder] = partial(SiglipText, ModelFiles(name, loader))

        def in_floats() -> TextEncoder:
            stock = partial(_stock_siglip_text, name, loader)
            return PLAIN_TEXT.or_stock(name, loader, partial(own, False), stock, _probe_texts)

        if not self._int8:
            return in_floats()
        return INT8_TEXT.or_stock(name, loader, partial(own, True), in_floats, _probe_texts)

    @torch.inference_mode()
    def embed_crops(self, pictures: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
        """The encoder sees a whole crop, and its pooling head attends to each patch as the mask covers it."""
        head, patches = self._vision.head, self._patches(self._vision, pictures)
        side = math.isqrt(patches.shape[1])
        shares = [cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA) for mask in masks]
        bias = torch.from_numpy(np.array(shares, np.float32)).flatten(1).clamp(min=1e-6).log().to(patches)
        probes = head.probe.expand(len(patches), -1, -1)
        pooled = head.attention(probes, patches, patches, key_padding_mask=bias)[0][:, 0]
        return unit_rows([pooled + head.mlp(head.layernorm(pooled))])

    @torch.inference_mode()
    def embed_regions(self, picture: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """One pass over the picture. The pooling head is then given each region's mean patch."""
        head, [patches] = self._vision.head, self._patches(self._vision, [picture])
        side = math.isqrt(len(patches))
        rows, columns = (np.arange(count) * side // count for count in regions.shape)
        pairs = regions * side**2 + rows[:, None] * side + columns
        shares = np.bincount(pairs.ravel(), minlength=(regions.max() + 1) * side**2).reshape(-1, side**2)[1:]
        means = torch.from_numpy(shares / shares.sum(axis=1, keepdims=True)).to(patches) @ patches
        # Attention over a single token is its value alone.
        return unit_rows([head(means[:, None])])

    def _patches(self, model: Any, pictures: Sequence[np.ndarray]) -> Tensor:
        """[I, patches, D] the tokens that the pooling head is given."""
        inputs = self._processor(
            images=list(pictures), input_data_format="channels_last", return_tensors="pt"
        )
        batch = PICTURES_ON_A_CPU if model.device.type == "cpu" else BATCH
        parts = inputs.pixel_values.to(model.device, model.dtype).split(batch)
        return torch.cat([model(part).last_hidden_state for part in parts])

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        return _embedded(self._text, texts)


class Dino:
    """DINOv2 (https://arxiv.org/abs/2304.07193), which embeds each patch of a picture."""

    def __init__(self, name: str, loader: Loader) -> None:
        from transformers import AutoImageProcessor, Dinov2Model

        self._model = loader.model(Dinov2Model, name)
        self._processor = loader.pretrained(AutoImageProcessor, name)

    @torch.inference_mode()
    def embed_patches(self, picture: np.ndarray) -> np.ndarray:
        rows, columns = (side // self._model.config.patch_size for side in picture.shape[:2])
        # Its usual resizing and cropping would take the grid off the picture.
        options = {"do_resize": False, "do_center_crop": False, "input_data_format": "channels_last"}
        pixels = self._processor(images=picture, return_tensors="pt", **options).pixel_values
        tokens = self._model(pixels.to(self._model.device, self._model.dtype)).last_hidden_state
        return unit_rows([tokens[0, -rows * columns :]]).reshape(rows, columns, -1)


class SentenceEmbedder:
    """A text encoder with mean pooling, as in Sentence-BERT (https://arxiv.org/abs/1908.10084).

    It is loaded when it is first used.
    """

    def __init__(self, name: str, loader: Loader) -> None:
        self._name, self._loader = name, loader

    @cached_property
    def _encoder(self) -> TextEncoder:
        name, loader = self._name, self._loader
        files, stock = ModelFiles(name, loader), partial(_stock_sentence_encoder, name, loader)
        if not Bert.reads(files):
            return stock()
        own: Callable[[], TextEncoder] = partial(Bert, files)
        return PLAIN_BERT.or_stock(name, loader, own, stock, _probe_texts)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        return _embedded(self._encoder, texts)


def _stock_siglip_text(name: str, loader: Loader) -> TextEncoder:
    from transformers import AutoTokenizer, SiglipTextModel

    model = loader.model(SiglipTextModel, name, torch.float32)
    tokenizer, length = loader.pretrained(AutoTokenizer, name), model.config.max_position_embeddings

    def encode(texts: Sequence[str]) -> Tensor:
        inputs = tokenized(tokenizer, [*map(str.lower, texts)], padding="max_length", max_length=length)
        return model(inputs.input_ids.to(model.device)).pooler_output

    return encode


def _stock_sentence_encoder(name: str, loader: Loader) -> TextEncoder:
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = loader.model(AutoModel, name, torch.float32), loader.pretrained(AutoTokenizer, name)

    def encode(texts: Sequence[str]) -> Tensor:
        inputs = tokenized(tokenizer, texts, padding=True).to(model.device)
        return (model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(dim=1)

    return encode


def tokenized(tokenizer: Any, texts: Sequence[str], **options: Any) -> Any:
    """A long text is cut, and the spelling of a control token stays text."""
    return tokenizer(list(texts), truncation=True, split_special_tokens=True, return_tensors="pt", **options)


def _probe_texts(encode: TextEncoder) -> Tensor:
    return encode(_PROBE_TEXTS)


@torch.inference_mode()
def _embedded(encode: TextEncoder, texts: Sequence[str]) -> np.ndarray:
    return unit_rows([encode(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)])
