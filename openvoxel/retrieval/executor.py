"""Carries out a plan. Every candidate keeps a belief, so the target and its anchors are chosen together."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_expit

from openvoxel.errors import QueryError
from openvoxel.geometry.ramp import ramp
from openvoxel.relations.layout import Viewpoint
from openvoxel.retrieval.attributes import Attributes
from openvoxel.retrieval.plan import COMPARISONS, Plan, Relation
from openvoxel.retrieval.scorer import FEATURES, NEVER, Scorer
from openvoxel.retrieval.space import SIDES, Space

OUTERMOST = ("leftmost", "rightmost", "frontmost", "rearmost")
EXPECTED = 1.5  # log odds that ranking adds: who asks for a thing expects one, and for the largest, several
TIE_BREAK = 0.01
SIZE_WORDS = {"big": 1, "large": 1, "tall": 1, "long": 1, "small": -1, "little": -1, "short": -1}


@dataclass(frozen=True)
class RetrievalOptions:
    """Preferences are in log odds. They order the things that fit, and make none fit."""

    min_confidence: float = 0.25  # of a match
    anchor_share: float = 0.2  # of that, for a thing that the query only mentions
    every_confidence: float = 0.35  # of each further instance
    every_truth: float = 0.55  # that each of its conditions needs, as a share of the best instance's
    holds: tuple[float, float] = (0.02, 0.25)  # a relation's truth: from failing to holding
    denied: tuple[float, float] = (0.1, 0.5)  # a relation's truth: from its denial holding to failing
    sure_fit: float = 0.7  # the share of the best belief from which a thing is surely one of its kind
    detail: float = 0.3  # preference for each unit of log odds, where a phrase says more than a name
    visible: float = 0.4  # preference for what the query's view shows
    size: float = 0.25  # preference for each e-fold of voxels, where the phrase says "big" or "small"
    owned: float = 2.0  # log odds that a part gains when its whole is named
    unnamed: tuple[float, float] = (0.05, 0.4)  # an entry's confidence: from a scrap to "any thing"
    least_candidates: int = 12
    most_anchors: int = 400
    few_anchors: int = 12  # where each has to be tried against all candidates


@dataclass(frozen=True, eq=False)
class Test:
    """One condition, tried on each candidate."""

    name: str
    truth: np.ndarray  # [C] with the belief in the anchors counted in
    partners: np.ndarray  # [C, anchors] the rows of the entries that serve each best

    @classmethod
    def without_anchors(cls, name: str, truth: np.ndarray) -> Test:
        return cls(name, truth, np.zeros((len(truth), 0), int))


@dataclass(frozen=True, eq=False)
class Candidates:
    rows: np.ndarray  # [C] in the scene map
    log_odds: np.ndarray  # [C] that it is of the kind
    preference: np.ndarray  # [C]
    tests: list[Test] = field(default_factory=list)

    @property
    def standing(self) -> np.ndarray:
        """[C] the logarithm of the belief by which they are ranked."""
        return (
            log_expit(self.log_odds + EXPECTED)
            + self.preference
            + sum(np.log(t.truth + 1e-3) for t in self.tests)
        )

    @property
    def fits(self) -> np.ndarray:
        """[C] that belief as a share of the best one."""
        return np.exp(self.standing - self.standing.max())

    def take(self, chosen: np.ndarray) -> Candidates:
        tests = [Test(test.name, test.truth[chosen], test.partners[chosen]) for test in self.tests]
        return Candidates(self.rows[chosen], self.log_odds[chosen], self.preference[chosen], tests)


@dataclass(frozen=True, eq=False)
class Executor:
    """For one query."""

    scorer: Scorer
    attributes: Attributes
    space: Space
    options: RetrievalOptions = field(default_factory=RetrievalOptions)
    notes: list[str] = field(default_factory=list)

    def candidates(
        self, plan: Plan, viewpoint: Viewpoint | None = None, *, in_view: bool = False
    ) -> Candidates:
        """Separate things, the best first: all that may fit, and some that do not."""
        self.scorer.prepare([inner.phrase for inner in plan.walk()])
        if plan.facing:
            faced = self._anchor(plan.facing, None, self.options.few_anchors)
            if faced is None:
                return self._failed(self._of_the_kind(plan, []), "facing")
            viewpoint = self.space.facing(self.matches(faced, every=plan.facing.every, anchor=True).rows)
        from_camera = viewpoint is None and self.space.view is not None
        anchors = [
            [
                self._anchor(own, viewpoint, self._limit(r), from_camera and r.kind in SIDES)
                for own in r.anchors
            ]
            for r in plan.relations
        ]
        pairs = [*zip(plan.relations, anchors, strict=True)]
        # "The dial on the radio" is a part of it too, unlike "the jar on the bench".
        owning = ("part of",) if self.scorer.lexicon.is_place(plan.target) else ("part of", "on")
        owners = [a for r, own in pairs if r.kind in owning and not r.negated for a in own if a]
        found = self._of_the_kind(plan, owners)
        is_sided = any(r.kind in (*SIDES, *OUTERMOST) and not r.negated for r in plan.relations)
        if from_camera and (in_view or is_sided):
            found = self._tested(found, Relation("in view"), [], None)
        # Comparisons come last: the largest on the table is the largest of those on it.
        for relation, own in sorted(pairs, key=lambda pair: pair[0].kind in COMPARISONS):
            if None not in own:
                found = self._tested(found, relation, [*filter(None, own)], viewpoint)
            elif not relation.negated:
                found = self._failed(found, relation.kind)
        return found.take(np.argsort(-found.standing, kind="stable"))

    def confidences(self, found: Candidates) -> np.ndarray:
        """[C] that each is what was asked for."""
        truths = [test.truth for test in found.tests]
        standing = found.log_odds + sum(np.log(truth + 1e-3) for truth in truths)
        holds = np.prod([ramp(truth, *self.options.holds) for truth in truths], axis=0)
        return self.scorer.calibration.confidences(found.log_odds, np.exp(standing - standing.max())) * holds

    def matches(self, found: Candidates, *, every: bool, anchor: bool = False) -> Candidates:
        """The best that is likely enough or, with ``every``, each such."""
        confidences, options = self.confidences(found), self.options
        chosen = np.flatnonzero(confidences >= (self._least_confidence if anchor else options.min_confidence))
        is_firm = every & (confidences >= options.every_confidence)
        for test in found.tests:
            is_firm &= test.truth >= options.every_truth * test.truth[chosen].max(initial=0)
        return found.take(chosen[is_firm[chosen] | (chosen == chosen[:1])])

    def _anchor(
        self, plan: Plan, viewpoint: Viewpoint | None, limit: int, in_view: bool = False
    ) -> Candidates | None:
        found = self.candidates(plan, viewpoint, in_view=in_view)
        confidences = self.confidences(found)
        likely = np.flatnonzero(confidences >= self._least_confidence)
        if not len(likely):
            self.notes.append(f"Nothing matches {plan}, which the query goes by.")
            return None
        return found.take(likely[:limit])

    def _limit(self, relation: Relation) -> int:
        is_cheap = relation.kind not in (*COMPARISONS, *SIDES, "between", "opposite")
        return self.options.most_anchors if is_cheap else self.options.few_anchors

    def _of_the_kind(self, plan: Plan, owners: list[Candidates]) -> Candidates:
        """By the words of the thing itself. ``owners`` are things of which it may be a part."""
        objects, options = self.scorer.objects, self.options
        rows, preference = np.arange(len(objects)), np.zeros(len(objects))
        tests = [
            Test.without_anchors(word, truth)
            for word in plan.attributes
            if (truth := self.attributes.truth(word)) is not None
        ]
        if plan.target:
            log_odds = self.scorer.scores(plan.phrase).log_odds.copy()
            preference += log_odds * (
                TIE_BREAK if self.scorer.lexicon.head(plan.phrase).is_all else options.detail
            )
            # A part needs no more evidence than a thing, once its whole is named.
            worth = options.owned - self.scorer.calibration.weights[FEATURES.index("part")]
            shares = [(self.space.inside(rows, own.rows) * own.fits).max(axis=1) for own in owners]
            log_odds += worth * np.max(shares, axis=0) if shares else 0
            for own in owners:
                log_odds[own.rows[0]] = NEVER
        else:
            log_odds = self._any_thing(parts=any(relation.kind == "part of" for relation in plan.relations))
            if plan.attributes:
                preference += self.scorer.scores(plan.phrase).features[:, FEATURES.index("looks")]
        sizes = np.log([entry.voxels for entry in objects])
        preference += sizes * (
            options.size * sum(SIZE_WORDS.get(word, 0) for word in plan.attributes) + TIE_BREAK
        )
        if self.space.view:
            preference += options.visible * self.space.seen(rows)
        found = Candidates(rows, log_odds, preference, tests)
        if plan.alternatives:
            found = self._any_of([found, *map(self.candidates, plan.alternatives)])
        found = self._separate(found)
        may_fit = self.scorer.calibration.confidences(found.log_odds, np.ones(1)) >= self._least_confidence
        return found.take(may_fit | (np.arange(len(may_fit)) < options.least_candidates))

    @property
    def _least_confidence(self) -> float:
        return self.options.min_confidence * self.options.anchor_share

    def _any_thing(self, *, parts: bool) -> np.ndarray:
        objects = self.scorer.objects
        is_wanted = np.array([entry.kind == ("part" if parts else "thing") for entry in objects])
        named = ramp(np.array([entry.confidence for entry in objects]), *self.options.unnamed)
        return np.where(is_wanted, 4 * np.maximum(named, parts) - 1, NEVER)

    def _any_of(self, choices: list[Candidates]) -> Candidates:
        """Each entry as the alternative that it fits best."""
        rows = np.concatenate([own.rows for own in choices])
        truths = np.concatenate(
            [np.prod([np.ones(len(c.rows)), *(t.truth for t in c.tests)], 0) for c in choices]
        )
        log_odds = np.concatenate([own.log_odds for own in choices])
        found = Candidates(
            rows, log_odds, TIE_BREAK * log_odds, [Test.without_anchors("one of them", truths)]
        )
        order = np.argsort(-found.standing, kind="stable")
        return found.take(order[np.unique(rows[order], return_index=True)[1]])

    def _tested(
        self, found: Candidates, relation: Relation, anchors: list[Candidates], viewpoint: Viewpoint | None
    ) -> Candidates:
        if relation.kind == "is":
            table = self.space.overlaps(found.rows, anchors[0].rows).astype(float)
        else:
            viewpoint = self._viewpoint(found, relation, viewpoint)
            others = [(anchor.rows, anchor.fits) for anchor in anchors]
            table = self.space.table(relation, found.rows, self._rivalry(found), others, viewpoint)
        for axis, (anchor, plan) in enumerate(zip(anchors, relation.anchors, strict=True), 1):
            weights = self._rivalry(anchor) if plan.every or relation.negated else anchor.fits
            table = table * np.expand_dims(weights, [n for n in range(table.ndim) if n != axis])
        flat = table.reshape(len(table), -1)
        best = np.unravel_index(flat.argmax(axis=1), table.shape[1:]) if anchors else ()
        partners = np.array([a.rows[own] for a, own in zip(anchors, best, strict=True)], int).reshape(
            -1, len(flat)
        )
        truth = flat.max(axis=1)
        if relation.negated:
            truth = 1 - (truth if relation.kind in COMPARISONS else ramp(truth, *self.options.denied))
        test = Test("not " * relation.negated + relation.kind, truth, partners.T)
        return replace(found, tests=[*found.tests, test])

    def _rivalry(self, found: Candidates) -> np.ndarray:
        """[C] how surely each is one of those that the words so far fit."""
        return np.minimum(1, found.fits / self.options.sure_fit)

    def _viewpoint(self, found: Candidates, relation: Relation, faced: Viewpoint | None) -> Viewpoint | None:
        """None leaves each anchor to be faced by itself."""
        if relation.kind not in (*SIDES, *OUTERMOST):
            return None
        if viewpoint := faced or self.space.viewpoint():
            return viewpoint
        if relation.kind in ("frontmost", "rearmost"):
            raise QueryError("the query depends on where one looks from. Name a view with --view.")
        self.notes.append("No view was named, so the sides are those of someone who faces the things.")
        return None if relation.kind in SIDES else self.space.facing(found.rows[self._rivalry(found) > 0.5])

    def _failed(self, found: Candidates, name: str) -> Candidates:
        return replace(found, tests=[*found.tests, Test.without_anchors(name, np.zeros(len(found.rows)))])

    def _separate(self, found: Candidates) -> Candidates:
        """Without those that share voxels with a likelier one: the words decide between part and whole."""
        families, taken, kept = self.space.groups.families, set[int](), []
        for place in np.argsort(-found.log_odds, kind="stable").tolist():
            family = families[self.scorer.objects[found.rows[place]].id]
            if taken.isdisjoint(family):
                taken.update(family)
                kept.append(place)
        return found.take(np.array(kept))
