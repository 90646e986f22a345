"""Finds the object that a text describes, from its captions and its looks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from openvoxel.captioning.scene_map import Evidence, SceneObject
from openvoxel.captioning.wording import one_line
from openvoxel.errors import QueryError
from openvoxel.grouping.groups import Groups
from openvoxel.models.roles import ImageEmbedder, TextEmbedder
from openvoxel.retrieval.map_reader import MapReader
from openvoxel.settings import QuerySettings

MAX_QUERY_CHARACTERS = 1000
CANDIDATES = 4
# Sentence similarities spread about six times as widely as SigLIP's, and small models' captions are the
# less reliable of the two.
CAPTION_WEIGHT = 0.03
# Of two objects that fit about equally, the user means the one in the picture.
VISIBLE_BONUS = 0.01
# And a thing, not a scrap of it that looks the same. This is added for each e-fold of voxels.
SIZE_BONUS = 0.004
# A touching group is a piece of the answer if masks sometimes held both and it scores nearly as well. If
# masks nearly always did, it may be small, since a cap or a leg does not look like its whole, or of like
# size with a fair share of the score.
SOMETIMES = 0.2
NEARLY_ALWAYS = 0.7
PART_SIZE = 0.6
LIKE_SIZE = 3.0
FAIR_SCORE = 0.7
PIECE_MARGIN = 0.25  # of the best score's lead over the median


@dataclass(frozen=True)
class Match:
    ids: list[int]  # the group that scored best, then its other pieces
    score: float


@dataclass(frozen=True)
class Finding:
    matches: list[Match]  # may be empty
    candidates: list[Match]  # the next best
    refined: str | None = None
    notes: list[str] = field(default_factory=list)


def checked_query(text: str) -> str:
    if len(text) > MAX_QUERY_CHARACTERS:
        raise QueryError(f"the query has {len(text):,} characters. Shorten it to {MAX_QUERY_CHARACTERS:,}.")
    text = one_line(text)
    if not any(character.isalnum() for character in text):
        raise QueryError('the query has no words. Say what to find, as in `openvoxel query "TEXT"`.')
    return text


class Retriever:
    def __init__(
        self,
        objects: Sequence[SceneObject],
        evidence: Evidence,
        groups: Groups,
        image_embedder: ImageEmbedder,
        text_embedder: TextEmbedder,
        settings: QuerySettings,
    ) -> None:
        self._ids = np.array([entry.id for entry in objects])
        self._evidence, self._settings = evidence, settings
        self._image_embedder, self._text_embedder = image_embedder, text_embedder
        self._row_of = row_of = {entry.id: row for row, entry in enumerate(objects)}
        self._sizes = np.array([entry.voxels for entry in objects])
        self._links: list[list[tuple[int, float]]] = [[] for _ in objects]
        for (first, second), share in zip(groups.links.tolist(), groups.link_shares.tolist(), strict=True):
            self._links[row_of[first]].append((row_of[second], share))
            self._links[row_of[second]].append((row_of[first], share))

    def find(self, text: str, visible_ids: np.ndarray | None = None) -> Finding:
        scores = self.scores(text)
        standing = scores + SIZE_BONUS * np.log(self._sizes)
        matches = self._settings.always_answer | (scores >= self._settings.min_score)
        good_enough = standing >= standing[matches].min(initial=np.inf)
        bonus = 0 if visible_ids is None else VISIBLE_BONUS * np.isin(self._ids, visible_ids)
        ranked = np.lexsort((-(standing + bonus), ~good_enough)).tolist()
        return self._finding(ranked[:1] if good_enough.any() else [], ranked, scores)

    def find_by_reading(self, text: str, reader: MapReader, picture: np.ndarray | None) -> Finding:
        """The reader chooses. The scores only order a shortlist and the next best objects."""
        scores = self.scores(text)
        ranked = np.argsort(-scores, kind="stable").tolist()
        reading = reader.read(text, self._ids[ranked].tolist(), picture)
        notes = []
        if reading.objects_read < len(ranked):
            notes.append(
                f"The map's {len(ranked):,} objects are too many for the chat model's context. It read the "
                f"{reading.objects_read:,} whose looks and captions are nearest to the query."
            )
        finding = self._finding([self._row_of[id_] for id_ in reading.ids], ranked, scores)
        return replace(finding, refined=reading.refined, notes=notes)

    def _finding(self, chosen: list[int], ranked: list[int], scores: np.ndarray) -> Finding:
        answer = self._pieces(chosen, scores) if chosen else []
        others = [[row] for row in ranked if row not in answer][:CANDIDATES]

        def match(rows: list[int]) -> Match:
            return Match(self._ids[rows].tolist(), float(scores[rows[0]]))

        return Finding([match(answer)] if answer else [], [match(rows) for rows in others])

    def scores(self, text: str) -> np.ndarray:
        """In the map's order."""
        as_picture = self._image_embedder.embed_texts([text, f"a photo of {text}."]).sum(axis=0)
        looks = self._evidence.pictures @ (as_picture / np.linalg.norm(as_picture))
        captions = (self._evidence.texts @ self._text_embedder.embed_texts([text])[0]).max(axis=1)
        return looks + CAPTION_WEIGHT * captions

    def _pieces(self, chosen: list[int], scores: np.ndarray) -> list[int]:
        best, pieces = chosen[0], [*chosen]
        least = scores[best] - PIECE_MARGIN * (scores[best] - np.median(scores))
        for piece in pieces if self._settings.join_pieces else ():  # the list grows as it is walked
            for row, share in self._links[piece]:
                alike = share >= SOMETIMES and scores[row] >= least
                limit = LIKE_SIZE if scores[row] >= FAIR_SCORE * scores[best] else PART_SIZE
                attached = share >= NEARLY_ALWAYS and self._sizes[row] <= limit * self._sizes[pieces].sum()
                if row not in pieces and (alike or attached):
                    pieces.append(row)
        return pieces
