"""Text from users and models."""

from __future__ import annotations

import string
from itertools import dropwhile, takewhile

MAX_HEAD_WORDS = 3
_ARTICLES = frozenset(("a", "an", "the"))
_AFTER_A_NOUN = frozenset(
    [
        "on",
        "in",
        "at",
        "inside",
        "against",
        "near",
        "next",
        "under",
        "above",
        "beside",
        "behind",
        "between",
        "with",
        "of",
        "for",
        "from",
        "by",
        "to",
        "or",
        "that",
        "which",
        "is",
        "are",
        "has",
    ]
)


def one_line(text: str) -> str:
    """Printable words with single spaces between."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def whole_phrase(reply: str) -> str:
    """One line, without the loose end of a reply that was cut off."""
    words = one_line(reply).split()
    while words and words[-1].strip(",") in {*_ARTICLES, *_AFTER_A_NOUN, "and", ""}:
        words.pop()
    return " ".join(words).rstrip(",")


def head_phrase(text: str) -> str:
    """The last few words of the noun phrase that an English text starts with."""
    words = [word.strip(string.punctuation) for word in text.lower().partition(". ")[0].split()]
    phrase = takewhile(lambda word: word not in _AFTER_A_NOUN, dropwhile(_ARTICLES.__contains__, words))
    return " ".join([*filter(None, phrase)][-MAX_HEAD_WORDS:]) or "object"
