"""SAM 2 (https://arxiv.org/abs/2408.00714), or the first SAM, as the segmenter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad
from transformers import AutoConfig, Sam2Config, Sam2Model, Sam2Processor, SamModel, SamProcessor

from openvoxel.models.cpu.forms import FOLDED_DECODER
from openvoxel.models.cpu.sam_decoder import FoldedDecoder
from openvoxel.models.loading import Loader
from openvoxel.models.protocols import Proposal

# Takes the prompts of ``Sam2Model``. Gives logits [P, M, h, w] and scores [P, M].
Decoder = Callable[..., tuple[Tensor, Tensor]]
MakeDecoder = Callable[[Any, Any], Decoder]  # from the model and a photo's embeddings


class Sam:
    """A :class:`~openvoxel.models.protocols.Segmenter` that encodes a photo once for all its prompts.

    Args:
        name: A model on the hub, or a folder.
        loader: Reads the weights, and names the device.
        side: Of the square that SAM 2 sees, in pixels. The first SAM has one size only.
    """

    shares_cores = True  # also with a GPU, which decodes one photo's prompts while the host chooses another's

    def __init__(self, name: str, loader: Loader, side: int = 1024) -> None:
        self._loader = loader
        self._is_first = loader.pretrained(AutoConfig, name).model_type == "sam"
        if self._is_first:
            self._model = loader.model(SamModel, name, torch.float32)
            self._processor = loader.pretrained(SamProcessor, name)
        else:
            config = loader.pretrained(Sam2Config, name)
            config.prompt_encoder_config.image_size = side
            config.vision_config.backbone_config.image_size = [side, side]
            config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
            self._model = loader.model(Sam2Model, name, torch.float32, config=config)
            self._processor = loader.pretrained(Sam2Processor, name)
            self._processor.image_processor.size = {"height": side, "width": side}
        stock: MakeDecoder = _stock_decoder
        folded: MakeDecoder = FoldedDecoder
        self._is_folded = not self._is_first and folded is FOLDED_DECODER.or_stock(
            name, loader, lambda: folded, lambda: stock, self._probe
        )

    @torch.inference_mode()
    def prepare(self, photo: np.ndarray, mask_size: tuple[int, int]) -> _EncodedPhoto:
        inputs = self._processor(images=photo, input_data_format="channels_last", return_tensors="pt")
        with self._loader.autocast():
            embeddings = self._model.get_image_embeddings(inputs.pixel_values.to(self._loader.device))
        if not self._is_first:
            embeddings = [level.contiguous() for level in embeddings]
        # SAM 2 stretches a photo to its square; the first SAM pads it.
        frame = (max(mask_size),) * 2 if self._is_first else mask_size
        stock = self._loader.autocast()(_stock_decoder(self._model, embeddings))
        decode = FoldedDecoder(self._model, embeddings) if self._is_folded else stock
        side = self._model.config.prompt_encoder_config.image_size
        return _EncodedPhoto(decode, stock, self._loader, side, mask_size, frame)

    def _probe(self, make_decoder: MakeDecoder) -> Tensor:
        """The logits and scores for a point and a box, in float32, with noise as the embeddings."""
        config, device, noise = self._model.config, self._loader.device, torch.Generator().manual_seed(0)
        width, sizes = config.mask_decoder_config.hidden_size, config.vision_config.backbone_feature_sizes
        decode = make_decoder(
            self._model,
            [
                torch.randn(1, width // part, *size, generator=noise).to(device)
                for part, size in zip((8, 4, 1), sizes, strict=True)
            ],
        )
        box = torch.tensor([[[90.0, 120, 300, 350]]], device=device)
        results = *decode(input_points=box[None, ..., :2]), *decode(input_boxes=box, multimask_output=False)
        # Each result counts alike, however many numbers it has.
        return torch.cat([result.flatten() / result.numel() ** 0.5 for result in results])


def _stock_decoder(model: Any, embeddings: Any) -> Decoder:
    def decode(**prompts: Any) -> tuple[Tensor, Tensor]:
        output = model(image_embeddings=embeddings, **prompts)
        return output.pred_masks[0].float(), output.iou_scores[0].float()

    return decode


class _EncodedPhoto:
    def __init__(
        self,
        decode: Decoder,
        decode_hint: Decoder,
        loader: Loader,
        side: int,
        size: tuple[int, int],
        frame: tuple[int, int],
    ) -> None:
        """Masks have ``size``. The model's square has ``side`` pixels of its own, or ``frame`` of theirs."""
        self._decode, self._decode_hint, self._loader = decode, decode_hint, loader
        self._side, self._size, self._frame = side, size, frame
        # As many as a CPU's cache holds the activations of. More take up to twice as long a prompt.
        is_light = isinstance(decode, FoldedDecoder) or loader.dtype == torch.bfloat16
        on_cpu = (2 if is_light else 1) * max(1, 1024 // side) ** 2
        self._batch = on_cpu if loader.device.type == "cpu" else 64

    @torch.inference_mode()
    def propose(self, points: np.ndarray) -> list[list[Proposal]]:
        proposals = []
        for batch in self._in_model_frame(points).split(self._batch):
            proposals += self._proposals(input_points=batch[None, :, None])
        return proposals

    @torch.inference_mode()
    def enclose(self, boxes: np.ndarray) -> list[Proposal]:
        return [
            proposal
            for batch in self._in_model_frame(boxes).split(self._batch)
            for [proposal] in self._proposals(input_boxes=batch.view(1, -1, 4), multimask_output=False)
        ]

    @torch.inference_mode()
    def refine(self, inside: np.ndarray, outside: np.ndarray, hint: np.ndarray | None) -> np.ndarray:
        device = self._loader.device
        logits, _ = self._decode_hint(
            input_points=self._in_model_frame(np.concatenate([inside, outside]))[None, None],
            input_labels=torch.tensor([[[1] * len(inside) + [0] * len(outside)]], device=device),
            input_masks=None if hint is None else self._hint_in_model_frame(hint),
            multimask_output=False,
        )
        return self._masks(logits)[0, 0]

    def _proposals(self, **prompts: Any) -> list[list[Proposal]]:
        logits, scores = self._decode(**prompts)
        sure, possible = ((logits > level).flatten(2).count_nonzero(dim=2) for level in (1, -1))
        stabilities = sure / possible.clamp(min=1)
        masks, figures = self._masks(logits), torch.stack([scores, stabilities]).tolist()
        return [
            [Proposal(*values) for values in zip(*nested, strict=True)]
            for nested in zip(masks, *figures, strict=True)
        ]

    def _in_model_frame(self, points: np.ndarray) -> Tensor:
        # The model itself adds the half pixel that leads from an index to a centre.
        scale = self._side / np.array(self._frame)
        return torch.from_numpy((points + 0.5) * scale - 0.5).float().to(self._loader.device)

    def _hint_in_model_frame(self, hint: np.ndarray) -> Tensor:
        logits = torch.from_numpy(hint).float().to(self._loader.device)[None, None]
        logits = pad(logits, (0, self._frame[0] - self._size[0], 0, self._frame[1] - self._size[1]))
        return interpolate(logits, (self._side // 4,) * 2, mode="bilinear", antialias=True)

    def _masks(self, logits: Tensor) -> np.ndarray:
        width, height = self._size
        if logits.device.type != "cpu":
            return on_host(interpolate(logits, self._frame[::-1], mode="bilinear")[..., :height, :width] > 0)
        # OpenCV enlarges them ten times as fast as torch.
        masks = [
            cv2.resize(plane, self._frame)[:height, :width] > 0 for plane in logits.flatten(0, 1).numpy()
        ]
        return np.reshape(masks, (*logits.shape[:2], height, width))


def on_host(masks: Tensor) -> np.ndarray:
    """[..., W] bool, which travel from a GPU as eight pixels a byte."""
    width, places = masks.shape[-1], torch.arange(8, dtype=torch.uint8, device=masks.device)
    packed = (pad(masks.byte(), (0, -width % 8)).unflatten(-1, (-1, 8)) << places).sum(-1, dtype=torch.uint8)
    return np.unpackbits(packed.cpu().numpy(), axis=-1, count=width, bitorder="little").view(bool)
