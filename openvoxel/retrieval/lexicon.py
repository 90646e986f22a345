"""What the vocabulary knows of a phrase's words: its head noun, whether it is plural, and its typos."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

from openvoxel.retrieval import english
from openvoxel.scenemap.vocabulary import CLOTHING, Vocabulary

if TYPE_CHECKING:
    from spellchecker import SpellChecker

SHORTEST_TYPO = 5


@dataclass(frozen=True)
class Head:
    """The noun that a phrase is about."""

    terms: tuple[str, ...] = ()  # of the vocabulary; "a bowl of rice" has two, and an unknown noun none
    is_all: bool = False  # the phrase says nothing else
    is_plural: bool = False


class Lexicon:
    """The terms of the vocabulary and of one scene's map, for looking up a query's words."""

    def __init__(self, vocabulary: Vocabulary, names: Iterable[str] = ()) -> None:
        """``names`` are those in a scene's map, which the describer or the user may have chosen."""
        self._vocabulary = vocabulary
        self._names = {english.plain(name) for name in names}
        self._noun_rows: dict[str, list[int]] = {}
        for row, noun in enumerate(vocabulary.nouns):
            for term in noun.terms:
                self._noun_rows.setdefault(english.plain(term), []).append(row)
        self._terms = self._names | self._noun_rows.keys()

    def __contains__(self, phrase: str) -> bool:
        """Whether the whole phrase is one name, whatever its words would otherwise mean."""
        return self._term(english.plain(phrase)) is not None

    def noun_rows(self, *terms: str) -> list[int]:
        """The vocabulary's rows that have one of the terms as their name, a synonym or a broader term."""
        return [row for term in terms for row in self._noun_rows.get(term, ())]

    def head(self, phrase: str) -> Head:
        if term := self._term(whole := english.plain(phrase)):
            return Head(
                (term,),
                True,
                len(term.replace(" ", "")) != len(whole.replace(" ", "")) or self._is_plural(term),
            )
        nouns = [english.plain(own) for own in english.AFTER_THE_NOUN.sub("", phrase).split(" of ")[:2]]
        endings = [self._longest_ending(noun) for noun in nouns]
        is_plural = self._is_plural(nouns[0].rpartition(" ")[2])
        return Head(tuple(filter(None, endings)), False, is_plural and len(nouns) == 1)

    def is_collective(self, phrase: str) -> bool:
        """Whether the phrase is only a broader term for many nouns, as "furniture" is."""
        words = english.plain(phrase)
        return words in self._terms and words not in self._names and not self._vocabulary.find(words)

    def is_place(self, phrase: str) -> bool:
        """Whether the phrase names something that a thing can be at, and not what a thing wears or has."""
        terms = self.head(phrase).terms
        noun = self._vocabulary.find(terms[0]) if terms else None
        return bool(terms) and not (noun and (noun.part_of or CLOTHING in noun.broader))

    def is_worn(self, phrase: str) -> bool:
        nouns = map(self._vocabulary.find, self.head(phrase).terms)
        return any(noun and CLOTHING in noun.broader for noun in nouns)

    def corrections(self, text: str) -> dict[str, str]:
        """The spelling corrections: each unknown word that is one slip away from a noun or a keyword."""
        found = {}
        for word in set(re.findall(rf"\b[a-z]{{{SHORTEST_TYPO},}}\b", text.lower())).difference(self._words):
            near = self._speller.candidates(word) or set()
            # The dictionary takes a moment to load, so it is asked last.
            if (near := near - {word}) and not english.BRITISH.search(word) and word not in _dictionary():
                found[word] = min(near, key=lambda own: (-self._speller[own], own))
        return dict(sorted(found.items()))

    def _term(self, words: str) -> str | None:
        for form in (words, *english.singulars(words)):
            if term := self._by_letters.get(form.replace(" ", "")):
                return term
        return None

    def _longest_ending(self, noun: str) -> str | None:
        words = noun.split()
        return next(filter(None, (self._term(" ".join(words[start:])) for start in range(len(words)))), None)

    def _is_plural(self, word: str) -> bool:
        return any(form in self._terms for form in english.singulars(word))

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        """The terms by their letters without spaces, since "night stand" is "nightstand"."""
        return {term.replace(" ", ""): term for term in sorted(self._terms)}

    @cached_property
    def _words(self) -> list[str]:
        words = " ".join(self._terms).split()
        return [*words, *(f"{word}s" for word in words), *english.KEYWORDS]

    @cached_property
    def _speller(self) -> SpellChecker:
        """A spell checker over the terms, in which a word that occurs in more terms is likelier."""
        from spellchecker import SpellChecker

        speller = SpellChecker(language=None, distance=1)
        speller.word_frequency.load_words(self._words)
        return speller


@cache
def _dictionary() -> SpellChecker:
    from spellchecker import SpellChecker

    return SpellChecker()
