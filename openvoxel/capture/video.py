"""Decodes a video as a player shows it: past damaged packets, upright, and with square pixels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import size_within

if TYPE_CHECKING:
    import av

MAX_READ_ERRORS = 1000
MAX_SIDE = 8192


@dataclass(frozen=True)
class VideoFrame:
    number: int  # in the video, counting the frames that were lost
    damaged: bool  # it follows a damaged packet, whose errors last until the next keyframe
    rate: float  # frames a second
    _decoded: av.VideoFrame
    _pixel_aspect: float  # a stored pixel's width over its height

    def pixels(self, longest_side: int = MAX_SIDE) -> np.ndarray:
        """[H, W, 3] uint8 RGB."""
        frame, aspect = self._decoded, self._pixel_aspect
        shown = round(frame.width * max(1, aspect)), round(frame.height / min(1, aspect))
        width, height = size_within(shown, longest_side)
        method = "AREA" if width < frame.width else "BICUBIC"
        rgb = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation=method)
        return np.ascontiguousarray(np.rot90(rgb, round(frame.rotation / 90)))


def read_frames(video: Path) -> Iterator[VideoFrame]:
    """At least one, or CaptureError."""
    import av

    frame = None
    # FFmpeg would take the start of a relative name with a colon for a protocol.
    with suppress(av.FFmpegError), av.open(video.absolute()) as container:
        if isinstance(stream := container.streams.best("video"), av.VideoStream):
            for frame in _decoded(container, stream):
                yield frame
    if frame is None:
        raise CaptureError(
            f"{video} cannot be read as a video.", "Convert it to MP4, or give its frames as photos."
        )


def _decoded(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[VideoFrame]:
    import av

    stream.codec_context.thread_type = "AUTO"
    rate, aspect = (
        float(stream.average_rate or stream.guessed_rate or 1),
        float(stream.sample_aspect_ratio or 1),
    )
    number, damaged = 0, False
    for packet in _packets(container, stream):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            number, damaged = number + 1, True
            continue
        for frame in frames:
            damaged = frame.is_corrupt or (damaged and not frame.key_frame)
            yield VideoFrame(number, damaged, rate, frame, aspect)
            number += 1


def _packets(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """After an error, the demuxer goes on from the next packet that it can find."""
    import av

    for _ in range(MAX_READ_ERRORS):
        with suppress(av.FFmpegError):
            yield from container.demux(stream)
            return
