import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
import yaml
from meshes import CRATE, PEBBLE, QUICK, SMALL_CRATE, cloud_of, crate, floor, within, yard
from PIL import Image
from scipy.spatial.transform import Rotation

from openvoxel.errors import SceneError
from openvoxel.navigation.goals import MIN_AREA, Robot, find_goals
from openvoxel.navigation.mapping import map_floor


def floor_map_of(cloud, metres_per_unit=1, robot_height=1.2, guessed=False):
    model = cloud.rasterizer.model
    voxels = model.world_centers(), model.world_sizes(), np.broadcast_to(guessed, len(model))
    return map_floor(*voxels, cloud.up, metres_per_unit, robot_height)


def goals_at(mesh, *boxes, robot=Robot(), turn=np.eye(3), scale=1.0, up=(0, 0, 1)):  # noqa: B008
    mesh.vertices = mesh.vertices @ turn.T * scale + 50 * scale
    cloud = cloud_of(mesh, 0.02 * scale, turn @ up / np.linalg.norm(up))
    points = cloud.rasterizer.model.world_centers()
    own = points[within((points / scale - 50) @ turn, *boxes)]
    goals = find_goals("crate", own, floor_map_of(cloud, 1 / scale, robot.height), robot, MIN_AREA)
    return [
        goal.pose and ((np.array(goal.pose.position) / scale - 50) @ turn, goal.pose.heading @ turn)
        for goal in goals.goals
    ]


def towards(box, place):
    return (np.clip(place, *box) - place)[:2]


@pytest.mark.parametrize(
    "world",
    [{}, {"turn": Rotation.from_euler("xyz", [70, -30, 140], degrees=True).as_matrix(), "scale": 1000.0}],
)
def test_a_pose_30_cm_from_each_large_region_and_facing_it(world):
    # Up is given a degree wrong, which over this floor is more than its band.
    poses = goals_at(yard(), CRATE, SMALL_CRATE, PEBBLE, up=(0.02, 0.01, 1), **world)
    for box, (place, heading) in zip((CRATE, SMALL_CRATE), poses, strict=True):
        gap = towards(box, place)
        assert np.linalg.norm(gap) == pytest.approx(0.3, abs=0.035) and abs(place[2]) < 0.025
        assert heading[:2] @ gap / np.linalg.norm(gap) > 0.97


def test_only_on_floor_that_was_seen():
    [(place, _)] = goals_at(yard(CRATE, ground=floor((0.5, -2), (1.5, 0.9))), CRATE)
    assert place[1] == pytest.approx(-0.1, abs=0.035)
    assert goals_at(yard(CRATE, ground=floor((0.4, -0.1), (1.6, 1.1))), CRATE) == [None]


def test_the_robot_must_fit_and_may_pass_under_what_is_higher():
    strip, shelf = floor((0.7, -2), (1.3, 0.8)), ((0, -1.5, 0.5), (2, 0.1, 0.55))
    assert goals_at(yard(CRATE, ground=strip), CRATE, robot=Robot(radius=0.35)) == [None]
    assert goals_at(yard(CRATE, shelf, ground=strip), CRATE) == [None]
    assert goals_at(yard(CRATE, shelf, ground=strip), CRATE, robot=Robot(height=0.4)) != [None]


def test_a_wide_robot_stops_as_near_as_it_can():
    [(place, _)] = goals_at(yard(CRATE), CRATE, robot=Robot(radius=0.5))
    assert 0.5 <= np.linalg.norm(towards(CRATE, place)) < 0.57


def test_not_from_behind_a_wall():
    wall = ((0, 0.02, 0), (2, 0.05, 1))
    assert goals_at(yard(CRATE, wall, ground=floor((0, -2), (2, 0))), CRATE) == [None]


@pytest.mark.parametrize(("run", "reached"), [(3, True), (0.01, False)])
def test_the_floor_goes_up_a_ramp_and_not_up_a_step(run, reached):
    rise, box = 0.3, ((5.2, -0.3, 0.3), (5.8, 0.3, 0.9))
    corners = [(x, y, z) for x, z in ((-2, 0), (0, 0), (run, rise), (6.5, rise)) for y in (-1, 1)]
    faces = [face for n in (0, 2, 4) for face in ((n, n + 2, n + 3), (n, n + 3, n + 1))]
    cloud = cloud_of(trimesh.Trimesh(corners, faces) + crate(box))
    points, floor_map = cloud.rasterizer.model.world_centers(), floor_map_of(cloud)
    goals = find_goals("crate", points[within(points, box)], floor_map, Robot(), MIN_AREA)
    if reached:
        [pose] = goals.poses
        assert np.linalg.norm(towards(box, pose.position)) == pytest.approx(0.3, abs=0.035)
        assert pose.position[2] == pytest.approx(rise, abs=0.025)
        way = floor_map.on_map(np.linspace([-1, 0, 0], [4.5, 0, rise], 99))
        assert floor_map.free[*floor_map.cells(way)[1]].sum() == 99
    else:
        assert not goals.goals and 1.8 <= goals.area_off_the_map < 3  # 1.8, in whole patches


def test_floor_that_was_only_guessed_is_not_free():
    cloud = cloud_of(yard(CRATE))
    guessed = np.linalg.norm(cloud.rasterizer.model.world_centers() - [-1, 0, 0], axis=1) < 0.2
    floor_map = floor_map_of(cloud, guessed=guessed)
    assert floor_map.free[*floor_map.cells(np.array([[-1, 0], [-1, 0.3]]))[1]].tolist() == [False, True]


def test_a_wrong_scale_is_named():
    for scale in (0.001, 1000):
        with pytest.raises(SceneError, match="metres_per_unit"):
            floor_map_of(cloud_of(yard()), scale)


def test_the_command_and_its_map_as_ros_reads_it(cli):
    yard().apply_scale(100).apply_translation([0, 300, 70]).export("yard.ply")
    cli("build yard.ply -s scene --depth-only --set build.voxel_size=2")
    assert "--metres-per-unit" in cli("goal upright -s scene")[2]
    cli(f"label -s scene --classes level,upright {QUICK}")
    status, out, err = cli(f"goal Upright -s scene --metres-per-unit 0.01 --out maps --json {QUICK}")
    document, description = json.loads(out), yaml.safe_load(Path("maps/map.yaml").read_text())
    assert (
        status == 0 and "Labelling" not in err and document == json.loads(Path("maps/goals.json").read_text())
    )
    assert Path("maps/map.pgm").read_bytes().startswith(b"P5") and Image.open("maps/goals.png").mode == "RGB"

    def state(world):
        x, y, z, _ = np.array(description["map_from_world"]) @ [*world, 1]
        assert abs(z) < 0.03
        column, row = (np.subtract([x, y], description["origin"][:2]) // description["resolution"]).astype(
            int
        )
        darkness = 1 - np.asarray(Image.open(Path("maps", description["image"])))[-1 - row, column] / 255
        return ("free", "unknown", "occupied")[
            int(darkness >= description["free_thresh"]) + int(darkness > description["occupied_thresh"])
        ]

    assert [state([100, y, 70]) for y in (350, 250, 550)] == ["occupied", "free", "unknown"]
    pose = document["goals"][0]["pose"]
    assert state(pose["position"]) == "free"
    assert np.linalg.norm(towards(CRATE, np.subtract(pose["position"], [0, 300, 70]) / 100)) < 0.36
    assert np.allclose(
        np.array(document["map_from_world"])[:2] @ [*pose["position"], 1], [pose["x"], pose["y"]]
    )

    assert cli(f"goal upright -s scene --metres-per-unit 0.01 --min-area 50 --out maps {QUICK}")[0] == 1
    Path("maps/goals.json").unlink()
    assert "exists" in cli("goal upright -s scene --metres-per-unit 0.01 --out maps")[2]


def test_it_labels_what_it_needs_and_takes_the_scale_from_the_sensor(cli, own_scene):
    status, out, err = cli("goal 'brown table' -s scene --json")
    assert "Labelling the scene as brown table, wall" in err and status in (0, 1)
    assert json.loads(out)["goals"][0]["center"] == pytest.approx([0, 0], abs=0.1)


def test_a_class_that_no_object_answers_to_has_no_goal_though_it_wins_the_labels(scene):
    assert (scene.label(["zeppelin", "blue"]).labels == 0).any()
    assert not scene.goals("zeppelin").goals and scene.goals("brown").goals
