"""Storeys and rooms, and queries about them, on generated houses."""

import csv
import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from doubles import Models, TrueSegmenter
from houses import ScannedHouse
from hypothesis import given, settings
from hypothesis import strategies as st
from rooms import VOCABULARY, answered, executor_by_words, workshop
from scipy.spatial.transform import Rotation

from openvoxel.errors import QueryError
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.relations.rooms import RoomOptions, Samples, find_rooms, segment
from openvoxel.relations.shapes import Shapes
from openvoxel.retrieval.plan import checked_plan
from openvoxel.retrieval.rooms import RoomIndex
from openvoxel.retrieval.search import find_by_plan
from openvoxel.retrieval.space import SpatialContext
from openvoxel.scene import Scene
from openvoxel.scenemap.rooms import RoomLocator, room_kinds, with_named_rooms
from openvoxel.synthetic.house import STOREY, House

DOWNSTAIRS = ["hallway 1", "kitchen", "bathroom", "living room"]
UPSTAIRS = ["hallway 2", "bedroom", "office", "dining room"]


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """In a tilted world, far from its origin."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.9, -0.4, 0.5]).as_matrix(), (500, -200, 70)
    return ScannedHouse.of(House.generate(0, width=112), tmp_path_factory.mktemp("house"), pose, 0.07)


@pytest.fixture(scope="module")
def scene_map(scan):
    return scan.scene_map()


@pytest.fixture(scope="module")
def executor(scan, scene_map):
    return executor_of(scan, scene_map)


def executor_of(scan, scene_map):
    shapes = Shapes(scan.model.world_centers(), scan.model.world_sizes(), scan.groups.voxel_rows(), scan.up)
    space = SpatialContext(scene_map.objects, scan.groups, lambda: shapes, scan.cameras, 1)
    names = [entry.category for entry in scene_map.objects]
    return replace(executor_by_words(names, space), rooms=RoomIndex.of(scene_map))


def test_each_room_is_found_on_its_storey_and_named_by_its_things(scan, scene_map):
    tally = scan.tally(scene_map)
    assert tally["rooms found"] == tally["listed rooms"] == 8
    assert tally["things in their room"] == tally["things"] == 13
    assert [room.name for room in scan.counterparts(scene_map)] == DOWNSTAIRS + UPSTAIRS
    assert [own.floor_height for own in scene_map.storeys] == pytest.approx([0, STOREY], abs=0.1)
    assert all(abs(entry.above_floor) < 0.2 for entry in scene_map.objects if entry.kind == "thing")
    assert not any(entry.room for entry in scene_map.objects if entry.kind == "structure")


def test_without_a_scale_the_cameras_height_stands_in(scan, scene_map):
    cameras = np.array([camera.position for camera in scan.cameras.values()])
    floor, centers = scene_map.scaled(40).floor_from_world, scan.model.world_centers()
    rooms = find_rooms(scan.model, centers, np.zeros(len(centers), bool), cameras, np.array(floor), None)
    assert [room.storey for room in rooms] == [room.storey for room in scene_map.rooms]
    expected = [1600 * room.area for room in scene_map.rooms]
    assert [room.area for room in rooms] == pytest.approx(expected, rel=0.1)


def test_rooms_keep_their_ids_and_a_new_one_gets_a_new_id(scan, scene_map):
    """The earlier map lacks the largest room, and the later frames were all taken in that."""
    new, *others = scene_map.rooms
    earlier = [room.model_copy(update={"id": 20 - room.id}) for room in others]
    floor, centers = np.array(scene_map.floor_from_world), scan.model.world_centers()
    camera = np.array([new.center]) + scan.up
    options, on_wall = RoomOptions(enclosed=None), np.zeros(len(centers), bool)
    rooms = find_rooms(scan.model, centers, on_wall, camera, floor, 1, earlier, options)
    assert [room.id for room in rooms] == [19, *(room.id for room in earlier)]


def surfaces(walls, floors, height=2.4, step=0.04):
    """Samples of walls (x, y, x, y) and of floors (x, y, x, y, z), in metres."""
    points, normals = [], []
    for *corners, z in floors:
        x, y = np.meshgrid(*(np.arange(low, high, step) for low, high in np.reshape(corners, (2, 2)).T))
        points.append(np.c_[x.ravel(), y.ravel(), np.full(x.size, z)])
        normals.append(np.tile([0.0, 0, 1], (x.size, 1)))
    for start, end in np.reshape(walls, (-1, 2, 2)):
        length = np.linalg.norm(end - start)
        along, z = (
            own.ravel() for own in np.meshgrid(np.arange(0, length, step), np.arange(0, height, step))
        )
        points.append(np.c_[start + np.outer(along / length, end - start), z])
        normals.append(np.tile([*((end - start)[::-1] * [1, -1] / length), 0], (z.size, 1)))
    points = np.concatenate(points)
    return Samples(points, np.concatenate(normals), np.zeros(len(points), bool), step)


def areas(samples, *cameras):
    regions = segment(samples, np.c_[cameras, np.full(len(cameras), 1.5)], RoomOptions())
    return sorted(region.area for region in regions)


SHELL, FLOOR = [(0, 0, 8, 0), (8, 0, 8, 4), (8, 4, 0, 4), (0, 4, 0, 0)], (0, 0, 8, 4, 0)


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        ([], [32]),
        ([(3, 0, 3, 1), (3, 1.9, 3, 4)], [12, 20]),  # a door
        ([(3, 0, 3, 4)], [12, 20]),  # a closed one
        ([(3, 0, 3, 0.8), (3, 3.2, 3, 4)], [32]),  # an arch
        ([(4, 1.8, 4.4, 1.8), (4, 2.2, 4.4, 2.2)], [32]),  # a column
        ([(0, 1, 0.3, 1), (1, 0, 1, 1)], [32]),  # a cupboard's inside
    ],
)
def test_only_a_doorway_parts_two_rooms(inside, expected):
    assert areas(surfaces(SHELL + inside, [FLOOR]), (1.5, 2), (6, 2)) == pytest.approx(expected, rel=0.1)


def test_a_low_divider_parts_nothing_unless_it_is_known_for_a_wall():
    samples = surfaces([*SHELL, (3, 0, 3, 1), (3, 1.9, 3, 4)], [FLOOR], height=1.1)
    assert len(areas(samples, (1.5, 2), (6, 2))) == 1
    assert len(areas(replace(samples, on_wall=samples.normals[:, 2] == 0), (1.5, 2), (6, 2))) == 2


def test_a_narrow_hallway_is_one_room_past_facing_doors():
    """It leads from a hall at x < 3, between two rooms whose doors face each other."""
    walls = [(0, 0, 9, 0), (9, 0, 9, 7), (9, 7, 0, 7), (0, 7, 0, 0), (3, 0, 3, 3), (3, 4, 3, 7)]
    walls += [own for y in (3, 3.95) for own in ((3, y, 7, y), (7.9, y, 9, y))]
    found = areas(surfaces(walls, [(0, 0, 9, 7, 0)]), (1, 3), (8, 3.5), (6, 1), (6, 6))
    assert found == pytest.approx([18, 18, 26.7], rel=0.1)


def test_a_glimpse_through_a_door_is_no_room():
    walls = [*SHELL[::2], SHELL[3], (8, 0, 8, 1.5), (8, 2.4, 8, 4), (11, 1, 11, 3)]
    samples = surfaces(walls, [FLOOR, (8, 1.5, 9.5, 2.4, 0), (9.5, 1, 11, 3, 0)])
    assert len(areas(samples, (4, 2))) == 1 and len(areas(samples, (4, 2), (10, 2))) == 2


def test_a_large_table_and_a_roof_are_no_storeys():
    samples = surfaces(SHELL, [FLOOR, (1, 0.5, 7, 3.5, 0.75), (0, 0, 8, 4, 2.6)])
    [region] = segment(samples, np.array([[0.5, 2, 1.5], [4, 2, 6]]), RoomOptions())
    assert region.center[2] == pytest.approx(0, abs=0.02)


def test_rooms_that_lie_far_apart_need_no_plan_between_them():
    one = surfaces(SHELL, [FLOOR])
    both = Samples(
        np.r_[one.points, np.add(one.points, [1e5, 1e5, 0])],
        np.tile(one.normals, (2, 1)),
        np.tile(one.on_wall, 2),
        0.04,
    )
    assert areas(both, (4, 2), (1e5 + 4, 1e5 + 2)) == pytest.approx([32, 32], rel=0.1)


def test_a_table_top_has_no_rooms(finished):
    scene_map = Scene(finished).scene_map
    assert scene_map.floor_from_world and not scene_map.rooms and not scene_map.storeys


def test_a_point_is_in_the_room_of_its_own_storey(scan, scene_map):
    locator = RoomLocator.of(scene_map)
    for room in scene_map.rooms:
        assert locator.room_at(np.add(room.center, 2.4 * scan.up)) == room
    assert locator.room_at(np.add(scene_map.rooms[0].center, 30 * scan.world_from_house[:3, 0])) is None


def renamed(scene_map, **names):
    objects = [
        entry.model_copy(update={"category": names.get(entry.category, entry.category)})
        for entry in scene_map.objects
    ]
    return with_named_rooms(scene_map.model_copy(update={"objects": objects}))


def test_names_follow_the_things(scan, scene_map):
    changed = renamed(scene_map, desk="bunk bed", lamp="refrigerator", toilet="gizmo", sink="doodad")
    rooms = dict(zip(DOWNSTAIRS + UPSTAIRS, scan.counterparts(changed), strict=True))
    assert {rooms["bedroom"].name, rooms["office"].name} == {"bedroom 1", "bedroom 2"}
    assert rooms["living room"].name.rstrip(" 12") in ("living room/kitchen", "kitchen/living room")
    assert (rooms["bathroom"].name, rooms["bathroom"].confidence) == (f"room {rooms['bathroom'].id}", 0)
    executor = executor_of(scan, changed)
    assert answered("how many kitchens are there", executor).value == 2
    for room in changed.rooms:
        assert answered(f"the {room.name}", executor).rooms == [room]
    assert answered("the second bedroom", executor).value == "bedroom 2"


def test_one_doubtful_thing_gives_a_room_no_further_use(scan, scene_map):
    """A crib is also a bed, and each of the two tells a bedroom."""
    doubtful = {"category": "crib", "confidence": 0.4}
    objects = [
        own.model_copy(update=doubtful) if own.category == "lamp" else own for own in scene_map.objects
    ]
    rooms = scan.counterparts(with_named_rooms(scene_map.model_copy(update={"objects": objects})))
    assert [(room.name, room.also) for room in rooms] == [(name, []) for name in DOWNSTAIRS + UPSTAIRS]


def test_the_kinds_of_room_are_written_in_the_vocabularys_terms():
    terms = {term for noun in VOCABULARY.nouns for term in (noun.name, *noun.broader)}
    assert not {term for kind in room_kinds() for term in (*kind.telling, *kind.hinting)} - terms
    words = [word for kind in room_kinds() for word in (kind.name, *kind.synonyms)]
    assert len({*words}) == len(words) and not [word for word in words if VOCABULARY.find(word)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the chair in the bedroom", ["chair, bedroom"]),
        ("the chair in the dining room", ["chair, dining room"]),
        ("chairs that are not in the bedroom", ["chair, dining room"]),
        ("all the chairs except the one in the dining room", ["chair, bedroom"]),
        ("In the bedroom, find the chair.", ["chair, bedroom"]),
        ("the chairs outside the bedroom", ["chair, dining room"]),
        ("the chair in the bedrom", ["chair, bedroom"]),
        ("the sofa in the lounge", ["sofa, living room"]),
        ("the chair in the kitchen", []),
        ("the chair in the garage", []),
        ("the sofa that is not in the garage", ["sofa, living room"]),
        ("the sofa in the house", ["sofa, living room"]),
        ("what is in the bathroom?", ["sink, bathroom", "toilet, bathroom"]),
        ("what does the kitchen contain", ["refrigerator, kitchen", "stove, kitchen"]),
        ("seats in the bedroom or in the living room", ["chair, bedroom", "sofa, living room"]),
        ("seats in the bedroom and living room", ["chair, bedroom", "sofa, living room"]),
        ("the largest thing in the bedroom", ["bed, bedroom"]),
        ("the chair in the room with the bed", ["chair, bedroom"]),
        ("the chair in the same room as the dining table", ["chair, dining room"]),
        ("the chair in the bedroom next to the bed", ["chair, bedroom"]),
        ("the chair in the dining room on the floor", ["chair, dining room"]),
        ("the bedroom chair", ["chair, bedroom"]),
        ("the dining room chair", ["chair, dining room"]),
        ("the bedroom's chair", ["chair, bedroom"]),
        ("the kitchen sink", ["sink, bathroom"]),  # a name, and no condition
        ("seats downstairs", ["sofa, living room"]),
        ("the downstairs seats", ["sofa, living room"]),
        ("seats that are not downstairs", ["chair, bedroom", "chair, dining room"]),
        ("the sofa upstairs", []),
        ("the bed on the top floor", ["bed, bedroom"]),
        ("the bed on the first floor", ["bed, bedroom"]),
        ("the bed on the second floor", ["bed, bedroom"]),
        ("the bed on the ground floor", []),
        ("the bed on storey 7", []),
        ("the staircase in hallway 1", ["staircase, hallway 1"]),
        ("the staircase in the upstairs hallway", []),
        ("the bed above the stove", []),
    ],
)
def test_things_by_their_rooms(scene_map, executor, text, expected):
    entries = [scene_map.by_id[match.ids[0]] for match in answered(text, executor).matches]
    assert sorted(f"{entry.category}, {scene_map.room_of(entry).name}" for entry in entries) == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Which room is the sofa in?", "living room"),
        ("in which room can I find a toilet", "bathroom"),
        ("the desk is in what room?", "office"),
        ("which room has the bed in it", "bedroom"),
        ("which room is the piano in", None),
        ("which floor is the bed on?", 1),
        ("on which storey is the kitchen", 0),
        ("how many rooms are there?", 8),
        ("how many rooms are upstairs", 4),
        ("how many bedrooms does the house have", 1),
        ("how many garages are there", 0),
        ("how many rooms have a chair", 2),
        ("how many rooms have no chair", 6),
        ("how many floors are there", 2),
        ("how many chairs are in the bedroom?", 1),
        ("how many chairs does the kitchen have", 0),
        ("how many chairs are upstairs", 2),
        ("is there a bathroom", True),
        ("is there a bathroom upstairs?", False),
        ("is the sofa in the kitchen", False),
        ("is the bed upstairs?", True),
        ("does the bathroom have a sink?", True),
        ("does the office have a sink?", False),
        ("which room is the smallest", "bathroom"),
        ("the smallest room on the top floor", "office"),
        ("the room with a piano", None),
    ],
)
def test_questions(executor, text, value):
    assert answered(text, executor).value == value


def test_answers_name_their_rooms(scan, scene_map, executor):
    def rooms(text):
        return {room.name for room in answered(text, executor).rooms}

    assert rooms("what rooms are there?") == rooms("list the rooms") == {*DOWNSTAIRS, *UPSTAIRS}
    assert str(answered("something to sit on in a bedroom", executor).plan.relations[0]) == "in ('bedroom')"
    assert rooms("which rooms are upstairs") == {*UPSTAIRS}
    assert rooms("which rooms have a chair") == {"bedroom", "dining room"}
    assert answered("which room is the sofa in", executor).sentence == "The sofa is in the living room."
    assert "1 in the bedroom" in answered("how many chairs are in each room?", executor).sentence
    assert "in the office" in answered("where is the desk", executor).sentence
    true = scan.house.rooms[DOWNSTAIRS.index("kitchen")]
    assert answered("how big is the kitchen", executor).value == pytest.approx(true.area, rel=0.15)
    [note] = answered("what is in the garage", executor).notes[:1]
    assert "no 'garage'" in note and "kitchen" in note
    for text in ("what colour is the kitchen", "how far is the sofa from the kitchen"):
        with pytest.raises(QueryError, match="of a room"):
            answered(text, executor)


def test_the_wall_of_a_room_is_that_of_its_storey(scan, executor):
    walls = [id_ for id_, thing in enumerate(scan.house.things, 1) if thing.name == "wall"]
    found = [answered(f"the wall of the {room}", executor).matches[0].ids for room in ("kitchen", "office")]
    assert found == [[id_] for id_ in walls]


def test_a_users_name_for_a_thing_goes_before_a_rooms(scan, scene_map):
    [bed] = [entry for entry in scene_map.objects if entry.category == "bed"]
    objects = [
        e.model_copy(update={"category": "den", "renamed": True}) if e is bed else e
        for e in scene_map.objects
    ]
    executor = executor_of(scan, scene_map.model_copy(update={"objects": objects}))
    assert answered("the den", executor).matches[0].ids == [bed.id]


WORDS = (
    "the a cup 's of on in which room rooms kitchen upstairs floor first 2 not with has no how many or , is"
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=10))
def test_any_words_about_rooms_get_an_answer_or_a_refusal(executor, words):
    with suppress(QueryError):
        assert answered(" ".join(words).replace(" 's", "'s"), executor).sentence


def test_a_scene_without_rooms_says_so():
    room = workshop()
    assert room.found("the lamp in the kitchen") == ["lamp"]
    assert room.find("how many rooms are there").value == 1
    found = room.find("which room is the hammer in")
    assert found.matches and found.value is None and "not divided into rooms" in found.sentence
    plan = checked_plan({"target": "lamp", "relations": [{"kind": "in", "anchors": [{"target": "office"}]}]})
    found = find_by_plan(plan, replace(room.executor, notes=[]))
    assert found.matches and "'office' was left out" in found.notes[0]


def test_a_house_grows_by_a_storey_and_is_listed_and_exported(cli, tmp_path):
    house = House.generate(3, storeys=2, rooms=1, width=128)

    def scanned(storey):
        cameras = {name: own for name, own in house.cameras.items() if own.position[2] // STOREY == storey}
        replace(house, cameras=cameras).write(capture := tmp_path / f"storey-{storey}")
        return capture, Models(TrueSegmenter(house, capture))

    capture, models = scanned(0)
    request = runner.Request(tmp_path / "scene", capture=capture, changes={"build.voxel_size": 0.07})
    runner.run(request, Progress(), models)
    capture, models = scanned(1)
    scene = Scene(tmp_path / "scene", models=models)
    earlier = scene.scene_map
    scene.update(capture, world="same")
    scene_map = scene.scene_map
    assert len(earlier.storeys) == 1 and len(earlier.rooms) >= 2
    for room in earlier.rooms:
        assert RoomLocator.of(scene_map).room_at(np.add(room.center, [0, 0, 1])).id == room.id
    found = [RoomLocator.of(scene_map).room_at(room.center + np.array([0, 0, 1])) for room in house.rooms]
    assert [room.storey for room in found] == [0, 0, 1, 1] and len({room.id for room in found}) == 4
    names = {entry.id: scene_map.room_of(entry).name for entry in scene_map.objects if entry.room}
    assert len({*names.values()}) >= 2

    listed = cli("list -s scene")[1]
    assert "storey" in listed and all(room.name in listed for room in scene_map.rooms)
    answer = json.loads(cli("query 'how many rooms are upstairs' -s scene --json")[1])
    assert answer["value"] == len(answer["rooms"]) and {room["storey"] for room in answer["rooms"]} == {1}
    answer = json.loads(cli("query 'what is upstairs' -s scene --json")[1])
    assert answer["ids"] and all(own["room"] == names[own["ids"][0]] for own in answer["instances"])
    assert cli("export -s scene --inventory a.csv --report a.html")[0] == 0
    rows = [*csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())]
    assert {row["storey"] for row in rows} == {"0", "1"}
    assert all(row["room"] == names[int(row["id"])] for row in rows)
    page = (tmp_path / "a.html").read_text()
    assert page.count('<polygon class="room"') == len(scene_map.rooms) and "Storey 1" in page
