"""Captions' form and retrieval's rules, apart from any real model."""

import cv2
import numpy as np
import pytest
from doubles import ColourEmbedder

from openvoxel.captioning.scene_map import Evidence, SceneObject
from openvoxel.captioning.sightings import _cut
from openvoxel.captioning.wording import canonical, category_of, describe
from openvoxel.errors import QueryError
from openvoxel.geometry.box import Box
from openvoxel.grouping.groups import Groups
from openvoxel.retrieval.english import singulars
from openvoxel.retrieval.finding import checked_query, find_by_plan
from openvoxel.retrieval.matcher import Matcher
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.search import Search, Sight
from openvoxel.settings import QuerySettings


@pytest.mark.parametrize(
    ("description", "category"),
    [
        ("wooden ladder with five rungs", "wooden ladder"),
        ("Green and white watering can placed on a lawn", "watering can"),
        ("small, round, blue-colored tin lying on a rug", "tin"),
        ("lamp, which appears to be switched on", "lamp"),
        ("hand holding a small, flat thing", "hand"),
        ("desk and on the desk a pen", "desk"),
        ("orange", "orange"),
        ("", "object"),
    ],
)
def test_the_category_is_the_subject_of_the_description(description, category):
    assert category_of(description) == category


def test_the_canonical_form():
    assert canonical("tin", "red, white in colour", "storage") == "tin, red white, for storage"
    assert canonical("tin", "red", "") == "tin, red"


def described(looks, replies):
    class Guesser:
        def look(self, pictures):
            return self

        def ask(self, questions, max_tokens):
            return [[replies.pop(0) for _ in questions[0]]]

    judge = ColourEmbedder()
    [wording] = describe(Guesser(), judge, [None], judge.embed_texts([looks]))
    assert not replies
    return wording.description, wording.caption


def test_the_reply_that_fits_the_picture_wins_and_stays_one_line():
    guesses = ["blue kettle", "red, flat, flat, flat", "red\x1b\nkettle with a lid on a", "", "green wall"]
    assert described("red", [*guesses, "red", "tea"]) == (
        "red kettle with a lid",
        "kettle, red with a lid, for tea",
    )


def test_a_guess_that_does_not_fit_is_not_passed_on():
    assert described("nothing much", [*["blue kettle"] * 5, "grey"]) == (
        "unrecognised object",
        "unrecognised object, grey",
    )


def retriever(looks, links=(), captions=None, sizes=None, **settings):
    origin, embedder = (0, 0, 0), ColourEmbedder()
    texts = dict.fromkeys(["caption", "category", "description", "thumbnail"], "")
    objects = [
        SceneObject(id=id_, center=origin, box=Box(origin, origin), voxels=size, views=[], **texts)
        for id_, size in enumerate(sizes or [10] * len(looks), 1)
    ]
    evidence = Evidence(embedder.embed_texts(looks), embedder.embed_texts(captions or looks)[:, None])
    table = np.array(links).reshape(-1, 3)
    groups = Groups(np.arange(len(looks) + 1), table[:, :2].astype(int), table[:, 2], {})
    matcher = Matcher(objects, evidence, groups, embedder, embedder, QuerySettings(**settings))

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


def test_pieces_come_back_together_and_neighbours_do_not():
    looks = ["red", "red", "red", "red", "blue", "grey", "grey", "grey", "grey"]
    links = [(1, 2, 0.3), (2, 3, 0.3), (1, 4, 0.05), (1, 5, 0.3), (3, 6, 0.9), (1, 7, 0.9)]
    sizes = [10, 10, 10, 10, 10, 2, 500, 10, 10]
    assert found(retriever(looks, links, sizes=sizes), "red") == [[1, 2, 3, 6]]
    assert found(retriever(looks, links, sizes=sizes, join_pieces=False), "red") == [[1]]


def test_a_thing_wins_over_a_scrap_that_looks_the_same_and_takes_its_like_sized_pieces():
    scene = retriever(
        ["red", "red", "red blue", "grey", "grey", "grey", "grey"],
        [(2, 3, 0.8), (2, 4, 0.8)],
        sizes=[20, 900, 2000, 1900, 9, 9, 9],
    )
    assert found(scene, "red") == [[2, 3]]


def test_a_backdrop_is_shown_by_a_patch_with_nothing_on_it():
    photo, thing = np.full((300, 400, 3), 90, np.uint8), np.zeros((150, 200), bool)
    photo[60:260, 160:390], thing[30:130, 80:195] = 255, True
    assert (_cut(photo, ~thing).portrait() == 90).all()
    assert _cut(photo, thing).bare is None


def test_a_seam_gets_no_credit_for_its_surroundings_and_a_thin_thing_does():
    photo, line = np.full((150, 200, 3), 250, np.uint8), np.eye(150, 200, dtype=bool)
    [crop] = _cut(photo, line).evidence()
    assert np.median(crop) == 128
    photo[cv2.dilate(line.view(np.uint8), np.ones((3, 3))) > 0] = (200, 0, 0)
    assert len(_cut(photo, line).evidence()) == 2


def test_nothing_matches_unless_an_answer_is_demanded():
    finding = retriever(["red", "blue"])("green")
    assert not finding.matches and len(finding.runners_up) == 2
    assert found(retriever(["red", "blue"], always_answer=True), "green") == [[1]]


def test_a_score_that_will_do_for_a_large_surface_will_not_for_a_scrap():
    looks, least = ["red", "blue", "blue", "grey", "grey"], 1.029
    assert found(retriever(looks, sizes=[400, 10, 10, 10, 10], min_score=least), "red") == [[1]]
    assert found(retriever(looks, sizes=[10, 10, 10, 10, 400], min_score=least), "red") == []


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
