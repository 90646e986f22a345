"""Turns ordinary English into a few plans, without a model. The scene decides between them."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

from openvoxel.retrieval import english
from openvoxel.retrieval.lexicon import Lexicon
from openvoxel.retrieval.phrases import Attachment, PhraseParser
from openvoxel.retrieval.plan import Ask, Plan, within_limits
from openvoxel.retrieval.rooms import RoomIndex

# The prior of each other parse, against 1 for the first.
OTHER_ATTACHMENT = 0.6
AS_DESCRIPTION = 0.4
AS_TYPED = 0.95


@dataclass(frozen=True)
class Parse:
    """One way to read a query, with its prior probability relative to the likeliest way."""

    plan: Plan
    prior: float = 1.0
    notes: tuple[str, ...] = ()  # on words that it changed or left out


def parse(query: str, lexicon: Lexicon, rooms: RoomIndex | None = None) -> list[Parse]:
    """Parses a query into its possible plans, the likeliest first.

    A query has several if a relation may attach to more than one noun, if words may be a place or a
    description, or if a word may be a typo.
    """
    text = query.replace("\u2019", "'")
    if text in lexicon:
        # A user's "left speaker" is no matter of where one stands.
        is_many = lexicon.head(text).is_plural or (
            lexicon.is_collective(text) and not english.ARTICLE.match(text)
        )
        return [Parse(Plan(english.ARTICLE.sub("", text), every=is_many))]
    typos = lexicon.corrections(text)
    # An unknown noun may be a brand, so it is also tried as it was typed.
    keywords = {typed: meant for typed, meant in typos.items() if meant in english.KEYWORDS}
    parses: dict[str, Parse] = {}
    spellings = [(typos, 1.0)] if keywords == typos else [(typos, 1.0), (keywords, AS_TYPED)]
    for corrections, prior in spellings:
        said = tuple(f"{typed!r} was read as {meant!r}." for typed, meant in corrections.items())
        corrected = _corrected(text, corrections)
        ways: list[tuple[Attachment, Literal["relation", "description"], float]] = [
            ("usual", "relation", 1.0),
            ("usual", "description", AS_DESCRIPTION),
            ("first", "relation", OTHER_ATTACHMENT),
            ("previous", "relation", OTHER_ATTACHMENT),
        ]
        for attachment, doubts, weight in ways:
            phrases = PhraseParser(lexicon, rooms or RoomIndex(), attachment, doubts)
            plan = within_limits(_query(corrected, phrases))
            parses.setdefault(str(plan), Parse(plan, prior * weight, (*said, *phrases.notes)))
    return sorted(parses.values(), key=lambda parsed: -parsed.prior)


def _corrected(text: str, corrections: dict[str, str]) -> str:
    return re.sub(r"\w+", lambda word: corrections.get(word[0].lower(), word[0]), text)


def _query(text: str, phrases: PhraseParser) -> Plan:
    for pattern, replacement in english.REWRITES:
        text = pattern.sub(replacement, text, count=1)
    for pattern, replacement in english.ROOM_REWRITES:
        for said in reversed([*pattern.finditer(text)]):
            if phrases.is_room(said["room"]):
                text = text[: said.start()] + said.expand(replacement) + text[said.end() :]
    sentences, facing = [], None
    for sentence in english.SENTENCE_END.split(text):
        sentence = english.TAIL.sub("", sentence)
        if found := english.FACING.search(sentence):
            facing, sentence = found["thing"], sentence[: found.start()] + sentence[found.end() :]
        sentences += [sentence] * bool(sentence)
    if not sentences:
        sentences, facing = [english.TAIL.sub("", text) or text], None
    ask, first, to = _question(sentences[0])
    phrases.antecedent = facing
    for sentence in sentences[1:]:
        first += _predicate(sentence, first, phrases)
    plan = phrases.clause(first)
    faced = None if facing is None else phrases.clause(facing)
    if faced and not plan.target and re.search(r"\bones?\b", first) and faced.every:
        # "Facing the two lamps, the one on the left" is one of them.
        plan = replace(plan, target=faced.target, attributes=[*plan.attributes, *faced.attributes])
    other = None if to is None else phrases.clause(to)
    every = plan.every or ask == "count" or (ask == "room" and bool(english.WHICH_ROOMS.search(text)))
    return replace(plan, facing=faced, ask=ask, to=other, every=every)


def _question(sentence: str) -> tuple[Ask, str, str | None]:
    """What is asked, of which thing, and the other end of a distance."""
    rest = english.LEAD_IN.sub("", sentence) or sentence
    for ask, pattern in english.QUESTIONS.items():
        if found := pattern.match(sentence) or pattern.match(rest):
            said = found.groupdict()
            return ask, said["thing"] + (said.get("rest") or ""), said.get("to")
    return "find", rest if english.starts_with_a_link(rest) else english.COMMAND.sub("", rest), None


def _predicate(sentence: str, first: str, phrases: PhraseParser) -> str:
    """What a later sentence says of the first one's thing, as words to append to that."""
    subject = english.SUBJECT.match(sentence) or english.SUBJECT.match(english.LEAD_IN.sub("", sentence))
    if subject and (
        not subject["noun"] or subject["noun"].lower().split()[-1] in f"{first.lower()} one object"
    ):
        return f", {subject.string[subject.end() :]}"
    if english.INVERSE.match(f" {sentence}") or english.starts_with_a_link(sentence):
        return f", {sentence}"
    phrases.leave_out(sentence)
    return ""
