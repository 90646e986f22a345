"""Scene maps of boxes with known names, for relations apart from grouping and from any model."""

import re
import zlib
from dataclasses import replace
from functools import cache

import numpy as np

from openvoxel.geometry.box import Box
from openvoxel.geometry.camera import Camera
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.relations.shapes import Shapes
from openvoxel.retrieval.attributes import Attributes
from openvoxel.retrieval.executor import PlanExecutor
from openvoxel.retrieval.parser import parse
from openvoxel.retrieval.questions import with_answer
from openvoxel.retrieval.scorer import Embedders, PhraseScorer
from openvoxel.retrieval.search import find_by_parses
from openvoxel.retrieval.space import QueryView, SpatialContext
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import SceneObject
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.vocabulary import STRUCTURE_NAMES
from openvoxel.settings import Settings

VOCABULARY = vocabulary_of(Settings())
VOXEL = 0.01
IGNORED = {"a", "an", "the", "photo", "of", "my", "thing"}


def box(x, y, z, length, width, height, *, open_top=False):
    """Points on a box that stands at (x, y, z). As in a scan, its underside is missing."""
    half = np.array([length, width, height]) / 2
    step = max(VOXEL, max(length, width, height) / 120)
    faces = []
    for axis, sign in ((0, -1), (0, 1), (1, -1), (1, 1), (2, -1 if open_top else 1)):
        ticks = [np.arange(-reach, reach + 1e-9, step) for reach in half]
        ticks[axis] = [sign * half[axis]]
        faces.append(np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 3))
    return np.concatenate(faces) + np.array([x, y, z + half[2]])


@cache
def word_vector(word):
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(512, np.float32)


class WordEmbedder:
    """Texts are as alike as the words that they share."""

    def embed_texts(self, texts):
        return self._vectors(tuple(texts))

    @staticmethod
    @cache
    def _vectors(texts):
        vectors = np.full((len(texts), 512), 1e-6, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            words = [
                word.removesuffix("s") for word in re.findall(r"\w+", text.lower()) if word not in IGNORED
            ]
            for index, word in enumerate(words, 1):
                vector += word_vector(word) * (2 if index == len(words) else 1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def executor_by_words(names, space):
    """Each entry looks like its name."""
    embedder, objects = WordEmbedder(), space.objects
    vectors = embedder.embed_texts(names)
    scorer = PhraseScorer(
        objects, Embeddings(vectors, vectors[:, None]), VOCABULARY, Embedders(*[embedder] * 4)
    )
    return PlanExecutor(scorer, Attributes(objects, vectors, embedder), space)


def answered(text, executor):
    return with_answer(
        find_by_parses(parse(text, executor.scorer.lexicon, executor.rooms), executor), executor
    )


class Room:
    def __init__(self, things, parts=(), turn=None, scale=1.0, renamed=(), eye=(0, -1.5, 1.5)):
        """``things`` are (name, points) and ``parts`` (name, parent's name, points), seen from ``eye``."""
        self._turn, self._scale = np.eye(3) if turn is None else turn, scale
        self.names = [thing[0] for thing in (*things, *parts)]
        clouds = [thing[-1] for thing in (*things, *parts)]
        parents = np.array([self.names.index(parent) + 1 for _, parent, _ in parts], np.int32)
        finest = np.repeat(np.arange(1, len(clouds) + 1), [*map(len, clouds)])
        wholes = np.r_[np.arange(len(things) + 1), parents][finest]
        self.groups = Groups(wholes, finest * (finest > len(things)), parents)
        points, rows = self.in_world(np.concatenate(clouds)), self.groups.voxel_rows()
        self.shapes = Shapes(points, np.full(len(points), VOXEL * scale), rows, self._turn[:, 2])
        nowhere = {"center": (0, 0, 0), "box": Box((0, 0, 0), (0, 0, 0)), "views": [], "thumbnail": ""}
        objects = [
            SceneObject(
                id=id_,
                kind="part"
                if id_ > len(things)
                else "structure"
                if name.endswith(STRUCTURE_NAMES)
                else "thing",
                confidence=1,
                caption=name,
                description=name,
                category=name if name in renamed else name.rpartition(" ")[2],
                appearance=name.rpartition(" ")[0],
                upright_box=self.shapes.upright_box(id_) if len(things) < 100 else None,
                renamed=name in renamed,
                above_floor=scale * clouds[id_ - 1][:, 2].min(),
                voxels=len(rows[id_]),
                parent=self.groups.parent_of.get(id_),
                **nowhere,
            )
            for id_, name in enumerate(self.names, 1)
        ]
        space = SpatialContext(
            objects, self.groups, lambda: self.shapes, {"": self.sight(eye, (0, 1, 0)).camera}, 1 / scale
        )
        self.executor = executor_by_words(self.names, space)

    def in_world(self, points):
        return self._scale * (np.asarray(points) + 1000) @ self._turn.T

    def sight(self, eye, target, hidden=()):
        camera = Camera.looking_at(self.in_world(eye), self.in_world(target), self._turn[:, 2], (64, 48), 50)
        return QueryView(
            camera, np.array([id_ for id_, name in enumerate(self.names, 1) if name not in hidden])
        )

    def find(self, text, sight=None):
        return answered(text, replace(self.executor, space=replace(self.executor.space, view=sight)))

    def found(self, text, sight=None):
        return [self.names[match.ids[0] - 1] for match in self.find(text, sight).matches]


def workshop(**options):
    """Seen from negative y, x runs to the right."""
    legs = [box(x, y, 0, 0.05, 0.05, 0.76) for x in (-0.85, 0.85) for y in (-0.35, 0.35)]
    things = [
        ("floor", box(0, 0, -0.01, 6, 5, 0.01)),
        ("wall", box(0, 2.5, 0, 6, 0.02, 2.6)),
        ("bench", np.concatenate([box(0, 0, 0.76, 1.8, 0.8, 0.04), *legs])),
        ("rack", box(1.5, 2.35, 1.2, 1.2, 0.28, 0.03)),
        ("clock", box(1.5, 2.47, 1.7, 0.3, 0.04, 0.3)),
        ("green jar", box(-0.7, 0, 0.8, 0.1, 0.1, 0.14)),
        ("brown jar", box(0.6, -0.1, 0.8, 0.08, 0.08, 0.1)),
        ("clear jar", box(1.3, 2.33, 1.23, 0.16, 0.16, 0.24)),
        ("hammer", box(-0.5, 0.02, 0.8, 0.08, 0.28, 0.04)),
        ("radio", box(0.05, 0, 0.8, 0.25, 0.12, 0.16)),
        ("lamp", box(0.62, 0.25, 0.8, 0.14, 0.14, 0.45)),
        ("red crate", box(0.3, 0, 0, 0.4, 0.3, 0.3)),
        ("blue crate", box(-2.2, 1.5, 0, 0.5, 0.5, 0.4, open_top=True)),
        ("white ball", box(-2.2, 1.5, 0.01, 0.2, 0.2, 0.2)),
        ("black ball", box(2.2, -1.5, 0, 0.2, 0.2, 0.2)),
    ]
    parts = [
        ("dial", "radio", box(0.1, -0.07, 0.86, 0.04, 0.02, 0.04)),
        ("aerial", "radio", box(-0.05, 0, 0.96, 0.01, 0.01, 0.15)),
        ("tin lid", "green jar", box(-0.7, 0, 0.94, 0.1, 0.1, 0.02)),
        ("cork lid", "brown jar", box(0.6, -0.1, 0.9, 0.08, 0.08, 0.02)),
    ]
    return Room(things, parts, **options)
