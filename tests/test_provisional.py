"""A new scene answers by its objects' names while the describer is still at work."""

import json
import shutil

import pytest
from doubles import CapSegmenter, ColourDescriber, Interrupted, Models
from test_scene_folder import contents
from textured import Notes

from openvoxel.errors import SceneError
from openvoxel.messages import PYTHON
from openvoxel.pipeline import runner
from openvoxel.scene import Scene
from openvoxel.server import schemas
from openvoxel.server.service import Service
from openvoxel.store.folder import SceneFolder


def run(scene, describer=None, **changes):
    """Whether the user was told that the scene answers."""
    notes = Notes()
    runner.run(runner.Request(scene, ["caption"], changes=changes), notes, Models(describer=describer))
    return runner.ANSWERS_NOW in notes.heard


@pytest.fixture(scope="module")
def cut_off(tabletop, capture, tmp_path_factory):
    """The scene `with_a_part`, stopped at the describer's first picture."""
    folder, notes = tmp_path_factory.mktemp("cut-off"), Notes()
    request = runner.Request(folder, capture=capture, changes={"build.pixels_per_voxel": 1.5})
    with pytest.raises(Interrupted):
        runner.run(request, notes, Models(CapSegmenter(tabletop, capture), ColourDescriber(fail_after=0)))
    assert notes.heard[-1] == runner.ANSWERS_NOW
    return folder


@pytest.fixture
def early(cut_off, tmp_path):
    return shutil.copytree(cut_off, tmp_path / "early")


def test_the_objects_have_their_ids_names_and_places(early, with_a_part, id_of):
    first, last = (Scene(path, models=Models()) for path in (early, with_a_part))
    later = {"caption", "appearance", "function", "description", "thumbnail", "confidence"}
    for one, other in zip(first.objects, last.objects, strict=True):
        skipped = later | ({"category"} if one.parent else set())
        assert one.model_dump(exclude=skipped) == other.model_dump(exclude=skipped)
    assert (first.object(id_of["cap"]).category, first.object(id_of["cap"]).confidence) == ("part", 0)
    for text in ("the mug", "the banana next to the apple", "how many baskets are there?"):
        one, other = (own.query(text, "test_0", every=True) for own in (first, last))
        assert one.ids == other.ids and id_of["cap"] not in one.ids and (one.mask == other.mask).all()
        assert one.notes == [*other.notes, *first.scene_map.notes] != other.notes


def test_readers_are_told(early, cli, tmp_path):
    assert json.loads((early / "scene_map.json").read_text())["provisional"]
    queries = [{"text": text, "kind": "absent", "view": "test_0", "mask": None} for text in ("cow", "hen")]
    (tmp_path / "queries.json").write_text(json.dumps(queries))
    for command in ("list", "query mug", "export --inventory things.csv", "eval queries.json"):
        status, _, errors = cli(f"{command} -s {early}")
        assert not status and errors.count("not finished") == 1 and "`openvoxel run`" in errors


def test_a_server_answers_during_the_run_and_follows_it_to_the_end(early, id_of):
    service, replies = Service(Scene(early, models=Models()), PYTHON), []

    class Watched(ColourDescriber):
        def look(self, pictures):
            replies.append((service.summary().provisional, service.query(schemas.Query(text="mug"))))
            return super().look(pictures)

    run(early, Watched())
    [*_, (provisional, during)], after = replies, service.query(schemas.Query(text="mug"))
    assert provisional and not service.summary().provisional
    assert during.ids == after.ids != [] and during.notes and not after.notes
    assert "clay" in after.instances[0].caption and "clay" not in during.instances[0].caption


def test_the_run_goes_on_to_the_same_result(early, with_a_part):
    assert not run(early)
    assert contents(early) == contents(with_a_part)


def test_the_result_is_that_of_a_run_without_a_provisional_map(scene, with_a_part):
    assert not run(scene.path, **{"caption.views": 1}) and not run(scene.path, **{"caption.views": 3})
    assert Scene(scene.path).scene_map == Scene(with_a_part).scene_map


def test_finished_captions_stay_until_their_replacement_is_finished(scene):
    before = scene.scene_map
    with pytest.raises(Interrupted):
        run(scene.path, ColourDescriber(fail_after=0), **{"models.describer": "another"})
    assert Scene(scene.path).scene_map == before


def test_other_settings_replace_a_provisional_map_and_keep_checkpoints(early):
    before, kept = SceneFolder(early).record("caption"), early / f"caption-{'0' * 16}.checkpoints"
    kept.mkdir()
    with pytest.raises(Interrupted):
        run(early, ColourDescriber(fail_after=0), **{"caption.views": 1})
    assert {len(entry.views) for entry in Scene(early).objects} == {1}
    assert SceneFolder(early).record("caption") != before and kept.exists()


def test_corrections_to_a_provisional_map_last(early, id_of):
    scene = Scene(early, models=Models())
    scene.split(id_of["cap"])
    scene.rename(id_of["cap"], "hat")
    assert scene.query("hat").ids == [id_of["cap"]] and scene.scene_map.provisional
    run(early)
    scene.reload()
    assert scene.query("hat").ids == [id_of["cap"]] and not scene.scene_map.provisional


def test_an_update_waits_for_the_captions(early, capture):
    with pytest.raises(SceneError, match="not finished"):
        Scene(early, models=Models()).update(capture)
