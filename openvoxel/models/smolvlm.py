"""SmolVLM (https://arxiv.org/abs/2504.05299) as the describer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor

from openvoxel.models.cpu.forms import INT8_DESCRIBER, SHARED_PREFIX, probe_picture
from openvoxel.models.cpu.int8 import to_int8_smolvlm
from openvoxel.models.cpu.shared_prefix import SharedPrefix
from openvoxel.models.loading import Loader
from openvoxel.models.protocols import Question

# Two jobs may run at a time, and encoding sets options on the tokenizer that they share.
_TOKENIZING = Lock()
_SLOT = "QUESTION_SLOT"
_SENTENCE_ENDS = (".", "\n", '."')
# Their next tokens are far from a tie, which rounding could turn either way.
_PROBE_QUESTIONS = [
    Question("What colour is the circle?", "The colour of the circle is"),
    Question("Count to ten.", "1, 2, 3, 4, 5,"),
]

# Takes the tokens of each picture's prompts, a limit, and a test for a reply's last token. Gives the replies.
Decoder = Callable[[Sequence[Sequence[list[int]]], int, Callable[[int], bool]], list[list[list[int]]]]
MakeDecoder = Callable[[Any, Any], Decoder]  # from the model and the processor's output


class SmolVlm:
    """A :class:`~openvoxel.models.protocols.Describer` that gives the likeliest first sentence of a reply.

    Args:
        name: A model on the hub, or a folder.
        loader: Reads the weights, and names the device.
        int8: Multiplies in 8 bits, on a processor that suits them.
    """

    def __init__(self, name: str, loader: Loader, int8: bool) -> None:
        self.shares_cores = loader.device.type == "cpu"
        load = partial(loader.model, AutoModelForImageTextToText, name)

        def load_in_int8() -> Any:
            model = load("auto")  # as stored, so that no more than a layer is ever in float32
            to_int8_smolvlm(model)
            return model

        self._processor = loader.pretrained(AutoProcessor, name, do_image_splitting=False)
        content = [{"type": "image"}, {"type": "text", "text": _SLOT}]
        chat = self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        self._before_question, self._after_question = chat.split(_SLOT)
        self._model = (
            INT8_DESCRIBER.or_stock(name, loader, load_in_int8, load, self._probe_logits) if int8 else load()
        )
        shared: MakeDecoder = SharedPrefix
        stock: MakeDecoder = _StockDecoder
        self._make_decoder = SHARED_PREFIX.or_stock(
            name, loader, lambda: shared, lambda: stock, self._probe_replies
        )

    def look(self, pictures: Sequence[np.ndarray]) -> _SeenPictures:
        return self._seen(self._make_decoder, pictures)

    @torch.inference_mode()
    def _seen(self, make_decoder: MakeDecoder, pictures: Sequence[np.ndarray]) -> _SeenPictures:
        decode = make_decoder(self._model, self._inputs(pictures).to(self._model.device))
        end = self._model.generation_config.eos_token_id
        return _SeenPictures(decode, self._processor.tokenizer, self._after_question, end)

    def _inputs(self, pictures: Sequence[np.ndarray]) -> Any:
        with _TOKENIZING:
            return self._processor(
                text=[self._before_question] * len(pictures),
                images=[[picture] for picture in pictures],
                input_data_format="channels_last",
                return_tensors="pt",
            )

    def _probe_logits(self, model: Any) -> Tensor:
        return model(**self._inputs([probe_picture()]).to(model.device)).logits

    def _probe_replies(self, make_decoder: MakeDecoder) -> list[str]:
        return self._seen(make_decoder, [probe_picture()]).ask([_PROBE_QUESTIONS], 2)[0]


@dataclass(frozen=True)
class _StockDecoder:
    """Calls transformers' ``generate`` once for each prompt."""

    model: Any
    inputs: Any

    def __call__(
        self, prompts: Sequence[Sequence[list[int]]], max_tokens: int, is_last: Callable[[int], bool]
    ) -> list[list[list[int]]]:
        def reply(row: int, prompt: list[int]) -> list[int]:
            prefix = self.inputs.input_ids[row]
            tokens = torch.cat([prefix, prefix.new_tensor(prompt)])[None]
            return self.model.generate(
                input_ids=tokens,
                attention_mask=torch.ones_like(tokens),
                pixel_values=self.inputs.pixel_values[row, None],
                max_new_tokens=max_tokens,
                do_sample=False,
                stopping_criteria=[lambda ids, *_, **__: ids.new_tensor([is_last(int(ids[0, -1]))]).bool()],
            )[0, tokens.shape[1] :].tolist()

        return [[reply(row, prompt) for prompt in own] for row, own in enumerate(prompts)]


@dataclass(frozen=True)
class _SeenPictures:
    decode: Decoder
    tokenizer: Any
    after_question: str  # the rest of the chat template
    end_token: int

    @torch.inference_mode()
    def ask(self, questions: Sequence[Sequence[Question]], max_tokens: int) -> list[list[str]]:
        replies = self.decode(
            [[*map(self._encode, own)] for own in questions], max_tokens, self._ends_sentence
        )
        with _TOKENIZING:
            return [
                [self.tokenizer.decode(reply, skip_special_tokens=True).strip(" .\n") for reply in own]
                for own in replies
            ]

    def _encode(self, question: Question) -> list[int]:
        """Only the chat template may hold control tokens; in a question, their spelling stays text."""
        pieces = [(question.text, True), (self.after_question, False), (f" {question.opening}", True)]
        with _TOKENIZING:
            return [
                token
                for text, plain in pieces
                for token in self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=plain)
            ]

    def _ends_sentence(self, token: int) -> bool:
        with _TOKENIZING:
            return token == self.end_token or self.tokenizer.decode([token]).endswith(_SENTENCE_ENDS)
