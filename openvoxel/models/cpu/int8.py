"""8-bit linear layers for x86 processors without AMX, on the oneDNN that comes with torch.

Outlying channels stay floats, as in LLM.int8() (https://arxiv.org/abs/2208.07339).
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from openvoxel.models.loading import cpu_has, release_memory

# Without VNNI, pairs of products are summed in 16 bits, which 7-bit weights cannot overflow.
WEIGHT_LIMIT = 63
# A few channels of a transformer's activations dwarf the rest, and would take all of the 8 bits.
# So many stay floats.
OUTLIER_SHARE = 1 / 48


def suits_int8(device: torch.device) -> bool:
    """AMX keeps to bfloat16, for which it has matrix units. 8 bits have not been timed there."""
    is_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and torch.backends.mkldnn.is_available() and not cpu_has("amx_tile")


def to_int8(module: nn.Module) -> None:
    """Replaces every linear layer under ``module``."""
    from transformers.activations import GELUTanh

    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, Int8Linear(child.weight, child.bias))
        elif isinstance(child, GELUTanh):
            # The exact curve takes a quarter of the time of this approximation, and is within the rounding.
            setattr(module, name, nn.GELU())
        else:
            to_int8(child)


def to_int8_vision(model: Any) -> None:
    """Converts SigLIP's vision tower, or one made after it."""
    to_int8(model.encoder)
    # The patches come out transposed, and every sum and norm after them would stride.
    model.embeddings.register_forward_hook(lambda _module, _inputs, patches: patches.contiguous())


def to_int8_smolvlm(model: Any) -> None:
    """Converts SmolVLM from the number type in which it is stored, a layer at a time."""
    model.lm_head = Int8Linear(model.lm_head.weight, None)
    parts, text = model.model, model.model.text_model
    to_int8_vision(parts.vision_model)
    to_int8(text.layers)
    for part in (parts.vision_model, parts.connector, text.layers, text.norm, text.rotary_emb):
        part.float()
    # The table of words stays as stored, in half the memory.
    text.embed_tokens.register_forward_hook(lambda _module, _inputs, rows: rows.float())
    unmap(model)
    release_memory()


def unmap(model: nn.Module) -> None:
    """Copies the weights that are left in floats, which would keep their whole file in memory."""
    for weight in model.parameters():
        weight.data = weight.data.clone()


class Int8Linear(nn.Module):
    """A linear layer in 8 bits. Each row of the weights and of the input has its own scale."""

    @torch.no_grad()
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._rounded = import_module("openvoxel.models._rounding").rounded
        balanced = weight.to(torch.float32, copy=True)
        # Columns of like size lose least. What they give up, the input takes on.
        balance = balanced.square().mean(dim=0).sqrt().clamp(min=1e-8)
        balanced /= balance
        self._scales = (
            torch.maximum(balanced.amax(dim=1), -balanced.amin(dim=1)).clamp(min=1e-8) / WEIGHT_LIMIT
        )
        self._packed = torch.ops.onednn.qlinear_prepack(
            balanced.div_(self._scales[:, None]).round_().to(torch.int8), None
        )
        self._balance, self._zeros = balance.numpy(), torch.zeros(len(weight), dtype=torch.long)
        # In 8 bits too they would take less memory, but their error is multiplied by the largest inputs.
        self._columns = weight.bfloat16().T.contiguous()
        self._bias = torch.zeros(len(weight)) if bias is None else bias.to(torch.float32, copy=True)
        self._outliers = max(1, round(OUTLIER_SHARE * weight.shape[1]))

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).numpy()
        parts = self._rounded(rows, self._balance, self._outliers, torch.get_num_threads())
        rounded, steps, outliers, kept = map(torch.from_numpy, parts)
        products = torch.ops.onednn.qlinear_pointwise(
            rounded,
            1.0,
            128,
            self._packed,
            self._scales,
            self._zeros,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        outputs = torch.addcmul(self._bias, products, steps, out=products)
        return outputs.addmm_(kept, self._columns.index_select(0, outliers).float()).view(
            *inputs.shape[:-1], -1
        )
