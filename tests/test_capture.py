import json

import numpy as np
import pytest
from PIL import Image

from openvoxel.capture.images import read_depth, read_mask, read_photo
from openvoxel.capture.layouts import read_capture
from openvoxel.capture.views import find_view
from openvoxel.errors import CaptureError, QueryError
from openvoxel.geometry.lens import Lens
from openvoxel.settings import Settings
from openvoxel.stages import Progress

POSE = [[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]]


def read(capture, **changes):
    return read_capture(capture, Settings().changed(changes), Progress())


def write(folder, photos=("a.png", "b.png"), frame=(), encoding="utf-8", **top):
    for photo in photos:
        path = folder / photo.replace("\\", "/")
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 6)).save(path)
    frames = [{"file_path": photo, "transform_matrix": POSE, **dict(frame)} for photo in photos]
    document = {"fl_x": 10, "fl_y": 12, "cx": 4, "cy": 3, "w": 8, "h": 6, "frames": frames} | top
    (folder / "transforms.json").write_text(json.dumps(document), encoding)
    return folder


def test_opengl_poses_look_down_minus_z_with_y_up(tmp_path):
    camera = read(write(tmp_path))[0].camera
    top_left = camera.unproject(np.full((6, 8), 2.0))[0, 0]
    np.testing.assert_allclose(top_left, [1 - 2 * 3.5 / 10, 2 + 2 * 2.5 / 12, 3 - 2])


def test_a_frame_overrides_the_file_and_a_reduced_photo_rescales_the_camera(tmp_path):
    camera = read(write(tmp_path, frame={"fl_x": 40, "cx": 7}, w=16, h=12))[0].camera
    assert (camera.width, camera.height, camera.fx, camera.fy, camera.cx) == (8, 6, 20, 6, 3.5)


@pytest.mark.parametrize(
    ("lists", "held_out"),
    [
        ({}, [False, False]),
        ({"train_filenames": ["./b.png"]}, [True, False]),
        ({"test_filenames": ["b.png"]}, [False, True]),
        ({"val_filenames": ["a.png"]}, [True, False]),
    ],
)
def test_train_and_test_lists(tmp_path, lists, held_out):
    assert [view.held_out for view in read(write(tmp_path, **lists))] == held_out


@pytest.mark.parametrize(
    ("keys", "lens"),
    [
        ({"k1": 0, "camera_model": "PINHOLE"}, None),
        ({"k1": 0.1, "p2": 0.2, "frame": {"k3": 0.3}}, Lens("FULL_OPENCV", (0.1, 0, 0, 0.2, 0.3, 0, 0, 0))),
        ({"distortion_params": [1, 2, 3, 0, 5, 6]}, Lens("FULL_OPENCV", (1, 2, 5, 6, 3, 0, 0, 0))),
        ({"camera_model": "OPENCV_FISHEYE"}, Lens("OPENCV_FISHEYE", (0, 0, 0, 0))),
        ({"is_fisheye": True, "k4": 0.1, "w": 8.0}, Lens("OPENCV_FISHEYE", (0, 0, 0, 0.1))),
        ({"camera_model": "EQUIRECTANGULAR"}, Lens("EQUIRECTANGULAR")),
    ],
)
def test_lenses(tmp_path, keys, lens):
    assert read(write(tmp_path, **keys))[0].camera.lens == lens


def test_blender_splits_angles_and_names_without_a_suffix(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        Image.new("RGBA", (8, 6), (255, 0, 0, 51)).save(tmp_path / split / "r_0.png")
        frames = [{"file_path": f"./{split}/r_0", "transform_matrix": POSE}]
        document = {"camera_angle_x": np.pi / 2, "frames": frames}
        (tmp_path / f"transforms_{split}.json").write_text(json.dumps(document))
    train, test = read(tmp_path)
    assert (train.name, train.held_out, test.name, test.held_out) == (
        "train/r_0.png",
        False,
        "test/r_0.png",
        True,
    )
    assert (train.camera.fx, train.camera.fy, train.camera.cy) == pytest.approx((4, 4, 3))
    assert train.photo()[0, 0].tolist() == [255, 204, 204] and train.photo(alpha=True)[0, 0, 3] == 51


def test_depth_units_and_withheld_depth(tmp_path):
    write(tmp_path, frame={"depth_path": "d.png"}, integer_depth_scale=0.25)
    Image.new("I;16", (8, 6), 9).save(tmp_path / "d.png")
    assert (read(tmp_path)[0].depth_unit, read(tmp_path, **{"build.depth_unit": 2})[0].depth_unit) == (
        0.25,
        2,
    )
    assert read(tmp_path)[0].depth_path and not read(tmp_path, **{"capture.use_depth": False})[0].depth_path


@pytest.mark.parametrize("size", [(1600, 1200), (1603, 1201)])
def test_a_large_jpeg_is_reduced_without_a_shift(tmp_path, size):
    ramp = np.broadcast_to(np.arange(size[0]) * 2 % 256, size[::-1]).astype(np.uint8)
    Image.fromarray(ramp).save(tmp_path / "p.jpg", quality=98)
    exact = np.asarray(Image.fromarray(ramp).resize((100, 75), Image.Resampling.LANCZOS))
    assert np.abs(read_photo(tmp_path / "p.jpg", (100, 75))[..., 0] - exact.astype(int)).mean() < 1


def test_a_held_out_view_needs_no_photo(tmp_path):
    (write(tmp_path, test_filenames=["b.png"]) / "b.png").unlink()
    assert read(tmp_path)[1].camera.width == 8


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    views = read(write(tmp_path, ["my photos\\é.png"], encoding=encoding))
    assert views[0].name == "é.png" and views[0].photo().shape == (6, 8, 3)


def test_views_are_found_by_name(tmp_path):
    views = read(write(tmp_path, ["left/a.png", "right/a.png", "right/a.jpg", "left/b.1.png"]))
    assert [find_view(views, name) for name in ("left/a", "right/a.png", "left/b.1")] == [
        views[0],
        views[1],
        views[3],
    ]
    with pytest.raises(QueryError, match="Add the suffix"):
        find_view(views, "right/a")
    with pytest.raises(QueryError, match=r"no view 'left/c'.*left/a"):
        find_view(views, "left/c")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frame": {"transform_matrix": None}}, "2 without a pose"),
        ({"frame": {"transform_matrix": [[1, 0], [0, 1]]}}, "rows of 4"),
        ({"frame": {"transform_matrix": np.transpose(POSE).tolist()}}, "last column"),
        ({"frame": {"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}}, "rotation"),
        ({"frame": {"transform_matrix": np.full((4, 4), np.inf).tolist()}}, "2 without a pose"),
        ({"frame": {"file_path": "a.png"}}, "two frames"),
        ({"fl_x": None, "fl_y": None}, "no intrinsics"),
        ({"fl_x": "wide"}, "fl_x"),
        ({"k4": 0.1}, "Set `camera_model`"),
        ({"camera_model": "FISHEYE624"}, "not known"),
        ({"w": 6, "h": 8}, "8x6 but its camera is 6x8"),
        ({"frames": []}, "no frame"),
        ({"test_filenames": ["c.png"]}, "lists c.png"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, change, cause):
    with pytest.raises(CaptureError, match=rf"transforms\.json.*{cause}"):
        read(write(tmp_path, **change))


def test_depth_keeps_its_edges_and_drops_failed_readings(tmp_path):
    Image.fromarray(np.array([[1000, 3000, 0, 65535]], np.uint16)).save(tmp_path / "d.png")
    assert read_depth(tmp_path / "d.png", (8, 1)).tolist() == [[1000, 1000, 3000, 3000, 0, 0, 0, 0]]
    np.save(tmp_path / "d.npy", np.array([[1.5, np.nan], [np.inf, -1]])[..., None])
    assert read_depth(tmp_path / "d.npy", (2, 2)).tolist() == [[1.5, 0], [0, 0]]


def test_a_picture_of_depth_is_not_taken_for_depth(tmp_path):
    Image.new("L", (4, 4), 9).save(tmp_path / "d.png")
    with pytest.raises(CaptureError, match="16-bit"):
        read_depth(tmp_path / "d.png", (4, 4))


def test_sixteen_bit_grey_photos_are_scaled(tmp_path):
    Image.fromarray(np.full((2, 2), 0x8000, np.uint16)).save(tmp_path / "p.png")
    assert (read_photo(tmp_path / "p.png", (2, 2)) == 128).all()


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA"])
def test_masks_in_any_mode(tmp_path, mode):
    Image.fromarray(np.array([[0, 255]], np.uint8)).convert(mode).save(tmp_path / "m.png")
    assert read_mask(tmp_path / "m.png").tolist() == [[False, True]]
