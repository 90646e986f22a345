"""Retrieval's rules, apart from any real model."""

import numpy as np
import pytest
from doubles import ColourEmbedder

from openvoxel.errors import QueryError
from openvoxel.geometry.box import Box
from openvoxel.retrieval.english import singulars
from openvoxel.retrieval.finding import checked_query, find_by_plan
from openvoxel.retrieval.matcher import Matcher
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.search import Search, Sight
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import SceneObject
from openvoxel.scenemap.groups import Groups
from openvoxel.settings import QuerySettings


def retriever(looks, captions=None, sizes=None, **settings):
    origin, embedder = (0, 0, 0), ColourEmbedder()
    texts = dict.fromkeys(["caption", "category", "description", "thumbnail"], "")
    objects = [
        SceneObject(
            id=id_,
            kind="thing",
            confidence=1,
            center=origin,
            box=Box(origin, origin),
            voxels=size,
            views=[],
            **texts,
        )
        for id_, size in enumerate(sizes or [10] * len(looks), 1)
    ]
    embeddings = Embeddings(embedder.embed_texts(looks), embedder.embed_texts(captions or looks)[:, None])
    groups = Groups(np.arange(len(looks) + 1))
    matcher = Matcher(objects, embeddings, groups, embedder, embedder, QuerySettings(**settings))

    def find(text, visible=None):
        sight = None if visible is None else Sight(None, visible)
        return find_by_plan(Plan(text), Search(matcher, groups, None, sight))

    return find


def found(retriever, text, visible=None):
    return [match.ids for match in retriever(text, visible).matches]


def test_captions_decide_between_things_that_look_alike():
    assert found(retriever(["red", "red", "blue"], captions=["green", "red", "red"]), "red") == [[2]]


def test_the_view_decides_between_equals_only():
    scene = retriever(["red", "red", "blue"])
    assert found(scene, "red", np.array([2, 3])) == [[2]]
    assert found(scene, "red", np.array([3])) == [[1]]


def test_a_thing_wins_over_a_scrap_that_looks_the_same():
    assert found(retriever(["red", "red", "grey", "grey"], sizes=[20, 900, 9, 9]), "red") == [[2]]


def test_nothing_matches_unless_an_answer_is_demanded():
    finding = retriever(["red", "blue"])("green")
    assert not finding.matches and len(finding.runners_up) == 2
    assert found(retriever(["red", "blue"], always_answer=True), "green") == [[1]]


@pytest.mark.parametrize("sizes", [[400, 10, 10, 10, 10], [10, 10, 10, 10, 400]])
def test_a_small_thing_needs_the_same_score_as_a_large_one(sizes):
    looks = ["red", "blue", "blue", "grey", "grey"]
    assert found(retriever(looks, sizes=sizes, min_score=1.05), "red") == [[1]]
    assert found(retriever(looks, sizes=sizes, min_score=1.07), "red") == []


@pytest.mark.parametrize("text", ["", " \n?", "x" * 1001])
def test_empty_and_endless_queries_are_refused(text):
    with pytest.raises(QueryError):
        checked_query(text)


@pytest.mark.parametrize(
    ("plural", "singular"),
    [
        ("red stools", "red stool"),
        ("benches", "bench"),
        ("vases", "vase"),
        ("batteries", "battery"),
        ("knives", "knife"),
        ("scarves", "scarf"),
        ("bottles of oil", "bottle of oil"),
    ],
)
def test_a_plural_offers_its_singular(plural, singular):
    assert singular in singulars(plural)
    assert not singulars("wine glass")
