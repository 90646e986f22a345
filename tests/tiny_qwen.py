"""A Qwen3-VL of random weights that needs no download. What it says is noise."""

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    Qwen2Tokenizer,
    Qwen2VLImageProcessor,
    Qwen3VLConfig,
    Qwen3VLForConditionalGeneration,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

MARKS = ("im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad")
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save_tiny_qwen(folder):
    vocabulary = {symbol: index for index, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=[])
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{mark}|>" for mark in MARKS]})
    ids = {mark: tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for mark in MARKS}
    tokenizer.eos_token = "<|im_end|>"
    rope = {
        "rope_type": "default",
        "rope_theta": 10000,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    }
    widths = {"hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.5}
    config = Qwen3VLConfig(
        text_config=widths
        | {"vocab_size": len(tokenizer), "num_hidden_layers": 2, "head_dim": 16, "rope_parameters": rope}
        | {"num_attention_heads": 2, "num_key_value_heads": 1},
        vision_config=widths
        | {"depth": 2, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 16}
        | {"deepstack_visual_indexes": [0]},
        image_token_id=ids["image_pad"],
        video_token_id=ids["video_pad"],
        vision_start_token_id=ids["vision_start"],
        vision_end_token_id=ids["vision_end"],
    )
    torch.manual_seed(0)
    model = Qwen3VLForConditionalGeneration(config)
    # As the published checkpoints have it: they sample, have two ends, and take huge pictures.
    model.generation_config.update(
        eos_token_id=[ids["im_end"], tokenizer.pad_token_id],
        pad_token_id=tokenizer.pad_token_id,
        do_sample=True,
        temperature=0.7,
        suppress_tokens=[ids["image_pad"], ids["video_pad"]],
    )
    size = {"shortest_edge": 65_536, "longest_edge": 16_777_216}
    pictures = Qwen2VLImageProcessor(patch_size=16, size=size, image_mean=[0.5] * 3, image_std=[0.5] * 3)
    model.save_pretrained(folder)
    Qwen3VLProcessor(pictures, tokenizer, Qwen3VLVideoProcessor(), TEMPLATE).save_pretrained(folder)
    return str(folder)
