"""Carries out a plan. Every candidate keeps a belief, so the target and its anchors are chosen together."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.geometry.ramp import ramp
from openvoxel.relations.layout import Viewpoint
from openvoxel.retrieval import english
from openvoxel.retrieval.attributes import Attributes
from openvoxel.retrieval.candidates import TIE_BREAK, Candidates, Condition, any_of
from openvoxel.retrieval.options import RetrievalOptions
from openvoxel.retrieval.plan import COMPARISONS, Plan, Relation
from openvoxel.retrieval.rooms import RoomIndex, listed
from openvoxel.retrieval.scorer import FEATURES, NEVER, PhraseScorer
from openvoxel.retrieval.space import NEEDS_A_VIEW, SIDES, SpatialContext
from openvoxel.scenemap.entries import Room

OUTERMOST = ("leftmost", "rightmost", "frontmost", "rearmost")
IN_A_ROOM = ("in", "on", "part of")
WITHIN_SIGHT = ("near", "above", "under", "opposite", *SIDES)
ANY_THING_ODDS = (-1, 3)  # log odds: from an unnamed fragment to a named thing
SIZE_WORDS = {"big": 1, "large": 1, "tall": 1, "long": 1, "small": -1, "little": -1, "short": -1}


@dataclass(frozen=True, eq=False)
class PlanExecutor:
    """Carries out the plan of one query, and collects notes for the user on the way.

    Attributes:
        scorer: scores the entries against a noun phrase.
        attributes: tests colours and materials.
        space: tests spatial relations.
        rooms: tells which rooms some words mean.
    """

    scorer: PhraseScorer
    attributes: Attributes
    space: SpatialContext
    options: RetrievalOptions = field(default_factory=RetrievalOptions)
    rooms: RoomIndex = field(default_factory=RoomIndex)
    notes: list[str] = field(default_factory=list)

    def candidates(
        self, plan: Plan, viewpoint: Viewpoint | None = None, *, in_view: bool = False
    ) -> Candidates:
        """The ranked candidates for a plan: all that may match, and a few that do not. No two overlap."""
        self.scorer.prepare([own.phrase for own in plan.walk() if self.rooms.of_plan(own) is None])
        places = [relation for relation in plan.relations if self._is_to_a_room(relation, IN_A_ROOM)]
        relations = [relation for relation in plan.relations if relation not in places]
        if plan.facing:
            faced = self._anchor(plan.facing, None, self.options.few_anchors)
            if faced is None:
                return self._by_category(plan, []).failing("facing")
            viewpoint = self.space.facing(self.matches(faced, every=plan.facing.every, anchor=True).rows)
        from_camera = viewpoint is None and self.space.view is not None
        anchors = [
            [
                self._anchor(own, viewpoint, self._limit(r), from_camera and r.kind in SIDES)
                for own in r.anchors
            ]
            for r in relations
        ]
        pairs = [*zip(relations, anchors, strict=True)]
        # "The dial on the radio" is a part of it too, unlike "the jar on the bench".
        owning = ("part of",) if self.scorer.lexicon.is_place(plan.target) else ("part of", "on")
        owners = [a for r, own in pairs if r.kind in owning and not r.negated for a in own if a]
        found = self._by_category(plan, owners)
        for relation in places:
            found = self._in_rooms(found, relation)
        is_sided = any(r.kind in (*SIDES, *OUTERMOST) and not r.negated for r in plan.relations)
        if from_camera and (in_view or is_sided):
            found = self._with_relation(found, Relation("in view"), [], None)
        # Comparisons come last: the largest on the table is the largest of those on it.
        for relation, own in sorted(pairs, key=lambda pair: pair[0].kind in COMPARISONS):
            if None not in own:
                found = self._with_relation(found, relation, [*filter(None, own)], viewpoint)
            elif not relation.negated:
                found = found.failing(relation.kind)
        return found.ranked()

    def confidences(self, found: Candidates) -> np.ndarray:
        """[C] the probability that each candidate is what was asked for."""
        # Without the user's names, so that naming one chair takes no lead from the others.
        log_belief = found.log_odds - found.user_bonus + found.log_truth
        holds = np.prod(
            [ramp(condition.truth, *self.options.holds) for condition in found.conditions], axis=0
        )
        return (
            self.scorer.calibration.confidences(found.log_odds, np.exp(log_belief - log_belief.max())) * holds
        )

    def matches(self, found: Candidates, *, every: bool, anchor: bool = False) -> Candidates:
        """The best candidate whose confidence is high enough or, with ``every``, all such candidates."""
        confidences, options = self.confidences(found), self.options
        chosen = np.flatnonzero(confidences >= (self._least_confidence if anchor else options.min_confidence))
        is_firm = every & (confidences >= options.every_confidence)
        for condition in found.conditions:
            is_firm &= condition.truth >= options.every_truth * condition.truth[chosen].max(initial=0)
        return found.take(chosen[is_firm[chosen] | (chosen == chosen[:1])])

    def fitting_rooms(self, plan: Plan) -> list[Room]:
        """The rooms of a plan whose target is a room or a storey."""
        rooms = self.rooms.of_plan(plan)
        if rooms is None:
            rooms = self.rooms.rooms  # of all storeys
        elif self.rooms and not rooms:
            self.notes.append(f"The map has no {plan.target!r}. Its rooms are: {listed(self.rooms.rooms)}.")
        elif (said := english.STOREY.fullmatch(english.plain(plan.target))) and said["rank"] and rooms:
            self.notes.append(f"{plan.target!r} was read as storey {rooms[0].storey}; the lowest is 0.")
        size = sum(SIZE_WORDS.get(word, 0) for word in plan.attributes)
        picks = [Relation("largest" if size > 0 else "smallest")] * bool(size)
        left_out = [word for word in plan.attributes if word not in SIZE_WORDS]
        for relation in sorted([*plan.relations, *picks], key=lambda own: own.kind in COMPARISONS):
            if self._is_to_a_room(relation, (*IN_A_ROOM, "is")):
                ids = [room.id for room in self.fitting_rooms(relation.anchors[0])]
            elif relation.kind in ("carrying", "holding"):
                held = self.matches(self.candidates(relation.anchors[0]), every=True).rows
                ids = [self.scorer.objects[row].room or 0 for row in held]
            elif relation.kind in ("largest", "smallest"):
                order = sorted(rooms, key=lambda room: room.area, reverse=relation.kind == "largest")
                ids = [room.id for room in order[relation.rank - 1 : relation.rank]]
            else:
                left_out.append(str(relation))
                continue
            rooms = [room for room in rooms if (room.id in ids) != relation.negated]
        self.notes.extend(f"The map does not know {own!r} of a room, so it was left out." for own in left_out)
        return rooms

    def _is_to_a_room(self, relation: Relation, kinds: tuple[str, ...]) -> bool:
        return relation.kind in kinds and self.rooms.of_plan(relation.anchors[0]) is not None

    def _in_rooms(self, found: Candidates, relation: Relation) -> Candidates:
        [place] = relation.anchors
        if not (self.rooms and (locator := self.rooms.locator)):
            self.notes.append(f"The map knows no rooms, so {place.target!r} was left out.")
            return found
        ids = {room.id for room in self.fitting_rooms(place)}
        entries = [self.scorer.objects[row] for row in found.rows]
        truth = np.array([entry.room in ids for entry in entries], float)
        for row, entry in enumerate(entries):
            # Structure has no one room, and a room's door may stand on the other side of its wall.
            if entry.kind == "structure" or (relation.kind == "part of" and not truth[row]):
                borders = any(room.id in ids for room in locator.rooms_along(self.space.surface(entry)))
                truth[row] = borders * (1 if entry.kind == "structure" else self.options.through_wall)
        truth = 1 - truth if relation.negated else truth
        return found.after(Condition.without_anchors("not " * relation.negated + f"in {place.target}", truth))

    def _anchor(
        self, plan: Plan, viewpoint: Viewpoint | None, limit: int, in_view: bool = False
    ) -> Candidates | None:
        """The likeliest candidates for a thing that a relation refers to, or None if the scene has none."""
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

    def _by_category(self, plan: Plan, owners: list[Candidates]) -> Candidates:
        """The candidates by the plan's own words, before any relation. It may be a part of the ``owners``."""
        objects, options = self.scorer.objects, self.options
        rows, (user_bonus, preference) = np.arange(len(objects)), np.zeros((2, len(objects)))
        conditions = [
            Condition.without_anchors(word, truth)
            for word in plan.attributes
            if (truth := self.attributes.truth(word)) is not None
        ]
        if plan.target:
            scores = self.scorer.scores(plan.phrase)
            log_odds, user_bonus = scores.log_odds.copy(), scores.user_bonus
            preference += log_odds * (
                TIE_BREAK if self.scorer.lexicon.head(plan.phrase).is_all else options.detail
            )
            if self.rooms and plan.target not in self.scorer.lexicon:
                ids = {room.id for room in self.rooms.leading(plan.target)}
                preference += options.room * np.array([entry.room in ids for entry in objects])
            # Once its whole is named, being a part and being small no longer count against it.
            lifted = np.isin(FEATURES, ("part", "size")) * self.scorer.calibration.weights
            worth = options.owned - scores.features @ lifted
            shares = [(self.space.inside(rows, own.rows) * own.beliefs).max(axis=1) for own in owners]
            log_odds += worth * np.max(shares, axis=0) if shares else 0
            for own in owners:
                log_odds[own.rows[0]] = NEVER
        else:
            log_odds = self._any_thing(parts=any(relation.kind == "part of" for relation in plan.relations))
            if plan.attributes:
                preference += self.scorer.scores(plan.phrase).features[:, FEATURES.index("image score")]
        sizes = np.log([entry.voxels for entry in objects])
        preference += sizes * (
            options.size * sum(SIZE_WORDS.get(word, 0) for word in plan.attributes) + TIE_BREAK
        )
        if self.space.view:
            preference += options.visible * self.space.seen(rows)
        found = Candidates(rows, log_odds, user_bonus, preference, conditions)
        if plan.alternatives:
            found = any_of([found, *map(self.candidates, plan.alternatives)])
        found = self._without_overlaps(found)
        may_fit = self.scorer.calibration.confidences(found.log_odds, np.ones(1)) >= self._least_confidence
        return found.take(may_fit | (np.arange(len(may_fit)) < options.least_candidates))

    @property
    def _least_confidence(self) -> float:
        return self.options.min_confidence * self.options.anchor_share

    def _any_thing(self, *, parts: bool) -> np.ndarray:
        objects = self.scorer.objects
        is_wanted = np.array([entry.kind == ("part" if parts else "thing") for entry in objects])
        named = ramp(np.array([entry.confidence for entry in objects]), *self.options.unnamed)
        return np.where(is_wanted, np.interp(np.maximum(named, parts), (0, 1), ANY_THING_ODDS), NEVER)

    def _with_relation(
        self, found: Candidates, relation: Relation, anchors: list[Candidates], viewpoint: Viewpoint | None
    ) -> Candidates:
        """Adds a relation as a condition, whose truth is the best product of belief and geometry."""
        if relation.kind == "is":
            table = self.space.overlaps(found.rows, anchors[0].rows).astype(float)
        else:
            viewpoint = self._viewpoint(found, relation, viewpoint)
            others = [(anchor.rows, anchor.beliefs) for anchor in anchors]
            table = self.space.table(relation, found.rows, self._membership(found), others, viewpoint)
            if self.rooms and relation.kind in WITHIN_SIGHT:
                table = table * self._openness(found.rows, anchors[0].rows)
        for axis, (anchor, plan) in enumerate(zip(anchors, relation.anchors, strict=True), 1):
            weights = self._membership(anchor) if plan.every or relation.negated else anchor.beliefs
            table = table * np.expand_dims(weights, [n for n in range(table.ndim) if n != axis])
        flat = table.reshape(len(table), -1)
        best = np.unravel_index(flat.argmax(axis=1), table.shape[1:]) if anchors else ()
        partners = np.array([a.rows[own] for a, own in zip(anchors, best, strict=True)], int).reshape(
            -1, len(flat)
        )
        truth = flat.max(axis=1)
        if relation.negated:
            truth = 1 - (truth if relation.kind in COMPARISONS else ramp(truth, *self.options.denied))
        return found.after(Condition("not " * relation.negated + relation.kind, truth, partners.T))

    def _openness(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """[T, A] 1 within a room, less through a wall, and 0 through a floor."""
        storeys = {room.id: room.storey for room in self.rooms.rooms}
        places = np.array([(own.room or 0, storeys.get(own.room or 0, 0)) for own in self.scorer.objects])
        same_room, same_storey = (np.equal.outer(own[rows], own[others]) for own in places.T)
        is_unknown = np.outer(places[rows, 0], places[others, 0]) == 0
        return np.where(same_room | is_unknown, 1, self.options.through_wall * same_storey)

    def _membership(self, found: Candidates) -> np.ndarray:
        """[C] how surely each candidate is among the things that the words so far describe."""
        return np.minimum(1, found.beliefs / self.options.sure_fit)

    def _viewpoint(self, found: Candidates, relation: Relation, faced: Viewpoint | None) -> Viewpoint | None:
        """The viewpoint from which left and right are told. None means that each anchor is faced in turn."""
        if relation.kind not in (*SIDES, *OUTERMOST):
            return None
        if viewpoint := faced or self.space.viewpoint():
            return viewpoint
        if relation.kind in ("frontmost", "rearmost"):
            raise QueryError(*NEEDS_A_VIEW)
        self.notes.append("No view was named, so the sides are those of someone who faces the things.")
        return (
            None if relation.kind in SIDES else self.space.facing(found.rows[self._membership(found) > 0.5])
        )

    def _without_overlaps(self, found: Candidates) -> Candidates:
        """Drops candidates that share voxels with a likelier one, so the words choose a part or its whole."""
        families, taken, kept = self.space.groups.families, set[int](), []
        for place in np.argsort(-found.log_odds, kind="stable").tolist():
            family = families[self.scorer.objects[found.rows[place]].id]
            if taken.isdisjoint(family):
                taken.update(family)
                kept.append(place)
        return found.take(np.array(kept))
