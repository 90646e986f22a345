"""SmolVLM as the describer. A picture is encoded once, however many questions follow."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad
from transformers import AutoModelForImageTextToText, AutoProcessor

from openvoxel.models.loading import Loader
from openvoxel.models.roles import Question

_SLOT = "QUESTION_SLOT"
_SENTENCE_ENDS = (".", "\n", '."')


class SmolVlm:
    def __init__(self, name: str, loader: Loader) -> None:
        self._device = loader.device
        self._model = loader.model(AutoModelForImageTextToText, name)
        self._processor = loader.processor(AutoProcessor, name, do_image_splitting=False)
        content = [{"type": "image"}, {"type": "text", "text": _SLOT}]
        chat = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        self._before_question, self._after_question = chat.split(_SLOT)

    @torch.inference_mode()
    def look(self, pictures: Sequence[np.ndarray]) -> _Seen:
        inputs = self._processor(
            text=[self._before_question] * len(pictures),
            images=[[picture] for picture in pictures],
            input_data_format="channels_last",
            return_tensors="pt",
        ).to(self._device)
        # One at a time: a whole batch's attention would take gigabytes and be no faster on a CPU.
        step = 1 if self._device.type == "cpu" else len(pictures)
        features = [
            self._model.get_image_features(part).pooler_output for part in inputs.pixel_values.split(step)
        ]
        embeddings = self._model.get_input_embeddings()(inputs.input_ids)
        slots = inputs.input_ids == self._model.config.image_token_id
        embeddings[slots] = torch.cat([rows for part in features for rows in part]).to(embeddings.dtype)
        cache = self._model(inputs_embeds=embeddings, use_cache=True, logits_to_keep=1).cache
        return _Seen(self._model, self._processor.tokenizer, cache, self._after_question)


class _Seen:
    def __init__(self, model: Any, tokenizer: Any, cache: Any, after_question: str) -> None:
        self._model, self._tokenizer, self._cache = model, tokenizer, cache
        self._after_question = after_question

    @torch.inference_mode()
    def ask(self, questions: Sequence[Question], max_tokens: int) -> list[str]:
        prompts = {"input_ids": [self._encode(question) for question in questions]}
        padded = self._tokenizer.pad(prompts, padding_side="left", return_tensors="pt").to(self._model.device)
        cache = copy.deepcopy(self._cache)
        tokens, attend = padded.input_ids, pad(padded.attention_mask, (cache.get_seq_length(), 0), value=1)
        replies: list[list[int]] = [[] for _ in questions]
        writing = replies
        for _ in range(max_tokens):
            positions = (attend.cumsum(dim=1) - 1)[:, -tokens.shape[1] :]
            output = self._model(
                input_ids=tokens, attention_mask=attend, position_ids=positions, cache=cache, logits_to_keep=1
            )
            tokens, attend = output.logits.argmax(dim=-1), pad(attend, (0, 1), value=1)
            for reply, token in zip(writing, tokens[:, 0].tolist(), strict=True):
                reply.append(token)
            rows = [row for row, reply in enumerate(writing) if not self._ends_sentence(reply[-1])]
            if not rows:
                break
            if len(rows) < len(writing):
                cache.batch_select_indices(tokens.new_tensor(rows))
                writing, tokens, attend = [writing[row] for row in rows], tokens[rows], attend[rows]
        return [self._tokenizer.decode(reply, skip_special_tokens=True).strip(" .\n") for reply in replies]

    def _encode(self, question: Question) -> list[int]:
        """Only the chat template may hold control tokens; in a question, their spelling stays text."""
        pieces = [(question.text, True), (self._after_question, False), (f" {question.opening}", True)]
        return [
            token
            for text, plain in pieces
            for token in self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=plain)
        ]

    def _ends_sentence(self, token: int) -> bool:
        stop = token == self._model.generation_config.eos_token_id
        return stop or self._tokenizer.decode([token]).endswith(_SENTENCE_ENDS)
