"""A query as a small typed plan, which geometry can carry out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from openvoxel.errors import QueryError, first_fault

# These hold between the target and other things.
Link = Literal[
    "on", "in", "carrying", "holding", "under", "above", "near", "within", "between", "opposite", "closest",
    "farthest", "part of", "left of", "right of", "in front of", "behind", "is",
    "larger than", "smaller than", "taller than", "shorter than",
]  # fmt: skip
# These need no other thing. All but the last two choose among the things that fit.
Pick = Literal[
    "largest", "smallest", "tallest", "shortest", "highest", "lowest", "middle",
    "leftmost", "rightmost", "frontmost", "rearmost", "in corner", "in view",
]  # fmt: skip
Kind = Literal[Link, Pick]
Ask = Literal[
    "find", "count", "exists", "height", "length", "width", "size", "elevation", "distance", "colour",
    "where", "room", "storey",
]  # fmt: skip
COMPARISONS = frozenset(("closest", "farthest", *get_args(Pick))) - {"in corner", "in view"}
MAX_RELATIONS = 8
TOO_MANY_RELATIONS = f"the query has more than {MAX_RELATIONS} relations.", "Ask with fewer."
MAX_CHARACTERS = 1000
_Words = Annotated[str, Field(max_length=MAX_CHARACTERS)]
_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False)


@with_config(_CHECKED)
@dataclass(frozen=True)
class Relation:
    """A condition on where the target is, or a choice among the things that fit."""

    kind: Kind
    anchors: list[Plan] = field(default_factory=list)  # two for between, none for a pick, else one
    negated: bool = False
    rank: Annotated[int, Field(ge=1, le=100)] = 1  # of a comparison: 2 is the second largest
    metres: Annotated[float, Field(gt=0)] | None = None  # of within

    def __post_init__(self) -> None:
        wanted = 0 if self.kind in get_args(Pick) else 2 if self.kind == "between" else 1
        if len(self.anchors) != wanted:
            raise ValueError(f'"{self.kind}" takes {wanted} other things')
        if (self.kind == "within") != (self.metres is not None):
            raise ValueError('"within" takes metres, and no other kind does')
        if self.rank > 1 and self.kind not in COMPARISONS:
            raise ValueError(f'"{self.kind}" takes no rank')

    def __str__(self) -> str:
        anchors = " and ".join(f"({anchor})" for anchor in self.anchors)
        amount = f"{self.metres:g} m" if self.metres else f"#{self.rank}" * (self.rank > 1)
        return " ".join(filter(None, ["not" * self.negated, self.kind, amount, anchors]))


@with_config(_CHECKED)
@dataclass(frozen=True)
class Plan:
    """A thing or a room to find, and what to say of it."""

    target: _Words = ""  # a name, a description, a room or a storey; empty where any thing will do
    attributes: Annotated[list[_Words], Field(max_length=12)] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)
    every: bool = False  # each instance, and not only the best
    alternatives: list[Plan] = field(default_factory=list)  # other things that will do as well
    facing: Plan | None = None  # left and right are those of someone who stands before this
    ask: Ask = "find"
    to: Plan | None = None  # the other end of a distance

    def __post_init__(self) -> None:
        if (self.ask == "distance") != (self.to is not None):
            raise ValueError('a distance takes "to", and no other question does')

    @property
    def phrase(self) -> str:
        """The attributes and the target as one text, which is compared with the entries' embeddings."""
        return " ".join([*self.attributes, self.target or "thing"]) if self.attributes else self.target

    def walk(self) -> Iterator[Plan]:
        """This plan and all those inside it."""
        yield self
        anchors = [anchor for relation in self.relations for anchor in relation.anchors]
        for inner in (*anchors, *self.alternatives, *filter(None, (self.facing, self.to))):
            yield from inner.walk()

    def all_relations(self) -> list[Relation]:
        return [relation for plan in self.walk() for relation in plan.relations]

    def __str__(self) -> str:
        subject = "every " * self.every + (repr(self.phrase) if self.phrase else "thing")
        subject += "".join(f" or ({other})" for other in self.alternatives)
        ends = [f"{name} ({plan})" for name, plan in (("facing", self.facing), ("to", self.to)) if plan]
        return f"{self.ask}: " * (self.ask != "find") + ", ".join([subject, *map(str, self.relations), *ends])


def plan_schema() -> dict[str, Any]:
    """The JSON Schema of a plan."""
    return TypeAdapter(Plan).json_schema()


def checked_plan(plan: Plan | Mapping[str, Any] | str) -> Plan:
    """A validated plan, from a Plan, its JSON text or a dictionary. Raises QueryError if it is invalid."""
    adapter = TypeAdapter(Plan)
    try:
        if isinstance(plan, str):
            plan = adapter.validate_json(plan)
        else:
            plan = adapter.validate_python(adapter.dump_python(plan) if isinstance(plan, Plan) else plan)
    except ValidationError as error:
        raise QueryError(
            f"the plan is not valid ({first_fault(error)}).", "Compare it with the schema."
        ) from error
    if any(inner.ask != "find" for inner in plan.walk() if inner is not plan):
        raise QueryError("only the outermost plan can ask a question.", 'Leave "ask" out of the others.')
    return within_limits(plan)


def within_limits(plan: Plan) -> Plan:
    if len(plan.all_relations()) > MAX_RELATIONS or len([*plan.walk()]) > 2 * MAX_RELATIONS + 1:
        raise QueryError(*TOO_MANY_RELATIONS)
    return plan
