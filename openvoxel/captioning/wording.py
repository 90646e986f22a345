"""Asks the describer about pictures and puts its replies into the canonical form of a caption.

A small model cannot write that form when asked to, so each part is a question of its own. It also
guesses freely, so it is asked in several ways and the image embedder picks the reply that fits best.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openvoxel.models.roles import Describer, ImageEmbedder, Question, SeenPictures
from openvoxel.settings import built_in_prompt

# Each line of a prompt file is one way to ask: the question, a bar, and the opening of the reply.
MAX_TOKENS = {"description": 16, "appearance": 8, "function": 8}
DETAILS = ("appearance", "function")
MAX_CATEGORY_WORDS = 3
# A group whose looks fit this better than any reply is not given an invented name.
NOTHING_RECOGNISABLE = "a blurry photo."
UNRECOGNISED = "unrecognised object"

_COLOURS = "black|white|gr[ae]y|red|orange|yellow|green|blue|purple|pink|brown|beige|light|dark|bright"
_LOOKS = rf"{_COLOURS}|and|colou?r(?:ed)?|large|small|\w+-(?:colou?red|shaped)"
_LEADING_LOOKS = re.compile(rf"^(?:(?:{_LOOKS})[ ,]+)+")
_PLACES = "on|in|at|inside|against|near|next|under|above|beside|behind|between|attached|mounted|hanging"
_AFTER_SUBJECT = re.compile(
    rf",? (?:{_PLACES}|with|of|for|from|or|that|which|likely|possibly|specifically|and (?:an?|on|the)"
    r"|is|are|has|holds|sits|titled|made"
    r"|\w+(?:ed|ing) (?:an?|the|on|in|with|against|by|of|to|various|several))\b.*"
)
_FEATURES = re.compile(r" with an? (?!.*colou?r)[^,]+?(?= (?:on|in|is|that|which)\b|$)")
_SAYS_NOTHING = re.compile(r" in colou?r\b|^(?:colou?red )?in ")
_DANGLING = re.compile(r"(?:[ ,]+(?:a|an|the|and|or|with|of|on|in|to|has|is|that|which|for))+[ ,]*$")


@dataclass(frozen=True)
class Wording:
    description: str
    category: str
    caption: str


# Naming a part would take the small model as long as an object does. It is found by its looks.
UNNAMED_PART = Wording("part", "part", "part")


def prompts_text() -> dict[str, str]:
    return {name: built_in_prompt(name) for name in MAX_TOKENS}


def describe(
    describer: Describer, judge: ImageEmbedder, pictures: Sequence[np.ndarray], embeddings: np.ndarray
) -> list[Wording]:
    """``embeddings`` [P, D] are the judge's, of the things in the pictures."""
    seen = describer.look(pictures)
    nothing = judge.embed_texts([NOTHING_RECOGNISABLE])[0]
    descriptions = []
    for replies, embedding in zip(_ask(seen, "description", [""] * len(pictures)), embeddings, strict=True):
        claims = [*judge.embed_texts([f"a photo of a {reply}." for reply in replies])] if replies else []
        descriptions.append(
            [*replies, UNRECOGNISED][int((np.array([*claims, nothing]) @ embedding).argmax())]
        )

    categories = [category_of(description) for description in descriptions]
    nouns = ["object" if category == UNRECOGNISED else category for category in categories]
    parts = [[" ".join(replies[:1]) for replies in _ask(seen, part, nouns)] for part in DETAILS]
    wordings = []
    for description, category, colours, use in zip(descriptions, categories, *parts, strict=True):
        function = "" if description == UNRECOGNISED else use
        features = _FEATURES.search(description)
        appearance = colours + (features[0] if features else "")
        wordings.append(Wording(description, category, canonical(category, appearance, function)))
    return wordings


def category_of(description: str) -> str:
    """The noun phrase that a description starts with, without its colours and listed adjectives."""
    subject = _LEADING_LOOKS.sub("", _AFTER_SUBJECT.sub("", description.lower()).rpartition(", ")[2])
    return " ".join(re.findall(r"\w[\w'-]*", subject)[-MAX_CATEGORY_WORDS:]) or "object"


def canonical(category: str, appearance: str, function: str) -> str:
    """Commas only separate the parts, and one without content is left out. The scene graph adds the last."""
    parts = (category, _SAYS_NOTHING.sub("", appearance), function and f"for {function}")
    return ", ".join(part.replace(",", "").strip() for part in parts if part)


def one_line(text: str) -> str:
    """Printable words with single spaces between."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def _ask(seen: SeenPictures, prompt: str, categories: Sequence[str]) -> list[list[str]]:
    """For each picture, its distinct replies to the prompt's lines."""
    rounds = []
    for line in prompts_text()[prompt].splitlines():
        questions = [Question(*line.replace("{category}", category).split(" | ")) for category in categories]
        rounds.append(seen.ask(questions, MAX_TOKENS[prompt]))
    return [list(dict.fromkeys(filter(None, map(_tidy, replies)))) for replies in zip(*rounds, strict=True)]


def _tidy(reply: str) -> str:
    """One printable line without the loose end of a cut-off reply; empty if the model is going in circles."""
    line = one_line(reply)
    listed = re.findall(r"(\w+)[\w-]*,", line)
    return "" if len(set(listed)) < len(listed) else _DANGLING.sub("", line).strip(" ,")
