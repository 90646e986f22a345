"""What a Scene hands back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from openvoxel.geometry.box import Box, Point
from openvoxel.geometry.camera import Camera
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.search import Reason, Value
from openvoxel.scenemap.entries import Room


@dataclass(frozen=True)
class Instance:
    """One thing in the scene, which may be several groups. The first id is the one that matched best."""

    ids: list[int]
    caption: str
    score: float  # the image embedder's similarity to the query's words
    center: Point
    box: Box
    confidence: float  # 0 to 1: that it is what was asked for
    room: str | None = None  # the name of its room, where the scene has several


@dataclass(frozen=True, eq=False)
class Answer:
    query: str
    instances: list[Instance]  # empty when nothing matches
    candidates: list[Instance]  # the next best, which are not part of the answer
    mask: np.ndarray | None = field(repr=False)  # [H, W] bool; None without a view
    refined: str | None = None  # the query as a chat model restated it
    notes: list[str] = field(default_factory=list)  # what the user should know of how it was found
    plan: Plan | None = None  # as it was carried out; None where a chat model read the map
    reasons: list[Reason] = field(default_factory=list, repr=False)  # for the instances, then the candidates
    value: Value = None  # of a question: a count, a truth, metres, a colour or a place
    sentence: str = ""  # the answer in words
    rooms: list[Room] = field(default_factory=list)  # the answer, where the query is about rooms

    @property
    def ids(self) -> list[int]:
        return [id_ for instance in self.instances for id_ in instance.ids]


@dataclass(frozen=True, eq=False)
class Rendering:
    camera: Camera
    color: np.ndarray  # [H, W, 3] in 0..1
    depth: np.ndarray  # [H, W] world units along the camera's z, 0 = no surface
    _find_ids: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def ids(self) -> np.ndarray:
        """[H, W] whole objects' ids, 0 = none. Raises SceneError if the scene has not been grouped."""
        return self._find_ids()

    @cached_property
    def points(self) -> np.ndarray:
        """[H, W, 3] float64 world points, NaN where there is no surface."""
        return self.camera.unproject(np.where(self.depth > 0, self.depth, np.nan))
