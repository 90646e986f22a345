"""Reads scans from ScanNet, Replica, TUM RGB-D and 7-Scenes. Their poses are in metres and OpenCV axes.

Without colour, the depth maps take the photos' place, and no photo is opened or needed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from openvoxel.capture.files import PHOTO_SUFFIXES, check_count, files_in
from openvoxel.capture.reading import Reading, has_content
from openvoxel.capture.views import View, on_photo, short_names
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.lens import Lens

# Published principal points count from the middle of the first pixel, and ours from its corner.
HALF_PIXEL = 0.5
SCANNET_SIZES = ((1296, 968), (640, 480))
REPLICA_CAMERA = Camera(1200, 680, 600, 600, 600, 340, np.eye(4))
REPLICA_UNIT = 1 / 6553.5
SEVEN_SCENES_COLOR = Camera(640, 480, 525, 525, 320, 240, np.eye(4))
SEVEN_SCENES_DEPTH = replace(SEVEN_SCENES_COLOR, fx=585, fy=585)
SEVEN_SCENES_BASELINE = 0.026  # the colour camera is to the right of the depth camera, whose pose is given
# By the number after "freiburg": fx, fy, cx, cy, then k1, k2, p1, p2, k3.
TUM_CAMERAS = {
    "1": ((517.3, 516.5, 318.6, 255.3), (0.2624, -0.9531, -0.0054, 0.0026, 1.1633)),
    "2": ((520.9, 521.0, 325.1, 249.7), (0.2312, -0.7849, -0.0033, -0.0001, 0.9172)),
    "3": ((535.4, 539.2, 320.1, 247.6), None),
}
TUM_UNIT = 1 / 5000
TUM_MAX_GAP = 0.08  # seconds


def read_scannet(capture: Path, reading: Reading) -> list[View] | None:
    root = capture / "frames" if (capture / "frames/pose").is_dir() else capture
    sensor = "color" if reading.colour else "depth"
    if not (root / "pose").is_dir() or not (root / sensor).is_dir():
        return None
    color_from_depth = np.eye(4)
    extrinsics = [root / f"intrinsic/extrinsic_{kind}.txt" for kind in ("color", "depth")]
    if all(map(Path.exists, extrinsics)):
        with _parsing(extrinsics[0]):
            color_from_depth = np.linalg.solve(*map(_matrix, extrinsics))
    views = []
    for photo in files_in(root / sensor, PHOTO_SUFFIXES):
        file, depth = root / f"pose/{photo.stem}.txt", root / f"depth/{photo.stem}.png"
        if not reading.keeps(photo.name, pose := _pose(file), photo):
            continue
        with _parsing(file):
            view = View(photo.name, _scannet_camera(root, sensor, reading.size(photo), pose), photo)
            if depth.parent.is_dir():
                view = replace(view, depth_path=depth, depth_unit=0.001)
            if has_content(depth):
                depth_camera = _scannet_camera(root, "depth", reading.size(depth), pose @ color_from_depth)
                view = replace(view, depth_camera=depth_camera)
        views.append(view)
    return _finished(capture, views, reading)


def _scannet_camera(root: Path, sensor: str, size: tuple[int, int], pose: np.ndarray) -> Camera:
    own, shared = root / f"intrinsic/intrinsic_{sensor}.txt", root.parent / "intrinsics.txt"
    matrix = _matrix(shared if shared.exists() and not own.exists() else own)
    middle = matrix[:2, 2] + HALF_PIXEL
    # Exporters shrink the pictures and leave the intrinsics as they were.
    width, height = min((size, *SCANNET_SIZES), key=lambda sides: np.abs(2 * middle - sides).sum())
    return Camera(width, height, matrix[0, 0], matrix[1, 1], middle[0], middle[1], pose).resized(*size)


def read_replica(capture: Path, reading: Reading) -> list[View] | None:
    file = capture / "traj.txt"
    if not file.exists() or not (capture / "results").is_dir():
        return None
    views, prefix = [], "frame" if reading.colour else "depth"
    with _parsing(file):
        poses = np.array(_rows(file), float).reshape(-1, 4, 4)
        for photo in files_in(capture / "results", PHOTO_SUFFIXES, f"{prefix}[0-9]*"):
            number = photo.stem.removeprefix(prefix)
            if int(number) >= len(poses):
                raise ValueError(f"it has no line for {photo.name}")
            if not reading.keeps(photo.name, poses[int(number)], photo):
                continue
            camera = _posed(REPLICA_CAMERA, poses[int(number)], reading.size(photo))
            views.append(View(photo.name, camera, photo, photo.with_name(f"depth{number}.png"), REPLICA_UNIT))
    return _finished(capture, views, reading)


def read_seven_scenes(capture: Path, reading: Reading) -> list[View] | None:
    """A scene with its sequences, or one sequence."""
    suffix = ".color.png" if reading.colour else ".depth.png"
    photos = files_in(capture, [".png"], f"frame-*{suffix}") or files_in(
        capture, [".png"], f"seq-*/frame-*{suffix}"
    )
    if not photos:
        return None
    tests = set()
    if (split := capture / "TestSplit.txt").exists():
        with _parsing(split):
            tests = {f"seq-{int(row[0].removeprefix('sequence')):02}" for row in _rows(split)}
    if tests >= {photo.parent.name for photo in photos}:
        tests = set()
    views = []
    for photo, name in zip(photos, short_names([PurePosixPath(p.as_posix()) for p in photos]), strict=True):
        file, depth = (
            photo.with_name(photo.name.replace(suffix, end)) for end in (".pose.txt", ".depth.png")
        )
        if not reading.keeps(name, pose := _pose(file), photo):
            continue
        color_pose = pose.copy()
        color_pose[:3, 3] += SEVEN_SCENES_BASELINE * pose[:3, 0]
        with _parsing(file):
            camera = _posed(SEVEN_SCENES_COLOR, color_pose, reading.size(photo))
            depth_camera = replace(SEVEN_SCENES_DEPTH, world_from_cam=pose)
        views.append(View(name, camera, photo, depth, 0.001, photo.parent.name in tests, depth_camera))
    return _finished(capture, views, reading)


def read_tum(capture: Path, reading: Reading) -> list[View] | None:
    """Photos, depth and poses each have their own times, so each picture gets the pose of its moment."""
    names = ("rgb" if reading.colour else "depth", "depth", "groundtruth")
    photo_list, depth_list, file = (capture / f"{name}.txt" for name in names)
    if not photo_list.exists() or not depth_list.exists():
        return None
    photo_times, photos = _timed_files(photo_list)
    depth_times, depths = _timed_files(depth_list)
    camera = _tum_camera(photo_list)
    views = []
    with _parsing(file):
        track = np.array(_rows(file), float).reshape(-1, 8)
        track = track[np.isfinite(track).all(axis=1)]
        track = track[np.unique(track[:, 0], return_index=True)[1]]
        photo_poses, depth_poses = _poses_at(photo_times, track), _poses_at(depth_times, track)
        for time, photo, pose in zip(photo_times, photos, photo_poses, strict=True):
            nearest = int(np.abs(depth_times - time).argmin())
            if not reading.keeps(photo.name, None if np.isnan(depth_poses[nearest]).any() else pose, photo):
                continue
            view = View(photo.name, _posed(camera, pose, reading.size(photo)), photo)
            if abs(depth_times[nearest] - time) <= TUM_MAX_GAP:
                depth_camera = replace(camera, world_from_cam=depth_poses[nearest])
                view = replace(
                    view, depth_path=depths[nearest], depth_unit=TUM_UNIT, depth_camera=depth_camera
                )
            views.append(view)
    return _finished(capture, views, reading)


def _tum_camera(photo_list: Path) -> Camera:
    """The list's header names the recording, and so does the folder unless it was renamed."""
    named = re.search(
        r"(?:freiburg|\bfr)([123])", photo_list.read_text("utf-8-sig")[:1000] + " " + photo_list.parent.name
    )
    if not named:
        raise CaptureError(
            f"{photo_list} does not say which camera took it. Put freiburg1, freiburg2 or freiburg3 in the "
            "folder's name or, for another camera, describe the frames in a transforms.json."
        )
    (fx, fy, cx, cy), distortion = TUM_CAMERAS[named[1]]
    lens = Lens("FULL_OPENCV", (*distortion, 0, 0, 0)) if distortion else None
    return Camera(640, 480, fx, fy, cx + HALF_PIXEL, cy + HALF_PIXEL, np.eye(4), lens)


def _timed_files(file: Path) -> tuple[np.ndarray, list[Path]]:
    with _parsing(file):
        times, names = zip(*_rows(file), strict=True)
        check_count(file, len(times))
        return np.array(times, float), [file.parent / name.replace("\\", "/") for name in names]


def _poses_at(times: np.ndarray, track: np.ndarray) -> np.ndarray:
    """[T, 4, 4] from rows of time, position and a quaternion with w last. NaN in the track's gaps."""
    known = track[:, 0]
    poses = np.tile(np.eye(4), (len(times), 1, 1))
    poses[:, :3, :3] = Slerp(known, Rotation.from_quat(track[:, 4:]))(
        times.clip(known[0], known[-1])
    ).as_matrix()
    poses[:, :3, 3] = np.stack([np.interp(times, known, axis) for axis in track[:, 1:4].T], axis=1)
    after = np.searchsorted(known, times).clip(1, len(known) - 1)
    poses[np.minimum(np.abs(known[after] - times), np.abs(known[after - 1] - times)) > TUM_MAX_GAP] = np.nan
    return poses


def _posed(camera: Camera, pose: np.ndarray, photo_size: tuple[int, int]) -> Camera:
    return on_photo(replace(camera, world_from_cam=pose), photo_size)


def _finished(capture: Path, views: list[View], reading: Reading) -> list[View]:
    if all(view.held_out for view in views):
        raise reading.nothing_left(capture)
    return views


@contextmanager
def _parsing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CaptureError(f"{file} cannot be read ({error.strerror}). Export the scan again.") from error
    except (ValueError, IndexError) as error:
        raise CaptureError(
            f"{file} cannot be used ({error}). Correct it, or export the scan again."
        ) from error


def _rows(file: Path) -> list[list[str]]:
    lines = file.read_text("utf-8-sig").splitlines()
    return [words for line in lines if (words := line.partition("#")[0].split())]


def _pose(file: Path) -> np.ndarray:
    return _matrix(file) if has_content(file) else np.full((4, 4), np.nan)


def _matrix(file: Path) -> np.ndarray:
    with _parsing(file):
        # Windows programs write infinity as 1.#INF.
        text = re.sub(r"\S*#(INF|IND|QNAN)\S*", "nan", file.read_text("utf-8-sig"))
        return np.array(text.split(), float).reshape(4, 4)
