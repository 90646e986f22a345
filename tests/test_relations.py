"""Relations, on a generated workshop that is upright, and on one that is tilted, shrunk and far away."""

import json
from dataclasses import replace

import numpy as np
import pytest
from rooms import Room, box, workshop
from scipy.spatial.transform import Rotation

from openvoxel.errors import QueryError
from openvoxel.relations.graph import scene_graph
from openvoxel.relations.up import up_direction

TURN = Rotation.from_euler("zyx", [31, 117, -48], degrees=True).as_matrix()
FRONT, BACK = ((0, -2.2, 1.6), (0, 0, 0.8)), ((0, 2.0, 1.6), (0, 0, 0.8))


@pytest.fixture(scope="module", params=[{}, {"turn": TURN, "scale": 0.003}], ids=["upright", "tilted"])
def room(request):
    return workshop(**request.param)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the jar on the rack", "clear jar"),
        ("which jar is standing beside the hammer?", "green jar"),
        ("the jar on the bench next to the lamp", "brown jar"),
        ("find the nearest jar to the lamp", "brown jar"),
        ("the jar that's furthest from the hammer", "clear jar"),
        ("the jar that is not on the bench", "clear jar"),
        ("the biggest jar", "clear jar"),
        ("the largest jar on the bench", "green jar"),
        ("the smallest jar", "brown jar"),
        ("the tallest thing on the bench", "lamp"),
        ("the topmost jar", "clear jar"),
        ("the crate underneath the bench", "red crate"),
        ("what's under the bench?", "red crate"),
        ("the ball inside the crate", "white ball"),
        ("the crate with the ball in it", "blue crate"),
        ("the thing with the radio on top of it", "bench"),
        ("the jar below the clock", "clear jar"),
        ("the thing above the clear jar", "clock"),
        ("the clock hanging on the wall", "clock"),
        ("the object between the hammer and the brown jar", "radio"),
        ("the jar near the thing between the green jar and the radio", "green jar"),
        ("the ball in the crate that is farthest from the lamp", "white ball"),
        ("the radio's dial", "dial"),
        ("the aerial of the radio", "aerial"),
        ("the lid of the jar beside the lamp", "cork lid"),
        ("the green jar's lid", "tin lid"),
        ("the dial on the radio", "dial"),
        ("the radio", "radio"),
    ],
)
def test_without_a_view(room, text, expected):

    assert room.found(text) == [expected]


@pytest.mark.parametrize(
    ("text", "from_the_front", "from_the_back"),
    [
        ("the leftmost jar on the bench", "green jar", "brown jar"),
        ("the ball on the right", "black ball", "white ball"),
        ("the crate furthest to the left", "blue crate", "red crate"),
        ("the jar on the bench to the left of the radio", "green jar", "brown jar"),
        ("the ball closest to me", "black ball", "white ball"),
        ("the ball in the background", "white ball", "black ball"),
    ],
)
def test_sides_follow_the_viewer(room, text, from_the_front, from_the_back):
    assert room.found(text, room.sight(*FRONT)) == [from_the_front]
    assert room.found(text, room.sight(*BACK)) == [from_the_back]


def test_in_front_behind_and_in_the_picture(room):
    assert room.found("the thing to the right of the green jar", room.sight(*FRONT)) == ["hammer"]
    assert room.found("the thing on the bench behind the brown jar", room.sight(*FRONT)) == ["lamp"]
    assert room.found("the thing on the bench in front of the brown jar", room.sight(*BACK)) == ["lamp"]
    one_jar = room.sight(*FRONT, hidden=("green jar", "clear jar"))
    assert (
        room.found("the jar in this picture", one_jar)
        == room.found("the leftmost jar", one_jar)
        == ["brown jar"]
    )
    assert room.found("the hammer on the left", room.sight(*FRONT, hidden=("hammer",))) == []
    with pytest.raises(QueryError, match="`view`"):
        room.found("the jar closest to me")


def test_one_or_many(room):
    finding = room.find("the jar")
    ranked = [room.names[candidate.ids[0] - 1] for candidate in finding.matches + finding.runners_up]
    assert len(finding.matches) == 1 and set(ranked[:3]) == {"green jar", "brown jar", "clear jar"}
    assert set(room.found("all the jars")) == set(ranked[:3])
    assert set(room.found("every jar on the bench")) == {"green jar", "brown jar"}
    assert set(room.found("everything on the bench")) == {"green jar", "brown jar", "hammer", "radio", "lamp"}


@pytest.mark.parametrize(
    "text", ["the saw", "the saw on the bench", "the hammer on the rack", "the radio's wheel"]
)
def test_no_match_comes_with_the_nearest(room, text):
    finding = room.find(text)
    assert not finding.matches and finding.runners_up


def test_a_doubtful_anchor_is_settled_by_the_relation(room):
    """The best "jar" alone is the largest, which is on the rack."""
    assert room.found("the jar") == ["clear jar"]
    [check] = room.find("the hammer beside the jar").matches[0].checks
    assert (check.relation, room.names[check.anchors[0][0] - 1]) == (
        "near",
        "green jar",
    ) and check.truth > 0.4


def test_the_graph(room):
    graph = scene_graph(room.shapes, range(1, room.groups.count + 1))
    edges = {
        (room.names[id_ - 1], e.kind, room.names[e.to - 1]) for id_, found in graph.items() for e in found
    }
    supports = {thing: (kind, other) for thing, kind, other in edges if kind == "on"}
    expected = dict.fromkeys(["green jar", "brown jar", "hammer", "radio", "lamp"], "bench")
    expected |= dict.fromkeys(["bench", "red crate", "blue crate", "black ball", "wall"], "floor")
    expected |= {"clear jar": "rack", "clock": "wall"}
    assert {thing: supports[thing][1] for thing in expected} == expected and "floor" not in supports
    assert {edge for edge in edges if edge[1] == "in"} == {("white ball", "in", "blue crate")}
    assert ("hammer", "next to", "green jar") in edges and ("hammer", "next to", "lamp") not in edges
    assert ("clock", "above", "clear jar") in edges or ("clock", "above", "rack") in edges


def test_a_graph_that_keeps_settled_edges_is_the_whole_graph(room):
    ids = [*range(1, room.groups.count + 1)]
    whole = scene_graph(room.shapes, ids)
    for name in ("bench", "blue crate", "hammer"):
        others = [id_ for id_ in ids if room.names[id_ - 1] != name]
        without = scene_graph(room.shapes, others)
        assert scene_graph(room.shapes, others, settled={id_: whole[id_] for id_ in others}) == without
        assert scene_graph(room.shapes, ids, settled=without) == whole


def test_what_hangs_under_a_table_is_not_in_it():
    legs = [box(x, y, 0, 0.05, 0.05, 0.7) for x in (-0.5, 0.5) for y in (-0.3, 0.3)]
    table = np.concatenate([box(0, 0, 0.7, 1.2, 0.8, 0.04), *legs])
    room = Room([("table", table), ("apron", box(0, 0, 0.4, 0.6, 0.05, 0.32))])
    assert "in" not in [edge.kind for edge in scene_graph(room.shapes, [1, 2])[2]]


def test_an_upright_box_turns_with_its_thing():
    turn = Rotation.from_euler("z", 30, degrees=True).as_matrix()
    upright = Room([("plank", box(0, 0, 0, 0.9, 0.3, 0.2) @ turn.T)], turn=TURN).shapes.upright_box(1)
    np.testing.assert_allclose(upright.size, (0.9, 0.3, 0.2), atol=0.025)
    assert abs(np.dot(upright.along, TURN @ turn[:, 0])) > 0.999
    np.testing.assert_allclose(upright.center, TURN @ (1000, 1000, 1000.1), atol=0.01)


def test_up_is_found_from_any_few_cameras_even_rolled_ones(fused, views):
    rolled = np.eye(4)
    rolled[:3, :3] = Rotation.from_euler("z", 20, degrees=True).as_matrix()
    cameras = [view.camera for view in views]
    tilted = [replace(camera, world_from_cam=camera.world_from_cam @ rolled) for camera in cameras[:2]]
    for chosen in (cameras, cameras[:1], tilted):
        assert up_direction(fused, chosen)[2] > np.cos(np.radians(2))


@pytest.mark.parametrize("rolls", [[90], [-90], [180], [-40, 0, 40]])
def test_up_is_found_from_frames_that_roll_or_lie_on_their_side(fused, views, rolls):
    def rolled(camera, degrees):
        roll = np.eye(4)
        roll[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
        return replace(camera, world_from_cam=camera.world_from_cam @ roll)

    cameras = [rolled(views[1].camera, degrees) for degrees in rolls] + [rolled(views[2].camera, rolls[0])]
    assert up_direction(fused, cameras)[2] > np.cos(np.radians(2))


def test_the_scene_map_holds_the_graph_and_captions_take_their_placement_from_it(finished):
    scene_map = json.loads((finished / "scene_map.json").read_text())
    assert scene_map["up"][2] > 0.999
    objects = scene_map["objects"]
    table = min(objects, key=lambda entry: abs(entry["upright_box"]["size"][0] - 1.24))
    things = [entry for entry in objects if entry["center"][2] > 0.725]
    assert len(things) == 7 and all(
        entry["relations"][0] == {"kind": "on", "to": table["id"]} for entry in things
    )
    assert all(entry["caption"].endswith(f", on the {table['category']}") for entry in things)


def test_a_map_of_many_objects():
    places = [(x, y) for x in range(20) for y in range(20)]
    stools = [("stool", box(x, y, 0, 0.2, 0.2, 0.2)) for x, y in places]
    jars = [("jar", box(x, y, 0.2, 0.04, 0.04, 0.06)) for x, y in places[::3]]
    others = [
        (f"kind{n} ware{n}", box(x + 0.5, y + 0.5, 0, 0.05, 0.05, 0.05))
        for n, (x, y) in enumerate(places * 2)
    ]
    room = Room([*stools, *jars, *others, ("flag", box(7.2, 7, 0, 0.05, 0.05, 0.4))])
    assert room.find("the stool closest to the flag").matches[0].ids == [places.index((7, 7)) + 1]
    assert len(room.find("all the stools with a jar on them").matches) == len(jars)
