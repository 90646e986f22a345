"""Reads a scan from Replica, as NICE-SLAM packs it."""

from __future__ import annotations

from pathlib import Path

from openvoxel.capture.calibration import Calibration, Intrinsics, replica_calibration
from openvoxel.capture.files import PHOTO_SUFFIXES, files_in
from openvoxel.capture.reading import Reading
from openvoxel.capture.rgbd import REPLICA_UNIT, parsing, read_numbers
from openvoxel.capture.views import View

PUBLISHED = Calibration(Intrinsics(600, 600, 600, 340, (1200, 680)), depth_unit=REPLICA_UNIT)


def read(capture: Path, reading: Reading) -> list[View] | None:
    file = capture / "traj.txt"
    if not file.exists() or not (capture / "results").is_dir():
        return None
    calibration = replica_calibration(capture) or PUBLISHED
    poses = read_numbers(file)
    views, prefix = [], "frame" if reading.colour else "depth"
    with parsing(file):
        if len(poses) % 16:
            raise ValueError("each pose must have 16 numbers")
        poses = poses.reshape(-1, 4, 4)
        for photo in files_in(capture / "results", PHOTO_SUFFIXES, f"{prefix}[0-9]*"):
            number = photo.stem.removeprefix(prefix)
            if int(number) >= len(poses):
                raise ValueError(f"it has no line for {photo.name}")
            if reading.keeps(photo.name, pose := poses[int(number)], photo):
                camera = calibration.color.camera(pose, reading.size(photo))
                depth = photo.with_name(f"depth{number}.png")
                views.append(View(photo.name, camera, photo, depth, calibration.depth_unit))
    return reading.usable(capture, views)
