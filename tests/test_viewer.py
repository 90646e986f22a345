"""The viewer's page, in headless Chromium."""

import io
import os
import re
import shutil
from contextlib import ExitStack

import numpy as np
import pytest
from doubles import Models, TrueSegmenter
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from plyfile import PlyData

import openvoxel
from openvoxel.cli.wording import COMMAND_LINE
from openvoxel.export.palette import id_colours
from openvoxel.pipeline import runner
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.synthetic.house import House
from openvoxel.viewer.viewer import viewing

MARKUP = '<img src=x onerror="document.title=1"> **bold** {7*7}'
PATIENCE = 60_000  # milliseconds; the browser draws in software
FLAGS = [
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def page():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH or in $CHROMIUM")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        page = browser.new_page(viewport={"width": 1000, "height": 520}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE)
        yield page


class User:
    """Finds the controls by their accessible names alone."""

    def __init__(self, page, address):
        self.page, self.address = page, address
        self.message, self.answer = page.get_by_role("alert"), page.get_by_role("status", name="Answer")
        self.view, self.cards = page.get_by_role("tabpanel"), page.get_by_role("article")
        self.list = page.get_by_role("navigation", name="Objects")
        page.goto(address)
        self.rest()

    def rest(self):
        expect(self.view).to_have_attribute("aria-busy", "false")

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def type(self, label, text):
        self.field(label).fill(str(text))
        self.field(label).press("Enter")

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        self.rest()

    def has_chosen(self, *ids):
        expect(self.field("Ids")).to_have_value(", ".join(map(str, ids)))

    def choose(self, *ids):
        self.type("Ids", " ".join(map(str, ids)))
        self.has_chosen(*ids)
        self.rest()

    def search(self, text):
        """The ids that the search chooses."""
        self.button("Clear").click()
        self.type("Search", text)
        expect(self.answer).to_be_visible()
        self.rest()
        return [*map(int, re.findall(r"\d+", self.field("Ids").input_value()))]

    def outline(self, id_):
        return self.view.locator(f"[data-id='{id_}']")

    def box_of(self, id_):
        """[2, 2] the corners of an object's outline in the window."""
        return corners(self.outline(id_))

    def sees_whole(self, id_):
        if not self.outline(id_).count():
            return False
        (low, high), (view_low, view_high) = self.box_of(id_), corners(self.view)
        return (low > view_low + 3).all() and (high < view_high - 3).all()

    def click_on(self, id_):
        self.page.mouse.click(*self.box_of(id_).mean(axis=0))

    def colour_at(self, place):
        clip = dict(zip("xy", place, strict=True), width=1, height=1)
        return np.array(Image.open(io.BytesIO(self.page.screenshot(clip=clip))).getpixel((0, 0))[:3])

    def press_mouse_and_drag(self, dx):
        x, y = corners(self.view).mean(axis=0)
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x + dx, y)


def corners(locator):
    box = locator.bounding_box()
    return np.cumsum([(box["x"], box["y"]), (box["width"], box["height"])], axis=0)


def in_the_same_hue(colour, expected):
    """Shading changes only the brightness."""
    return colour @ expected / np.linalg.norm(colour) / np.linalg.norm(expected) > 0.99


@pytest.fixture
def visit(page):
    """Opens a scene's viewer. No script or route may fail, and nothing may be asked of another host."""
    faults, requests, addresses = [], [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "response": lambda response: faults.extend([response.url] * (response.status == 500)),
        "request": lambda request: requests.append(request.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def visit(path, segmenter=None):
        scene = Scene(path, models=Models(segmenter))
        addresses.append(servers.enter_context(viewing(scene, "127.0.0.1", 0, 30_000, COMMAND_LINE)))
        return User(page, addresses[-1])

    with ExitStack() as servers:
        yield visit
        page.goto("about:blank")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    own = ("data:", "blob:", *(address.partition("?")[0] for address in addresses))
    assert not faults and not [url for url in requests if not url.startswith(own)]


@pytest.fixture
def user(visit, scene):
    return visit(scene.path)


@pytest.fixture
def prizes(scene, id_of):
    """Two things of one name, at the table's left and right ends as it is first seen."""
    ids = [id_of["green bottle"], id_of["basketball"]]
    for id_, name in zip(ids, ("first prize", "second prize"), strict=True):
        scene.rename(id_, name)
    return ids


def test_the_empty_page_has_the_name_queries_to_try_and_labels(user, scene):
    page = user.page
    expect(page).to_have_title(re.compile(f"^{scene.path.name} "))
    expect(page.get_by_text("drag, or the arrow keys")).to_be_visible()
    for control in page.locator("input, select").all():
        assert control.evaluate("own => own.ariaLabel || own.labels[0]?.textContent.trim()")
    suggestions = page.locator("#suggestions button").all_inner_texts()
    assert len(suggestions) >= 4
    for text in suggestions:
        user.button("Clear").click()
        page.get_by_role("button", name=text, exact=True).click()
        expect(user.answer).to_have_text(scene.query(text).sentence)
        expect(user.cards.first).to_be_visible()


def test_without_the_token_nothing_is_served(user):
    root = user.address.partition("?")[0]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", user.address) and user.page.url == root
    user.page.context.clear_cookies()
    for path in ("", "static/main.js", "viewer/contents", "api/objects", f"?token={'x' * 32}"):
        assert user.page.request.get(root + path).status == 401
    expect(user.message).to_contain_text("Open the address that it printed.")


def test_points_show_while_the_camera_moves_and_lie_where_the_picture_then_does(user, id_of):
    ball, picture = id_of["basketball"], user.view.locator("image")
    with user.page.expect_response("**/viewer/points?mode=objects"):
        user.field("Show").select_option("Objects")
    user.rest()
    before, held = user.box_of(ball), []
    user.page.route("**/viewer/picture", lambda route: held.append(route), times=1)
    with user.page.expect_request("**/viewer/picture"):
        user.press_mouse_and_drag(120)
    expect(picture).to_be_hidden()
    moving = np.asarray(Image.open(io.BytesIO(user.page.screenshot())).convert("RGB"))
    user.page.mouse.up()
    held[0].continue_()
    user.rest()

    (low, high), box = corners(user.view).astype(int), user.box_of(ball)
    is_ball = (moving[low[1] : high[1], low[0] : high[0]] == id_colours(np.array(ball))).all(axis=2)
    places = np.argwhere(is_ball)[:, ::-1] + low
    assert np.abs(box - before).max() > 30
    assert np.abs([places.min(axis=0), places.max(axis=0)] - box).max() < 6
    assert in_the_same_hue(user.colour_at(box.mean(axis=0)), id_colours(np.array(ball)))
    assert [int(picture.get_attribute(side)) for side in ("width", "height")] == pytest.approx(
        high - low, abs=1
    )


def test_the_list_counts_filters_by_name_and_shows_a_card_at_once(user, scene, id_of, tabletop):
    names, ball = user.list.locator(".name:visible"), id_of["basketball"]
    assert "on the basket" in scene.object(ball).caption and scene.object(ball).category == "apple"
    user.field("Filter by name").fill("BASK")
    expect(names).to_have_text(["basket"])
    user.field("Filter by name").fill("apple")
    expect(names).to_have_text(["apple2"])
    expect(names.locator("img")).not_to_have_js_property("naturalWidth", 0)
    names.click()
    expect(user.cards).to_have_count(2)

    user.rest()
    user.page.route("**/viewer/close-up", lambda route: None, times=1)  # the card waits for no reply
    user.list.get_by_role("button", name=f"apple {ball}").click()
    expect(user.cards).to_have_count(1)
    facts = dict(zip(*(user.cards.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    radius = next(thing for thing in tabletop.things if thing.name == "basketball").parts[0].radii[0]
    for side in ("Length", "Width", "Height"):
        assert float(facts[side].removesuffix(" cm")) == pytest.approx(200 * radius, rel=0.2)
    assert facts["Confidence"] == f"{scene.object(ball).confidence:.0%} in the name"
    shots = user.cards.get_by_role("button", name="Open the photo")
    assert [shot.get_attribute("title") for shot in shots.all()] == scene.object(ball).views


def test_all_answers_are_framed_after_a_close_up(prizes, user, id_of):
    assert user.search("blue mug") == [id_of["blue mug"]] and not any(map(user.sees_whole, prizes))
    assert sorted(user.search("all the prizes")) == sorted(prizes) and all(map(user.sees_whole, prizes))
    expect(user.view.locator(".outline.chosen")).to_have_count(2)


def test_sides_are_judged_from_the_users_own_viewpoint(prizes, user):
    left, right = prizes
    assert user.box_of(left)[1, 0] < user.box_of(right)[0, 0]
    assert user.search("first prize") == [left] and not user.outline(right).count()
    assert user.search("the prize on the right") == [right]
    expect(user.answer).to_contain_text("before the viewer moved the camera")

    user.button("Whole scene").click()
    expect(user.outline(left)).to_be_visible()
    user.press_mouse_and_drag(-480)  # nearly half a turn
    user.page.mouse.up()
    user.rest()
    assert user.search("the prize on the right") == [left]


def test_a_button_brings_the_whole_scene_back(user, id_of):
    ball = id_of["basketball"]
    first = user.box_of(ball)
    user.search("blue mug")
    expect(user.outline(ball)).to_have_count(0)
    user.button("Whole scene").click()
    expect(user.outline(ball)).to_be_visible()
    assert user.box_of(ball) == pytest.approx(first, abs=1)


def test_a_message_is_in_sight_below_five_cards(user, scene):
    user.choose(*[entry.id for entry in scene.objects[1:6]])
    user.cards.last.scroll_into_view_if_needed()
    expect(user.cards.first).not_to_be_in_viewport()
    user.button("Rename").click()
    expect(user.message).to_contain_text("Choose one object first.")
    expect(user.message).to_be_in_viewport(ratio=1)


def test_the_wheel_zooms_a_photo_which_can_be_left_and_opened_again(user, scene, id_of):
    mug = id_of["blue mug"]
    user.choose(mug)
    shot = user.button(f"Open the photo {scene.object(mug).views[1]}")
    shot.click()
    user.rest()
    box = user.box_of(mug)
    user.page.mouse.move(*box.mean(axis=0))
    user.page.mouse.wheel(0, -300)
    user.page.evaluate("new Promise(requestAnimationFrame)")
    zoomed = user.box_of(mug)
    assert (np.ptp(zoomed, axis=0) > 1.4 * np.ptp(box, axis=0)).all()
    assert zoomed.mean(axis=0) == pytest.approx(box.mean(axis=0), abs=2)
    assert user.colour_at(np.average(zoomed, axis=0, weights=(2, 3))).argmax() == 2  # still the blue mug

    user.page.keyboard.press("Escape")
    expect(user.field("Photo")).to_be_hidden()
    shot.click()
    expect(user.field("Photo")).to_have_value(scene.object(mug).views[1])
    expect(user.view.locator("image")).to_be_visible()


def test_a_hidden_thing_shows_when_it_is_the_answer(user, id_of):
    mug = id_of["blue mug"]
    user.click_on(mug)
    user.has_chosen(mug)
    user.button("Hide").click()
    expect(user.outline(mug)).to_have_count(0)
    assert user.search("blue mug") == [mug] and user.sees_whole(mug)
    expect(user.cards).to_contain_text("You have hidden it.")
    user.button("Clear").click()
    expect(user.outline(mug)).to_have_count(0)
    user.button("Unhide 1 object").click()
    expect(user.outline(mug)).to_be_visible()


def test_faults_are_told_in_the_pages_own_words(user):
    user.type("Search", " ")
    expect(user.message).to_have_text("Type what to look for: a name, a description or a question.")
    user.type("Ids", "999")
    expect(user.message).to_have_text("No object has the id 999. Click one, or pick it from the list.")
    assert user.search("the unicorn") == []
    assert not re.search("--|`", user.answer.inner_text())
    # What the library says to a page that has not yet heard of another's correction.
    reply = user.page.request.get(f"{user.page.url}viewer/crop?view=view_00.png&id=999").json()
    assert "999" in reply["cause"] and not re.search("--|`", reply["remedy"])


def test_new_name_starts_from_the_name_and_undo_says_what_it_takes_back(user, scene, id_of):
    page, mug, banana = user.page, id_of["blue mug"], id_of["banana"]
    user.choose(banana)
    user.field("New name").fill("half a thought")
    user.choose(mug)
    expect(user.field("New name")).to_have_value("mug")
    expect(user.button("Undo")).to_be_disabled()

    user.type("New name", MARKUP)
    expect(user.cards.get_by_role("heading")).to_contain_text(MARKUP)
    assert openvoxel.open(scene.path).object(mug).category == MARKUP
    assert page.title() != "1" and not page.locator("img[src=x]").count()
    words = str(openvoxel.open(scene.path).corrections[-1])
    user.button(f"Undo {words}").click()
    expect(user.field("New name")).to_have_value("mug")
    user.button(f"Redo {words}").click()
    expect(user.field("New name")).to_have_value(MARKUP)


def test_click_download_merge_split_and_remove(user, scene, id_of):
    page, mug, ball = user.page, id_of["blue mug"], id_of["basketball"]
    center = scene.object(mug).center
    user.click_on(mug)
    with page.expect_download() as download:
        user.button("Download").click()
    points = PlyData.read(download.value.path())["vertex"]
    assert download.value.suggested_filename == f"object-{mug}.ply"
    assert [np.median(points[axis]) for axis in "xyz"] == pytest.approx(center, abs=0.03)

    user.rest()
    page.keyboard.down("Shift")
    user.click_on(ball)
    page.keyboard.up("Shift")
    user.has_chosen(mug, ball)
    user.button("Merge").click()
    expect(user.outline(ball)).to_have_count(0)
    assert openvoxel.open(scene.path).object(mug).children == [id_of["cap"]]
    user.has_chosen(mug)
    page.get_by_role("button", name="Split", exact=True).click()
    expect(user.outline(ball)).to_be_visible()

    user.field("Ids").fill(str(ball))  # the buttons act on what the box shows
    user.button("Remove").click()
    expect(user.message).to_contain_text(str(ball))
    expect(user.outline(ball)).to_have_count(0)
    assert openvoxel.open(scene.path).corrections[-1].ids == [ball]


def test_pointing_cuts_a_thing_out_and_adds_a_piece(visit, scene, id_of, tabletop, capture):
    mug, table, banana = id_of["blue mug"], id_of["wooden table"], id_of["banana"]
    center, view = scene.object(mug).center, scene.object(mug).views[0]
    user = visit(scene.path, TrueSegmenter(tabletop, capture))
    user.open_tab("Photos")
    user.field("Photo").select_option(scene.held_out[0])
    expect(user.button("Correct by pointing")).to_be_disabled()
    user.field("Photo").select_option(view)
    user.rest()
    scene.merge([table, mug])  # as if grouping had missed it
    expect(user.outline(mug)).to_have_count(0)

    def point_at_the_mug():
        user.button("Correct by pointing").click()
        user.page.evaluate("new Promise(requestAnimationFrame)")
        (low, high), camera = corners(user.view.locator("image")), scene.camera(view)
        place = low + (high - low) * camera.project(np.array(center))[0] / (camera.width, camera.height)
        user.page.mouse.click(*place)
        expect(user.view.locator(".pointed")).to_be_visible()
        assert corners(user.view.locator(".pointed")).mean(axis=0) == pytest.approx(place, abs=10)

    point_at_the_mug()
    user.type("Name of the new object", "beaker")
    expect(user.cards.get_by_role("heading")).to_contain_text("beaker")
    [beaker] = scene.corrections[-1].ids
    assert scene.object(beaker).center == pytest.approx(center, abs=0.02)
    expect(user.outline(beaker)).to_be_visible()

    user.button("Undo").click()
    expect(user.outline(beaker)).to_have_count(0)
    voxels = scene.object(banana).voxels
    user.click_on(banana)
    point_at_the_mug()
    user.button("Add to the banana").click()
    expect(user.message).to_contain_text("Done")
    assert scene.object(banana).voxels > 1.5 * voxels


def test_classes_and_uncertainty(user, scene, id_of):
    user.field("Show").select_option("Classes")
    expect(user.message).to_contain_text("Run `openvoxel label`")
    expect(user.field("Show")).to_have_value("colour")
    scene.label(["blue", "<b>red</b>"])
    user.field("Show").select_option("Classes")
    rows = user.field("Legend").get_by_role("listitem")
    expect(rows.filter(has_text="<b>red</b>")).to_be_visible()

    def shows_as(name, row):
        user.rest()
        swatch = rows.filter(has_text=row).locator(".swatch")
        colours = (user.colour_at(box.mean(axis=0)) for box in (user.box_of(id_of[name]), corners(swatch)))
        return in_the_same_hue(*colours)

    assert shows_as("blue mug", "blue") and shows_as("red apple", "red") and not shows_as("red apple", "blue")
    user.field("Show").select_option("Uncertainty")
    expect(rows.first).to_have_text("sure of its class")
    assert shows_as("blue mug", "sure of its class")


def test_the_page_starts_anew_when_a_run_replaces_the_scene(user, scene, id_of):
    user.choose(id_of["blue mug"])
    with user.page.expect_navigation():
        runner.run(
            runner.Request(scene.path, ["caption"], changes={"caption.views": 1}), Progress(), Models()
        )
    user.rest()
    user.choose(id_of["blue mug"])
    expect(user.button("Open the photo")).to_have_count(1)


def test_a_scene_from_depth_alone_shows_its_shapes(visit, capture, tmp_path):
    request = runner.Request(tmp_path, ["build"], capture, changes={"build.depth_only": True})
    runner.run(request, Progress())
    user = visit(tmp_path)
    expect(user.page.get_by_text("no named objects")).to_be_visible()
    for absent in (user.field("Search"), user.list, user.page.get_by_role("tab", name="Photos")):
        expect(absent).to_be_hidden()
    picture = np.asarray(Image.open(io.BytesIO(user.view.screenshot())).convert("RGB")).astype(int)
    surface = picture[picture.min(axis=2) > 70]
    assert len(surface) > 0.1 * picture[..., 0].size and np.ptp(surface, axis=1).max() < 12
    assert np.ptp(np.quantile(surface, (0.02, 0.98))) > 40


def test_a_house_has_rooms_storeys_and_a_plan_with_a_goal(visit, tmp_path):
    house = House.generate(storeys=2, rooms=2, width=112)
    house.write(capture := tmp_path / "capture")
    request = runner.Request(tmp_path / "house", capture=capture, changes={"build.voxel_size": 0.07})
    runner.run(request, Progress(), Models(TrueSegmenter(house, capture)))
    scene = Scene(tmp_path / "house", models=Models())
    middle = np.mean(
        [part.center for thing in house.things if thing.name == "sofa" for part in thing.parts], axis=0
    )
    sofa = min(scene.objects, key=lambda entry: np.linalg.norm(entry.center - middle))
    room = scene.scene_map.room_of(sofa)
    user = visit(scene.path)
    expect(user.field("Storey")).to_have_value("1")
    section = user.list.locator("details", has=user.page.get_by_text(f"{room.name} \u00b7"))
    section.get_by_role("button", name=sofa.category).first.click()
    expect(user.field("Storey")).to_have_value("0")
    user.rest()
    assert user.sees_whole(sofa.id)

    user.choose(sofa.id)
    user.button("Robot goal").click()
    goal = scene.goal(id_=sofa.id, remember=False)
    expect(user.answer).to_have_text(goal.sentence)
    expect(user.view.locator(".room-name")).to_have_text(
        [r.name for r in scene.scene_map.rooms if not r.storey]
    )
    robot, outline = corners(user.view.locator(".robot")), user.box_of(sofa.id)
    pixels_per_metre = np.ptp(outline, axis=0).max() / sofa.upright_box.size[0]
    apart = np.linalg.norm(robot.mean(axis=0) - outline.mean(axis=0)) / pixels_per_metre
    expected = np.linalg.norm(np.subtract(goal.pose.position, sofa.upright_box.center)[:2])
    assert apart == pytest.approx(expected, rel=0.1)

    upstairs = next(own for own in scene.scene_map.rooms if own.storey == 1)
    assert user.search(upstairs.name) == []
    expect(user.field("Storey")).to_have_value("1")
    expect(user.view.locator(".room.chosen")).to_have_count(1)
