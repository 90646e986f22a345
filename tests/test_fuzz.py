"""Damaged and hostile input ends in a result or in one of our own errors. Every run tries the same cases."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from functools import reduce
from operator import getitem

import numpy as np
import pytest
import safetensors.numpy
import test_rgbd
from doubles import Models
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rooms import workshop
from test_capture import write as write_transforms
from test_colmap import write as write_colmap
from textured import Notes, colmap_model

from openvoxel import OpenVoxelError, export_scene
from openvoxel.capture.reader import read_capture
from openvoxel.retrieval.search import checked_query
from openvoxel.scene import Scene
from openvoxel.settings import Settings, load_profile
from openvoxel.store.folder import CACHES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
LONGER = int(os.environ.get("FUZZ_FACTOR", 1))
ODD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    70_000,
    2**70,
    1e308,
    1e-320,
    float("nan"),
    float("inf"),
    "",
    "..",
    "/",
    "\0",
    "x" * 300,
    [],
    {},
    [[]],
]
WORDS = [b"", b"nan", b"-1", b"0", b"1e999", b"9" * 30, b"\n", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"#", b" x "]


def fuzzing(examples):
    return settings(
        max_examples=examples * LONGER,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def with_an_odd_value(document, data):
    path = []
    while (
        isinstance(node := reduce(getitem, path, document), dict | list)
        and node
        and (not path or data.draw(st.integers(0, 5)))
    ):
        path.append(data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))))
    reduce(getitem, path[:-1], document)[path[-1]] = data.draw(st.sampled_from(ODD))
    return json.dumps(document).encode()


def with_odd_bytes(content, data):
    start, word = data.draw(st.integers(0, len(content))), data.draw(st.sampled_from(WORDS))
    return content[:start] + word + content[start + data.draw(st.sampled_from([0, len(word), 9, 10**9])) :]


def with_an_odd_array(arrays, data):
    name = data.draw(st.sampled_from(sorted(arrays)))
    array, way = arrays.pop(name).copy(), data.draw(st.integers(0, 6))
    if way < 3 and array.size:
        odd = [-1, 0, 1, 10, 11, 127] if array.dtype.kind != "f" else [np.nan, np.inf, 3e38, 0]
        place, value = data.draw(st.integers(0, array.size - 1)), data.draw(st.sampled_from(odd))
        array.flat[place] = np.array(value).astype(array.dtype)  # -1 wraps around in an unsigned array
    changed = {3: array[1:], 4: array[None], 5: array.astype(np.float64)}.get(way, array)
    return safetensors.numpy.save(arrays | ({} if way == 6 else {name: np.ascontiguousarray(changed)}))


WRITERS = {
    "transforms": lambda folder: write_transforms(
        folder, k1=0.01, test_filenames=["b.png"], camera_angle_y=1
    ),
    "ftheta": lambda folder: write_transforms(folder, ftheta_p1=0.1, ftheta_p4=1e-6, applied_transform=[[1]]),
    "colmap binary": lambda folder: write_colmap(folder, colmap_model(cameras=2, rig_size=2)),
    "colmap text": lambda folder: write_colmap(folder, colmap_model(), text=True),
    **{
        name: getattr(test_rgbd, name)
        for name in ("scannet", "scannet_cpp", "flat_folder", "own_replica", "tum", "seven_scenes")
    },
}


@pytest.mark.parametrize("layout", WRITERS)
def test_capture_readers(tmp_path, layout):
    (capture := tmp_path / "freiburg1").mkdir()
    WRITERS[layout](capture)
    assert read_capture(capture, Settings(), Notes())
    files = sorted(path for path in capture.rglob("*") if path.suffix in (".json", ".txt", ".bin"))

    @fuzzing(400 if layout == "transforms" else 60)
    @given(st.sampled_from(files), st.data())
    def check(file, data):
        content = file.read_bytes()
        file.write_bytes(
            with_an_odd_value(json.loads(content), data)
            if file.suffix == ".json"
            else with_odd_bytes(content, data)
        )
        try:
            with suppress(OpenVoxelError):
                for view in read_capture(capture, Settings(), Notes()):
                    assert np.isfinite(view.camera.world_from_cam).all() and view.camera.fx > 0
        finally:
            file.write_bytes(content)

    check()


def test_a_strangers_scene_whose_checksums_hold(scene, id_of, tmp_path):
    scene.rename(id_of["blue mug"], "prize")
    scene.merge([id_of["blue mug"], id_of["cap"]])
    names = [
        p.relative_to(scene.path) for p in scene.path.rglob("*.*") if p.suffix in (".json", ".safetensors")
    ]
    names = sorted(name for name in names if name.name != "effort.json" and str(name) != "scene_map.json")
    names = [
        name for name in names if name.parent.name.partition("-")[0] not in CACHES
    ]  # no query reads them

    answered = []

    @fuzzing(100)
    @given(st.sampled_from(names), st.data())
    def check(name, data):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        copy = shutil.copytree(scene.path, tmp_path / "copy")
        content = (copy / name).read_bytes()
        content = (
            with_an_odd_value(json.loads(content), data)
            if name.suffix == ".json"
            else with_an_odd_array(safetensors.numpy.load(content), data)
        )
        (copy / name).write_bytes(content)
        if stage := name.parent.name.partition("-")[0]:
            manifest = json.loads((copy / "manifest.json").read_bytes())
            manifest["stages"][stage]["files"][name.name] = hashlib.sha256(content).hexdigest()
            (copy / "manifest.json").write_text(json.dumps(manifest))
            (copy / "corrections.json").unlink()
        with suppress(OpenVoxelError):
            opened = Scene(copy, models=Models())
            mask = opened.query(
                "the blue thing on the brown thing", opened.camera("test_0").limited_to(40)
            ).mask
            assert mask.dtype == bool
            export_scene(
                opened, ids=[3], labels=tmp_path / "out.ply", report=tmp_path / "out.html", force=True
            )
            answered.append(name)

    check()
    assert 5 < len(answered) < 80 * LONGER


WORKSHOP = workshop()
PHRASES = [
    "the",
    "a",
    "of",
    "on",
    "in",
    "to",
    "and",
    "not",
    "left",
    "between",
    "closest",
    "from",
    "with",
    "it",
    "all",
    "mug",
    "'s",
    ",",
    "?",
    "that is",
    "next to",
    "İ",
    "ß",
    "杯子",
    "\u202e",
    "\\1",
    "(",
]


@fuzzing(500)
@given(st.lists(st.sampled_from(PHRASES) | st.text(max_size=4), max_size=14))
def test_queries(words):
    with suppress(OpenVoxelError):
        finding = WORKSHOP.find(checked_query(" ".join(words)))
        assert finding.sentence and all(0.25 <= match.belief <= 1 for match in finding.matches)


def test_profiles(tmp_path):
    content = json.dumps(Settings().model_dump(), indent=1).encode()

    @fuzzing(100)
    @given(st.data())
    def check(data):
        odd = (
            with_odd_bytes(content, data)
            if data.draw(st.booleans())
            else with_an_odd_value(json.loads(content), data)
        )
        (tmp_path / "own.yaml").write_bytes(odd)
        with suppress(OpenVoxelError):
            loaded = load_profile(str(tmp_path / "own.yaml"))
            assert Settings.model_validate_json(loaded.model_dump_json()) == loaded

    check()
