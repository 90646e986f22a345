"""Class lists and profiles as people type them."""

import re

import pytest

from openvoxel.cli.labelling import _class_names
from openvoxel.errors import SetupError
from openvoxel.settings import Settings, load_profile


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "wall\r\n\r\n floor \r\ncoffee table,\r\n"),
        ("a.txt", "wall, floor, coffee table\n"),
        ("a.txt", "#mine\nwall  # all four\nfloor\ncoffee table\n"),
        ("a.txt", "0 wall\n1 floor\n2 coffee table\n"),
        ("a.txt", "Classes:\n- wall\n- floor\n- coffee table\n"),
        ("a.txt", "wall\nfloor\ncoffee table\n".encode("utf-16")),
        ("a.CSV", '\ufeffid;class name\n1;wall\n;\n2;floor\n3;"coffee table"\n'),
        ("a.csv", "My rooms\n\nlabel,name,colour\n0,wall,white\n1,floor,\n2,coffee table,red\n"),
        ("a.csv", "0,wall\n1,floor\n2,coffee table\n"),
        ("rooms, old/a.names", "wall\nfloor\ncoffee table"),
    ],
)
def test_a_list_of_classes(tmp_path, name, text):
    assert _class_names(written(tmp_path / name, text)) == ["wall", "floor", "coffee table"]


def test_a_name_keeps_its_number_and_its_sign(tmp_path):
    names = ["3 seater sofa", "C# book", "shelf #2"]
    assert _class_names(written(tmp_path / "a.txt", "\n".join(names))) == names


def test_a_table_with_two_columns_of_words_is_refused(tmp_path):
    with pytest.raises(SetupError, match="more than one name"):
        _class_names(written(tmp_path / "a.csv", "wall,white\nfloor,brown\n"))


@pytest.mark.parametrize(
    "text",
    [
        "group:\n  max_views: 60\nbuild:\n  max_voxels: 2e6\ngroup:\n  max_parts: 0\n",
        "group.max_views: 060\ngroup.max_parts: 0\nbuild.max_voxels: 2_000_000\ncaption:\n  # views: 1\n",
        "group: {max_views: 60, max_parts: 0}\n---\nbuild: {max_voxels: 2.0E+6}\n".encode("utf-16"),
    ],
)
def test_a_profile(tmp_path, text):
    wanted = Settings().changed({"group.max_views": 60, "group.max_parts": 0, "build.max_voxels": 2_000_000})
    assert load_profile(written(tmp_path / "a.yaml", text)) == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("group:\n  max_views: 60\n  max_views: 6\n", "line 3: group.max_views is set a second time"),
        ("group:\nmax_views: 60\n", "line 2 should be `name: value` under a section"),
        (b"# caf\xe9\n", "Save it as UTF-8"),
    ],
)
def test_a_profile_that_leaves_doubt_names_the_cause(tmp_path, text, cause):
    with pytest.raises(SetupError, match=re.escape(cause)):
        load_profile(written(tmp_path / "a.yaml", text))
