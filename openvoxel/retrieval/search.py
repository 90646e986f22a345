"""Carries out a plan. Every candidate keeps a belief, so target and anchors are chosen together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.geometry.camera import Camera
from openvoxel.relations import layout
from openvoxel.relations.layout import Layout, Viewpoint
from openvoxel.relations.shapes import Shapes
from openvoxel.retrieval import english, truths
from openvoxel.retrieval.matcher import Candidate, Matcher
from openvoxel.retrieval.plan import NEED_A_VIEW, Pick, Plan, Relation
from openvoxel.scenemap.hierarchy import Hierarchy

# What a candidate keeps of its belief when a relation fails it: geometry and anchors can be wrong.
BENEFIT_OF_DOUBT = 0.02
OUT_OF_VIEW = 0.05
# A relation that no candidate meets this well does not hold in the scene.
HOLDS_FROM = 0.06
DOUBTFUL_HOLDS_FROM = 0.25
DESCRIPTION_LEAD = 0.02
OWNER_FROM = 0.5  # the belief from which a thing's parts are looked through
# In "Rubik's cube", the second word names the whole about as well as the first does.
NAMES_THE_WHOLE = 0.8
COMPARISONS = frozenset(("closest", "farthest", *get_args(Pick))) - {"in view"}


@dataclass(frozen=True)
class Sight:
    camera: Camera
    visible_ids: np.ndarray


@dataclass(frozen=True)
class Test:
    """One relation, tried on each candidate."""

    relation: Relation
    truth: np.ndarray  # [C] with the anchors' own beliefs counted in
    anchors: list[Weighed] = field(default_factory=list)
    partners: np.ndarray | None = None  # [C, anchors] the anchor's candidate that serves each best


@dataclass(frozen=True)
class Weighed:
    plan: Plan
    candidates: list[Candidate]
    fits: np.ndarray  # [C] that it is of the kind and meets the relations
    tests: list[Test] = field(default_factory=list)
    holds: bool = True  # no relation is plainly false of all

    @property
    def beliefs(self) -> np.ndarray:
        return self.fits * [candidate.preference for candidate in self.candidates]

    @property
    def exists(self) -> bool:
        return any(candidate.passes for candidate in self.candidates)

    def bears_out(self, truth: np.ndarray, least: float) -> bool:
        return bool((self.fits * truth).max() >= least * self.fits.max())

    def as_anchor(self, limit: int) -> Weighed:
        """The likely candidates, the best with a fit of 1. As it is one thing, preference counts twice."""
        beliefs = self.beliefs * [candidate.preference for candidate in self.candidates]
        order = np.argsort(-beliefs, kind="stable")[:limit]
        order = order[beliefs[order] >= BENEFIT_OF_DOUBT * beliefs.max()]
        return Weighed(self.plan, [self.candidates[row] for row in order], beliefs[order] / beliefs.max())


class Search:
    """One query's."""

    def __init__(
        self, matcher: Matcher, groups: Hierarchy, shapes: Callable[[], Shapes], sight: Sight | None
    ) -> None:
        self._matcher, self._groups, self._shapes, self._sight = matcher, groups, shapes, sight
        self.notes: list[str] = []

    def weigh(self, plan: Plan, *, in_view: bool = False) -> Weighed:
        if plan.words in self._matcher.names:
            # "Left speaker" is then no matter of where one stands.
            plan = Plan(plan.words, every=plan.every, words=plan.words)
        self._matcher.prepare([plan.phrase, *(a.phrase for r in plan.all_relations() for a in r.anchors)])
        if self._sight is None and (blind := [r for r in plan.relations if r.kind in NEED_A_VIEW]):
            if all(relation.doubtful for relation in blind):
                return self._as_description(plan, blind)
            raise QueryError(f'"{blind[0].kind}" depends on where one looks from. Name a view with --view.')
        weighed = self._subjects(plan)
        if weighed is None:
            return self._as_description(plan, [r for r in plan.relations if r.kind == "part of"])
        from_here = [r for r in plan.relations if r.kind in NEED_A_VIEW and not r.negated]
        if weighed.candidates and (in_view or from_here):
            seen = self._seen(weighed.candidates)
            holds = weighed.bears_out(seen, HOLDS_FROM) or all(relation.doubtful for relation in from_here)
            weighed = replace(weighed, fits=weighed.fits * np.where(seen, 1, OUT_OF_VIEW), holds=holds)
        # Comparisons come last: the largest on the table is the largest of those on the table.
        for relation in sorted(plan.relations, key=lambda relation: relation.kind in COMPARISONS):
            if relation.kind == "part of" or not weighed.candidates:
                continue
            test = self._test(relation, weighed)
            if test is None:
                if relation.doubtful:
                    return self._as_description(plan, [relation])
                continue
            holds = weighed.bears_out(test.truth, DOUBTFUL_HOLDS_FROM if relation.doubtful else HOLDS_FROM)
            if not (holds and weighed.exists) and (part := self._as_part(plan, relation, weighed)):
                return part
            if self._only_describes(weighed, test, holds):
                return self._as_description(plan, [relation])
            fits = weighed.fits * (BENEFIT_OF_DOUBT + (1 - BENEFIT_OF_DOUBT) * test.truth)
            weighed = replace(weighed, fits=fits, tests=[*weighed.tests, test], holds=weighed.holds and holds)
        return weighed

    def _only_describes(self, weighed: Weighed, test: Test, holds: bool) -> bool:
        relation = test.relation
        if not holds:
            # The doll in the coat, where the coat is found as the doll.
            is_worn = relation.kind == "in" and not relation.negated
            return relation.doubtful or (
                is_worn and self._overlaps(weighed.candidates[:1], test.anchors[0].candidates[:1]).item()
            )
        if not relation.doubtful or not relation.anchors or not weighed.plan.phrase:
            return False
        # It holds of something, but all the words together fit another of the kind clearly better.
        picked = weighed.candidates[int((weighed.beliefs * test.truth).argmax())]
        described = self._matcher.candidates(f"{weighed.plan.phrase} {_as_words(relation)}")[0]
        of_the_kind = self._overlaps(weighed.candidates, [described])[:, 0] & (weighed.fits > 0.5)
        return of_the_kind.any().item() and described.score > picked.score + DESCRIPTION_LEAD

    def _as_part(self, plan: Plan, relation: Relation, as_object: Weighed) -> Weighed | None:
        """The handle on the door is a part of it."""
        if (
            relation.kind != "on"
            or relation.doubtful
            or relation.negated
            or len(plan.relations) > 1
            or not plan.phrase
        ):
            return None
        weighed = self._subjects(replace(plan, relations=[replace(relation, kind="part of")]))
        if weighed is None or not weighed.exists:
            return None
        return weighed if weighed.candidates[0].score >= as_object.candidates[0].score else None

    def _as_description(self, plan: Plan, absorbed: Sequence[Relation]) -> Weighed:
        """The words of these relations only described the thing."""
        kept = [relation for relation in plan.relations if relation not in absorbed]
        if not kept:
            return self.weigh(Plan(plan.words, every=plan.every, words=plan.words))
        said = [_as_words(relation) for relation in absorbed if relation.anchors]
        return self.weigh(replace(plan, target=" ".join([plan.target, *said]), relations=kept))

    def _subjects(self, plan: Plan) -> Weighed | None:
        """None if the plan takes for a part what is none."""
        owned = next((relation for relation in plan.relations if relation.kind == "part of"), None)
        if owned is None:
            visible = None if self._sight is None else self._sight.visible_ids
            candidates = self._matcher.candidates(self._as_one(plan), visible)
            return Weighed(plan, candidates, np.array([candidate.fit for candidate in candidates]))
        owners = self.weigh(owned.anchors[0])
        if not owners.exists:
            return None if owned.doubtful else Weighed(plan, [], np.zeros(0))
        owners = owners.as_anchor(truths.FEW_ANCHORS)
        found = [
            (part, row)
            for row, owner in enumerate(owners.candidates)
            if owners.fits[row] >= OWNER_FROM
            for part in self._matcher.parts(plan.phrase, owner.ids)
        ]
        best = owners.candidates[0]
        as_whole = self._matcher.score(plan.phrase or "part", best.ids[0])
        if as_whole >= max([NAMES_THE_WHOLE * best.score, *(part.score for part, _ in found)]):
            return None
        if not found:
            self.notes.append(f"No parts of {owned.anchors[0].words!r} were told apart.")
        rows = np.array([row for _, row in found], int)
        fits = np.array([part.fit for part, _ in found]) * owners.fits[rows]
        return Weighed(
            plan, [part for part, _ in found], fits, [Test(owned, owners.fits[rows], [owners], rows[:, None])]
        )

    def _as_one(self, plan: Plan) -> str:
        """A crop shows one thing, so "chairs" fits only those that happen to show a second."""
        forms = [plan.phrase, *english.singulars(plan.phrase.lower())]
        if len(forms) == 1 or (not plan.every and self._matcher.candidates(plan.phrase)[0].passes):
            return plan.phrase
        self._matcher.prepare(forms)
        return max(forms, key=lambda form: self._matcher.scores(form).max())

    def _test(self, relation: Relation, weighed: Weighed) -> Test | None:
        """None if an anchor is not in the scene."""
        anchors = [self.weigh(anchor, in_view=relation.kind in NEED_A_VIEW) for anchor in relation.anchors]
        if missing := [anchor.plan for anchor in anchors if not anchor.exists]:
            if not relation.doubtful:
                self.notes.append(f'Nothing matches {missing[0].words!r}, so "{relation.kind}" was left out.')
            return None
        few = relation.kind in COMPARISONS or relation.kind == "between"
        anchors = [anchor.as_anchor(truths.FEW_ANCHORS if few else truths.MOST_ANCHORS) for anchor in anchors]
        table = self._table(relation, weighed, anchors)
        for axis, anchor in enumerate(anchors, 1):
            # A thing is not its own anchor.
            weights = np.where(self._overlaps(weighed.candidates, anchor.candidates), 0, anchor.fits)
            table = table * np.expand_dims(weights, [n for n in range(1, table.ndim) if n != axis])
        flat = table.reshape(len(table), -1)
        partners = (
            np.stack(np.unravel_index(flat.argmax(axis=1), table.shape[1:]), axis=1) if anchors else None
        )
        truth = flat.max(axis=1)
        return Test(relation, 1 - truth if relation.negated else truth, anchors, partners)

    def _table(self, relation: Relation, weighed: Weighed, anchors: list[Weighed]) -> np.ndarray:
        """With an axis for the candidates and one for each anchor's."""
        kind = relation.kind
        if kind == "in view":
            return self._seen(weighed.candidates).astype(float)
        things, others = self._layout(weighed.candidates), [self._layout(a.candidates) for a in anchors]
        rivals = weighed.fits / weighed.fits.max()
        if not anchors:
            return truths.chance_of_being_first(truths.merit(kind, things, self._viewpoint()), rivals)
        if kind == "between":
            return truths.of_gaps(things, *others) * ~self._overlaps(
                *(anchor.candidates for anchor in anchors)
            )
        if kind in COMPARISONS:
            merits = layout.distances(things, others[0]) * (-1 if kind == "closest" else 1)
            apart = ~self._overlaps(weighed.candidates, anchors[0].candidates)
            return np.stack(
                [truths.chance_of_being_first(m, rivals * a) for m, a in zip(merits.T, apart.T, strict=True)],
                axis=1,
            )
        return truths.of_pairs(kind, things, others[0], np.outer(rivals, anchors[0].fits), self._viewpoint())

    def _layout(self, candidates: Sequence[Candidate]) -> Layout:
        return Layout([self._shapes().of(candidate.ids) for candidate in candidates])

    def _viewpoint(self) -> Viewpoint | None:
        if self._sight is None:
            return None
        pose = self._shapes().upright_from_world @ self._sight.camera.world_from_cam[:3]
        return Viewpoint(position=pose[:, 3], right=pose[:, 0], forward=pose[:, 2])

    def _seen(self, candidates: Sequence[Candidate]) -> np.ndarray:
        assert self._sight is not None
        visible = set(self._sight.visible_ids.tolist())
        return np.array([not visible.isdisjoint(candidate.ids) for candidate in candidates])

    def _overlaps(self, things: Sequence[Candidate], others: Sequence[Candidate]) -> np.ndarray:
        """[T, O] whether two share voxels."""
        columns: dict[int, list[int]] = {}
        for column, other in enumerate(others):
            for id_ in self._groups.with_parts(other.ids):
                columns.setdefault(id_, []).append(column)
        table = np.zeros((len(things), len(others)), bool)
        for row, thing in enumerate(things):
            for id_ in self._groups.with_parts(thing.ids):
                table[row, columns.get(id_, [])] = True
        return table


def _as_words(relation: Relation) -> str:
    word = {"part of": "of", "carrying": "with", "holding": "with"}.get(relation.kind, relation.kind)
    return f"{'not ' * relation.negated}{word} {' and '.join(anchor.words for anchor in relation.anchors)}"
