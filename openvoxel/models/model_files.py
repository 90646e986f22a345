"""A pretrained model's settings, weights and tokenizer, read without transformers."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor

from openvoxel.models.loading import Loader, blamed_on, file_at_hand


@dataclass(frozen=True)
class ModelFiles:
    name: str
    loader: Loader

    def has_at_hand(self, *files: str) -> bool:
        return all(file_at_hand(self.name, [file]) for file in files)

    def settings(self, file: str = "config.json") -> dict[str, Any]:
        with blamed_on(self.name):
            return dict(json.loads(self.loader.file(self.name, file).read_bytes()))

    def weights(self, prefix: str) -> dict[str, Tensor]:
        """They are mapped, not read, and the file stays mapped while any of them lives."""
        paths = [self.loader.file(self.name, "model.safetensors", "model.safetensors.index.json")]
        found: dict[str, Tensor] = {}
        with blamed_on(self.name):
            if paths[0].suffix == ".json":
                shards = set(self.settings(paths[0].name)["weight_map"].values())
                paths = [self.loader.file(self.name, shard) for shard in shards]
            for path in paths:
                with safe_open(path, "pt") as file:
                    found |= {key.removeprefix(prefix): file.get_tensor(key) for key in file.offset_keys()}
        return found

    def tokenizer(self, longest: int) -> Tokenizer:
        """It does not pad. The spelling of a control token stays text."""
        path = self.loader.file(self.name, "tokenizer.json")
        with blamed_on(self.name, Exception):  # the only type that tokenizers raises
            tokenizer = Tokenizer.from_file(str(path))
        tokenizer.no_padding()
        tokenizer.enable_truncation(longest)
        tokenizer.encode_special_tokens = True
        return tokenizer
