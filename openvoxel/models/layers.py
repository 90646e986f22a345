"""Faster linear layers for x86 processors without bfloat16, on the oneDNN that comes with torch."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn
from transformers.activations import GELUTanh

from openvoxel.models import loading

# Without VNNI, pairs of products are summed in 16 bits, which 7-bit weights cannot overflow.
WEIGHT_LIMIT = 63
# A few channels of a transformer's activations dwarf the rest, and would take all of the 8 bits.
# So many stay floats.
OUTLIER_SHARE = 1 / 48
USUAL_ROWS = 128


def has_onednn(device: torch.device) -> bool:
    is_x86 = (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()
    )
    return is_x86 and device.type == "cpu" and loading.choose_dtype(device) == torch.float32


def to_int8(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, Int8Linear(child))
        elif isinstance(child, GELUTanh):
            # The exact curve takes a quarter of the time of this approximation, and is within the rounding.
            setattr(module, name, nn.GELU())
        else:
            to_int8(child)


def to_onednn(module: nn.Module) -> None:
    """The same float32 results. On a hundred rows, torch's usual library is a third slower."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), USUAL_ROWS)
            layer.forward = partial(_by_onednn, packed, layer.bias)  # type: ignore[method-assign]


def _by_onednn(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class Int8Linear(nn.Module):
    """Twice as fast a product. Each row of the weights and of the input has its own scale."""

    @torch.no_grad()
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.float()
        # Columns of like size lose least. What they give up, the input takes on.
        self._balance = weight.square().mean(dim=0).sqrt().clamp(min=1e-8)
        balanced = weight / self._balance
        self._scales = balanced.abs().amax(dim=1).clamp(min=1e-8) / WEIGHT_LIMIT
        self._packed = torch.ops.onednn.qlinear_prepack(
            (balanced / self._scales[:, None]).round().to(torch.int8), None
        )
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        # In 8 bits too they would save 0.7 GB, but their error is multiplied by the largest inputs.
        self._columns = weight.T.contiguous().bfloat16()
        self._bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.float().clone()
        self._outliers = max(1, round(OUTLIER_SHARE * weight.shape[1]))

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        outliers = (torch.maximum(rows.amax(dim=0), -rows.amin(dim=0)) * self._balance).topk(self._outliers)[
            1
        ]
        rest = rows * self._balance.index_fill(0, outliers, 0)
        steps = torch.maximum(rest.amax(dim=1), -rest.amin(dim=1)).clamp_(min=1e-12)[:, None] / 127
        quantised = rest.div_(steps).add_(128.5).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            quantised,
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
        return outputs.addmm_(rows[:, outliers], self._columns[outliers].float()).view(*inputs.shape[:-1], -1)
