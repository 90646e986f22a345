"""SAM 2's mask decoder with its products in another order: the same masks in a third of the time.

A prompt has about 8 tokens and a photo 4,096. The stock decoder projects the photo's in each attention. Here
the projections are folded into the prompt's, and what no prompt changes is worked out once a photo.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm


class FoldedDecoder:
    """For one photo, and for prompts without a mask."""

    def __init__(self, model: Any, levels: list[Tensor]) -> None:
        self._prompt_encoder, self._decoder = model.prompt_encoder, model.mask_decoder
        fine, middle, coarse = (level[0].float() for level in levels)
        self._side = coarse.shape[-1]
        self._image = coarse.flatten(1).T + model.prompt_encoder.no_mask_embed.weight  # [I, C]
        places = model.get_image_wide_positional_embeddings()[0].flatten(1).T
        # The parts of the keys and the queries that are the same for every prompt: all, in the first layer.
        transformer, self._fixed = self._decoder.transformer, dict[Any, Tensor]()
        for depth, layer in enumerate(transformer.layers):
            for attention, projection in (
                (layer.cross_attn_token_to_image, layer.cross_attn_token_to_image.k_proj),
                (layer.cross_attn_image_to_token, layer.cross_attn_image_to_token.q_proj),
            ):
                fixed = projection(places if depth else places + self._image)
                self._fixed[attention] = _heads(attention, fixed).mT.contiguous()
        final = transformer.final_attn_token_to_image
        self._fixed[final] = _heads(final, final.k_proj(places)).mT.contiguous()
        first = transformer.layers[0].cross_attn_token_to_image
        self._first_values = _heads(first, first.v_proj(self._image))
        # A transposed 2x2 convolution of stride 2 is a matrix product, if each pixel's four stay together.
        self._steps = [
            (_by_quarters(skip + step.bias[:, None, None], depth), step.weight.permute(0, 2, 3, 1).flatten(1))
            for step, skip, depth in (
                (self._decoder.upscale_conv1, middle, 1),
                (self._decoder.upscale_conv2, fine, 2),
            )
        ]
        numbers = torch.arange(16 * self._side**2, device=coarse.device).view(1, 4 * self._side, -1)
        self._in_rows = _by_quarters(numbers, 2).flatten().argsort()

    def __call__(
        self,
        input_points: Tensor | None = None,
        input_boxes: Tensor | None = None,
        multimask_output: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Takes what ``Sam2Model`` does. Gives logits [P, M, h, w] and scores [P, M]."""
        decoder = self._decoder
        labels = None if input_points is None else torch.ones_like(input_points[..., 0], dtype=torch.int)
        prompts = self._prompt_encoder(input_points, labels, input_boxes, None)[0][0]
        outputs = torch.cat(
            [decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight]
        )
        tokens, image = self._exchange(torch.cat([outputs.expand(len(prompts), -1, -1), prompts], dim=1))
        weights = [mlp(tokens[:, 2 + index]) for index, mlp in enumerate(decoder.output_hypernetworks_mlps)]
        logits = self._logits(image, torch.stack(weights, dim=1))
        scores = decoder.iou_prediction_head(tokens[:, 1])
        if multimask_output:
            return logits[:, 1:], scores[:, 1:]
        if not decoder.dynamic_multimask_via_stability:
            return logits[:, :1], scores[:, :1]
        logits, scores = decoder._dynamic_multimask_via_stability(logits[None], scores[None])
        return logits[0], scores[0]

    def _exchange(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """The two-way transformer: tokens [P, T, C] to tokens and the image [P, I, C]."""
        transformer = self._decoder.transformer
        tokens, image = start, self._image.expand(len(start), -1, -1)
        for depth, layer in enumerate(transformer.layers):
            placed = (tokens + start if depth else tokens)[None]
            attended = layer.self_attn(query=placed, key=placed, value=tokens[None])[0][0]
            tokens = layer.layer_norm1(tokens + attended if depth else attended)
            tokens = layer.layer_norm2(
                tokens + self._read(layer.cross_attn_token_to_image, tokens + start, image, depth)
            )
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            image = layer.layer_norm4(
                self._written(layer.cross_attn_image_to_token, tokens + start, tokens, image, depth)
            )
        tokens = tokens + self._read(transformer.final_attn_token_to_image, tokens + start, image, depth + 1)
        return transformer.layer_norm_final_attn(tokens), image

    def _scores(self, attention: Any, own: Tensor, projection: Any, image: Tensor, depth: int) -> Tensor:
        """[P, H, T, I] between the tokens' ``own`` projections and the image's, which is never formed."""
        own = _heads(attention, own) * attention.scaling
        scores = own @ self._fixed[attention]
        if not depth:
            return scores
        folded = own @ projection.weight.unflatten(0, (attention.num_attention_heads, -1))
        return scores.flatten(1, 2).baddbmm_(folded.flatten(1, 2), image.mT).view_as(scores)

    def _read(self, attention: Any, queries: Tensor, image: Tensor, depth: int) -> Tensor:
        shares = self._scores(attention, attention.q_proj(queries), attention.k_proj, image, depth).softmax(
            dim=3
        )
        if not depth:
            return attention.o_proj((shares @ self._first_values).transpose(1, 2).flatten(2))
        means = (shares.flatten(1, 2) @ image).unflatten(1, shares.shape[1:3])
        values = means @ attention.v_proj.weight.unflatten(0, (shares.shape[1], -1)).mT
        return attention.o_proj(values.transpose(1, 2).flatten(2) + attention.v_proj.bias)

    def _written(self, attention: Any, keys: Tensor, tokens: Tensor, image: Tensor, depth: int) -> Tensor:
        shares = self._scores(attention, attention.k_proj(keys), attention.q_proj, image, depth).softmax(
            dim=2
        )
        heads = shares.shape[1]
        values = _heads(attention, attention.v_proj(tokens)) @ attention.o_proj.weight.T.unflatten(
            0, (heads, -1)
        )
        # Each head's shares sum to 1, so the bias can ride on the values.
        factors = shares.flatten(1, 2).mT, (values + attention.o_proj.bias / heads).flatten(1, 2)
        return image.baddbmm_(*factors) if depth else torch.bmm(*factors).add_(image)

    def _logits(self, image: Tensor, weights: Tensor) -> Tensor:
        count, side, norm = len(image), self._side, self._decoder.upscale_layer_norm
        (middle, first), (fine, second) = self._steps
        pixels = (image @ first).add_(middle).view(count, -1, len(second))
        pixels = layer_norm(pixels, norm.normalized_shape, norm.weight, norm.bias, norm.eps)
        pixels = torch.ops.aten.gelu_((torch.ops.aten.gelu_(pixels) @ second).add_(fine))
        logits = weights @ pixels.view(count, -1, weights.shape[2]).mT
        return logits.gather(2, self._in_rows.expand_as(logits)).view(count, -1, 4 * side, 4 * side)


def _heads(attention: Any, values: Tensor) -> Tensor:
    """[..., L, H * D] to [..., H, L, D]."""
    return values.unflatten(-1, (attention.num_attention_heads, -1)).transpose(-2, -3).contiguous()


def _by_quarters(planes: Tensor, depth: int) -> Tensor:
    """[C, h, w] to [h * w / 4, 4 * C], in the order in which ``depth`` splittings in four give the pixels."""
    side = planes.shape[1] >> depth
    rows, columns = range(1, depth + 2), range(depth + 2, 2 * depth + 3)
    order = [axis for pair in zip(rows, columns, strict=True) for axis in pair]
    split = planes.reshape(len(planes), *[side, *[2] * depth] * 2)
    return split.permute(*order, 0).reshape(-1, 4 * len(planes))
