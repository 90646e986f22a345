"""Puts a query to a scene's contents, by the method that the settings name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.models.library import ModelLibrary
from openvoxel.models.roles import Chat
from openvoxel.models.servers import Servers
from openvoxel.raster.rasterizer import Hits
from openvoxel.retrieval.chat_planner import plan_by_chat
from openvoxel.retrieval.finding import Finding, find_by_plan, find_by_reading
from openvoxel.retrieval.map_reader import MapReader
from openvoxel.retrieval.matcher import Matcher
from openvoxel.retrieval.parser import parse
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.search import Search, Sight
from openvoxel.scene.contents import Contents
from openvoxel.settings import Settings


@dataclass(frozen=True)
class Finder:
    contents: Contents
    settings: Settings
    models: ModelLibrary
    servers: Servers

    def find(self, text: str, hits: Hits | None, picture: np.ndarray | None, every: bool) -> Finding:
        settings = self.settings.query
        if settings.method == "chat":
            if every:
                raise QueryError(
                    "a chat model that reads the map gives one thing. Set query.method=embeddings."
                )
            return find_by_reading(text, self.matcher, self._reader, picture)
        if settings.planner == "chat":
            plan = plan_by_chat(self._chat, text, picture, self.settings)
        else:
            plan = parse(text) if settings.planner == "parser" else Plan(text, words=text)
        sight = None if hits is None else Sight(hits.camera, self._visible_ids(hits))
        search = Search(self.matcher, self.contents.groups, lambda: self.contents.shapes, sight)
        return find_by_plan(
            replace(plan, every=every or plan.every), search, always_answer=settings.always_answer
        )

    @cached_property
    def matcher(self) -> Matcher:
        embeddings, names = self.contents.embeddings(self.models)
        return Matcher(
            self.contents.scene_map.objects,
            embeddings,
            self.contents.groups,
            self.models.image_embedder(names.image_embedder),
            self.models.text_embedder(names.text_embedder),
            self.settings.query,
        )

    def _visible_ids(self, hits: Hits) -> np.ndarray:
        shown = set(hits.ids(self.contents.finest_ids).flatten().bincount().nonzero()[:, 0].tolist())
        families = self.contents.groups.families
        return np.array([id_ for id_, family in families.items() if not shown.isdisjoint(family)], int)

    @cached_property
    def _reader(self) -> MapReader:
        return MapReader(self._chat, self.contents.scene_map.objects, self.settings)

    @cached_property
    def _chat(self) -> Chat:
        return self.models.chat(self.settings.models.chat, self.settings.chat, self.servers.chat_url)
