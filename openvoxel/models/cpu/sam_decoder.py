"""SAM 2's mask decoder with its products in another order: the same masks in a third of the time.

A prompt has about 8 tokens and a photo 4,096, and the stock decoder works on all of the photo's for each
prompt. But a layer only adds to a pixel a mix of 64 vectors, and then normalises it. So a pixel stays

    scale * (base + shares @ vectors) + offset

where no prompt changes the base or the offset. They go through each projection once a photo.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear, pad


@dataclass(frozen=True)
class _LowRankUpdate:
    """What P prompts have done to the photo's I pixels."""

    scale: Tensor  # [P, 1, I]
    shares: Tensor  # [P, heads so far * tokens, I]
    codes: Tensor  # [P, heads so far, tokens, D + 1]: the vectors in their head's own basis
    vectors: Tensor  # [P, heads so far * tokens, C]


class _Attention:
    """The attention scores between tokens and pixels. The latter go through ``projection``."""

    def __init__(self, layer: Any, projection: Any, base: Tensor, placed_offset: Tensor, first: bool) -> None:
        self.layer, self._weight = layer, projection.weight.unflatten(0, (layer.num_attention_heads, -1))
        self._fixed = self.heads(projection(placed_offset + base if first else placed_offset)).mT.contiguous()
        self._base = None if first else self._weight @ base.T

    def heads(self, values: Tensor) -> Tensor:
        """[..., L, H * D] to [..., H, L, D]."""
        return values.unflatten(-1, (len(self._weight), -1)).transpose(-2, -3).contiguous()

    def scores(self, own: Tensor, update: _LowRankUpdate | None) -> Tensor:
        """[P, H, T, I], from the tokens' ``own`` projections."""
        own = self.heads(own) * self.layer.scaling
        scores = _by_head(own, self._fixed)
        if update is None or self._base is None:
            return scores
        scaled = _by_head(own, self._base)
        scaled.flatten(1, 2).baddbmm_((own @ self._weight).flatten(1, 2) @ update.vectors.mT, update.shares)
        return scores.addcmul_(scaled, update.scale[:, None])


class _TokenToImage:
    """Tokens attend to the pixels."""

    def __init__(self, layer: Any, base: Tensor, offset: Tensor, places: Tensor, first: bool) -> None:
        self._attention = _Attention(layer, layer.k_proj, base, places + offset, first)
        self._values, self._bias = (
            self._attention.heads(linear(base, layer.v_proj.weight)),
            layer.v_proj(offset),
        )

    def __call__(self, queries: Tensor, update: _LowRankUpdate | None) -> Tensor:
        layer = self._attention.layer
        shares = self._attention.scores(layer.q_proj(queries), update).softmax(dim=3)
        values = _by_head(shares if update is None else shares.mul_(update.scale[:, None]), self._values)
        if update is not None:
            added = (shares.flatten(1, 2) @ update.shares.mT @ update.vectors).unflatten(1, shares.shape[1:3])
            values += added @ layer.v_proj.weight.unflatten(0, (shares.shape[1], -1)).mT
        return layer.o_proj(values.transpose(1, 2).flatten(2) + self._bias)


class _ImageToToken:
    """Pixels attend to the tokens, and are normalised. It leaves a new ``base``, ``offset`` and ``bases``."""

    def __init__(self, block: Any, base: Tensor, offset: Tensor, places: Tensor, bases: Tensor) -> None:
        """``bases`` [heads so far, D + 1, C] span the earlier layers' vectors."""
        layer, self._norm = block.cross_attn_image_to_token, block.layer_norm4
        self._attention = _Attention(layer, layer.q_proj, base, places + offset, not len(bases))
        own = layer.o_proj.weight.T.unflatten(0, (layer.num_attention_heads, -1))
        # Each head's shares sum to 1, so constants can ride on its vectors.
        constant = ((layer.o_proj.bias + offset) / len(own)).expand(len(own), 1, -1)
        self._bases, base = _centred(torch.cat([bases, torch.cat([own, constant], dim=1)])), _centred(base)
        self._base_squares, self._base_products = base.square().sum(dim=1), 2 * self._bases @ base.T
        self.base, self.offset, self.bases = (
            base * self._norm.weight,
            self._norm.bias,
            self._bases * self._norm.weight,
        )

    def __call__(self, keys: Tensor, tokens: Tensor, before: _LowRankUpdate | None) -> _LowRankUpdate:
        layer = self._attention.layer
        shares = self._attention.scores(layer.k_proj(keys), before).softmax(dim=2).flatten(1, 2)
        codes = pad(self._attention.heads(layer.v_proj(tokens)), (0, 1), value=1)
        scale = torch.ones_like(shares[:, :1])
        if before is not None:
            shares = torch.cat([before.shares, shares.div_(before.scale)], dim=1)
            codes, scale = torch.cat([before.codes, codes], dim=1), before.scale
        vectors = (codes @ self._bases).flatten(1, 2)
        products = _by_head(codes, self._base_products).flatten(1, 2).baddbmm_(vectors @ vectors.mT, shares)
        squares = self._base_squares + products.mul_(shares).sum(dim=1, keepdim=True)
        variance = scale.square() * squares / vectors.shape[2]
        return _LowRankUpdate(
            scale * (variance + self._norm.eps).rsqrt(), shares, codes, vectors * self._norm.weight
        )


class FoldedDecoder:
    """The mask decoder for one photo, and for prompts without a mask."""

    def __init__(self, model: Any, levels: list[Tensor]) -> None:
        self._prompt_encoder, self._decoder = model.prompt_encoder, model.mask_decoder
        fine, middle, coarse = (level[0].float() for level in levels)
        self._side, transformer = coarse.shape[-1], self._decoder.transformer
        base = coarse.flatten(1).T + model.prompt_encoder.no_mask_embed.weight  # [I, C]
        places = model.get_image_wide_positional_embeddings()[0].flatten(1).T
        offset, bases, self._layers = base.new_zeros(base.shape[1]), base.new_zeros(0), []
        for block in transformer.layers:
            token_to_image = _TokenToImage(
                block.cross_attn_token_to_image, base, offset, places, not len(bases)
            )
            image_to_token = _ImageToToken(block, base, offset, places, bases)
            self._layers.append((block, token_to_image, image_to_token))
            base, offset, bases = image_to_token.base, image_to_token.offset, image_to_token.bases
        self._final_token_to_image = _TokenToImage(
            transformer.final_attn_token_to_image, base, offset, places, False
        )
        # A transposed 2x2 convolution of stride 2 is a matrix product, if each pixel's four stay together.
        (middle, self._first), (self._fine, self._second) = (
            (_by_quarters(skip + step.bias[:, None, None], depth), step.weight.permute(0, 2, 3, 1).flatten(1))
            for step, skip, depth in (
                (self._decoder.upscale_conv1, middle, 1),
                (self._decoder.upscale_conv2, fine, 2),
            )
        )
        self._base, self._middle = base @ self._first, middle + offset @ self._first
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
        tokens, update = self._two_way_transformer(
            torch.cat([outputs.expand(len(prompts), -1, -1), prompts], dim=1)
        )
        weights = [mlp(tokens[:, 2 + index]) for index, mlp in enumerate(decoder.output_hypernetworks_mlps)]
        logits = self._logits(update, torch.stack(weights, dim=1))
        scores = decoder.iou_prediction_head(tokens[:, 1])
        if multimask_output:
            return logits[:, 1:], scores[:, 1:]
        if not decoder.dynamic_multimask_via_stability:
            return logits[:, :1], scores[:, :1]
        logits, scores = decoder._dynamic_multimask_via_stability(logits[None], scores[None])
        return logits[0], scores[0]

    def _two_way_transformer(self, start: Tensor) -> tuple[Tensor, _LowRankUpdate]:
        """The tokens [P, T, C] as they leave the transformer, and its update of the pixels."""
        tokens, update = start, None
        for depth, (block, token_to_image, image_to_token) in enumerate(self._layers):
            placed = (tokens + start if depth else tokens)[None]
            attended = block.self_attn(query=placed, key=placed, value=tokens[None])[0][0]
            tokens = block.layer_norm1(tokens + attended if depth else attended)
            tokens = block.layer_norm2(tokens + token_to_image(tokens + start, update))
            tokens = block.layer_norm3(tokens + block.mlp(tokens))
            update = image_to_token(tokens + start, tokens, update)
        assert update is not None
        tokens = tokens + self._final_token_to_image(tokens + start, update)
        return self._decoder.transformer.layer_norm_final_attn(tokens), update

    def _logits(self, update: _LowRankUpdate, weights: Tensor) -> Tensor:
        count, side, norm = len(weights), self._side, self._decoder.upscale_layer_norm
        pixels = (update.shares.mT @ (update.vectors @ self._first)).add_(self._base)
        pixels = torch.addcmul(self._middle, pixels, update.scale.mT, out=pixels).view(
            count, -1, len(self._second)
        )
        pixels = layer_norm(pixels, norm.normalized_shape, norm.weight, norm.bias, norm.eps)
        pixels = torch.ops.aten.gelu_((torch.ops.aten.gelu_(pixels) @ self._second).add_(self._fine))
        logits = weights @ pixels.view(count, -1, weights.shape[2]).mT
        return logits.gather(2, self._in_rows.expand_as(logits)).view(count, -1, 4 * side, 4 * side)


def _by_head(rows: Tensor, matrices: Tensor) -> Tensor:
    """[P, H, T, A] times [H, A, B]. A broadcast product would copy the matrices for each prompt."""
    if rows.device.type != "cpu":
        return torch.einsum("phta,hab->phtb", rows, matrices).contiguous()
    products = rows.new_empty(*rows.shape[:3], matrices.shape[2])
    for own, out in zip(rows, products, strict=True):
        torch.bmm(own, matrices, out=out)
    return products


def _centred(values: Tensor) -> Tensor:
    return values - values.mean(dim=-1, keepdim=True)


def _by_quarters(planes: Tensor, depth: int) -> Tensor:
    """[C, h, w] to [h * w / 4, 4 * C], in the order in which ``depth`` splittings in four give the pixels."""
    side = planes.shape[1] >> depth
    rows, columns = range(1, depth + 2), range(depth + 2, 2 * depth + 3)
    order = [axis for pair in zip(rows, columns, strict=True) for axis in pair]
    split = planes.reshape(len(planes), *[side, *[2] * depth] * 2)
    return split.permute(*order, 0).reshape(-1, 4 * len(planes))
