"""Searches the scene map for a query, by the best of its parses or with the LLM retriever."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.retrieval.candidates import Candidates
from openvoxel.retrieval.executor import PlanExecutor
from openvoxel.retrieval.llm_retriever import LlmRetriever
from openvoxel.retrieval.parser import Parse
from openvoxel.retrieval.plan import MAX_CHARACTERS, Plan
from openvoxel.scenemap.entries import Room
from openvoxel.text import has_a_word, one_line

logger = logging.getLogger(__name__)

Value = bool | int | float | str | tuple[float, ...] | None
RUNNERS_UP = 4


@dataclass(frozen=True)
class Check:
    """How one condition fared for one candidate."""

    relation: str
    truth: float  # 0..1, with the belief in the anchors counted in
    anchors: list[list[int]]  # the ids of the things that were taken as its anchors


@dataclass(frozen=True)
class Reason:
    """The evidence for one candidate, as ``Answer.reasons`` gives it."""

    ids: list[int]  # one entry, or those that a chat model picked
    looks: float  # the image score, under its published key: the cosine of the entry's crops and the words
    score: float  # the log odds that the entry is of the category asked for
    belief: float  # the confidence, with the conditions counted in
    checks: list[Check]


@dataclass(frozen=True)
class SearchResult:
    """The entries that match a query, the next best, and the answer in words."""

    matches: list[Reason]  # may be empty
    runners_up: list[Reason]
    plan: Plan | None = None  # as it was carried out
    refined: str | None = None
    notes: list[str] = field(default_factory=list)
    value: Value = None  # of a question
    sentence: str = ""
    rooms: list[Room] = field(default_factory=list)  # the answer, where the query is about rooms


def checked_query(text: str) -> str:
    """The query as one normalised line. Raises QueryError if it is too long or has no word."""
    if len(text) > MAX_CHARACTERS:
        raise QueryError(f"the query has {len(text):,} characters.", f"Shorten it to {MAX_CHARACTERS:,}.")
    text = one_line(normalize("NFKC", text))
    if not has_a_word(text):
        raise QueryError("the query has no words.", "Say what to find.")
    return text


def find_by_parses(
    parses: Sequence[Parse], executor: PlanExecutor, *, always_answer: bool = False
) -> SearchResult:
    """Carries out the parses, and returns the result of the one that the scene bears out best.

    Args:
        parses: the likeliest first. If none gives a match, the result is that of the first.
        always_answer: returns the best runner-up where nothing matches, as benchmarks expect.
    """
    best, worth = None, 0.0
    for parsed in parses:
        if best is None or parsed.prior > worth:
            found = find_by_plan(parsed.plan, replace(executor, notes=[*parsed.notes]))
            own = (
                parsed.prior * found.matches[0].belief if found.matches else parsed.prior * bool(found.rooms)
            )
            logger.info(
                "The plan %s has %d matches, and the weight %.2f.", parsed.plan, len(found.matches), own
            )
            if best is None or own > worth:
                best, worth = found, own
    assert best is not None
    if always_answer and not best.matches:
        return replace(best, matches=best.runners_up[:1], runners_up=best.runners_up[1:])
    return best


def find_by_plan(plan: Plan, executor: PlanExecutor) -> SearchResult:
    """Carries out one plan."""
    if executor.rooms.are_asked_for(plan):
        rooms = executor.fitting_rooms(plan)
        return SearchResult([], [], plan, notes=[*dict.fromkeys(executor.notes)], rooms=rooms)
    found = executor.candidates(plan)
    chosen = np.isin(found.rows, executor.matches(found, every=plan.every).rows)
    if (
        not chosen.any()
        and found.conditions
        and len(executor.matches(replace(found, conditions=[]), every=False).rows)
    ):
        executor.notes.append("Such things are there, but none of them is as the query says.")
    matches, others = np.flatnonzero(chosen), np.flatnonzero(~chosen)[:RUNNERS_UP]
    reasons = _reasons(plan, found, np.r_[matches, others], executor)
    return SearchResult(
        reasons[: len(matches)], reasons[len(matches) :], plan, notes=[*dict.fromkeys(executor.notes)]
    )


def _reasons(plan: Plan, found: Candidates, places: np.ndarray, executor: PlanExecutor) -> list[Reason]:
    objects, confidences = executor.scorer.objects, executor.confidences(found)
    image_scores = executor.scorer.scores(plan.phrase).similarity if plan.phrase else np.zeros(len(objects))
    return [
        Reason(
            [objects[found.rows[place]].id],
            float(image_scores[found.rows[place]]),
            float(found.log_odds[place]),
            float(confidences[place]),
            [
                Check(
                    condition.name,
                    float(condition.truth[place]),
                    [[objects[row].id] for row in condition.partners[place]],
                )
                for condition in found.conditions
            ],
        )
        for place in places
    ]


def find_by_llm(
    text: str, executor: PlanExecutor, retriever: LlmRetriever, picture: np.ndarray | None
) -> SearchResult:
    """Lets a chat model choose. The scores only order its shortlist and give the confidence."""
    plan, scores = Plan(text), executor.scorer.scores(text)
    order = np.argsort(-scores.log_odds, kind="stable")
    ranked = Candidates(order, scores.log_odds[order], scores.user_bonus[order], np.zeros(len(order)))
    reasons = {own.ids[0]: own for own in _reasons(plan, ranked, np.arange(len(order)), executor)}
    selection = retriever.retrieve(text, [*reasons], picture)
    notes = []
    if selection.objects_read < len(reasons):
        notes.append(
            f"The map's {len(reasons):,} objects are too many for the chat model's context. It read the "
            f"{selection.objects_read:,} whose looks and captions are nearest to the query."
        )
    matches = [replace(reasons[selection.ids[0]], ids=selection.ids)] if selection.ids else []
    others = [reason for id_, reason in reasons.items() if id_ not in selection.ids]
    return SearchResult(matches, others[:RUNNERS_UP], refined=selection.refined, notes=notes)
