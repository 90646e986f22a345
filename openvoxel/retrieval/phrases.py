"""Parses one noun phrase with its relations, such as "the second jar from the left on the bench"."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from openvoxel.errors import QueryError
from openvoxel.retrieval import english
from openvoxel.retrieval.lexicon import Lexicon
from openvoxel.retrieval.plan import COMPARISONS, MAX_RELATIONS, TOO_MANY_RELATIONS, Kind, Plan, Relation
from openvoxel.retrieval.rooms import RoomIndex
from openvoxel.scenemap.entries import UNKNOWN_ROOM

# Which noun a relation attaches to: as is usual in English, always the first, or the one just before it.
Attachment = Literal["usual", "first", "previous"]


@dataclass(frozen=True)
class _Step:
    """A relation's words and the phrase after them."""

    kind: Kind
    link: re.Match[str]
    phrase: str
    before: str  # what joined it to the phrase before


@dataclass
class PhraseParser:
    lexicon: Lexicon
    rooms: RoomIndex
    attachment: Attachment = "usual"
    doubts: Literal["relation", "description"] = "relation"  # how to read words that may be either
    antecedent: str | None = None  # what "it" stands for as an anchor
    notes: list[str] = field(default_factory=list)

    def leave_out(self, words: str) -> None:
        self.notes.append(f"{words.strip(' ,')!r} was not understood, and was left out.")

    def clause(self, text: str) -> Plan:
        """The plan of a noun phrase and all the relations that follow it."""
        rest = english.EVERY.sub("", text)
        every, extra = bool(english.EVERY.match(text)), []
        rest = " ".join(english.ROOM.sub(self._if_on_the_map, rest).split()).replace(" ,", ",")
        rest = english.BEYOND.sub("not within", rest)
        if (inverse := english.INVERSE.search(rest)) and self._links_to(inverse["thing"], "with"):
            link = inverse["link"].lower().removesuffix(" top")
            kind = next(kind for kind, pattern in english.LINKS.items() if pattern.fullmatch(link))
            extra += [
                Relation(english.INVERSES[kind], [self.clause(own)], bool(inverse["not"]))
                for own in inverse["thing"].split(" and ")[:MAX_RELATIONS]
            ]
            rest = rest[: inverse.start()] + rest[inverse.end() :]
        rest, picks = self._without_picks(rest)
        head, steps = self._split(rest)
        for index, step in enumerate(steps):
            # "A tool on the wall for cutting" says what the tool is for.
            if (aside := english.ASIDE.search(step.phrase)) and not english.ATTRIBUTE.fullmatch(
                step.phrase[: aside.start()].rpartition(" ")[2]
            ):
                steps[index] = replace(step, phrase=step.phrase[: aside.start()])
                if english.starts_with_a_link(aside[0].lstrip(", ")) and not aside[0].startswith(", with"):
                    self.leave_out(aside[0])
                else:
                    head += aside[0]
        plan = self._attached(head, steps)
        relations = [*plan.relations, *extra, *picks]
        is_one = any(relation.kind in COMPARISONS and not relation.negated for relation in relations)
        return replace(plan, relations=relations, every=(every or plan.every) and not is_one)

    def is_room(self, words: str) -> bool:
        """Whether a noun phrase is about rooms or storeys, in a scene that has some."""
        if not self.rooms:
            return False
        words = _without_filler(english.ASIDE.sub("", english.EVERY.sub("", words.strip())))[0]
        return self.rooms.named(replace(self, notes=[])._noun(words).target) is not None

    def _if_on_the_map(self, place: re.Match[str]) -> str:
        """The words of a place such as "in the kitchen", or none if they cannot narrow the search."""
        if not place["room"]:
            is_told_apart = place[0].lower().endswith("room") and place.string[place.end() :].startswith(
                " with "
            )
            return place[0] * (is_told_apart and bool(self.rooms))
        if self.is_room(place["room"]):
            return place[0]
        lacks = "no such kind of room" if self.rooms else "no rooms"
        self.notes.append(f"The map knows {lacks}, so {place[0]!r} was left out.")
        return ""

    def _without_picks(self, text: str) -> tuple[str, list[Relation]]:
        """Takes out "on the left" and the like, unless they follow another noun and so belong to that."""
        picks = []
        for kind, pattern in reversed(english.PICKS_AFTER.items()):
            if (found := pattern.search(text)) and (before := text[: found.start()]):
                kept, joint = _without_filler(before)
                is_own = (
                    kind == "in view" or self.attachment == "first" or re.search(r",|\b(?:is|and)\b", joint)
                )
                if is_own or all(self.is_room(step.phrase) for step in self._split(kept)[1]):
                    picks.append(Relation(kind, negated=_negates(joint), rank=english.rank(found)))
                    after = text[found.end() :]
                    text = kept + ("," if "," in joint and after.startswith(" ") else "") + after
        return text, picks

    def _split(self, text: str) -> tuple[str, list[_Step]]:
        """The first phrase, and each relation after it."""
        marks: list[tuple[Kind, re.Match[str]]] = []
        picked = [
            found.span() for pattern in english.PICKS_AFTER.values() for found in pattern.finditer(text)
        ]
        links = [(kind, link) for kind, pattern in english.LINKS.items() for link in pattern.finditer(text)]
        links.sort(key=lambda pair: pair[1].start())
        for kind, link in links:
            start = marks[-1][1].end() if marks else 0
            subject = english.ARTICLE.sub("", text[start : link.start()].lstrip()).strip()
            if link.start() < start or not subject or any(a <= link.start() < b for a, b in picked):
                continue
            end = next((other.start() for _, other in links if other.start() >= link.end()), len(text))
            anchor = text[link.end() : end].strip().partition(",")[0]
            if self._is_relation(subject, link[0].lower(), anchor):
                marks.append((kind, link))
        if len(marks) > MAX_RELATIONS:
            raise QueryError(*TOO_MANY_RELATIONS)
        starts, ends = (
            [0, *(link.end() for _, link in marks)],
            [*(link.start() for _, link in marks), len(text)],
        )
        phrases = [_without_filler(text[start:end]) for start, end in zip(starts, ends, strict=True)]
        steps = [_Step(kind, link, phrases[n + 1][0], phrases[n][1]) for n, (kind, link) in enumerate(marks)]
        return phrases[0][0] if marks else text.strip(" ,").removesuffix(" are"), steps

    def _is_relation(self, subject: str, link: str, anchor: str) -> bool:
        if english.PRONOUN.match(anchor):
            return bool(self.antecedent) and anchor.lower() in ("it", "them")
        if (link in ("in", "on", "of", "from") and self.is_room(anchor)) or (
            link == "with" and anchor and self.is_room(subject)
        ):
            return True
        if not (re.search(r"\w", anchor) and self._links_to(anchor, link)):
            return False
        # "A jar to keep under the rack" may say what it is for, and "the box with the lid" how it looks.
        in_purpose = english.PURPOSE.search(subject.rpartition(",")[2])
        if in_purpose and link in english.LOOSE_WORDS and not _is_definite(anchor):
            return False
        may_describe = (
            in_purpose or link in ("with", "has") or (link == "of" and not self.lexicon.is_place(anchor))
        )
        if may_describe and self.doubts == "description":
            self.notes.append(f"{f'{link} {anchor}'!r} was read as a description, and not as a place.")
            return False
        return True

    def _links_to(self, anchor: str, link: str) -> bool:
        """Whether these words after a preposition are another thing of the scene."""
        if link not in english.LOOSE_WORDS:
            return True
        if link in ("with", "has", "from", "off", "at") or not _is_definite(anchor):
            return self.lexicon.is_place(anchor) and (link != "by" or bool(english.ARTICLE.match(anchor)))
        return not (link == "in" and self.lexicon.is_worn(anchor))

    def _attached(self, head: str, steps: list[_Step]) -> Plan:
        plan, index = self._things(head), 0
        relations = [*plan.relations]
        while index < len(steps):
            step, end = steps[index], index + 1
            while end < len(steps) and not self._starts_afresh(step, steps[end]):
                end += 1
            relations.append(self._relation(step, steps[index + 1 : end], plan))
            index = end
        return replace(plan, relations=relations)

    def _starts_afresh(self, first: _Step, later: _Step) -> bool:
        """Whether the later relation attaches to the clause's first noun, and not to the anchor before it."""
        if re.search(r",|\b(?:and|but)\b", later.before) or (later.kind == "is" and first.kind != "is"):
            return True
        if self.is_room(first.phrase):
            # "In the room with the bed" says which room, but "in the kitchen on the table" does not.
            is_bare = english.plain(first.phrase) == UNKNOWN_ROOM or self.attachment == "previous"
            return not (self.is_room(later.phrase) or (later.kind == "carrying" and is_bare))
        if later.kind == "part of" or first.kind == "is" or self.attachment == "previous":
            return False
        is_support, compares = first.kind in ("on", "in"), later.kind in COMPARISONS
        if self.attachment == "first" or (is_support and compares):
            return True
        # In "the A on the B near the C", it is A that is near C.
        return not re.search(r"\b(?:that|which)\b", later.before) and (
            compares or (is_support and later.kind not in ("on", "in"))
        )

    def _relation(self, step: _Step, nested: list[_Step], subject: Plan) -> Relation:
        phrase = step.phrase
        if self.antecedent and phrase.lower() in ("it", "them"):
            phrase = self.antecedent
        first, _, last = phrase.rpartition(" and ") if step.kind == "between" else ("", "", phrase)
        anchors = [self._attached(last, nested)]
        if step.kind == "between":
            anchors.insert(0, self._things(first or last))
        # "The black book under the red one" is under a book.
        anchors = [
            replace(own, target=subject.target) if not own.target and re.search(r"\bones?\b", phrase) else own
            for own in anchors
        ]
        negated = _negates(step.before) != (step.kind == "is")
        return Relation(step.kind, anchors, negated, english.rank(step.link), english.metres(step.link))

    def _things(self, words: str) -> Plan:
        """A noun phrase, or several with "or" between them."""
        denied = []
        if denial := english.DENIAL.search(words):
            words = words[: denial.start()]
            denied = [Relation("is", [self._things(denial["thing"])], negated=True)]
        is_list = not (words in self.lexicon or english.PURPOSE.search(words))
        first, *others = map(self._thing, english.OR.split(words, MAX_RELATIONS) if is_list else [words])
        if others and not first.target:
            first = replace(first, target=others[-1].target)  # "red or blue cups"
        every = any(own.every for own in (first, *others)) or (bool(others) and " and " in words)
        return replace(first, relations=[*first.relations, *denied], alternatives=others, every=every)

    def _thing(self, words: str) -> Plan:
        """One noun phrase, with what it says before and after its noun."""
        phrase, relations = self._without_picks(words)
        *owners, own = english.POSSESSIVE.split(phrase)
        is_owned = (
            owners and english.plain(owners[-1]) not in ("", "what", "it") and phrase not in self.lexicon
        )
        if is_owned and (self.doubts == "relation" or self.lexicon.is_place(owners[-1])):
            if len(owners) > MAX_RELATIONS:
                raise QueryError(*TOO_MANY_RELATIONS)
            relations.append(Relation("part of", [self._thing("'s ".join(owners))]))
            phrase = own
        plan = self._noun(phrase)
        return replace(plan, relations=[*relations, *plan.relations])

    def _noun(self, phrase: str) -> Plan:
        """A noun with the words before it."""
        relations: list[Relation] = []
        is_one = bool(re.match(r"(?i)an? |one of", phrase))
        phrase = english.COUNTED.sub("", english.ARTICLE.sub("", phrase))
        if self.rooms and self.rooms.named(phrase) is not None:
            return Plan(phrase)  # "top floor", "second bedroom"
        if self.rooms and (storey := english.STOREY_FIRST.match(phrase)):
            relations.append(Relation("in", [Plan(storey[1])]))
            phrase = phrase[storey.end() :]
        for kind, pattern in english.PICKS_BEFORE.items():
            if (
                (found := pattern.match(phrase))
                and phrase[found.end() :].strip()
                and phrase not in self.lexicon
            ):
                relations.append(Relation(kind, rank=english.rank(found)))
                phrase = phrase[found.end() :].strip()
        if (ordinal := english.LOOSE_ORDINAL.match(phrase)) and phrase not in self.lexicon:
            self.leave_out(ordinal[0])
            phrase = phrase[ordinal.end() :]
        phrase, attributes = self._without_attributes(phrase)
        if (other := english.ANOTHER_THING.search(phrase)) and not english.PURPOSE.search(
            phrase[: other.end()]
        ):
            self.notes.append(f"{other[0]!r} was not understood as a place, and was matched by looks alone.")
        is_vague = english.VAGUE.fullmatch(phrase)
        is_plural = phrase.lower().endswith("s") if is_vague else self.lexicon.head(phrase).is_plural
        return Plan("" if is_vague else phrase, attributes, relations, every=is_plural and not is_one)

    def _without_attributes(self, phrase: str) -> tuple[str, list[str]]:
        """Takes colours, materials and sizes off a phrase's start, or its end as in "the cup that is red"."""
        attributes = []
        while (found := english.ATTRIBUTE.match(phrase)) and phrase not in self.lexicon:
            if found.end() == len(phrase) and found["word"].lower() not in english.CONDITION_WORDS:
                break  # "the light"
            attributes.append(found["word"].lower())
            phrase = phrase[found.end() :]
        for found in english.ATTRIBUTE.finditer(phrase):
            rest, (kept, joint) = phrase[found.start() :], _without_filler(phrase[: found.start()])
            if (joint.strip() or rest.lower().startswith("made")) and not english.ATTRIBUTE.sub("", rest):
                return kept, attributes + [own["word"].lower() for own in english.ATTRIBUTE.finditer(rest)]
        return phrase, attributes


def _without_filler(phrase: str) -> tuple[str, str]:
    """The phrase, and the words that were taken off its end."""
    kept = phrase.strip()
    while (found := english.FILLER.search(kept) or english.NEGATION.search(kept)) and found.start():
        kept = kept[: found.start()]
    kept = kept.rstrip(" ,")
    return kept, phrase.strip()[len(kept) :].lower()


def _negates(joint: str) -> bool:
    return bool(re.search(r"\b(?:not|never)\b|n't", joint))


def _is_definite(phrase: str) -> bool:
    return bool(re.match(rf"(?:{english.DEFINITE}) ", phrase, re.IGNORECASE))
