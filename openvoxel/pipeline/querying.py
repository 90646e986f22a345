"""Puts a query to a scene's contents, by the method that the settings name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from openvoxel.edits.state import SceneState
from openvoxel.errors import QueryError
from openvoxel.models.chat.servers import Servers
from openvoxel.models.protocols import Chat
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.raster.rasterizer import Hits
from openvoxel.retrieval.attributes import Attributes
from openvoxel.retrieval.chat_planner import plan_by_chat
from openvoxel.retrieval.executor import PlanExecutor
from openvoxel.retrieval.llm_retriever import LlmRetriever
from openvoxel.retrieval.options import RetrievalOptions
from openvoxel.retrieval.parser import Parse, parse
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.questions import with_answer
from openvoxel.retrieval.rooms import RoomIndex
from openvoxel.retrieval.scorer import Embedders, PhraseScorer
from openvoxel.retrieval.search import SearchResult, find_by_llm, find_by_parses
from openvoxel.retrieval.space import QueryView, SpatialContext
from openvoxel.settings import Settings


@dataclass(frozen=True)
class Finder:
    state: SceneState
    settings: Settings
    models: ModelRegistry
    servers: Servers

    def find(
        self, query: str | Plan, hits: Hits | None, picture: np.ndarray | None, every: bool
    ) -> SearchResult:
        settings, executor = self.settings.query, self.executor(hits)
        if settings.method == "chat" and isinstance(query, str):
            if every:
                raise QueryError(
                    "a chat model that reads the map gives one thing.", "Set query.method=embeddings."
                )
            return with_answer(find_by_llm(query, executor, self._llm_retriever, picture), executor)
        parses = [
            replace(own, plan=replace(own.plan, every=every or own.plan.every or own.plan.ask == "count"))
            for own in self._parses(query, picture)
        ]
        return with_answer(find_by_parses(parses, executor, always_answer=settings.always_answer), executor)

    def executor(self, hits: Hits | None) -> PlanExecutor:
        state = self.state
        space = SpatialContext(
            self.scorer.objects,
            state.groups,
            lambda: state.shapes,
            {view.name: view.camera for view in state.frames},
            state.metres_per_unit,
            None if hits is None else QueryView(hits.camera, self._visible_ids(hits)),
        )
        options = RetrievalOptions(self.settings.query.min_confidence)
        return PlanExecutor(self.scorer, self._attributes, space, options, self._rooms)

    @cached_property
    def scorer(self) -> PhraseScorer:
        embeddings, names = self.state.embeddings(self.models)
        embedders = Embedders(
            self.models.image_embedder(names.image_embedder, int8=self.settings.query.int8),
            self.models.text_embedder(names.text_embedder),
            self.models.noun_embedder(names.image_embedder, int8=self.settings.caption.int8),
            self.models.gloss_embedder(names.text_embedder),
        )
        return PhraseScorer(self.state.scene_map.objects, embeddings, vocabulary_of(self.settings), embedders)

    def _parses(self, query: str | Plan, picture: np.ndarray | None) -> list[Parse]:
        planner = self.settings.query.planner
        if isinstance(query, Plan):
            return [Parse(query)]
        if planner == "parser":
            return parse(query, self.scorer.lexicon, self._rooms)
        return [
            Parse(
                plan_by_chat(self._chat, query, picture, self.settings) if planner == "chat" else Plan(query)
            )
        ]

    @cached_property
    def _rooms(self) -> RoomIndex:
        return RoomIndex.of(self.state.scene_map)

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes(
            self.scorer.objects, self.scorer.embeddings.image, self.scorer.embedders.cached_image
        )

    def _visible_ids(self, hits: Hits) -> np.ndarray:
        shown = set(hits.ids(self.state.finest_ids).flatten().bincount().nonzero()[:, 0].tolist())
        families = self.state.groups.families
        return np.array([id_ for id_, family in families.items() if not shown.isdisjoint(family)], int)

    @cached_property
    def _llm_retriever(self) -> LlmRetriever:
        return LlmRetriever(self._chat, self.state.scene_map.objects, self.settings)

    @cached_property
    def _chat(self) -> Chat:
        return self.models.chat(self.settings.models.chat, self.settings.chat, self.servers.chat_url)
