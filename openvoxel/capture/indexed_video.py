"""The frames of an MP4 file by their numbers, as they are stored, for a layout that has a pose for each."""

from __future__ import annotations

import hashlib
import io
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, cast

import numpy as np

from openvoxel.capture.archive import File, version_of
from openvoxel.capture.images import encode_image, read_photo
from openvoxel.capture.sources import Size
from openvoxel.capture.video import MAX_SIDE
from openvoxel.errors import CaptureError

if TYPE_CHECKING:
    import av

KEY_PREFIX = "video:"
# Every stage reads the photos again, and reaching one may take decoding a second of video.
CACHE_BYTES = 512 << 20
CACHE_QUALITY = 92


@dataclass(frozen=True)
class VideoPhoto:
    video: File
    number: int  # from 0, in the order of showing, with the frames that an edit list hides

    def __str__(self) -> str:
        return f"frame {self.number} of {self.video}"

    @property
    def path(self) -> Path:
        return self.video.path

    @property
    def key(self) -> str:
        return f"{KEY_PREFIX}{self.number}:{self.video.key}".removesuffix(":")

    def exists(self) -> bool:
        return self.video.exists()

    def digest(self) -> bytes:
        return _decoder(self.video).digest + str(self.number).encode()

    def size(self) -> Size:
        return _decoder(self.video).size

    def open(self, mode: str = "rb") -> IO[bytes]:
        return io.BytesIO(_decoder(self.video).jpeg(self.number))

    def read(self, size: Size, *, alpha: bool = False) -> np.ndarray:
        return read_photo(self, size, alpha=alpha)


def frame_count(video: File) -> int:
    return len(_decoder(video).times)


class _Packet(NamedTuple):
    time: int  # at which it is shown, in the stream's own unit
    place: int
    size: int
    is_keyframe: bool


class _Decoder:
    """Indexes the packets once. It decodes onwards from where it stands, or else from a keyframe."""

    def __init__(self, video: File) -> None:
        import av

        self._video, self._lock = video, threading.Lock()
        self._cache: dict[int, bytes] = {}
        self._cached_bytes = 0
        self._file, digest = video.stream(), hashlib.sha256()
        weakref.finalize(self, self._file.close)
        self._packets: list[_Packet] = []  # in the order of decoding
        # With its format named, the file cannot be a playlist that leads elsewhere.
        with (
            self._decoding(),
            av.open(self._file, "r", "mp4", options={"ignore_editlist": "1"}) as container,
        ):
            stream = container.streams.video[0]
            self.size: Size = stream.codec_context.width, stream.codec_context.height
            self._codec = stream.codec_context.name, stream.codec_context.extradata
            for packet in container.demux(stream):
                if packet.pts is not None and packet.pos is not None:
                    digest.update(packet)
                    self._packets.append(_Packet(packet.pts, packet.pos, packet.size, packet.is_keyframe))
        self.digest, self.times = digest.digest(), sorted(packet.time for packet in self._packets)
        self._keyframes = [index for index, packet in enumerate(self._packets) if packet.is_keyframe]
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._time: int | None = None  # of the frame that was decoded last

    def jpeg(self, number: int) -> bytes:
        """A frame is encoded whether it is kept or not, so that its pixels never depend on the cache."""
        with self._lock:
            if (content := self._cache.get(number)) is None:
                with self._decoding():
                    pixels = self._frame_at(self.times[number]).to_ndarray(format="rgb24")
                content = encode_image(pixels, "JPEG", quality=CACHE_QUALITY)
                # Stages read in order, so evicting the oldest frame would always evict the next one needed.
                if self._cached_bytes < CACHE_BYTES:
                    self._cache[number] = content
                    self._cached_bytes += len(content)
            return content

    def _frame_at(self, time: int) -> av.VideoFrame:
        shown_before = bisect_right(self._keyframes, time, key=lambda index: self._packets[index].time)
        keyframe = self._keyframes[max(0, shown_before - 1)]
        last, self._time = self._time, None
        if last is None or not self._packets[keyframe].time <= last < time:
            self._frames = self._decoded(self._packets[keyframe:])
        for frame in self._frames:
            if frame.pts == time and not frame.is_corrupt:
                self._time = time
                return frame
            if frame.pts is not None and frame.pts >= time:
                break
        raise ValueError("a frame is damaged")

    def _decoded(self, packets: list[_Packet]) -> Iterator[av.VideoFrame]:
        """The packets are read by their places, as FFmpeg's own seeking can pass the frame that is wanted."""
        import av

        codec = cast(av.VideoCodecContext, av.CodecContext.create(self._codec[0], "r"))
        codec.extradata, codec.thread_type = self._codec[1], "AUTO"
        codec.options = {"max_pixels": str(MAX_SIDE**2)}
        for each in packets:
            self._file.seek(each.place)
            packet = av.Packet(self._file.read(each.size))
            packet.pts = each.time
            yield from codec.decode(packet)
        yield from codec.decode(None)

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        import av

        try:
            yield
        except (av.FFmpegError, OSError, ValueError, IndexError, AttributeError) as error:
            raise CaptureError(
                f"{self._video} is cut short or damaged.", "Copy or export the scan again."
            ) from error


def _decoder(video: File) -> _Decoder:
    if not video.exists():
        raise CaptureError(f"{video} is missing.", "Copy or export the scan again.")
    return _opened_decoder(video, version_of(video.path))


@lru_cache(maxsize=1)
def _opened_decoder(video: File, version: tuple[int, ...]) -> _Decoder:
    return _Decoder(video)
