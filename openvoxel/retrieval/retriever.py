"""Finds the object that a text describes, from its captions and its looks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openvoxel.captioning.scene_map import Evidence, SceneObject
from openvoxel.captioning.wording import one_line
from openvoxel.errors import QueryError
from openvoxel.grouping.groups import Groups
from openvoxel.models.roles import ImageEmbedder, TextEmbedder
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
        row_of = {entry.id: row for row, entry in enumerate(objects)}
        self._sizes = np.array([entry.voxels for entry in objects])
        self._links: list[list[tuple[int, float]]] = [[] for _ in objects]
        for (first, second), share in zip(groups.links.tolist(), groups.link_shares.tolist(), strict=True):
            self._links[row_of[first]].append((row_of[second], share))
            self._links[row_of[second]].append((row_of[first], share))

    def find(self, text: str, visible_ids: np.ndarray | None = None) -> tuple[list[Match], list[Match]]:
        """The answer, which may be empty, and the next best objects."""
        scores = self._scores(text)
        standing = scores + SIZE_BONUS * np.log(self._sizes)
        matches = self._settings.always_answer | (scores >= self._settings.min_score)
        good_enough = standing >= standing[matches].min(initial=np.inf)
        bonus = 0 if visible_ids is None else VISIBLE_BONUS * np.isin(self._ids, visible_ids)
        ranked = np.lexsort((-(standing + bonus), ~good_enough)).tolist()
        answer = self._pieces(ranked[0], scores) if good_enough.any() else []
        others = [[row] for row in ranked if row not in answer][:CANDIDATES]

        def match(rows: list[int]) -> Match:
            return Match(self._ids[rows].tolist(), float(scores[rows[0]]))

        return [match(answer)] if answer else [], [match(rows) for rows in others]

    def _scores(self, text: str) -> np.ndarray:
        as_picture = self._image_embedder.embed_texts([text, f"a photo of {text}."]).sum(axis=0)
        looks = self._evidence.pictures @ (as_picture / np.linalg.norm(as_picture))
        captions = (self._evidence.texts @ self._text_embedder.embed_texts([text])[0]).max(axis=1)
        return looks + CAPTION_WEIGHT * captions

    def _pieces(self, best: int, scores: np.ndarray) -> list[int]:
        pieces = [best]
        least = scores[best] - PIECE_MARGIN * (scores[best] - np.median(scores))
        for piece in pieces if self._settings.join_pieces else ():  # the list grows as it is walked
            for row, share in self._links[piece]:
                alike = share >= SOMETIMES and scores[row] >= least
                limit = LIKE_SIZE if scores[row] >= FAIR_SCORE * scores[best] else PART_SIZE
                attached = share >= NEARLY_ALWAYS and self._sizes[row] <= limit * self._sizes[pieces].sum()
                if row not in pieces and (alike or attached):
                    pieces.append(row)
        return pieces
