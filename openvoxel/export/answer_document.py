"""An answer as JSON, for the command line and the server alike."""

from __future__ import annotations

from typing import Any, Self

from pydantic import BaseModel, Field

from openvoxel.retrieval.answers import Answer, Instance
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.search import Reason, Value
from openvoxel.scenemap.entries import Room


class AnswerDocument(BaseModel):
    """The answer to a query. Dump it with ``exclude_unset``, which leaves out what was not asked for."""

    query: str
    refined: str | None = Field(description="The query as a chat model restated it.")
    view: str | None
    value: Value = Field(description="The answer to a question: a count, a truth, a length or a place.")
    sentence: str = Field(description="The answer in words.")
    ids: list[int] = Field(description="Empty if nothing matches.")
    instances: list[Instance]
    candidates: list[Instance] = Field(description="The next best, which are not part of the answer.")
    rooms: list[Room] = Field(description="The answer, where the query is about rooms.")
    mask_pixels: int | None = Field(description="How much of the view shows the answer.")
    notes: list[str]
    plan: Plan | None = Field(None, description="With `explain`: the plan as it was carried out.")
    reasons: list[Reason] = Field([], description="With `explain`: the evidence for each candidate.")

    @classmethod
    def of(cls, answer: Answer, view: str | None, *, explain: bool, **others: Any) -> Self:
        """``others`` are a subclass's fields, or take the place of the answer's own."""
        left_out = {"view", "mask_pixels"} | (set() if explain else {"plan", "reasons"})
        own = {name: getattr(answer, name) for name in AnswerDocument.model_fields.keys() - left_out}
        mask_pixels = None if answer.mask is None else int(answer.mask.sum())
        return cls(**own | {"view": view, "mask_pixels": mask_pixels} | others)
