"""Small files laid out as OpenScene's and Mosaic3D's are, with the same networks on dense conv3d."""

import json

import numpy as np
import torch
from tokenizers.pre_tokenizers import ByteLevel
from torch.nn import functional
from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

WIDTH = 16


class DenseNetwork:
    """Invents each weight when it is first used, and notes it under its published name and layout."""

    def __init__(self, kind):
        self.mosaic, self.state = kind == "mosaic3d", {}
        torch.manual_seed(0)
        self.table = torch.randn(3, 5)

    def __call__(self, x, occupied):
        """``x`` is [1, 3, X, Y, Z] and ``occupied`` [1, 1, X, Y, Z], with sides that 16 divides."""
        masks = [functional.max_pool3d(occupied, 2**level) for level in range(5)]
        stem = ("conv_input.conv", "conv_input.bn", 3) if self.mosaic else ("conv0p1s1", "bn0", 5)
        skips = [self.layer(x, *stem, 4, masks[0]).relu()]
        downs = ["conv1p1s2 bn1", "conv2p2s2 bn2", "conv3p4s2 bn3", "conv4p8s2 bn4"]
        for level, width in enumerate((4, 6, 8, 10)):
            names = (f"down.{level}.conv", f"down.{level}.bn") if self.mosaic else downs[level].split()
            x = self.layer(
                skips[-1], *names, 2, width if self.mosaic else skips[-1].shape[1], masks[level + 1]
            ).relu()
            for index in range(2 + level % 2 * self.mosaic):
                name = f"enc.{level}.block{index}" if self.mosaic else f"block{level + 1}.{index}"
                x = self.block(x, name, width, masks[level + 1])
            skips.append(x)
        ups = [
            "convtr4p16s2 bntr4 block5",
            "convtr5p8s2 bntr5 block6",
            "convtr6p4s2 bntr6 block7",
            "convtr7p2s2 bntr7 block8",
        ]
        for level, width, names in zip((3, 2, 1, 0), (9, 7, 5, 5), map(str.split, ups), strict=True):
            own = (f"up.{level}.conv", f"up.{level}.bn") if self.mosaic else names[:2]
            x = torch.cat([self.layer(x, *own, 2, width, masks[level], up=True).relu(), skips[level]], dim=1)
            for index in range(2):
                name = f"dec.{level}.block{index}" if self.mosaic else f"{names[2]}.{index}"
                x = self.block(x, name, width, masks[level])
        bias = self.new("final.bias", WIDTH) if self.mosaic else None
        return functional.conv3d(x, self.kernel("final", WIDTH, x.shape[1], 1), bias)

    def block(self, x, name, width, mask):
        norm, shortcut = (
            ("bn", ("proj_conv", "proj_norm")) if self.mosaic else ("norm", ("downsample.0", "downsample.1"))
        )
        y = self.layer(x, f"{name}.conv1", f"{name}.{norm}1", 3, width, mask).relu()
        y = self.layer(y, f"{name}.conv2", f"{name}.{norm}2", 3, width, mask)
        if x.shape[1] != width:
            x = self.layer(x, *(f"{name}.{part}" for part in shortcut), 1, width, mask)
        return (x + y).relu()

    def layer(self, x, convolution, norm, side, width, mask, up=False):
        kernel = self.kernel(convolution, width, x.shape[1], side)
        if up:
            x = functional.conv_transpose3d(x, kernel.transpose(0, 1), stride=2)
        else:
            x = functional.conv3d(x, kernel, stride=2 if side == 2 else 1, padding=(side - 1) // 2)
        return self.norm(x, norm) * mask

    def kernel(self, name, outputs, inputs, side):
        kernel = torch.randn(outputs, inputs, side, side, side) / (inputs * side**2) ** 0.5
        if self.mosaic:
            self.state[f"{name}.weight"] = kernel.permute(0, 2, 3, 4, 1).contiguous()
        else:
            slots = [kernel[:, :, n % side, n // side % side, n // side**2].T for n in range(side**3)]
            self.state[f"{name}.kernel"] = torch.stack(slots).squeeze(0)
        return kernel

    def norm(self, x, name):
        width, names = x.shape[1], [f"{name}.bns.{n}" for n in (2, 1, 0)] if self.mosaic else [f"{name}.bn"]
        for own in names:
            # Variances so small that the wrong epsilon shows.
            variance = self.state[f"{own}.running_var"] = 0.01 + 0.01 * torch.rand(width)
            weight = self.state[f"{own}.weight"] = 0.1 + 0.05 * torch.rand(width)
            mean, bias = self.new(f"{own}.running_mean", width), self.new(f"{own}.bias", width)
            self.state[f"{own}.num_batches_tracked"] = torch.tensor(7)
        x = functional.batch_norm(x, mean, variance, weight, bias, eps=1e-3 if self.mosaic else 1e-5)
        if not self.mosaic:
            return x
        linear = (
            self.new(f"{name}.modulation.1.weight", 2 * width, 5),
            self.new(f"{name}.modulation.1.bias", 2 * width),
        )
        both = functional.linear(functional.silu(self.table[0]), *linear)[:, None, None, None]
        return x * (1 + both[width:]) + both[:width]

    def new(self, name, *shape):
        return self.state.setdefault(name, 0.2 * torch.randn(shape))

    def save(self, path):
        if not self.state:
            self(torch.ones(1, 3, 16, 16, 16), torch.ones(1, 1, 16, 16, 16))
        prefix = "net.backbone." if self.mosaic else "module.net3d."
        state = {prefix + name: tensor for name, tensor in self.state.items()}
        if self.mosaic:
            state |= {"net.embedding_table.weight": self.table, "clip_encoder.logit_scale": torch.ones(1)}
            state |= {"caption_loss.logit_scale": torch.ones(())}
        torch.save({"epoch": 3, "state_dict": state, "best_iou": np.float64(0.5)}, path)
        return path


def save_tiny_clip(folder):
    symbols = sorted(ByteLevel.alphabet())
    words = [*symbols, *(f"{symbol}</w>" for symbol in symbols), "<|startoftext|>", "<|endoftext|>"]
    CLIPTokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[]).save_pretrained(folder)
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"vocab_size": len(words), "bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    model = CLIPModel(CLIPConfig(text_config=tower | ends, vision_config=tower, projection_dim=WIDTH))
    # As OpenAI's are published: without safetensors.
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder


def save_tiny_open_clip(folder):
    import open_clip

    vision = {"image_size": 16, "patch_size": 16, "layers": 1, "width": 64}
    config = {"embed_dim": WIDTH, "vision_cfg": vision, "text_cfg": {"width": 8, "heads": 2, "layers": 1}}
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.save(open_clip.CLIP(**config).state_dict(), folder / "open_clip_pytorch_model.bin")
    return folder
