"""Checks and tidies text from users and models."""

from __future__ import annotations

import string
from itertools import dropwhile, takewhile

from openvoxel.errors import QueryError

MAX_NAME_CHARACTERS = 200
MAX_HEAD_WORDS = 3
_ARTICLES = frozenset(("a", "an", "the"))
_AFTER_A_NOUN = frozenset((
    "on", "in", "at", "inside", "against", "near", "next", "under", "above", "beside", "behind", "between",
    "with", "of", "for", "from", "by", "to", "or", "that", "which", "is", "are", "has",
        "named",
        "called",
))  # fmt: skip


def one_line(text: str) -> str:
    """The text's printable words, with single spaces between them."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(text.split())


def has_a_word(text: str) -> bool:
    return any(map(str.isalnum, text))


def checked_name(name: str) -> str:
    """A name that a user gives to an object or a class, on one line. Raises QueryError if it is unusable."""
    name = one_line(name)
    if not has_a_word(name) or len(name) > MAX_NAME_CHARACTERS:
        raise QueryError(
            f"nothing can be named {name[:40]!r}.",
            f"A name needs a word, and at most {MAX_NAME_CHARACTERS} characters.",
        )
    return name


def whole_phrase(reply: str) -> str:
    """A model's reply on one line, without the dangling words of a reply that was cut off."""
    words = one_line(reply).split()
    while words and words[-1].strip(",") in {*_ARTICLES, *_AFTER_A_NOUN, "and", ""}:
        words.pop()
    return " ".join(words).rstrip(",")


def head_phrase(text: str) -> str:
    """The last few words of the noun phrase that an English text starts with."""
    words = [word.strip(string.punctuation) for word in text.lower().partition(". ")[0].split()]
    phrase = takewhile(lambda word: word not in _AFTER_A_NOUN, dropwhile(_ARTICLES.__contains__, words))
    return " ".join([*filter(None, phrase)][-MAX_HEAD_WORDS:]) or "object"
