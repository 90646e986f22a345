"""Names, conditions and questions, on generated rooms whose answers follow from their geometry."""

from dataclasses import replace

import numpy as np
import pytest
from rooms import VOCABULARY, Room, box, workshop

from openvoxel.errors import QueryError
from openvoxel.retrieval.predicates import chance_of_rank
from openvoxel.retrieval.scorer import PhraseScorer
from openvoxel.scenemap.embeddings import Embeddings

STOOLS = ["first stool", "second stool", "third stool", "fourth stool"]


@pytest.fixture(scope="module")
def room():
    return workshop()


def study(**options):
    """The desk and the stools stand along the far wall, and the scan was taken from the middle."""
    stools = [
        (name, box(x, 1.6, 0, 0.3, 0.3, 0.5)) for name, x in zip(STOOLS, (-2, -1.4, 1.2, 1.8), strict=True)
    ]
    things = [
        ("floor", box(0, 0, -0.01, 6, 5, 0.01)),
        ("far wall", box(0, 2.5, 0, 6, 0.02, 2.6)),
        ("side wall", box(-3, 0, 0, 0.02, 5, 2.6)),
        ("desk", box(0, 2.1, 0, 1.4, 0.7, 0.75)),
        ("red sofa", box(0, -2, 0, 2, 0.9, 0.8)),
        ("tall lamp", box(-2.75, 2.25, 0, 0.3, 0.3, 1.6)),
        ("short lamp", box(-2.75, 0, 0, 0.3, 0.3, 1.2)),
        ("wooden chair", box(1.6, -2, 0, 0.5, 0.5, 0.9)),
        ("plastic chair", box(2.5, 0.5, 0, 0.5, 0.5, 0.9)),
        *stools,
    ]
    return Room(things, eye=(0, 0, 1.5), **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the couch", ["red sofa"]),
        ("the seat opposite the desk", ["red sofa"]),
        ("the lamp in the corner", ["tall lamp"]),
        ("the shortest lamp", ["short lamp"]),
        ("facing the desk, the third stool from the left", ["third stool"]),
        ("the second stool from the right", ["third stool"]),
        ("the second closest stool to the tall lamp", ["second stool"]),
        ("the stool to the left of the desk", ["second stool"]),
        # Whoever faces the sofa has the desk behind them.
        ("the chair to the left of the sofa", ["wooden chair"]),
        ("the chair made of plastic", ["plastic chair"]),
        ("the chair that is not wooden", ["plastic chair"]),
        ("stools", STOOLS),
        ("lighting", ["tall lamp", "short lamp"]),
        ("stools within 80 cm of the desk", STOOLS[1:3]),
        ("all the seats except the stools", ["red sofa", "wooden chair", "plastic chair"]),
        ("the desk and the lamps", ["desk", "tall lamp", "short lamp"]),
        ("the piano or the desk", ["desk"]),
        ("the fifth stool from the left", []),
        ("the chair to the right of the sofa", []),
        ("the green sofa", []),
    ],
)
def test_referring_without_a_view(text, expected):
    assert sorted(study().found(text)) == sorted(expected)


def test_a_condition_that_fails_is_no_match(room):
    for text in ("the jar on the floor", "the hammer in the crate", "the lamp's shade", "the yellow crate"):
        assert room.found(text) == [], text
    assert "none of them is as the query says" in room.find("the jar on the floor").notes[0]


def test_an_anchor_that_is_not_there_is_named_and_is_no_match_unless_denied(room):
    finding = room.find("the lamp next to the piano")
    assert not finding.matches and "'piano'" in finding.notes[0]
    assert room.found("the lamp that is not next to the piano") == ["lamp"]


def test_not_a_thing_gives_another(room):
    assert "jar" not in room.found("not a jar")[0]


def test_a_part_answers_to_its_name_alone(room):
    assert room.found("the aerial") == ["aerial"]
    assert sorted(room.found("lids")) == ["cork lid", "tin lid"]


def test_a_purpose_is_read_as_a_description_where_it_is_no_place():
    room = Room([("mat to put under the cup", box(0, 0, 0, 1, 1, 0.1)), ("bench", box(3, 0, 0, 1, 1, 1))])
    finding = room.find("a mat to put under the cup")
    assert finding.matches[0].ids == [1] and "'under the cup' was read as a description" in finding.notes[0]


def test_a_rename_adds_and_hides_nothing():
    places = [box(x, 0, 0, 0.4, 0.4, 0.9) for x in range(4)]
    names = ["chair", "old chair", "left throne", "plain chair"]
    room = Room([*zip(names, places, strict=True)], renamed=names[:3])
    assert sorted(room.found("all the chairs")) == ["chair", "old chair", "plain chair"]
    assert room.found("the left throne") == ["left throne"] and room.found("old chair") == ["old chair"]


def test_a_rename_leaves_the_confidence_of_the_others():
    things = [("chair", box(0, 0, 0, 0.4, 0.4, 0.9)), ("worn old kitchen chair", box(1, 0, 0, 0.4, 0.4, 0.9))]
    before, after = (Room(things, renamed=names).find("chairs").matches for names in ([], ["chair"]))
    assert after[0].belief > before[0].belief and after[1] == before[1]


def test_the_view_decides_between_equals_only(room):
    one_jar = room.sight((0, -2, 1.6), (0, 0, 0.8), hidden=("green jar", "clear jar"))
    assert room.found("the jar", one_jar) == ["brown jar"]
    assert room.found("the green jar", one_jar) == ["green jar"]


@pytest.mark.parametrize(
    ("text", "value", "sentence"),
    [
        ("How many jars are on the bench?", 2, 'There are 2, each listed as "jar".'),
        ("how many pianos are there", 0, "There are none."),
        ("Is there a hammer on the bench?", True, "Yes, there is one: hammer."),
        ("is the hammer on the rack", False, "No, there is none."),
        ("what colour is the crate under the bench", "red", "The crate is red."),
        ("How tall is the lamp?", 0.45, "m tall."),
        ("how long is the bench", 1.8, "m long."),
        ("how wide is the bench", 0.8, "m wide."),
        (
            "how far is the radio from the hammer",
            0.385,
            "The gap between the radio and the hammer is 0.39 m.",
        ),
        ("is the lamp taller than the radio", True, "lamp."),
        ("is the bench smaller than the radio", False, "none."),
        ("how high is the clock above the floor", 1.7, "m above the floor."),
        ("how tall is the piano", None, "Nothing matches."),
    ],
)
def test_questions_at_any_scale(text, value, sentence):
    finding = workshop(scale=0.003).find(text)
    assert finding.value == (pytest.approx(value, abs=0.05) if isinstance(value, float) else value)
    assert finding.sentence.endswith(sentence)


@pytest.mark.parametrize("text", ["how tall is the lamp", "the jar within a metre of the lamp"])
def test_lengths_need_a_scale(text):
    room = workshop()
    room.executor = replace(room.executor, space=replace(room.executor.space, metres_per_unit=None))
    with pytest.raises(QueryError, match="set_scale"):
        room.find(text)


def test_the_odds_do_not_depend_on_an_embedders_scale(room):
    scorer = room.executor.scorer
    shrunk = Embeddings(0.1 * scorer.embeddings.image, scorer.embeddings.text)
    other = PhraseScorer(scorer.objects, shrunk, VOCABULARY, scorer.embedders)
    np.testing.assert_allclose(
        other.scores("green jar").log_odds, scorer.scores("green jar").log_odds, atol=1e-3
    )


def test_the_chance_of_a_rank_is_that_of_so_many_rivals_ahead():
    chances = chance_of_rank(np.array([1, 3, 2.0]), np.array([0.9, 0.5, 0.2]), 2)
    np.testing.assert_allclose(chances, [0.5 * 0.8 + 0.5 * 0.2, 0, 0.5])
