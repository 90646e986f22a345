"""From a query to what is found, by a plan or by a chat model's reading of the map."""

from __future__ import annotations

from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.retrieval.map_reader import MapReader
from openvoxel.retrieval.matcher import Candidate, Matcher
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.search import COMPARISONS, Search, Weighed
from openvoxel.text import one_line

MAX_QUERY_CHARACTERS = 1000
RUNNERS_UP = 4
INSTANCE_FROM = 0.45  # the fit from which a thing is among "all" of its kind


@dataclass(frozen=True)
class Check:
    """How one relation fared for one candidate."""

    relation: str
    truth: float  # 0..1, with the belief in the anchors counted in
    anchors: list[list[int]]  # the ids of the things that were taken as its anchors


@dataclass(frozen=True)
class Reason:
    ids: list[int]
    looks: float  # the image embedder's similarity
    score: float  # with the captions' added
    belief: float  # 0..1, with the relations counted in
    checks: list[Check]


@dataclass(frozen=True)
class Finding:
    matches: list[Candidate]  # may be empty
    runners_up: list[Candidate]
    plan: Plan | None = None  # as it was carried out
    reasons: list[Reason] = field(default_factory=list)  # for the matches, then the runners-up
    refined: str | None = None
    notes: list[str] = field(default_factory=list)


def checked_query(text: str) -> str:
    if len(text) > MAX_QUERY_CHARACTERS:
        raise QueryError(f"the query has {len(text):,} characters. Shorten it to {MAX_QUERY_CHARACTERS:,}.")
    text = one_line(normalize("NFKC", text))
    if not any(character.isalnum() for character in text):
        raise QueryError('the query has no words. Say what to find, as in `openvoxel query "TEXT"`.')
    return text


def find_by_plan(plan: Plan, search: Search, *, always_answer: bool = False) -> Finding:
    weighed = search.weigh(plan)
    candidates, notes = weighed.candidates, search.notes
    passes = np.array([candidate.passes for candidate in candidates], bool)
    # Without relations the matcher's own order stands.
    ranked = np.argsort(-weighed.beliefs, kind="stable") if weighed.tests else np.arange(len(candidates))
    ranked = ranked[np.argsort(~passes[ranked], kind="stable")].tolist()
    chosen = ranked[:1] if passes.any() and (weighed.holds or always_answer) else []
    if passes.any() and not chosen:
        notes = [*notes, "Such things are there, but none of them is where the query says."]
    if chosen and plan.every and not any(test.relation.kind in COMPARISONS for test in weighed.tests):
        least = INSTANCE_FROM * weighed.fits.max()
        chosen += [row for row in ranked[1:] if passes[row] and weighed.fits[row] >= least]
    others = [row for row in ranked[: len(chosen) + RUNNERS_UP] if row not in chosen][:RUNNERS_UP]
    beliefs = weighed.beliefs
    return Finding(
        [candidates[row] for row in chosen],
        [candidates[row] for row in others],
        weighed.plan,
        [_reason(weighed, row, float(beliefs[row])) for row in chosen + others],
        notes=list(dict.fromkeys(notes)),
    )


def _reason(weighed: Weighed, row: int, belief: float) -> Reason:
    checks = []
    for test in weighed.tests:
        partners = [] if test.partners is None else test.partners[row].tolist()
        anchors = [anchor.candidates[index].ids for anchor, index in zip(test.anchors, partners, strict=True)]
        checks.append(
            Check("not " * test.relation.negated + test.relation.kind, float(test.truth[row]), anchors)
        )
    candidate = weighed.candidates[row]
    return Reason(candidate.ids, candidate.looks, candidate.score, belief, checks)


def find_by_reading(text: str, matcher: Matcher, reader: MapReader, picture: np.ndarray | None) -> Finding:
    """The reader chooses. The scores only order a shortlist and the runners-up."""
    ranked = matcher.ranked_ids(text)
    reading = reader.read(text, ranked, picture)
    notes = []
    if reading.objects_read < len(ranked):
        notes.append(
            f"The map's {len(ranked):,} objects are too many for the chat model's context. It read the "
            f"{reading.objects_read:,} whose looks and captions are nearest to the query."
        )
    matches = [matcher.chosen(reading.ids, text)] if reading.ids else []
    taken = {id_ for match in matches for id_ in match.ids}
    others = [candidate for candidate in matcher.candidates(text) if taken.isdisjoint(candidate.ids)]
    return Finding(matches, others[:RUNNERS_UP], refined=reading.refined, notes=notes)
