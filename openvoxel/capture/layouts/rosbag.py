"""Reads a robot's recording: a ROS 1 bag, a ROS 2 bag or an MCAP file."""

from __future__ import annotations

import logging
from bisect import bisect_right
from dataclasses import dataclass, field, fields, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openvoxel.capture.context import NO_POSE, ReadContext
from openvoxel.capture.files import check_count
from openvoxel.capture.frames import Frame
from openvoxel.capture.ros.bag import NANOSECONDS, ODOMETRY, TF, Address, Bag, bag_files, open_bag
from openvoxel.capture.ros.camera_info import CameraInfo
from openvoxel.capture.ros.pictures import DEPTH_UNITS, encoding_of, size_of
from openvoxel.capture.ros.sources import BagDepth, BagPhoto, digest_of
from openvoxel.capture.ros.tf import TfTree, stamp_of, up_in
from openvoxel.capture.ros.topics import PictureTopic, choose_topics
from openvoxel.capture.trajectory import distinct_poses
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.messages import Message

log = logging.getLogger(__name__)

# In seconds, between a photo and its depth. Each has the pose of its own moment, so they need not be close.
MAX_DEPTH_DELAY = 0.5
DAMAGED = "with a damaged picture"
MESSAGES_AN_UPDATE = 100


class _Picture(NamedTuple):
    stamp: int  # nanoseconds, when it was taken
    address: Address
    size: tuple[int, int]
    digest: bytes


@dataclass
class _Stream:
    """What one pass over the bag keeps of a topic: everything but its pixels."""

    topic: PictureTopic
    by_stamp: dict[int, _Picture] = field(default_factory=dict)
    infos: list[tuple[int, CameraInfo]] = field(default_factory=list)  # each change, with its stamp

    def add_picture(self, address: Address, message: Any, context: ReadContext) -> None:
        stamp = stamp_of(message) or address.time  # some drivers leave the stamp out
        try:
            if encoding_of(message) != self.topic.encoding:
                raise ValueError("its encoding is not its topic's")
            self.by_stamp.setdefault(stamp, _Picture(stamp, address, size_of(message), digest_of(message)))
        except ValueError:
            context.leave_out(str(stamp), DAMAGED)

    def add_info(self, address: Address, message: Any) -> None:
        info = CameraInfo.of(message)
        if info.is_calibrated and not (self.infos and info == self.infos[-1][1]):
            self.infos.append((stamp_of(message) or address.time, info))


@dataclass(frozen=True)
class _Posed:
    """The pictures of a topic that have a pose, in order of time."""

    stream: _Stream
    pictures: list[_Picture]
    times: np.ndarray  # [N] seconds
    poses: np.ndarray  # [N, 4, 4] world from camera

    def camera(self, index: int, bag: Path) -> Camera:
        picture, topic, infos = self.pictures[index], self.stream.topic, self.stream.infos
        info = infos[max(0, bisect_right(infos, picture.stamp, key=lambda change: change[0]) - 1)][1]
        try:
            return info.camera(picture.size, self.poses[index], rectified=topic.is_rectified)
        except ValueError as error:
            raise CaptureError(
                f"the calibration of {topic.name!r} in {bag} cannot be used ({error}).",
                "Correct its camera_info, or record the rectified topic.",
            ) from error


def find(capture: Path, context: ReadContext) -> Path | None:
    return capture if bag_files(capture) else None


def read(capture: Path, context: ReadContext) -> list[Frame] | None:
    """One camera's frames, in metres in the bag's fixed frame, and named by their stamps in nanoseconds.

    ``capture`` is a .bag, .db3 or .mcap file, or a folder with the parts of one recording. The bag is passed
    over once, and no pixels are kept. Of frames with nearly the same pose, one is returned.
    """
    if not find(capture, context):
        return None
    bag = open_bag(capture)
    if not bag.is_indexed:
        context.progress.note(f"{capture} has no index, so it is slow to read. `mcap recover` adds one.")
    colour, depth = choose_topics(bag, context)
    streams = [_Stream(topic) for topic in (colour, depth) if topic]
    tree = _scan(bag, streams, context)
    world = tree.fixed_frame(streams[0].topic.frame)
    posed = [_with_poses(stream, tree, world, context) for stream in streams]
    # The frames are the photos or, in a build without colour, the depth pictures.
    own, depths = posed[0], posed[-1]
    candidates, partners = _paired(own.times, depths.times) if depth else (np.arange(len(own.times)), {})
    if depth and not partners:
        raise CaptureError(
            f"no depth in {capture} is stamped within {MAX_DEPTH_DELAY} s of a photo.",
            Message("Record both at once, or use {setting:capture.use_depth=false}."),
        )
    kept = candidates[distinct_poses(own.poses[candidates])].tolist()
    check_count(capture, len(kept))

    frames = []
    for index in kept:
        picture = own.pictures[index]
        frame = Frame(
            str(picture.stamp), own.camera(index, capture), up=up_in(world), is_metric=True, world_frame=world
        )
        if colour:
            frame = replace(frame, photo_source=BagPhoto(capture, picture.address, picture.digest))
        if depth and index in partners:
            partner, camera = depths.pictures[partners[index]], depths.camera(partners[index], capture)
            frame = replace(
                frame,
                depth_source=BagDepth(capture, partner.address, partner.digest),
                depth_unit=DEPTH_UNITS[depth.encoding],
                depth_camera=None if _is_same(camera, frame.camera) else camera,
            )
        frames.append(frame)
    names = " and ".join(repr(stream.topic.name) for stream in streams)
    context.notes.append(
        f"Using {names}, with poses in {world!r}: {len(frames)} distinct views of {len(own.times)} pictures."
    )
    return context.usable(capture, frames)


def _scan(bag: Bag, streams: list[_Stream], context: ReadContext) -> TfTree:
    """Fills the streams, and gives the transforms."""
    tree = TfTree(bag.path, context.settings.capture)
    infos = {stream.topic.name: stream.topic.info.name for stream in streams if stream.topic.info}
    topics = {*infos, *infos.values(), *bag.topics(TF, ODOMETRY)}
    task, total = "Reading the bag", sum(bag.counts[topic] for topic in topics)
    for done, (address, message) in enumerate(bag.messages(topics)):
        if done % MESSAGES_AN_UPDATE == 0:
            context.progress.update(task, min(done, total), total)
        if bag.types[address.topic] == TF:
            tree.add_tf(address.topic, message)
        elif bag.types[address.topic] == ODOMETRY:
            tree.add_odometry(address.topic, message)
        for stream in streams:
            if address.topic == stream.topic.name:
                stream.add_picture(address, message, context)
            elif address.topic == infos[stream.topic.name]:
                stream.add_info(address, message)
    context.progress.update(task, total, total)
    return tree


def _with_poses(stream: _Stream, tree: TfTree, world: str, context: ReadContext) -> _Posed:
    topic, pictures = stream.topic, [stream.by_stamp[stamp] for stamp in sorted(stream.by_stamp)]
    times = np.array([picture.stamp / NANOSECONDS for picture in pictures])
    if (frame := tree.optical_frame(topic.frame)) != topic.frame:
        context.notes.append(f"{topic.name!r} is stamped with a body frame, so {frame!r} is its camera's.")
    poses = tree.world_from_camera(world, frame, times)
    poses[:, :3, 3] += topic.offset * poses[:, :3, 0]
    is_known = np.isfinite(poses).all(axis=(1, 2))
    log.info("%r: %d pictures, %d with a pose", topic.name, len(pictures), is_known.sum())
    if topic.kind != "depth" or not context.colour:
        for index in np.flatnonzero(~is_known):
            context.leave_out(str(pictures[index].stamp), NO_POSE)
    return _Posed(stream, [*compress(pictures, is_known)], times[is_known], poses[is_known])


def _paired(times: np.ndarray, depth_times: np.ndarray) -> tuple[np.ndarray, dict[int, int]]:
    """The photos that may become frames, and the depth picture of each that has one.

    A depth picture goes to its nearest photo alone. The other photos around it would add only colour.
    """
    nearest = _nearest(depth_times, times)
    has_depth = np.abs(depth_times[nearest] - times) <= MAX_DEPTH_DELAY
    is_paired = has_depth & (_nearest(times, depth_times)[nearest] == np.arange(len(times)))
    partners = {int(index): int(nearest[index]) for index in np.flatnonzero(is_paired)}
    return np.flatnonzero(is_paired | ~has_depth), partners


def _nearest(rising: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each of the times, the index of the nearest among the rising ones."""
    return np.searchsorted(rising[:-1] + np.diff(rising) / 2, times)


def _is_same(one: Camera, other: Camera) -> bool:
    return all(np.array_equal(getattr(one, own.name), getattr(other, own.name)) for own in fields(Camera))
