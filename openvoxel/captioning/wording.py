"""Asks the describer about pictures and puts its replies into the canonical form of a caption.

A small model cannot write that form when asked to, so each part is a question of its own. It also
guesses freely, so it is asked in several ways and the image embedder picks the reply that fits best.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openvoxel.models.roles import Describer, ImageEmbedder, Question
from openvoxel.settings import built_in_prompt

# A line of these files is a question, a bar, and the opening of the reply. The first has several ways to ask.
PROMPTS = ("description", "appearance", "function")
DESCRIPTION_TOKENS, DETAIL_TOKENS = 16, 8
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
    return {name: built_in_prompt(name) for name in PROMPTS}


def describe(
    describer: Describer, judge: ImageEmbedder, pictures: Sequence[np.ndarray], embeddings: np.ndarray
) -> list[Wording]:
    """``embeddings`` [P, D] are the judge's, of the things in the pictures."""
    seen = describer.look(pictures)
    ways = [_questions("description", "")] * len(pictures)
    offered = [[*dict.fromkeys(filter(None, map(_tidy, own)))] for own in seen.ask(ways, DESCRIPTION_TOKENS)]
    claims = {reply: f"a photo of a {reply}." for replies in offered for reply in replies}
    claims[UNRECOGNISED] = NOTHING_RECOGNISABLE
    vectors = dict(zip(claims, judge.embed_texts([*claims.values()]), strict=True))
    descriptions = [
        max([*replies, UNRECOGNISED], key=lambda reply: vectors[reply] @ embedding)
        for replies, embedding in zip(offered, embeddings, strict=True)
    ]

    categories = [category_of(description) for description in descriptions]
    details = [
        _questions("appearance", "object")
        if category == UNRECOGNISED
        else _questions("appearance", category) + _questions("function", category)
        for category in categories
    ]
    wordings = []
    for description, category, replies in zip(
        descriptions, categories, seen.ask(details, DETAIL_TOKENS), strict=True
    ):
        colours, *use = map(_tidy, replies)
        features = _FEATURES.search(description)
        appearance = colours + (features[0] if features else "")
        wordings.append(Wording(description, category, canonical(category, appearance, "".join(use))))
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


def _questions(prompt: str, category: str) -> list[Question]:
    lines = built_in_prompt(prompt).replace("{category}", category).splitlines()
    return [Question(*line.split(" | ")) for line in lines]


def _tidy(reply: str) -> str:
    """One printable line without the loose end of a cut-off reply; empty if the model is going in circles."""
    line = one_line(reply)
    listed = re.findall(r"(\w+)[\w-]*,", line)
    return "" if len(set(listed)) < len(listed) else _DANGLING.sub("", line).strip(" ,")
