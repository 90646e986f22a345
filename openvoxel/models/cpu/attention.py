"""Attention as two bfloat16 products, for x86 processors that multiply in bfloat16 but have no AMX.

There torch's fused attention runs at the speed of float32 whatever its number type, and takes twice as long.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from openvoxel.models import loading

_NAME = "openvoxel_bfloat16"
_SCORES_AT_ONCE = 1 << 21  # more would leave the cache


def use_bfloat16_attention(encoder: Any) -> None:
    """Switches an image encoder, which masks no token, where that is faster."""
    from transformers import AttentionInterface

    is_native = encoder.device.type == "cpu" and loading.choose_dtype(encoder.device) == torch.bfloat16
    if is_native and not loading.cpu_has("amx_tile"):
        AttentionInterface.register(_NAME, bfloat16_attention)
        encoder.set_attn_implementation(_NAME)


def bfloat16_attention(
    _layer: Any, query: Tensor, key: Tensor, value: Tensor, *_mask: None, scaling: float, **_options: Any
) -> tuple[Tensor, None]:
    """[B, H, L, D] to [B, L, H, D], as transformers' ``AttentionInterface`` asks."""
    heads = max(1, _SCORES_AT_ONCE // (query.shape[2] * key.shape[2]))
    queries, keys, values = (
        part.flatten(0, 1).split(heads)
        for part in (query.bfloat16() * scaling, key.bfloat16(), value.bfloat16())
    )
    mixed = torch.cat([(q @ k.mT).softmax(dim=2) @ v for q, k, v in zip(queries, keys, values, strict=True)])
    by_token = mixed.unflatten(0, query.shape[:2]).transpose(1, 2)
    return by_token.contiguous().to(query.dtype), None
