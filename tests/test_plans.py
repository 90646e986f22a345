"""From words to a plan: by the parser, and by a chat model."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import in_turn, says

from openvoxel.errors import QueryError
from openvoxel.retrieval.parser import parse


@pytest.mark.parametrize(
    ("text", "plan"),
    [
        ("Where is my kettle?", "'my kettle'"),
        ("Could you please find the nearest stool to the door", "'stool', closest ('door')"),
        ("WHAT IS ON THE DESK", "thing, on ('DESK')"),
        ("each lamp that isn\u2019t on the floor", "every 'lamp', not on ('floor')"),
        ("the jar on the bench next to the sink", "'jar', on ('bench'), near ('sink')"),
        ("the jar on the bench that is next to the sink", "'jar', on ('bench', near ('sink'))"),
        ("the jar beside the pot on the stove", "'jar', near ('pot', on ('stove'))"),
        ("the jar beside the sink and on the tray", "'jar', near ('sink'), on ('tray')"),
        ("the desk with the laptop on it", "'desk', carrying ('laptop')"),
        ("the biggest red box in this photo", "'red box', largest, in view"),
        ("the stool on the right-hand side of the image", "'stool', rightmost"),
        ("the cup on the tray, on the left", "'cup', on ('tray'), leftmost"),
        ("the cup right next to the kettle", "'cup', near ('kettle')"),
        ("the cup just to the left of the tallest bottle", "'cup', left of ('bottle', tallest)"),
        ("the box sitting behind the chair on the left", "'box', behind ('chair', leftmost)"),
        ("anything between the two lamps", "thing, between ('lamps') and ('lamps')"),
        ("the lid of the pot on the stove", "'lid', part of ('pot', on ('stove'))"),
        ("the bicycle's front wheel", "'front wheel', part of ('bicycle')"),
        ("a tool on the wall for cutting wood", "'tool for cutting wood', on ('wall')"),
        ("the pot on the stove that is furthest from the tap", "'pot', on ('stove'), farthest ('tap')"),
        ("the pot on the stove that is furthest to the left", "'pot', on ('stove'), leftmost"),
        ("the most distant tree", "'tree', rearmost"),
    ],
)
def test_paraphrases(text, plan):
    assert str(parse(text)) == plan


@pytest.mark.parametrize(
    "text",
    [
        "a glass of water",
        "something to write on",
        "a vase with birds on its side",
        "a novel by Tolstoy",
        "fruit that grows on trees",
        "pick axe",
        "all-purpose cleaner",
        "black and white cushion",
        "on the table",
        "窓のそばの椅子",
    ],
)
def test_a_description_is_left_whole(text):
    plan = parse(text)
    assert (plan.phrase, plan.relations, plan.every) == (text, [], False)


WORDS = (
    "the a cup 's of on in it to left right most closest from between and not that is with , all thing what"
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=12))
def test_any_words_give_a_plan_with_the_right_number_of_anchors(words):
    for relation in parse(" ".join(words).replace(" 's", "'s")).all_relations():
        assert len(relation.anchors) <= 1 or relation.kind == "between"
        assert all(anchor.words.strip() for anchor in relation.anchors)


@pytest.mark.parametrize("piece", [" on the cup", "'s cup", " with a cup on it"])
def test_endless_nesting_is_refused_or_left_as_words(piece):
    try:
        assert len(parse(("the cup" + piece * 200)[:1000]).all_relations()) <= 8
    except QueryError as error:
        assert "more than 8 relations" in str(error)


def thing(target):
    return {"target": target, "attributes": []}


GOOD = {"things": [thing(""), thing("blue")], "relations": [{"thing": 0, "kind": "carrying", "to": [1]}]}


@pytest.mark.parametrize(
    "relations",
    [
        [{"thing": 0, "kind": "inside out", "to": [1]}],
        [{"thing": 0, "kind": "between", "to": [1]}],
        [{"thing": 1, "kind": "on", "to": [1]}],
        [{"thing": 0, "kind": "on", "to": [5]}],
        [{"thing": -1, "kind": "on", "to": [1]}],
        [],
    ],
)
def test_a_chat_models_plan_is_checked_and_carried_out(cli, own_scene, serve, relations):
    chat = serve(in_turn(says(GOOD | {"relations": relations}), says(GOOD)))
    status, out, _ = cli(
        f"query 'its stand' -s scene --set query.planner=chat --chat-url {chat.url} --json --explain"
    )
    answer = json.loads(out)
    assert status == 0 and len(chat.heard) == 2 and answer["plan"]["relations"][0]["kind"] == "carrying"
    assert answer["instances"][0]["center"][2] == pytest.approx(0.68, abs=0.06)
