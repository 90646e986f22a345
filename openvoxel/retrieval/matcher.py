"""Finds the things that a phrase describes, from their looks and their captions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from openvoxel.models.roles import ImageEmbedder, TextEmbedder
from openvoxel.retrieval.given_names import GivenNames
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import SceneObject
from openvoxel.scenemap.hierarchy import Hierarchy
from openvoxel.settings import QuerySettings

# Sentence similarities spread about six times as widely as SigLIP's, and count for half as much.
CAPTION_WEIGHT = 0.07
UNRELATED_CAPTION = 0.17  # the similarity of sentences that have nothing in common
# Of two objects that fit about equally, the user means the one in the picture.
VISIBLE_BONUS = 0.01
# And a thing, not a scrap of it that looks the same. This is added for each e-fold of voxels.
SIZE_BONUS = 0.004
# What could not be named scores by chance, so it must beat query.min_score by this much.
UNRECOGNISED_BAR = 0.015
# A part looks like its whole. To be meant without its whole being named, it must beat all by this much.
PART_PENALTY = 0.03
# A small, blurred crop is somewhat like every word. This share of its likeness to empty words is taken off.
EMPTY_WORDS = ("thing", "object", "a part of something", "a blurry photo", "a close-up")
EMPTY_WEIGHT = 0.75
PART_ALLOWANCE = 0.025  # below query.min_score, once the whole is named
# These are shares of the best score's lead over the median.
SAME_KIND_MARGIN = 0.5
SAME_KIND_SOFTNESS = 0.06
LEAST_LEAD = 0.03
LEAST_FIT = 0.01
LEAST_CANDIDATES = 12
REMEMBERED_PHRASES = 256
# How far a thing leads all others for the name that the user gave it, and for that name's last words.
NAME_LEAD = 0.25
KIND_LEAD = 0.001
# Where any thing will do: what a backdrop is worth against a plain object, and so a group that is
# unrecognised or rests on nothing, as the stray pieces of furniture do.
UNLIKELY_THING = 0.3
BACKDROP_SIZE = 10  # times the median object's voxels


@dataclass(frozen=True)
class Candidate:
    ids: list[int]  # one entry, or those that a chat model picked
    score: float
    looks: float  # the image embedder's share of the score
    fit: float  # 0..1: whether it is of the kind at all
    preference: float  # 0..1: among those that are
    passes: bool  # the score is good enough for an answer


class Matcher:
    def __init__(
        self,
        objects: Sequence[SceneObject],
        embeddings: Embeddings,
        groups: Hierarchy,
        image_embedder: ImageEmbedder,
        text_embedder: TextEmbedder,
        settings: QuerySettings,
    ) -> None:
        self._ids = [entry.id for entry in objects]
        self._row_of = {id_: row for row, id_ in enumerate(self._ids)}
        self.names = GivenNames(objects)
        self._embeddings, self._settings, self._groups = embeddings, settings, groups
        self._image_embedder, self._text_embedder = image_embedder, text_embedder
        self._sizes = np.array([entry.voxels for entry in objects])
        self._is_part = np.array([entry.parent is not None for entry in objects])
        self._recognised = np.array([entry.confidence > 0 or entry.kind == "part" for entry in objects])
        self._afloat = np.array(
            [bool(e.relations) and e.relations[0].kind not in ("on", "in") for e in objects]
        )
        self._compared: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def prepare(self, texts: Sequence[str]) -> None:
        """Embeds a query's phrases in one batch, which takes little longer than one of them."""
        if new := [text for text in dict.fromkeys(texts) if text and text not in self._compared]:
            prompts = [prompt for text in new for prompt in (text, f"a photo of {text}.")]
            as_pictures = self._image_embedder.embed_texts(prompts).reshape(len(new), 2, -1).sum(axis=1)
            looks = (
                as_pictures / np.linalg.norm(as_pictures, axis=1, keepdims=True) @ self._embeddings.image.T
            )
            captions = (self._embeddings.text @ self._text_embedder.embed_texts(new).T).max(axis=1).T
            captions = CAPTION_WEIGHT * (captions - UNRELATED_CAPTION)
            self._compared = dict([*self._compared.items()][-REMEMBERED_PHRASES:])
            self._compared.update(zip(new, zip(looks, captions, strict=True), strict=True))

    def scores(self, text: str) -> np.ndarray:
        """In the map's order."""
        scores = sum(self._similarities(text), start=np.zeros(len(self._sizes)))
        for row, exactly in self.names.answering_to(text):
            best = max(np.add(*self._similarities(text)).max(), self._bars[row])
            scores[row] = best + self._handicaps[row] + (NAME_LEAD if exactly else KIND_LEAD)
        return scores

    def score(self, text: str, id_: int) -> float:
        return float(self.scores(text)[self._row_of[id_]])

    def ranked_ids(self, text: str) -> list[int]:
        return [self._ids[row] for row in np.argsort(-self.scores(text), kind="stable")]

    def candidates(self, text: str, visible_ids: np.ndarray | None = None) -> list[Candidate]:
        """Separate things, best first: all that may fit, and some that do not."""
        if not text:
            return self._any_things()
        scores = self.scores(text) - self._handicaps
        standing = scores + SIZE_BONUS * np.log(self._sizes)
        matches = self._settings.always_answer | (scores >= self._bars)
        passes = standing >= standing[matches].min(initial=np.inf)
        if visible_ids is not None:
            standing[self._rows(visible_ids[visible_ids > 0].tolist())] += VISIBLE_BONUS
        ranked = np.lexsort((-standing, ~passes))
        usual = float(np.median(scores[~self._is_part]))
        lead = max(scores[ranked[0]] - usual, LEAST_LEAD)
        fits = _fit((scores[ranked[0]] - scores) / lead)
        preferences = np.exp(np.minimum.accumulate(standing[ranked] - standing[ranked[0]]) / lead)
        found: list[Candidate] = []
        taken: set[int] = set()
        for row, preference in zip(ranked.tolist(), preferences.tolist(), strict=True):
            wanted = len(found) < LEAST_CANDIDATES or fits[row] >= LEAST_FIT
            if wanted and taken.isdisjoint(self._groups.families[self._ids[row]]):
                ids = [self._ids[row]]
                taken.update(self._groups.with_parts(ids))
                found.append(self._candidate(ids, text, scores[row], fits[row], preference, passes[row]))
        return found

    def parts(self, text: str, ids: Sequence[int]) -> list[Candidate]:
        """Of the thing that ``ids`` make up, best first."""
        rows = np.array(self._rows(self._groups.with_parts(ids)[1:]), int)
        if not len(rows):
            return []
        scores = self.scores(text or "part")[rows]
        standing = scores - EMPTY_WEIGHT * self._emptiness[rows]
        behind = (standing.max() - standing) / max(standing.max() - np.median(standing), LEAST_LEAD)
        passes = self._settings.always_answer | (scores >= self._settings.min_score - PART_ALLOWANCE)
        found: list[Candidate] = []
        for i in np.argsort(behind, kind="stable"):
            id_, taken = self._ids[rows[i]], self._groups.with_parts([part.ids[0] for part in found])
            if set(taken).isdisjoint(self._groups.families[id_]):
                found.append(
                    self._candidate(
                        [id_], text or "part", scores[i], _fit(behind[i]), np.exp(-behind[i]), passes[i]
                    )
                )
        return found

    def chosen(self, ids: Sequence[int], text: str) -> Candidate:
        """What something else has picked."""
        return self._candidate([*ids], text, self.score(text, ids[0]), 1, 1, True)

    def _rows(self, ids: Iterable[int]) -> list[int]:
        return [self._row_of[id_] for id_ in ids]

    def _candidate(
        self,
        ids: list[int],
        text: str,
        score: float,
        fit: float | np.ndarray,
        preference: float,
        passes: bool,
    ) -> Candidate:
        looks = float(self._similarities(text)[0][self._row_of[ids[0]]])
        return Candidate(ids, float(score), looks, float(fit), float(preference), bool(passes))

    def _any_things(self) -> list[Candidate]:
        rows = np.flatnonzero(~self._is_part)
        backdrop = self._sizes[rows] > BACKDROP_SIZE * np.median(self._sizes[rows])
        fits = np.where(self._recognised[rows], 1, UNLIKELY_THING) * np.where(
            self._afloat[rows], UNLIKELY_THING, 1
        )
        preferences = np.where(backdrop, UNLIKELY_THING, 1)
        return [
            Candidate([self._ids[row]], 0.0, 0.0, fit, preference, True)
            for row, fit, preference in zip(rows.tolist(), fits.tolist(), preferences.tolist(), strict=True)
        ]

    @cached_property
    def _bars(self) -> np.ndarray:
        """The score that each entry must reach."""
        return self._settings.min_score + UNRECOGNISED_BAR * ~self._recognised

    @cached_property
    def _handicaps(self) -> np.ndarray:
        if not self._is_part.any():
            return np.zeros(len(self._sizes))
        wholes = self._rows(map(self._groups.whole_of, self._ids))
        emptier = (self._emptiness - self._emptiness[wholes]).clip(min=0)
        return PART_PENALTY * self._is_part + EMPTY_WEIGHT * emptier

    @cached_property
    def _emptiness(self) -> np.ndarray:
        return self._embeddings.image @ self._image_embedder.embed_texts(EMPTY_WORDS).mean(axis=0)

    def _similarities(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """By looks and by caption."""
        self.prepare([text])
        return self._compared[text]


def _fit(behind: np.ndarray) -> np.ndarray:
    return expit((SAME_KIND_MARGIN - behind) / SAME_KIND_SOFTNESS)
