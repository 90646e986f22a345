"""What the stages need from a model. Pictures are [H, W, 3] uint8 RGB."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class Proposal:
    """A mask that the segmenter offers for a prompt."""

    mask: np.ndarray  # [H, W] bool
    score: float  # the model's own estimate of the mask's IoU
    stability: float  # how little the mask depends on the threshold, 0..1


class SegmentedPhoto(Protocol):
    """A photo that is ready for prompts. Points are (x, y) pixels of the masks' grid."""

    def propose(self, points: np.ndarray) -> list[list[Proposal]]:
        """The nested things that each of [P, 2] points may mean."""
        ...

    def enclose(self, boxes: np.ndarray) -> list[Proposal]:
        """The one thing that fills each box. [B, 2, 2] are their first and last pixels."""
        ...

    def refine(self, inside: np.ndarray, outside: np.ndarray, hint: np.ndarray | None) -> np.ndarray:
        """One [H, W] mask from points in and off a thing, and perhaps [H, W] logits of a guess at it."""
        ...


class Segmenter(Protocol):
    def prepare(self, photo: np.ndarray, mask_size: tuple[int, int]) -> SegmentedPhoto:
        """Encodes a photo for masks of ``mask_size`` (width, height)."""
        ...


@dataclass(frozen=True)
class Question:
    text: str
    opening: str  # the reply is made to start with this, which keeps a small model to the form


class SeenPictures(Protocol):
    def ask(self, questions: Sequence[Sequence[Question]], max_tokens: int) -> list[list[str]]:
        """The rest of the first sentence of each reply. A picture may have any number of questions."""
        ...


class Describer(Protocol):
    def look(self, pictures: Sequence[np.ndarray]) -> SeenPictures:
        """Encodes pictures, once for all the questions about them."""
        ...


class TextEmbedder(Protocol):
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """[T, D] unit vectors, one for each text."""
        ...


class ImageEmbedder(TextEmbedder, Protocol):
    """Puts pictures and texts into one space."""

    def embed_crops(self, pictures: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
        """[I, D] unit vectors of what the uint8 masks cover, as it looks in its picture."""
        ...


class RegionEmbedder(TextEmbedder, Protocol):
    def embed_regions(self, picture: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """[R, D] unit vectors in the texts' space, for the regions that [H, W] numbers from 1."""
        ...


class PatchEmbedder(Protocol):
    def embed_patches(self, picture: np.ndarray) -> np.ndarray:
        """[h, w, D] unit vectors on a grid that covers the picture."""
        ...


@dataclass(frozen=True, eq=False)
class Region:
    """A thing in a photo."""

    photo: np.ndarray
    mask: np.ndarray  # [H, W] bool on the photo's pixels, never empty


class RegionDescriber(Protocol):
    def describe(self, regions: Sequence[Region], instruction: str) -> str:
        """Free text on the one thing that all the regions show."""
        ...


@dataclass(frozen=True, eq=False)
class ChatPrompt:
    instructions: str  # ours or the user's; what a model or a photo said belongs in ``text``
    text: str
    pictures: Sequence[np.ndarray] = ()
    schema: Mapping[str, Any] | None = None  # of the JSON object that is wanted; it may be ignored
    max_tokens: int = 256
    seed: int | None = None  # None asks for the likeliest reply, a number for a sampled one


@dataclass(frozen=True)
class ChatReply:
    text: str
    cut_off: bool = False


class Chat(Protocol):
    name: str

    def reply(self, prompts: Sequence[ChatPrompt]) -> list[ChatReply]:
        """A reply to each prompt. It raises PromptTooLong, and never cuts a prompt."""
        ...
