"""Goals for one thing, in rooms of boxes. What a pose sees and touches is checked against the boxes."""

import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from bags import typestore
from doubles import Models, TrueSegmenter
from meshes import cloud_of, floor, within, yard
from PIL import Image
from scipy.spatial.transform import Rotation

from openvoxel.errors import QueryError, SceneError
from openvoxel.export.floor_plan import FloorPlan
from openvoxel.export.goal_files import ROBOT
from openvoxel.export.selection import Selection
from openvoxel.navigation.connectivity import with_trusted_path
from openvoxel.navigation.floor_map import FloorMap
from openvoxel.navigation.goals import Robot
from openvoxel.navigation.mapping import map_floor
from openvoxel.navigation.object_goals import find_object_goal
from openvoxel.navigation.ros import PoseStamped
from openvoxel.navigation.sight import Lookout
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.relations.shapes import Shape
from openvoxel.scene import Scene
from openvoxel.synthetic.house import STOREY, House

VOXEL = 0.025
# Two rooms with a door of 0.7 m between them, and a porch beyond 0.3 m of floor that was not seen.
BOXES = {
    "wall": ((0.5, -1.5, 0), (0.55, 0.6, 1.5)),
    "jamb": ((0.5, 1.3, 0), (0.55, 1.5, 1.5)),
    "table": ((-1.7, -0.5, 0.7), (-0.7, 0.5, 0.75)),
    "pedestal": ((-1.3, -0.1, 0), (-1.1, 0.1, 0.7)),
    "screen": ((-0.8, -0.3, 0.75), (-0.75, 0.3, 1.3)),
    "chest": ((1.4, -1.4, 0), (1.8, -1, 0.4)),
    "thimble": ((-1.25, 0.4, 0.8), (-1.23, 0.42, 0.82)),
    "behind the screen": ((-1.0, -0.03, 0.8), (-0.94, 0.03, 0.86)),
    "under the table": ((-1.0, -0.4, 0.05), (-0.94, -0.34, 0.11)),
    "behind the wall": ((0.62, -0.8, 0.6), (0.72, -0.7, 0.7)),
    "high up": ((-0.3, -1.2, 2.3), (-0.2, -1.1, 2.4)),
    "in the chest": ((1.55, -1.25, 0.1), (1.65, -1.15, 0.2)),
    "on the porch": ((3.4, -0.1, 0.05), (3.6, 0.1, 0.25)),
}
WEST, PORCH = (-0.2, 0, 1.5), (2.8, 0, 0)
TURN = Rotation.from_euler("xyz", [70, -30, 140], degrees=True).as_matrix()


def in_world(points):
    """The rooms lie askew, far from the origin, and in millimetres."""
    return 1000 * (np.asarray(points) @ TURN.T + 50)


def in_room(points):
    return (np.asarray(points) / 1000 - 50) @ TURN


@cache
def rooms():
    mesh = yard(*BOXES.values(), ground=floor((-2.4, -1.5), (2, 1.5)) + floor((2.3, -0.6), (3.7, 0.6)))
    mesh.vertices = in_world(mesh.vertices)
    rasterizer = cloud_of(mesh, 800 * VOXEL).rasterizer
    voxels = rasterizer.model.world_centers(), rasterizer.model.world_sizes()
    floor_map = map_floor(*voxels, np.zeros(len(voxels[1]), bool), TURN[:, 2], 0.001, Robot.height)
    return rasterizer, floor_map.arrays()


def goal_for(name, start=WEST, path=(), **sizes):
    (rasterizer, arrays), robot = rooms(), Robot(**sizes)
    floor_map, centers = FloorMap.from_arrays(arrays, robot.height), rasterizer.model.world_centers()
    if len(path):
        floor_map = with_trusted_path(floor_map, robot.radius, in_world(path))
    members = within(in_room(centers), BOXES[name], slack=0.018)
    shape = Shape.of_voxels(floor_map.from_world(centers[members]), np.full(members.sum(), 0.8 * VOXEL))
    lookout = Lookout(rasterizer, floor_map, robot, members, shape)
    return find_object_goal(lookout, in_world([start]), "at the start")


def distance_from_above(place, box):
    return np.linalg.norm((np.clip(place, *box) - place)[:2])


def assert_sees(goal, name):
    """The robot touches nothing, faces the thing, and has a clear line to it. Returns where it stands."""
    robot, place, target = goal.robot, in_room(goal.pose.position), in_room(goal.target)
    assert abs(place[2]) < VOXEL and within(target[None], BOXES[name])[0]
    for box in BOXES.values():
        assert box[0][2] > robot.height or distance_from_above(place, box) > robot.radius - VOXEL / 2
    eye = place + np.array([0, 0, robot.eye_height])
    others = [box for other, box in BOXES.items() if other != name]
    assert not within(np.linspace(eye, target, 300), *others, slack=-0.005).any()
    looks = np.cos(goal.pitch) * (goal.pose.heading @ TURN) + [0, 0, np.sin(goal.pitch)]
    assert looks @ (target - eye) / np.linalg.norm(target - eye) > 0.999
    return place


@pytest.mark.parametrize(
    "name", ["thimble", "behind the screen", "under the table", "behind the wall", "table", "wall"]
)
def test_a_thing_of_any_size_is_seen_and_reached(name):
    goal = goal_for(name)
    assert goal.status == "reachable" and goal.visible >= 0.5
    true_gap = distance_from_above(assert_sees(goal, name), BOXES[name]) - Robot.radius
    assert true_gap <= Robot.reach and goal.gap == pytest.approx(true_gap, abs=0.06)


def test_a_low_camera_does_not_see_what_lies_deep_on_a_table():
    assert goal_for("behind the screen", camera_height=0.3).status == "out_of_sight"
    assert_sees(goal_for("under the table", camera_height=0.3), "under the table")


def test_a_thing_behind_a_wall_is_reached_through_the_door_or_not_at_all():
    assert in_room(goal_for("behind the wall").pose.position)[0] > 0.55
    goal = goal_for("behind the wall", radius=0.4)
    assert (goal.status, goal.pose) == ("out_of_sight", None) and "not connected" in goal.sentence


@pytest.mark.parametrize(
    ("name", "sizes", "gap"),
    [("high up", {}, 1.1), ("behind the screen", {"reach": 0.2}, 0.47), ("on the porch", {}, 1.4)],
)
def test_a_thing_out_of_reach_has_a_pose_from_which_it_is_seen(name, sizes, gap):
    goal = goal_for(name, **sizes)
    assert goal.status == "out_of_reach" and gap - 0.06 < goal.gap < gap + 0.3
    assert assert_sees(goal, name)[0] < 2


def test_the_start_decides_which_floor_is_connected():
    assert "not connected to that at the start" in goal_for("on the porch").sentence
    assert goal_for("on the porch", PORCH).status == "reachable"
    assert goal_for("thimble", PORCH).status != "reachable"
    for start in [(9, 0, 1), (-0.2, 0, 4), (1e9, 0, 0)]:
        assert "no free floor" in goal_for("thimble", start).sentence


def test_a_trusted_path_crosses_unseen_floor_and_no_obstacle():
    across = np.linspace((1.5, 0, 1.5), (2.8, 0, 1.5), 8)
    assert goal_for("on the porch", path=across).status == "reachable"
    assert goal_for("on the porch", path=across + np.array([0, 0, 2.8])).status == "out_of_reach"
    over_the_wall = np.linspace((-0.2, -0.5, 1.8), (1.2, -0.5, 1.8), 20)
    assert goal_for("behind the wall", path=over_the_wall, radius=0.4).status == "out_of_sight"


def test_a_thing_that_is_shut_in_has_no_pose():
    goal = goal_for("in the chest")
    assert (goal.status, goal.pose) == ("out_of_sight", None) and "hide" in goal.sentence


def test_what_is_too_high_is_said_to_be():
    assert "m higher than the robot" in goal_for("high up").sentence
    assert goal_for("high up", reach=1.5).status == "reachable"


def test_the_message_is_ros_s_field_for_field():
    """Each level is built by ROS's own type, which takes no missing or further field."""
    store, up = typestore(ros1=False), TURN[:, 2]
    heading = TURN @ [np.cos(2), np.sin(2), 0]

    def built(kind, values):
        fields = {
            name: built(inner, values[name]) if isinstance(values[name], dict) else values[name]
            for name, (_, inner) in store.fielddefs[kind][1]
        }
        assert [*fields] == [*values]
        return store.types[kind](**fields)

    kind = "geometry_msgs/msg/PoseStamped"
    sent = built(kind, PoseStamped.of("odom", (1.5, -2, 0.25), heading, up).model_dump())
    got = store.deserialize_cdr(store.serialize_cdr(sent, kind), kind)
    assert got.header.frame_id == "odom" and [*asdict(got.pose.position).values()][:3] == [1.5, -2, 0.25]
    turn = Rotation.from_quat([getattr(got.pose.orientation, axis) for axis in "xyzw"])
    assert np.allclose(turn.apply([[1, 0, 0], [0, 0, 1]]), [heading, up])


def test_the_command_for_a_query_and_for_an_id(cli, scene, id_of, tabletop):
    status, out, _ = cli(f"goal --id {id_of['basketball']} -s scene --json --out maps")
    document = json.loads(out)
    assert (status, document["status"], document["ids"]) == (0, "reachable", [id_of["basketball"]])
    assert document == json.loads(Path("maps/goals.json").read_text())
    place, things = np.array(document["pose"]["position"][:2]), {t.name: t for t in tabletop.things}
    assert tabletop.things[1].distance_from(place) > 0.19 and things["basketball"].distance_from(place) < 1
    assert (np.asarray(Image.open("maps/goals.png")) == ROBOT).all(axis=2).any()

    scene.rename(id_of["basketball"], "globe")
    status, out, _ = cli("goal --query 'the globe' -s scene --ros")
    message = json.loads(out)
    assert (status, message) == (0, document["pose_stamped"]) and message["header"]["frame_id"] == "map"
    pose, turn = document["pose"], message["pose"]["orientation"]
    assert [*message["pose"]["position"].values()] == pytest.approx([pose["x"], pose["y"], 0], abs=0.02)
    assert 2 * np.arctan2(turn["z"], turn["w"]) == pytest.approx(pose["yaw"])

    # A program that sends on what it reads must get nothing.
    assert cli("goal --query 'the globe' -s scene --ros --reach 0.01")[:2] == (1, "")
    status, out, _ = cli("goal --query 'the zeppelin' -s scene --json --out maps")
    assert (status, json.loads(out)["status"], json.loads(out)["pose"]) == (1, "no_match", None)
    assert not Path("maps/goals.png").exists()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "CLASS"),
        ("table --id 1", "CLASS"),
        ("table --reach 1", "--reach"),
        ("--id 1 --ros --json", "--ros"),
        ("--id 999", "999"),
        ("--id 1 --start 1,2", "--start"),
        ("--id 1 --start a,b,c", "--start"),
        ("--id 1 --start nan,0,0", "--start"),
        ("--id 1 --reach nan", "reach"),
        ("--id 1 --camera-height 2", "--camera-height"),
        ("--id 1 --frame-id 'a b'", "frame"),
    ],
)
def test_bad_arguments_are_named(cli, with_a_part, arguments, named):
    status, out, err = cli(f"goal -s {with_a_part} {arguments}")
    assert (status, out) == (2, "") and named in err


def test_unseen_floor_is_trusted_only_where_it_is_needed(cli, scene, id_of):
    ball = id_of["basketball"]
    assert not scene.goal(id_=ball, trust_path=True).on_unseen_floor
    wide = f"goal --id {ball} -s scene --json --robot-radius 0.55"
    assert cli(wide)[0] == 1
    status, out, _ = cli(f"{wide} --trust-path")
    assert status == 0 and json.loads(out)["on_unseen_floor"]


def test_the_floor_map_is_made_once_for_a_scale_and_written_only_if_asked(scene, id_of, monkeypatch):
    ball, first = id_of["basketball"], scene.goal(id_=id_of["basketball"], remember=False)
    assert not [*scene.path.glob("labels-*/*")]
    larger = scene.goal(id_=ball, metres_per_unit=1.2)
    assert larger.map_from_world[2][2] == pytest.approx(1.2 * first.map_from_world[2][2])
    monkeypatch.delattr("openvoxel.pipeline.navigating.map_floor")
    assert Scene(scene.path, models=Models()).goal(id_=ball, metres_per_unit=1.2).pose == larger.pose


def test_a_scene_without_a_scale_asks_for_one(scene, id_of, monkeypatch):
    monkeypatch.setattr(type(scene.state), "metres_per_unit", None)
    with pytest.raises(SceneError, match="metres_per_unit"):
        scene.goal(id_=id_of["basketball"])
    assert scene.goal(id_=id_of["basketball"], metres_per_unit=1).status == "reachable"


def test_in_a_bag_s_scene_the_message_is_in_the_bag_s_frame(scene, id_of):
    object.__setattr__(scene.state.frames[0], "world_frame", "odom")
    goal = scene.goal(id_=id_of["cap"])
    message = goal.pose_stamped
    assert message.header.frame_id == "odom"
    assert (*message.pose.position.model_dump().values(),) == goal.pose.position
    turn = Rotation.from_quat([*message.pose.orientation.model_dump().values()])
    assert turn.apply([1, 0, 0]) == pytest.approx(goal.pose.heading, abs=0.01)


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    """Two storeys, in voxels so coarse that a floor's layers are as far apart as its band is wide."""
    house, folder = House.generate(0, storeys=2, rooms=1, width=128), tmp_path_factory.mktemp("house")
    house.write(folder / "capture")
    request = runner.Request(folder / "scene", capture=folder / "capture", changes={"build.voxel_size": 0.05})
    runner.run(request, Progress(), Models(TrueSegmenter(house, folder / "capture")))
    return house, Scene(folder / "scene", models=Models())


@pytest.mark.parametrize(("name", "storey"), [("stove", 0), ("sofa", 1)])
def test_a_goal_lies_on_the_thing_s_own_storey(house, name, storey):
    house, scene = house
    [thing] = [thing for thing in house.things if thing.name == name]
    middle = np.mean([part.center for part in thing.parts], axis=0)
    id_ = min(scene.objects, key=lambda entry: np.linalg.norm(entry.center - middle)).id
    goal = scene.goal(id_=id_)
    assert (goal.status, goal.storey, goal.on_unseen_floor) == ("reachable", storey, False)
    *place, height = goal.pose.position
    assert height == pytest.approx(storey * STOREY, abs=0.05)
    assert 0.2 <= thing.distance_from(np.array(place)) < 0.6
    [elsewhere, *_] = [room.center for room in house.rooms if room.storey != storey]
    assert scene.goal(id_=id_, start=elsewhere).pose is None

    plan = FloorPlan.of(Selection(scene.state), storey)
    assert all((scene.object(own).center[2] > STOREY - 0.1) == storey for own in plan.outlines)


def test_a_plan_of_a_storey_that_is_not_there(house):
    with pytest.raises(QueryError, match="storey 2"):
        FloorPlan.of(Selection(house[1].state), 2)
