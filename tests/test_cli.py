import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from openvoxel.cli.terminal import print_table
from openvoxel.settings import Settings, load_profile


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "openvoxel", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "query" in result.stdout and "typer" in imported
    assert not imported & {"torch", "transformers", "cv2", "scipy"}


def test_held_out_photos_are_scored_and_reach_no_stage(cli, own_capture):
    def psnr():
        status, out, err = cli("build capture -s scene --holdout 4")
        assert status == 0
        return {line.split()[0]: float(line.split()[-1]) for line in out.splitlines()[1:]}, err

    before, _ = psnr()
    assert list(before) == ["view_00.png", "view_04.png", "test_0.png", "test_1.png", "mean"]
    Image.new("RGB", (240, 180), "black").save(own_capture / "images/view_04.png")
    (own_capture / "depth/view_04.png").unlink()
    after, err = psnr()
    assert "up to date" in err and after["view_04.png"] != before["view_04.png"]
    assert after["view_00.png"] == before["view_00.png"]
    assert cli("export -s scene --svraster model")[:2] == (0, "model\n")


def test_a_query_writes_its_mask_overlay_and_json(cli, own_scene, capture):
    status, out, _ = cli("query blue -s scene --view test_0 --mask out/m.png --overlay o.png --json")
    mask, overlay = np.asarray(Image.open("out/m.png")) == 255, np.asarray(Image.open("o.png"))
    photo = np.asarray(Image.open(capture / "images/test_0.png"))
    assert status == 0 and json.loads(out)["mask_pixels"] == mask.sum() > 50
    assert np.array_equal(overlay[mask], photo[mask]) and overlay[~mask].mean() < 0.6 * photo[~mask].mean()


def test_no_match_exits_with_1_and_leaves_no_old_mask(cli, own_scene):
    assert cli("query blue -s scene --view test_0 --mask m.png")[0] == 0
    status, out, err = cli("query zeppelin -s scene --view test_0 --mask m.png")
    assert (status, out) == (1, "") and "Nothing matches" in err
    assert not np.asarray(Image.open("m.png")).any()


def test_the_current_folder_is_the_default_scene(cli, own_scene, tabletop, capture, monkeypatch):
    monkeypatch.chdir(own_scene)
    status, out, _ = cli("list")
    assert status == 0 and len(out.splitlines()) == 1 + len(tabletop.things)
    status, out, _ = cli(f"eval {capture / 'queries.json'} --json")
    assert status == 0 and json.loads(out)["best_group"]["score"] > 70


def test_captions_stay_text_in_a_table(capsys):
    print_table(["caption"], [["[bold]a[/] :smile: \x1b[2J\nb"]])
    assert capsys.readouterr().out == "caption\n[bold]a[/] :smile:  [2J b\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run nowhere -s new", "nowhere does not exist"),
        ("run capture/queries.json -s new", "queries.json: Input should be"),
        ("run capture -s new --profile huge", "no profile 'huge'"),
        ("run capture -s new --set group.veiws=3", "no setting 'group.veiws'"),
        ("run capture -s scene --set group.max_views=0", "group.max_views"),
        ("run capture -s scene --set group.max_views", "NAME=VALUE"),
        ("run capture -s new --device cuda:63", "--device cpu"),
        ("run capture -s capture/queries.json", "cannot be written"),
        ("group -s new", "is not a scene"),
        ("demo -s scene", "would replace"),
        ("query blue -s scene --view test_9", "no view 'test_9'"),
        ("query blue -s scene --mask m.png", "--view"),
        ("query blue -s scene --view test_0 --mask m.jpg", "Use .png"),
        ("query '' -s scene", "no words"),
        ("query blue -s scene --set group.merge=none", "no effect on a query"),
        ("query blue -s scene --image capture/images/test_0.png", "only a chat model"),
        ("query blue -s scene --chat-url localhost:1", "not an address"),
        ("caption -s scene --prompts capture", "holds no prompt"),
        ("run capture -s new --set capture.test_views=view_01,view_77", "no view 'view_77'"),
        ("batch capture -s new --profile huge", "no profile 'huge'"),
        ("query 'the blue one nearest to me' -s scene", "--view"),
        ("caption -s scene --set caption.up=0,0,0", "all zeros"),
        ("eval nothing.json -s scene", "nothing.json cannot be read"),
        ("eval capture/transforms.json -s scene", "JSON list"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, own_scene, own_capture, tmp_path, command, message):
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("[!.]*") if path.is_file()}
    status, out, err = cli(command)
    assert (status, out) == (2, "") and message in err and err.count("\n") == 1
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("[!.]*") if path.is_file()} == before


def test_an_overlay_never_replaces_a_photo(cli, own_scene, own_capture):
    assert cli("build capture -s scene")[0] == 0
    status, _, err = cli("query blue -s scene --view test_0 --overlay capture/images/test_0.png")
    assert status == 2 and "a photo of the capture" in err


@pytest.mark.parametrize("name", ["images/view_02.png", "depth/view_02.png", "transforms.json"])
def test_an_unreadable_file_is_named(cli, own_capture, name):
    path = own_capture / name
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, _, err = cli("build capture -s new")
    assert status == 2 and path.name in err.splitlines()[-1]


def test_a_stage_run_too_early_names_the_one_to_run(cli, own_capture):
    assert cli("build capture -s new")[0] == 0
    for command in ("caption", "list", "query blue"):
        status, _, err = cli(f"{command} -s new")
        assert status == 2 and "Run `openvoxel group` first" in err


def test_profiles(cli, tmp_path):
    assert load_profile("small") == Settings()
    (tmp_path / "mine.yaml").write_text("group:\r\n  max_views: 7\r\n", "utf-8-sig")
    assert ["group.max_views", "7"] in [
        line.split()[:2] for line in cli("settings --profile mine.yaml")[1].splitlines()
    ]
    (tmp_path / "mine.yaml").write_text("group:\n  max_veiws: 7\n")
    assert "mine.yaml: group.max_veiws: no such key" in cli("settings --profile mine.yaml")[2]


def test_a_query_explains_itself_and_gives_each_instance_on_request(cli, own_scene):
    status, out, err = cli("query 'the blue one on the brown one' -s scene --explain")
    assert status == 0 and "Runners-up:" in err
    assert "Plan: 'blue thing', on ('brown thing')" in out and re.search(
        r"on \d+ \(basket\): (0\.[5-9]|1\.0)", out
    )
    one, every = (json.loads(cli(f"query red -s scene --json {option}")[1]) for option in ("", "--all"))
    assert len(every["instances"]) > len(one["instances"]) == 1 and "plan" not in one


@pytest.mark.parametrize(("command", "status"), [("settings", 0), ("--help", 0), ("settings --profile x", 2)])
def test_a_reader_that_has_had_enough_changes_no_exit_status(command, status):
    ours, theirs = os.pipe()
    os.close(ours)
    ended = subprocess.run(
        [sys.executable, "-m", "openvoxel", *command.split()], stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    assert ended.returncode == status
