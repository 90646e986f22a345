"""Turns ordinary English into a plan, without a model."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from openvoxel.errors import QueryError
from openvoxel.retrieval import english
from openvoxel.retrieval.plan import MAX_RELATIONS, Kind, Plan, Relation

PLAIN_WORDS = 4  # a longer phrase may hide a clause


@dataclass(frozen=True)
class _Step:
    """A relation's words and the phrase after them."""

    kind: Kind
    words: str
    phrase: str
    before: str  # what joined it to the phrase before


def parse(query: str) -> Plan:
    text = english.TAIL.sub("", english.LEAD_IN.sub("", query.replace("\u2019", "'"))) or query
    rest = english.EVERY.sub("", text)
    plan = _clause(english.SPLIT_COMPARISON.sub(r"\2 \1 \3 ", rest, count=1))
    if len(plan.all_relations()) > MAX_RELATIONS:
        raise QueryError(f"the query has more than {MAX_RELATIONS} relations. Ask with fewer.")
    every = bool(english.EVERY.match(text))
    if not plan.relations and not every:
        return Plan(text, words=text)
    return replace(plan, every=every)


def _clause(text: str) -> Plan:
    words, extra = text, []
    if inverse := english.INVERSE.search(text):
        kind = next(kind for kind, pattern in english.LINKS.items() if pattern.fullmatch(inverse[2]))
        extra.append(Relation(english.INVERSES[kind], [_clause(inverse[1])], doubtful=_is_loose(inverse[1])))
        text = text[: inverse.start()]
    text, picks = _without_picks(text)
    head, steps = _split(text)
    if steps and (clause := english.TRAILING_CLAUSE.search(steps[-1].phrase)):
        # "A tool on the wall for cutting" says what the tool is for.
        head += clause[0]
        steps[-1] = replace(steps[-1], phrase=steps[-1].phrase[: clause.start()])
    plan = _attached(head, steps)
    return replace(plan, relations=[*plan.relations, *extra, *picks], words=words)


def _without_picks(text: str) -> tuple[str, list[Relation]]:
    """Takes out "on the left" and its like, unless they follow another thing, whose they then are."""
    picks = []
    for kind, pattern in reversed(english.PICKS_AFTER.items()):
        found = pattern.search(text)
        before = text[: found.start()] if found else ""
        if (
            found
            and before
            and (kind == "in view" or before.endswith((", ", " is ")) or not _split(before)[1])
        ):
            picks.append(Relation(kind))
            text = f"{_without_filler(before)[0]} {text[found.end() :].strip()}".strip()
    return text, picks


def _split(text: str) -> tuple[str, list[_Step]]:
    """The first phrase, and each relation after it."""
    marks: list[tuple[Kind, re.Match[str]]] = []
    picked = [found.span() for pattern in english.PICKS_AFTER.values() for found in pattern.finditer(text)]
    found = [(kind, match) for kind, pattern in english.LINKS.items() for match in pattern.finditer(text)]
    for kind, match in sorted(found, key=lambda pair: pair[1].start()):
        start = marks[-1][1].end() if marks else 0
        has_subject = english.ARTICLE.sub("", text[start : match.start()]).strip()
        in_a_pick = any(first <= match.start() < last for first, last in picked)
        if match.start() >= start and has_subject and not in_a_pick and _names_a_thing(match):
            marks.append((kind, match))
    ends = [*(match.start() for _, match in marks), len(text)]
    phrases = [
        text[: ends[0]],
        *(text[match.end() : end] for (_, match), end in zip(marks, ends[1:], strict=True)),
    ]
    trimmed = [_without_filler(phrase) for phrase in phrases[:-1]] + [(phrases[-1].strip(), "")]
    steps = [
        _Step(kind, match[0].lower(), trimmed[index + 1][0], trimmed[index][1])
        for index, (kind, match) in enumerate(marks)
    ]
    return trimmed[0][0], steps


def _names_a_thing(link: re.Match[str]) -> bool:
    rest = link.string[link.end() :].strip()
    if not re.search(r"\w", rest) or english.PRONOUN.match(rest):
        return False
    return link[0].lower() not in english.LOOSE_WORDS or bool(english.ARTICLE.match(rest))


def _without_filler(phrase: str) -> tuple[str, str]:
    """The phrase, and the words that were taken off its end."""
    kept = phrase.strip()
    while (found := english.FILLER.search(kept) or english.NEGATION.search(kept)) and found.start():
        kept = kept[: found.start()]
    kept = kept.rstrip(" ,")
    return kept, phrase.strip()[len(kept) :].lower()


def _attached(head: str, steps: list[_Step]) -> Plan:
    """A relation belongs to the thing just before it, unless it starts afresh on the first."""
    plan, index = _thing(head), 0
    relations = [*plan.relations]
    while index < len(steps):
        step, end = steps[index], index + 1
        while end < len(steps) and not _starts_afresh(step, steps[end]):
            end += 1
        relations.append(_relation(head, step, steps[index + 1 : end]))
        index = end
    said = " ".join([head, *(f"{step.words} {step.phrase}" for step in steps)])
    return replace(plan, relations=relations, words=said)


def _starts_afresh(first: _Step, later: _Step) -> bool:
    if re.search(r",|\b(?:and|but)\b", later.before):
        return True
    if later.kind in ("closest", "farthest") and first.kind in ("on", "in"):
        return True
    if later.kind == "part of" or re.search(r"\b(?:that|which)\b", later.before):
        return False
    # In "the A on the B near the C", it is A that is near C.
    return later.kind in ("closest", "farthest") or (
        first.kind in ("on", "in") and later.kind not in ("on", "in")
    )


def _relation(head: str, step: _Step, nested: list[_Step]) -> Relation:
    phrases = [step.phrase]
    if step.kind == "between":
        first, _, second = step.phrase.rpartition(" and ")
        phrases = [first or second, second]
    anchors = [*map(_thing, phrases[:-1]), _attached(phrases[-1], nested)]
    doubtful = step.words in english.LOOSE_WORDS and (_is_loose(step.phrase) or _has_clause(head))
    # "Something to put under a cup" says what it is for.
    doubtful |= step.kind in ("under", "above", "near", "between") and bool(english.PURPOSE.search(head))
    negated = bool(re.search(r"not\b|n't", step.before))
    return Relation(step.kind, anchors, negated, doubtful or step.kind == "part of")


def _is_loose(phrase: str) -> bool:
    return not re.match(rf"(?:{english.DEFINITE}) ", phrase, re.IGNORECASE) or _has_clause(phrase)


def _has_clause(phrase: str) -> bool:
    return len(phrase.split()) > PLAIN_WORDS or bool(english.CLAUSE.search(phrase))


def _thing(words: str) -> Plan:
    """A noun phrase, with what it says before its noun."""
    phrase, relations = _without_picks(words)
    *owners, phrase = english.POSSESSIVE.split(phrase)
    if owners and english.ARTICLE.sub("", f"{owners[-1]} ").strip().lower() not in ("", "what", "it"):
        relations.append(Relation("part of", [_thing("'s ".join(owners))], doubtful=True))
    phrase = english.ARTICLE.sub("", re.sub(r"^(?:two|both) ", "", english.ARTICLE.sub("", phrase)))
    for kind, pattern in english.PICKS_BEFORE.items():
        if (found := pattern.match(phrase)) and phrase[found.end() :].strip():
            # A left shoe is one from every side.
            relations.append(Relation(kind, doubtful=found[0].lower() in ("left", "right")))
            phrase = phrase[found.end() :].strip()
    attributes = []
    while (found := english.LOOKS.match(phrase)) and phrase[found.end() :].startswith(" "):
        attributes.append(found[0])
        phrase = phrase[found.end() :].strip()
    return Plan("" if english.VAGUE.fullmatch(phrase) else phrase, attributes, relations, words=words)
