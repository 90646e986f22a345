"""Times queries on a generated map of 2,000 objects, with the real text models and without a mask.

python benchmarks/query_speed.py
"""

from __future__ import annotations

from functools import partial

import numpy as np
from timing import machine, seconds

from openvoxel.geometry.box import Box
from openvoxel.geometry.camera import Camera
from openvoxel.models.loading import Loader, choose_device
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.progress import Progress
from openvoxel.relations.shapes import Shapes
from openvoxel.retrieval.attributes import Attributes
from openvoxel.retrieval.executor import PlanExecutor
from openvoxel.retrieval.parser import parse
from openvoxel.retrieval.scorer import Embedders, PhraseScorer
from openvoxel.retrieval.search import find_by_parses
from openvoxel.retrieval.space import QueryView, SpatialContext
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import SceneObject
from openvoxel.scenemap.groups import Groups
from openvoxel.settings import Settings

OBJECTS, VOXELS = 2000, 500
KINDS = ("jar", "stool", "crate", "lamp", "ladder", "radio", "bucket", "fern", "helmet", "kettle")
QUERIES = (
    "the jar",
    "all the crates",
    "something to boil water in",
    "the lamp on the stool",
    "the bucket closest to the ladder",
    "the thing between the fern and the helmet",
    "the leftmost radio next to the kettle",
    "the thing near the tin on the box that is under the light",
)


def main() -> None:
    settings, random = Settings(), np.random.default_rng(0)
    registry = ModelRegistry(Loader(choose_device("auto"), Progress()))
    pictures = registry.image_embedder(settings.models.image_embedder)
    texts = registry.text_embedder(settings.models.text_embedder)
    kinds = random.integers(len(KINDS), size=OBJECTS)
    vectors = pictures.embed_texts([f"a photo of a {kind}." for kind in KINDS])
    embeddings = Embeddings(0.15 * vectors[kinds], texts.embed_texts(KINDS)[kinds, None])
    middles = random.uniform((0, 0, 0), (20, 20, 1), (OBJECTS, 1, 3))
    points = (middles + random.uniform(-0.15, 0.15, (OBJECTS, VOXELS, 3))).reshape(-1, 3)
    groups = Groups(np.arange(1, OBJECTS + 1).repeat(VOXELS))
    objects = [
        SceneObject(
            id=id_,
            kind="thing",
            confidence=1,
            center=(0, 0, 0),
            box=Box((0, 0, 0), (0, 0, 0)),
            caption=KINDS[kind],
            category=KINDS[kind],
            description=KINDS[kind],
            voxels=VOXELS,
            views=[],
            thumbnail="",
        )
        for id_, kind in enumerate(kinds, 1)
    ]
    up = np.array([0.0, 0.0, 1.0])
    shapes = Shapes(points, np.full(len(points), 0.02), groups.voxel_rows(), up)
    nouns = registry.noun_embedder(settings.models.image_embedder, int8=settings.caption.int8)
    embedders = Embedders(pictures, texts, nouns, registry.gloss_embedder(settings.models.text_embedder))
    scorer = PhraseScorer(objects, embeddings, vocabulary_of(settings), embedders)
    camera = Camera.looking_at(np.array([10, -5, 3]), np.array([10, 10, 0]), up, (640, 480), 500)
    space = SpatialContext(
        objects, groups, lambda: shapes, {}, 1.0, QueryView(camera, np.arange(1, OBJECTS + 1))
    )
    executor = PlanExecutor(scorer, Attributes(objects, embeddings.image, nouns), space)

    def answer(query: str) -> None:
        scorer._known.clear()  # or a phrase of an earlier query would cost nothing
        find_by_parses(parse(query, scorer.lexicon), executor)

    print(machine())
    for query in QUERIES:
        print(f"{seconds(partial(answer, query)):.2f} s  {query}")


if __name__ == "__main__":
    main()
