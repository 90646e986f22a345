"""Captions as in the OpenVoxel paper: Describe Anything drafts, and a chat model writes the canonical form.

The paper (https://arxiv.org/abs/2601.09575) does not say how it picks views; we take each group's best. They
are sent as pictures, which every server takes, and the four fields come back as JSON, which can be checked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from pydantic import BaseModel

from openvoxel.captioning.captioner import TASK
from openvoxel.captioning.colours import without_colours
from openvoxel.checkpoints import Checkpoints, load_value, save_value
from openvoxel.errors import ReplyError
from openvoxel.geometry.masks import innermost_pixel
from openvoxel.models.chat.replies import as_data, checked_replies, free_text, json_object, object_schema
from openvoxel.models.protocols import Chat, ChatPrompt, ChatReply, Region, RegionDescriber
from openvoxel.models.workers import ModelJob, Workers
from openvoxel.progress import Progress
from openvoxel.scenemap.entries import Caption
from openvoxel.scenemap.observations import Observations
from openvoxel.segmentation.crops import Photos
from openvoxel.settings import Settings
from openvoxel.text import has_a_word, head_phrase, one_line

MAX_PART_CHARACTERS = 200
MAX_DRAFT_CHARACTERS = 4000  # twice what Describe Anything's 512 tokens come to
DRAFT_TOKENS = 512
SURROUND_BRIGHTNESS = 0.3
RED = (255, 0, 0)
DOT_RADIUS = 0.01  # of the picture's longer side
# A close picture is a square of this many times the region's longer side, and of at least so many pixels.
CLOSE_SCALE = 2.0
CLOSE_SIDE = 128


class Phrase(BaseModel):
    """The canonical form, which a caption and a refined query share."""

    category: str
    appearance: str | None = None
    function: str | None = None
    placement: str | None = None

    @classmethod
    def read(cls, reply: ChatReply) -> Phrase:
        parts = {
            name: one_line((part or "").replace(",", " ")).rstrip(".")
            for name, part in json_object(reply, cls)
        }
        if not has_a_word(parts["category"]):
            raise ValueError("the category was empty")
        if max(map(len, parts.values())) > MAX_PART_CHARACTERS:
            raise ValueError(f"a part had more than {MAX_PART_CHARACTERS} characters")
        return cls(**parts)

    def __str__(self) -> str:
        return ", ".join(part for _, part in self if part)


PHRASE_SCHEMA = object_schema(**{name: {"type": "string"} for name in Phrase.model_fields})


@dataclass(frozen=True)
class ChatCaptioner:
    """Captions groups with a drafter, a chat model or both. Without a chat model, drafts stay as they are."""

    drafter: RegionDescriber | None
    chat: Chat | None
    settings: Settings

    def caption(self, regions: Mapping[int, Sequence[Region]], checkpoints: Checkpoints) -> list[Caption]:
        """A caption for each group, from its ``regions`` by id. Every reply is checkpointed as it comes."""
        done = _saved_captions(regions, checkpoints)
        waiting = [group for group in regions if group not in done]
        for start in range(0, len(waiting), self.settings.chat.batch):
            batch = waiting[start : start + self.settings.chat.batch]
            drafts = [self._draft(group, regions[group], checkpoints) for group in batch]
            for index, caption in self._captions([regions[group] for group in batch], drafts):
                save_value(checkpoints, f"caption-{batch[index]}", caption)
                done[batch[index]] = caption
        return [done[group] for group in regions]

    def _draft(self, group: int, regions: Sequence[Region], checkpoints: Checkpoints) -> str | None:
        draft = load_value(checkpoints, f"draft-{group}", str)
        if draft or self.drafter is None:
            return draft
        for _ in range(self.settings.chat.attempts):
            draft = one_line(self.drafter.describe(regions, self.settings.prompts.text("describe")))
            if 0 < len(draft) <= MAX_DRAFT_CHARACTERS:
                save_value(checkpoints, f"draft-{group}", draft)
                return draft
        raise ReplyError(
            f"Describe Anything's text for group {group} was empty or over {MAX_DRAFT_CHARACTERS:,} "
            "characters in every attempt.",
            "Check its server's log and --max_new_tokens.",
        )

    def _captions(
        self, groups: Sequence[Sequence[Region]], drafts: Sequence[str | None]
    ) -> Iterator[tuple[int, Caption]]:
        if self.chat is None:
            yield from enumerate(_as_written(draft) for draft in drafts if draft)
            return
        prompts = [self._prompt(regions, draft) for regions, draft in zip(groups, drafts, strict=True)]
        attempts = self.settings.chat.attempts
        if self.settings.caption.canonical:
            for index, phrase in checked_replies(self.chat, prompts, Phrase.read, attempts):
                if self.settings.caption.placement == "graph":
                    phrase.placement = None
                description = drafts[index] or f"{phrase.appearance} {phrase.category}".strip()
                yield index, Caption(**phrase.model_dump(exclude_none=True), description=description)
        else:
            yield from checked_replies(self.chat, prompts, _read_free_form, attempts)

    def _prompt(self, regions: Sequence[Region], draft: str | None) -> ChatPrompt:
        settings, prompts = self.settings.caption, self.settings.prompts
        pictures = [visual_prompt(close_up(region) if settings.close_up else region) for region in regions]
        prompt = ChatPrompt(prompts.text("caption"), as_data(draft=draft), pictures, PHRASE_SCHEMA)
        if settings.canonical:
            return prompt
        instructions, text = prompts.text("marking"), prompts.text("describe")
        return replace(prompt, instructions=instructions, text=text, schema=None, max_tokens=DRAFT_TOKENS)


@dataclass(frozen=True)
class ChatBatches:
    """Hands a :class:`ChatCaptioner` on each worker so many groups at a time."""

    make_captioner: Callable[[], ChatCaptioner]
    size: int
    workers: Workers

    def captions(
        self,
        shown: Observations,
        named: Mapping[int, Caption],
        photos: Photos,
        progress: Progress,
        checkpoints: Checkpoints,
    ) -> list[Caption]:
        done = _saved_captions(shown, checkpoints)

        def jobs() -> Iterator[tuple[Sequence[int], ModelJob[ChatCaptioner, list[Caption]]]]:
            for batch in progress.batches(TASK, [id_ for id_ in shown if id_ not in done], self.size):
                yield batch, partial(_captioned, {id_: photos.regions(shown[id_]) for id_ in batch})

        for batch, own in self.workers.run(self.make_captioner, jobs(), checkpoints):
            done.update(zip(batch, own, strict=True))
        return [done[id_] for id_ in shown]


def _captioned(
    regions: Mapping[int, Sequence[Region]], captioner: ChatCaptioner, checkpoints: Checkpoints
) -> list[Caption]:
    return captioner.caption(regions, checkpoints)


def _saved_captions(groups: Iterable[int], checkpoints: Checkpoints) -> dict[int, Caption]:
    return {group: own for group in groups if (own := load_value(checkpoints, f"caption-{group}", Caption))}


def _read_free_form(reply: ChatReply) -> Caption:
    if reply.cut_off:
        raise ValueError("it was cut off")
    return _as_written(one_line(free_text(reply)))


def _as_written(description: str) -> Caption:
    return Caption(without_colours(head_phrase(description)), description=description, canonical=False)


def visual_prompt(region: Region) -> np.ndarray:
    """Points a chat model, which takes no masks, at a region: darkens the surround and sets a red dot."""
    picture = np.where(region.mask[..., None], region.photo, region.photo * SURROUND_BRIGHTNESS)
    middle, clearance = innermost_pixel(region.mask)
    radius = min(DOT_RADIUS * max(region.mask.shape), clearance / 3)  # the dot must not hide a small thing
    return cv2.circle(picture.astype(np.uint8), middle, max(1, round(radius)), RED, thickness=-1)


def close_up(region: Region) -> Region:
    """The region with only a square of the photo around it."""
    x, y, width, height = cv2.boundingRect(region.mask.view(np.uint8))
    reach = max(CLOSE_SCALE * max(width, height), CLOSE_SIDE) / 2
    window = tuple(
        slice(max(0, round(middle - reach)), round(middle + reach))
        for middle in (y + height / 2, x + width / 2)
    )
    return Region(region.photo[window], region.mask[window])
