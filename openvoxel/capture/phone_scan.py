"""What the layouts of phone apps share: finding a scan, checking that it is whole, and making its frames."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from openvoxel.capture.archive import KEY_PREFIX, File, Folder
from openvoxel.capture.calibration import Intrinsics
from openvoxel.capture.context import NO_DEPTH, NO_PHOTO, ReadContext
from openvoxel.capture.files import check_count, listed
from openvoxel.capture.frames import Frame, on_photo
from openvoxel.capture.phone_depth import PhoneDepth
from openvoxel.capture.rgbd import HALF_PIXEL, parsing
from openvoxel.capture.sources import MaskSource, PhotoSource, Size, Source
from openvoxel.capture.trajectory import distinct_poses
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import Point
from openvoxel.messages import Message

logger = logging.getLogger(__name__)

ARKIT_UP = (0.0, 1.0, 0.0)
# A user may have deleted a few bad frames. An export that lacks more than this share was cut.
MAX_MISSING_SHARE = 0.1
AGAIN = "Copy or export the scan again."


@dataclass(frozen=True)
class Record:
    """One frame as an app lists it. A source is None if the app did not record it; its file may be lost."""

    name: str
    pose: np.ndarray | None  # world_from_cam in metres and OpenCV's axes; NaN where tracking was lost
    intrinsics: Intrinsics | None
    photo: PhotoSource | None
    depth: PhoneDepth | None
    mask: MaskSource | None = None
    camera_file: Source | None = None  # where the app writes one for each frame


@dataclass(frozen=True)
class PhoneLayout:
    """The layout of one app's export, as a folder or an archive. It is a :class:`~.layouts.Layout`."""

    app: str
    is_scan: Callable[[Folder], bool]  # true of a partial export too, so that it gets its own error
    records: Callable[[Folder, ReadContext], list[Record]]  # in the order of recording
    is_video: bool = False  # it has a frame many times a second, whether the phone moved or not
    up: Point = ARKIT_UP

    def find(self, capture: Path, context: ReadContext) -> Path | None:
        return next((scan.shown for scan in self._scans(capture, context)), None)

    def read(self, capture: Path, context: ReadContext) -> list[Frame] | None:
        if not (scans := self._scans(capture, context)):
            return None
        if len(scans) > 1:
            names = listed([scan.shown.name for scan in scans])
            raise CaptureError(
                f"{capture} holds {len(scans)} scans from {self.app}: {names}.", "Give the folder of one."
            )
        scan = scans[0]
        records = self.records(scan, context)
        check_count(scan.shown, len(records))
        if not context.colour:
            records = [replace(record, photo=None, mask=None) for record in records]
        if not context.settings.capture.use_depth:
            records = [replace(record, depth=None) for record in records]
        if not (records := [record for record in records if record.photo or record.depth]):
            return None
        records = _posed(_whole(scan, records, context), context)
        if context.colour and records and not any(record.photo for record in records):
            raise CaptureError(
                f"{scan.shown} has depth maps and no photos.",
                Message("Copy or export the scan again, or pass {setting:build.depth_only=true}."),
            )
        if self.is_video:
            records = _thinned(scan, records, context)
        logger.info("Read %d frames of a scan from %s in %s", len(records), self.app, scan.shown)
        return context.usable(scan.shown, _frames(scan, records, self.up))

    def _scans(self, capture: Path, context: ReadContext) -> list[Folder]:
        for level in context.folder_levels(capture):
            if scans := [folder for folder in level if self.is_scan(folder)]:
                return scans
        return []


def arkit_intrinsics(values: Sequence[float] | np.ndarray, size: Size | None, source: File) -> Intrinsics:
    """From fx, fy, cx and cy. ARKit counts from the middle of the first pixel."""
    fx, fy, cx, cy = map(float, values)
    return Intrinsics(fx, fy, cx + HALF_PIXEL, cy + HALF_PIXEL, size, source=Path(str(source)))


def required(scan: Folder, name: str) -> File:
    if not (file := scan.file(name)).exists():
        raise CaptureError(f"{scan.shown} is incomplete: {name} is missing or empty.", AGAIN)
    return file


def if_listed(folder: Folder, name: str) -> File | None:
    return folder.file(name) if name in folder.entries else None


@contextmanager
def parsing_json(file: File) -> Iterator[Any]:
    """Gives the document. A key that is missing from it, or of a wrong type, is an error in the file."""
    with parsing(file):
        try:
            yield json.loads(file.read_bytes())
        except KeyError as error:
            raise ValueError(f"it has no {error}") from error
        except (TypeError, AttributeError, ZeroDivisionError, RecursionError) as error:
            raise ValueError("it is not as the app writes it") from error


def _whole(scan: Folder, records: list[Record], context: ReadContext) -> list[Record]:
    """Refuses a partial export. Of the few frames that lack a file, it keeps what can be used."""
    kinds: dict[str, list[Source | None]] = {
        "camera files": [record.camera_file for record in records],
        "photos": [record.photo for record in records],
        "depth maps": [record.depth for record in records],
        "confidence maps": [record.depth.confidence for record in records if record.depth],
    }
    gone: set[Source] = set()
    for kind, sources in kinds.items():
        expected = [source for source in sources if source]
        lost = [source for source in expected if not source.exists()]
        if len(lost) > max(MAX_MISSING_SHARE * len(expected), min(1, len(expected) - 1)):
            first = lost[0].key.removeprefix(KEY_PREFIX) or lost[0].path.relative_to(scan.path)
            raise CaptureError(
                f"{scan.shown} is incomplete: {len(lost)} of its {len(expected)} {kind} are missing, "
                f"such as {first}.",
                AGAIN,
            )
        gone.update(lost)
    kept = []
    for record in records:
        if record.photo in gone:
            context.leave_out(record.name, NO_PHOTO)
        elif record.depth and gone & {record.depth, record.depth.confidence}:
            context.leave_out(record.name, NO_DEPTH)
        else:
            kept.append(record)
    return kept


def _posed(records: list[Record], context: ReadContext) -> list[Record]:
    return [r for r in records if context.keeps(r.name, r.pose if r.intrinsics else None, None)]


def _thinned(scan: Folder, records: list[Record], context: ReadContext) -> list[Record]:
    poses = np.array([record.pose for record in records])
    if len(poses) > 1 and (poses == poses[0]).all():
        raise CaptureError(
            f"{scan.shown} has the same pose in every frame, so the phone was not tracked.",
            "Record with the rear camera, or give the photos alone to have their poses found.",
        )
    # Frames with a photo come first in their runs, and one that the user names stays.
    chosen = set(distinct_poses(poses, preferred=np.array([bool(record.photo) for record in records])))
    named = set(context.settings.capture.test_views)
    kept = [
        record
        for index, record in enumerate(records)
        if index in chosen or named & {record.name, PurePosixPath(record.name).stem}
    ]
    if len(kept) < len(records):
        context.notes.append(f"Using {len(kept)} of {len(records)} frames; the others nearly repeat a pose.")
    return kept


def _frames(scan: Folder, records: list[Record], up: Point) -> list[Frame]:
    frames = []
    depth_size = next((record.depth.size() for record in records if record.depth), None)
    for record in records:
        assert record.pose is not None and record.intrinsics
        size = record.photo.size() if record.photo else depth_size
        assert size
        with parsing(f"{scan.shown}, frame {record.name},"):
            camera = record.intrinsics.camera(record.pose, size)
            # Depth keeps its own pixels: enlarged to the photo's, its edges would pass for exact.
            own = on_photo(camera, depth_size) if depth_size and record.depth and size != depth_size else None
        depth = record.depth and replace(record.depth, focal=camera.fx / camera.width)
        frames.append(
            Frame(
                record.name,
                camera,
                record.photo,
                depth,
                depth_camera=own,
                mask_source=record.mask,
                up=up,
                is_metric=True,
                own_world=True,
            )
        )
    return frames
