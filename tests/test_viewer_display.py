"""What the viewer's server works out for the page, without a browser."""

import shutil
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
import trimesh
from doubles import Models
from fastapi.testclient import TestClient
from generated_splats import discs

from openvoxel.capture.surfaces import read_surface
from openvoxel.edits.state import SceneState
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import as_point
from openvoxel.geometry.camera import Camera
from openvoxel.messages import PYTHON
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.server.access import Access
from openvoxel.synthetic.house import SLAB, STOREY, House
from openvoxel.viewer import photos
from openvoxel.viewer.display import Display, Look
from openvoxel.viewer.framing import Pose
from openvoxel.viewer.points import thinned
from openvoxel.viewer.viewer import viewer_app

MAGENTA, UP = (255, 0, 255), np.array([0.0, 0, 1])


def look_from(pose, **changes):
    usual = {"width": 160, "height": 120, "chosen": [], "hidden": [], "mode": "colour", "cut_away": True}
    return Look(pose=pose, **usual | changes)


def test_the_ceiling_and_the_near_wall_give_way_only_to_someone_outside(tmp_path, monkeypatch):
    monkeypatch.setattr(Scene, "up", UP)  # these photos show more ceiling than floor
    house = House.generate(storeys=1, rooms=1, width=96)
    floor, walls = house.things[:2]
    walls.parts.extend(floor.placed(np.array([0, 0, STOREY]), 0).parts)  # a ceiling
    for name, camera in [*house.cameras.items()]:
        above = camera.position + camera.rotation[:, 2] + 1.5 * UP
        house.cameras[f"{name}_up"] = Camera.looking_at(camera.position, above, UP, (96, 72), camera.fx)
    house.write(tmp_path / "capture")
    request = runner.Request(
        tmp_path / "scene", ["build"], tmp_path / "capture", changes={"build.voxel_size": 0.08}
    )
    runner.run(request, Progress())
    display, room = Display(Scene(tmp_path / "scene"), 1000), house.rooms[1].center

    def met(offset, aim=(0, 0, 0), **changes):
        """Where the middle pixel's ray ends, from the middle of the room's floor."""
        pose = Pose(eye=as_point(room + offset), target=as_point(room + aim))
        return display.trace(look_from(pose, **changes), 160).points()[60, 80] - room

    assert met((1, 0, 9), (1, 1, 0), cut_away=False)[2] == pytest.approx(STOREY - SLAB, abs=0.3)
    assert met((1, 0, 9), (1, 1, 0)) == pytest.approx((1, 1, 0), abs=0.15)
    assert met((0, -8, 1), (0, 0, 1), cut_away=False)[1] < -1.8
    assert met((0, -8, 1), (0, 0, 1))[1] > 1.8
    assert met((0, 0, 1), (0, -1, 1))[1] == pytest.approx(-2.15, abs=0.3)
    assert met((0, 1, 1), (0, -1, 3))[2] == pytest.approx(STOREY - SLAB, abs=0.15)


def test_a_subject_is_first_shown_whole_and_from_the_height_of_its_photos(scene):
    display = Display(scene, 1000)
    pose = display.overview(4 / 3, 0)
    ids = display.ids(display.trace(look_from(pose), 160), [])
    things = {entry.id for entry in scene.objects if entry.kind == "thing"}
    assert things <= {*ids.ravel()} and things.isdisjoint([*ids[[0, -1]].ravel(), *ids[:, [0, -1]].ravel()])
    slopes = [camera.rotation[2, 2] for camera in scene.state.cameras]
    assert display.framing.camera(pose, 4, 3).rotation[2, 2] == pytest.approx(np.median(slopes), abs=0.02)


@pytest.mark.parametrize("kind", ["splat", "mesh", "cloud"])
def test_a_source_is_shown_in_place_of_the_voxels(scene, id_of, tabletop, tmp_path, monkeypatch, kind):
    ball, shape = id_of["basketball"], next(t for t in tabletop.things if t.name == "basketball").parts[0]
    mesh = trimesh.creation.icosphere(3, shape.radii[0]).apply_translation(shape.center)
    mesh.visual.vertex_colors = np.uint8(MAGENTA + 30 * np.abs(mesh.vertex_normals) * (-1, 1, -1))
    cloud = trimesh.PointCloud(mesh.vertices, mesh.visual.vertex_colors)
    (mesh if kind == "mesh" else cloud).export(tmp_path / "ball.ply")
    splat = discs(mesh.vertices, mesh.vertex_normals, 0.01, colours=(1, 0, 1))
    source = splat if kind == "splat" else read_surface(tmp_path / "ball.ply", colour=True)
    monkeypatch.setattr(SceneState, "source", source)
    display = Display(scene, 1000)
    pose = Pose(eye=as_point(np.add(shape.center, (0, -0.4, 0.3))), target=as_point(shape.center))

    def magenta(**changes):
        return np.abs(display.picture(look_from(pose, **changes))[0] - np.array(MAGENTA)).max(axis=2) < 90

    shown, outlined = magenta(), display.ids(display.picture(look_from(pose))[1], []) == ball
    assert (shown & outlined).sum() > 0.75 * (shown | outlined).sum()
    assert magenta(hidden=[ball])[outlined].mean() < 0.3 and not magenta(mode="objects").any()


def test_the_voxels_stand_in_for_a_source_and_photos_that_are_gone(own_capture, tmp_path, monkeypatch):
    def gone(_):
        raise CaptureError("the splat is gone.")

    runner.run(runner.Request(tmp_path / "scene", ["build"], own_capture), Progress())
    view = "view_00.png"
    photo = Scene(tmp_path / "scene").photo(view)
    shutil.rmtree(own_capture)
    monkeypatch.setattr(SceneState, "source", property(gone))
    display = Display(Scene(tmp_path / "scene"), 1000)
    _, pixels, is_rendered = photos.photo(display, view)
    assert display.notes[0] == "the splat is gone."
    assert is_rendered and np.median(np.abs(pixels - photo.astype(int))) < 10


def test_a_crop_has_its_object_in_the_middle(scene, id_of):
    mug = scene.object(id_of["blue mug"])
    crop = photos.crop(Display(scene, 1000), mug.views[0], mug.id).astype(int)
    places = np.argwhere(crop[..., 2] > 2 * crop[..., 0] + 40) / photos.CROP_SIZE
    assert (places.min(axis=0) + places.max(axis=0)) / 2 == pytest.approx((0.5, 0.5), abs=0.06)
    assert np.ptp(places, axis=0).max() == pytest.approx(1 / photos.SURROUNDINGS, abs=0.08)


def test_fewer_points_are_larger(scene):
    (_, all_sizes), (rows, sizes) = (thinned(scene.state.model, limit) for limit in (10**7, 5000))
    assert 1000 < len(rows) <= 5000 and sizes.min() > all_sizes.max()


def test_requests_that_make_no_sense_are_refused(with_a_part):
    look = look_from(Pose(eye=(0, -2, 2), target=(0, 0, 0.7))).model_dump()
    app = viewer_app(Scene(with_a_part, models=Models()), Access(), 1000, PYTHON)
    client = TestClient(app, "http://127.0.0.1")
    assert client.post("/viewer/picture", json=look | {"chosen": [999], "hidden": [-1]}).status_code == 200
    for path, body in [
        ("picture", look | {"width": 10**5}),
        ("picture", look | {"pose": {"eye": (0, 0, 1), "target": (0, 0, 1)}}),
        ("picture", look | {"pose": {"eye": (1e300, 0, 1), "target": (0, 0, 1)}}),
        ("picture", look | {"pose": look["pose"] | {"storey": 5}}),
        ("close-up", look | {"chosen": [999]}),
        ("photo", {"view": "../manifest.json", "chosen": []}),
        ("download", {"format": "exe", "chosen": [], "hidden": []}),
    ]:
        reply = client.post(f"/viewer/{path}", json=body)
        assert 400 <= reply.status_code < 500 and reply.json()["remedy"], (path, body)


def test_the_command_prints_an_address_with_a_token_on_the_next_free_port(cli, with_a_part, monkeypatch):
    monkeypatch.setattr("openvoxel.cli.viewing.wait_for_interrupt", lambda: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, address, _ = cli(f"view -s {with_a_part} --port {port}")
    printed = urlsplit(address.strip())
    assert code == 0 and printed.hostname == "127.0.0.1" and printed.port > port
    assert len(printed.query.removeprefix("token=")) == 32
