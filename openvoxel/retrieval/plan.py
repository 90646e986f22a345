"""A query as a small typed plan, which geometry can carry out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

# These hold between the target and other things.
Link = Literal[
    "on", "in", "carrying", "holding", "under", "above", "near", "between", "closest", "farthest", "part of",
    "left of", "right of", "in front of", "behind",
]  # fmt: skip
# These pick among the things that fit.
Pick = Literal[
    "largest", "smallest", "tallest", "highest", "lowest",
    "leftmost", "rightmost", "frontmost", "rearmost", "in view",
]  # fmt: skip
Kind = Link | Pick
NEED_A_VIEW = frozenset(
    (
        "left of",
        "right of",
        "in front of",
        "behind",
        "leftmost",
        "rightmost",
        "frontmost",
        "rearmost",
        "in view",
    )
)
MAX_RELATIONS = 8


@dataclass(frozen=True)
class Relation:
    kind: Kind
    anchors: list[Plan] = field(default_factory=list)  # two for between, none for a pick, else one
    negated: bool = False
    # The words may only be describing the target, as "in a red coat" does. The scene decides.
    doubtful: bool = False

    def __str__(self) -> str:
        anchors = " and ".join(f"({anchor})" for anchor in self.anchors)
        return " ".join(filter(None, ["not" * self.negated, self.kind, anchors]))


@dataclass(frozen=True)
class Plan:
    target: str  # empty where any thing will do
    attributes: list[str] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)
    every: bool = False  # each instance, and not only the best
    words: str = ""  # all that was said of it, in case that is one description

    @property
    def phrase(self) -> str:
        """What is compared with looks and captions."""
        return " ".join([*self.attributes, self.target or "thing"]) if self.attributes else self.target

    def all_relations(self) -> list[Relation]:
        nested = [
            r for relation in self.relations for anchor in relation.anchors for r in anchor.all_relations()
        ]
        return [*self.relations, *nested]

    def __str__(self) -> str:
        subject = "every " * self.every + (repr(self.phrase) if self.phrase else "thing")
        return ", ".join([subject, *map(str, self.relations)])
