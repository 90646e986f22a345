"""The default profile's models in their true shapes, with random weights: as slow, and no download.

Each is written as a folder that the `models` settings can name, so the product loads it as it would any.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

from openvoxel.settings import built_in_prompt

PICTURE_TOKENS = ("<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>")
CHAT_TEMPLATE = "User:<image>{{ messages[0]['content'][1]['text'] }}<end_of_utterance> Assistant:"


def _layers(small: bool, width: int, inner: int, depth: int, heads: int) -> dict[str, Any]:
    names = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"
    return dict(zip(names, (2 * heads, 32, 1, heads) if small else (width, inner, depth, heads), strict=True))


def _tokenizer(longest: int, special: Sequence[str] = ()) -> Any:
    """A token for each word of our own prompts. Token 0 is a word, and 1 to 3 are control tokens."""
    words = sorted({*re.findall(r"[a-z]+", built_in_prompt("vocabulary") + built_in_prompt("questions"))})
    numbers = {
        token: row for row, token in enumerate([words[0], "<pad>", "<end>", "<?>", *special, *words[1:]])
    }
    tokenizer = Tokenizer(WordLevel(numbers, "<?>"))
    tokenizer.pre_tokenizer = Whitespace()
    control = {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<?>"}
    own = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_max_length=longest, **control
    )
    own.add_tokens([*special], special_tokens=True)
    return own


def segmenter(small: bool) -> list[Any]:
    """SAM 2.1 tiny, which is transformers' default."""
    widths = [8, 16, 32, 64]
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=widths[0],
        embed_dim_per_stage=widths,
        blocks_per_stage=[1, 2, 2, 2],
        global_attention_blocks=[4],
    )
    vision = {"backbone_config": backbone, "backbone_channel_list": widths[::-1], "fpn_hidden_size": 32}
    narrow = {"hidden_size": 32}
    parts = {"vision_config": vision, "prompt_encoder_config": narrow, "mask_decoder_config": narrow}
    model = transformers.Sam2Model(transformers.Sam2Config(**parts if small else {}))
    return [model, transformers.Sam2Processor(transformers.Sam2ImageProcessor())]


def image_embedder(small: bool) -> list[Any]:
    """SigLIP 2 base, at 224 pixels."""
    layers, tokenizer = _layers(small, 768, 3072, 12, 12), _tokenizer(64)
    text = layers | {"vocab_size": len(tokenizer) if small else 256_000, "bos_token_id": 2, "eos_token_id": 2}
    config = transformers.SiglipConfig(text_config=text, vision_config=layers)
    return [transformers.SiglipModel(config), tokenizer, transformers.SiglipImageProcessor()]


def text_embedder(small: bool) -> list[Any]:
    """all-MiniLM-L6-v2."""
    config = transformers.BertConfig(**_layers(small, 384, 1536, 6, 12), position_embedding_type="absolute")
    return [transformers.BertModel(config), _tokenizer(512)]


def describer(small: bool) -> list[Any]:
    """SmolVLM-500M. It repeats one word, so each reply is as long as a reply may be."""
    side, tokenizer = 64 if small else 512, _tokenizer(8192, PICTURE_TOKENS)
    text = _layers(small, 960, 2560, 32, 15) | {"model_type": "llama", "num_key_value_heads": 5}
    config = transformers.Idefics3Config(
        text_config=text | {"vocab_size": len(tokenizer) if small else 49_280, "pad_token_id": 1},
        vision_config=_layers(small, 768, 3072, 12, 12) | {"image_size": side, "patch_size": 16},
        scale_factor=4,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=1,
    )
    model = transformers.Idefics3ForConditionalGeneration(config).to(torch.bfloat16)
    # Random logits are often near a tie, and the faster decoder is used only if it replies as the stock one.
    torch.nn.init.zeros_(model.lm_head.weight)
    pictures = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 4 * side}, max_image_size={"longest_edge": side}
    )
    return [model, transformers.Idefics3Processor(pictures, tokenizer, (side // 64) ** 2, CHAT_TEMPLATE)]


def write_models(folder: Path, small: bool) -> dict[str, str]:
    """Returns the changes to the settings that name them. ``small`` ones are narrow and shallow."""
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    roles = segmenter, image_embedder, text_embedder, describer
    for role in roles:
        for part in role(small):
            part.save_pretrained(folder / role.__name__)
    return {f"models.{role.__name__}": str(folder / role.__name__) for role in roles}
