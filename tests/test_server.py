"""The HTTP server, on a generated scene with stand-in models."""

import base64
import io
import json
import os
import queue
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import pytest
from doubles import Models, TrueSegmenter
from fastapi.testclient import TestClient
from PIL import Image

from openvoxel.capture.images import encode_image
from openvoxel.errors import SceneError, SetupError
from openvoxel.export.goal_files import as_document
from openvoxel.geometry.masks import innermost_pixel
from openvoxel.geometry.stored_camera import StoredCamera
from openvoxel.messages import Message
from openvoxel.scene import Scene
from openvoxel.server.access import MAX_BODY, Access
from openvoxel.server.app import HTTP, create_app
from openvoxel.server.failures import for_clients
from openvoxel.server.listening import serving
from openvoxel.server.service import Service
from openvoxel.server.updates import ENDED_EARLY, Updates

HERE = "http://127.0.0.1:8000"
TOKEN = "a-token-for-the-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


class Fatal:
    """Ends the process that unpickles it, as a lack of memory would."""

    def __reduce__(self):
        return os._exit, (9,)


def client_of(scene, access=None, **options):
    service = Service(scene, HTTP, **options)
    app = create_app(service, access or Access(), Updates(service, Fatal()))
    return TestClient(app, HERE, raise_server_exceptions=False)


@pytest.fixture(scope="module")
def reader(with_a_part):
    return client_of(Scene(with_a_part, models=Models()))


@pytest.fixture(scope="module")
def guarded(with_a_part):
    """As a server on all addresses would be. The test client opens no socket."""
    return client_of(Scene(with_a_part, models=Models()), Access("0.0.0.0", TOKEN, ("Robot",)))


@pytest.fixture
def writer(scene):
    return client_of(scene, writable=True)


def pixels_of(response):
    assert response.status_code == 200, response.text
    return np.asarray(Image.open(io.BytesIO(response.content)))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": HERE, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:8000"}, 403),
        ({"Host": "other.example@localhost"}, 403),
        ({"Host": "192.0.2.1:8000"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:8001"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_foreign_hosts_and_other_sites_are_refused(reader, headers, status):
    for path in ("/api/scene", "/docs"):
        response = reader.get(path, headers=headers)
        assert response.status_code == status
    assert status == 200 or response.json().keys() == {"cause", "remedy"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (BEARER, 200),
        (BEARER | {"Host": "192.0.2.1:8000"}, 200),
        (BEARER | {"Host": "robot:8000"}, 200),
        (BEARER | {"Host": "other.example"}, 403),
        (BEARER | {"Origin": "http://other.example"}, 403),
        ({}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": f"Bearer {TOKEN}x"}, 401),
        ({"Authorization": "Bearer \xe9".encode("latin-1")}, 401),
        ({"Cookie": f"openvoxel-8000={TOKEN}"}, 200),
        ({"Cookie": f"openvoxel-8001={TOKEN}"}, 401),
    ],
)
def test_the_token_is_required_where_there_is_one(guarded, headers, status):
    assert guarded.get("/api/scene", headers=headers).status_code == status


def test_a_browser_trades_the_token_for_a_cookie(guarded):
    browser = TestClient(guarded.app, HERE, follow_redirects=False)
    assert browser.get("/docs?token=wrong").status_code == 401
    assert browser.post(f"/api/query?token={TOKEN}", json={"text": "ball"}).status_code == 401
    response = browser.get(f"{HERE}//docs?a=1&token={TOKEN}")
    assert (response.status_code, response.headers["location"]) == (303, "/docs?a=1")
    assert {"httponly", "samesite=strict"} <= set(response.headers["set-cookie"].lower().split("; "))
    assert browser.get("/api/scene").status_code == 200
    linked = browser.get(f"/api/scene?token={TOKEN}", headers={"Sec-Fetch-Site": "cross-site"})
    assert (linked.content, linked.headers["refresh"]) == (b"", "0; url=/api/scene")


def test_a_server_for_other_machines_does_not_start_without_a_good_token():
    for arguments in [("0.0.0.0",), ("",), ("127.0.0.1", None, ("proxy",)), ("127.0.0.1", "short")]:
        with pytest.raises(SetupError, match="OPENVOXEL_TOKEN"):
            Access(*arguments)
    assert TOKEN not in repr(Access(token=TOKEN))


def test_a_large_body_is_refused_with_or_without_its_length(reader):
    body = json.dumps({"text": "x" * MAX_BODY}).encode()
    for content in (body, iter([body])):
        response = reader.post("/api/query", content=content, headers={"Content-Type": "application/json"})
        assert (response.status_code, response.json()["cause"]) == (413, "the body is larger than 1 MiB.")


def test_objects_and_answers_are_those_of_the_command_line(reader, with_a_part, id_of, cli):
    listed = json.loads(cli(f"list --json -s {with_a_part}")[1])["objects"]
    assert reader.get("/api/objects").json()["objects"] == listed
    assert reader.get(f"/api/objects/{listed[1]['id']}").json() == listed[1]
    assert [own["id"] for own in reader.get("/api/objects?kind=part").json()["objects"]] == [id_of["cap"]]
    assert reader.get("/api/scene").json()["things"] == sum(own["kind"] == "thing" for own in listed)
    assert reader.get("/api/rooms").json() == json.loads(cli(f"list --json -s {with_a_part}")[1])["rooms"]
    assert pixels_of(reader.get(f"/api/objects/{id_of['blue mug']}/thumbnail")).ndim == 3
    for flags, options in [("", {}), ("--explain --view test_0", {"explain": True, "view": "test_0"})]:
        printed = json.loads(cli(f"query 'blue' --json -s {with_a_part} {flags}")[1])
        answer = reader.post("/api/query", json={"text": "blue"} | options).json()
        assert answer == reader.get("/api/query", params={"text": "blue"} | options).json()
        assert answer.pop("revision") and answer == printed
        assert answer["ids"] == [id_of["blue mug"]]
    assert reader.post("/api/query", json={"plan": answer["plan"]}).json()["ids"] == [id_of["blue mug"]]


def test_masks_and_pictures_show_the_answer(reader, tabletop, id_of):
    camera = tabletop.cameras["test_0"]
    truth = tabletop.shoot(camera).ids == [thing.name for thing in tabletop.things].index("blue mug") + 1
    by_view = reader.post("/api/mask", json={"text": "blue", "view": "test_0"})
    mask = pixels_of(by_view) > 0
    assert (mask & truth).sum() / (mask | truth).sum() > 0.8
    assert (by_view.headers["x-ids"], by_view.headers["x-mask-pixels"]) == (
        f"{id_of['blue mug']}",
        f"{mask.sum()}",
    )
    own = {"ids": [id_of["blue mug"]], "camera": StoredCamera.of(camera).model_dump()}
    assert ((pixels_of(reader.post("/api/mask", json=own)) > 0) != mask).mean() < 1e-3
    outlined = pixels_of(reader.post("/api/picture", json=own)).max(axis=2)
    plain = pixels_of(reader.post("/api/picture", json={"view": "test_0"})).max(axis=2)
    assert outlined[mask].mean() > 1.5 * outlined[~mask].mean() and plain.shape == mask.shape
    best = reader.post("/api/picture", json={"text": "blue", "size": 100})
    assert max(pixels_of(best).shape) == 100 and int(best.headers["x-mask-pixels"]) > 0
    assert best.headers["x-view"] == reader.get(f"/api/objects/{id_of['blue mug']}").json()["views"][0]


CAMERA = {"width": 8, "height": 8, "fx": 8, "fy": 8, "cx": 4, "cy": 4, "world_from_cam": np.eye(4).tolist()}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("objects/999", None, 404, "GET /api/objects shows them"),
        ("objects/999/thumbnail", None, 404, "no id 999"),
        ("objects?room=7", None, 400, "no room 7"),
        ("nothing", None, 404, "/docs"),
        ("query", {}, 400, "a text or a plan"),
        ("query", {"text": "?"}, 400, "no words"),
        ("query", {"text": "ball", "veiw": "a"}, 422, "veiw: no such key"),
        ("query", {"text": "ball", "view": "../manifest.json"}, 400, "no view"),
        ("query", {"plan": {"target": "ball", "relations": [{"kind": "on"}]}}, 422, "takes 1 other"),
        ("mask", {"ids": [1], "camera": CAMERA | {"width": 10**5}}, 422, "width"),
        ("mask", {"ids": [1], "camera": CAMERA | {"world_from_cam": [[1]]}}, 422, "4x4"),
        ("mask", {"ids": [10**30], "view": "test_0"}, 400, "no id"),
        ("mask", {"view": "test_0"}, 400, "needs things"),
        ("picture", {}, 422, "one of ids, text, plan"),
        ("corrections", {"kind": "undo"}, 403, "read-only"),
        ("updates", {"capture": "/a/folder"}, 403, "read-only"),
        ("updates/1", None, 404, "no update"),
        ("goal", {"text": "ball", "id": 1}, 422, "one of text, id"),
        ("goal", {"id": 1, "robot_radius": -1}, 400, "radius"),
    ],
)
def test_bad_requests_get_a_cause_and_a_remedy(reader, path, body, status, words):
    response = reader.request("GET" if body is None else "POST", f"/api/{path}", json=body)
    assert response.status_code == status
    assert words in "{cause} {remedy}".format(**response.json())


def test_errors_name_no_path_and_no_flag(writer, tmp_path, monkeypatch):
    assert writer.post("/api/corrections", json={"kind": "undo"}).json()["cause"].startswith("scene has no")
    for text, clean in [
        ("/home/jo/My Scans/a.ovx lacks /data/b.jpg.", "a.ovx lacks b.jpg."),
        (r"C:\Users\Jo Doe\a.ovx is busy.", "a.ovx is busy."),
        (Message("{place} is old. See {command:list}.", place="/a/b"), "b is old. See GET /api/objects."),
        ("the view 'left/a.jpg' or 1/2/3", "the view 'left/a.jpg' or 1/2/3"),
    ]:
        assert for_clients(text, HTTP) == clean
    monkeypatch.setattr(Scene, "query", lambda *_, **__: (tmp_path / "missing").read_text())
    response = writer.get("/api/query?text=ball")
    assert response.status_code == 500 and "missing" not in response.text and response.json()["remedy"]


def test_corrections_are_stored_undone_and_held_to_a_revision(writer, scene, id_of):
    def correct(kind, **body):
        return writer.post("/api/corrections", json={"kind": kind, **body})

    first, ball = writer.get("/api/revision").json(), id_of["basketball"]
    renamed = correct("rename", id=ball, name="lucky charm", revision=first["revision"]).json()
    assert writer.get("/api/revision").json() == first | {"revision": renamed["revision"]} != first
    assert writer.get("/api/query?text=lucky charm").json()["ids"] == [ball]
    assert correct("remove", ids=[ball], revision=first["revision"]).status_code == 409
    assert correct("undo").json()["correction"] == renamed["correction"]
    assert writer.get("/api/corrections").json()["undone"] == [renamed["correction"]]
    assert correct("redo").status_code == 200
    assert correct("scale", id=ball, side="height", metres=0.5).status_code == 200
    assert correct("split", id=ball).status_code == 200
    assert correct("merge", ids=[ball, id_of["cap"]]).status_code == 200
    assert correct("remove", ids=[ball]).status_code == 200
    kinds = [correction.kind for correction in Scene(scene.path).corrections]
    assert kinds == ["rename", "scale", "split", "merge", "remove"]


def test_a_thing_is_cut_out_and_added_back_by_pointing(scene, tabletop, capture, id_of):
    client = client_of(Scene(scene.path, models=Models(TrueSegmenter(tabletop, capture))), writable=True)
    table, view = id_of["wooden table"], scene.object(id_of["blue mug"]).views[0]
    mug = scene.mask([id_of["blue mug"]], view)
    click = {"view": view, "on": [[*map(float, innermost_pixel(mug)[0])]]}

    def correct(kind, **body):
        response = client.post("/api/corrections", json={"kind": kind, **body})
        assert response.status_code == 200, response.text
        return response.json()["correction"]["ids"][0]

    def share_of_mug(id_):
        return (pixels_of(client.post("/api/mask", json={"ids": [id_], "view": view})) > 0)[mug].mean()

    correct("merge", ids=[table, id_of["blue mug"]])
    assert share_of_mug(correct("cut", name="my cup", **click)) > 0.8 > 0.2 > share_of_mug(table)
    correct("undo")
    assert share_of_mug(correct("add", id=id_of["banana"], **click)) > 0.8


def test_the_server_follows_what_other_programs_do_to_the_folder(scene, finished, id_of):
    path, client = scene.path, client_of(scene)
    first = client.get("/api/revision").json()
    Scene(path).rename(id_of["blue mug"], "lucky charm")
    corrected = client.get("/api/revision").json()
    assert corrected["revision"] != first["revision"]
    assert client.get(f"/api/objects/{id_of['blue mug']}").json()["category"] == "lucky charm"
    shutil.rmtree(path)
    with pytest.raises(SceneError):
        Scene(path)
    assert client.get("/api/query?text=lucky charm").json()["ids"] == [id_of["blue mug"]]
    shutil.copytree(finished, path)
    assert client.get("/api/revision").json()["results_revision"] != first["results_revision"]
    expected = Scene(finished).scene_map.model_dump(mode="json")["objects"]
    assert client.get("/api/objects").json()["objects"] == expected


def test_a_change_is_loaded_before_a_client_asks(scene, id_of, monkeypatch):
    monkeypatch.setattr("openvoxel.server.service.SECONDS_BETWEEN_CHECKS", 0.01)
    service, warmed = Service(scene, HTTP), queue.Queue()
    service.warm_up = lambda: warmed.put(service.object(id_of["blue mug"]).category)
    with service.kept_warm():
        assert warmed.get(timeout=60) == "mug"
        Scene(scene.path).rename(id_of["blue mug"], "lucky charm")
        assert warmed.get(timeout=60) == "lucky charm"


def test_goals_are_the_scenes_own_and_leave_the_folder_as_it_is(writer, scene, id_of):
    files, mug = {*scene.path.rglob("*")}, id_of["blue mug"]
    goal = writer.post("/api/goal", json={"text": "blue", "reach": 1.0, "frame_id": "odom"}).json()
    assert pixels_of(writer.post("/api/goal/picture", json={"id": mug})).ndim == 3
    refused = writer.post("/api/class-goals", json={"name": "blue"})
    assert refused.status_code == 409 and "`label`" in refused.json()["remedy"]
    assert {*scene.path.rglob("*")} == files
    other = Scene(scene.path, models=Models(), changes={"label.views": 2})
    other.label(["blue", "brown", "grey"])
    expected = json.loads(json.dumps(as_document(other.goals("blue", min_area=0))))
    assert writer.post("/api/class-goals", json={"name": "blue", "min_area": 0}).json() == expected
    assert expected["goals"]
    assert goal == Scene(scene.path).goal(id_=mug, reach=1.0, frame_id="odom").model_dump(mode="json")
    assert (goal["status"], goal["pose_stamped"]["header"]["frame_id"]) == ("reachable", "odom")


def encoded(pixels, format_="PNG"):
    return base64.b64encode(encode_image(pixels, format_)).decode()


GREY = np.zeros((8, 8), np.uint8)
FRAME = {"colour": encoded(GREY), "depth": encoded(GREY.astype(np.uint16)), "camera": CAMERA}


def test_an_update_takes_pictures_and_no_path(writer):
    for body, status, words in [
        ({"frames": [FRAME], "capture": "/a/folder"}, 422, "capture: no such key"),
        ({"frames": []}, 422, "at least 1"),
        ({"frames": [FRAME, FRAME | {"colour": "/a/photo"}]}, 400, "colour of frame 1 cannot be read"),
        ({"frames": [FRAME | {"depth": encoded(GREY, "JPEG")}]}, 400, "no PNG"),
        ({"frames": [FRAME | {"colour": encoded(np.zeros((1, 5000), np.uint8))}]}, 400, "4096 pixels"),
    ]:
        response = writer.post("/api/updates", json=body)
        assert response.status_code == status and words in response.json()["cause"]
    assert writer.get("/api/scene").json()["running_update"] is None


def test_the_server_outlives_an_update_that_is_killed(writer, id_of):
    address = f"/api/updates/{writer.post('/api/updates', json={'frames': [FRAME]}).json()['id']}"
    while (job := writer.get(address).json())["state"] == "running":
        time.sleep(0.2)
    assert job["failure"] == dict(ENDED_EARLY)
    assert writer.post("/api/corrections", json={"kind": "remove", "ids": [id_of["cap"]]}).status_code == 200


def test_the_openapi_page_needs_no_network(reader):
    assert "://" not in reader.get("/docs").text
    assert reader.get("/docs/static/swagger-ui-bundle.js").status_code == 200
    assert "/api/query" in reader.get("/openapi.json").json()["paths"]


def test_many_clients_on_a_real_socket_get_their_own_answers(reader, tabletop):
    texts = [thing.name for thing in tabletop.things] * 4
    expected = [reader.get("/api/query", params={"text": text}).json() for text in texts]
    with (
        serving(reader.app, "127.0.0.1", 0) as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        assert [*pool.map(lambda t: client.get("/api/query", params={"text": t}).json(), texts)] == expected


def test_a_busy_port_is_a_clear_error(reader):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SetupError, match=f"port {port} is taken"), serving(reader.app, "127.0.0.1", port):
            pass
