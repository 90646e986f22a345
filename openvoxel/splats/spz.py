"""Niantic's SPZ. Versions 1 to 3 are one gzip stream; version 4 has a zstd stream for each array.

SPZ's axes are right, up, back and a PLY's are right, down, forward. Gaussians in memory have the PLY's.
"""

from __future__ import annotations

import gzip
import io
import struct
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from openvoxel.errors import SceneError
from openvoxel.splats.model import REST_COUNTS, Gaussians
from openvoxel.splats.quantising import checked_count, fractions, logits_of, with_largest

MAGIC = b"NGSP"
WRITTEN_VERSION = 3  # the first with exact rotations, and the last that older viewers open
ANTIALIASED = 1  # among the flags
COLOUR_STEP = 0.15  # of the range of a byte, for each unit of sh0
LOWEST_LOG_SCALE, SCALE_STEPS = -10, 16  # steps for each unit of the logarithm
MOST_FRACTION_BITS = 22
ROTATION_STEPS = 511 * 2**0.5  # for each unit of a quaternion's smaller parts
_HEADER = struct.Struct("<4sIIBBBB")


class _Header(NamedTuple):
    magic: bytes
    version: int
    gaussians: int
    degree: int
    fraction_bits: int
    flags: int
    streams: int

    def widths(self) -> list[int]:
        """The bytes for each Gaussian in each array, in the file's order."""
        if self.magic != MAGIC or not 1 <= self.version <= 4 or self.degree >= len(REST_COUNTS):
            raise ValueError("it is no SPZ of version 1 to 4")
        checked_count(self.gaussians)
        position, rotation = 6 if self.version == 1 else 9, 3 if self.version < 3 else 4
        return [position, 1, 3, 3, rotation, 3 * REST_COUNTS[self.degree]]


def read_spz(path: Path) -> Gaussians:
    with path.open("rb") as file:
        if file.peek(len(MAGIC)).startswith(MAGIC):
            header, arrays = _read_zstd(file)
        else:
            stream = gzip.GzipFile(fileobj=file)
            header = _Header(*_HEADER.unpack(stream.read(_HEADER.size)))
            arrays = [_array(stream.read(header.gaussians * n), header, n) for n in header.widths()]
            stream.read(1)  # reaching the end compares the checksum
    positions, opacities, colours, scales, rotations, harmonics = arrays
    stored = Gaussians(
        _positions(positions, header),
        scales.astype(np.float32) / SCALE_STEPS + LOWEST_LOG_SCALE,
        np.roll(_rotations(rotations), 1, axis=1),
        logits_of(fractions(opacities[:, 0])),
        (fractions(colours) - 0.5) / COLOUR_STEP,
        (np.arange(-128, 128, dtype=np.float32) / 128)[harmonics.reshape(len(harmonics), -1, 3)],
        antialiased=bool(header.flags & ANTIALIASED),
    )
    return _half_turned(stored)


def spz_bytes(gaussians: Gaussians) -> bytes:
    """Rounds every value to the format's steps. Rows that cannot be drawn become invisible ones."""
    gaussians = _half_turned(gaussians)
    drawable = gaussians.drawable()
    means = np.where(drawable[:, None], gaussians.means, 0)
    # Positions have 24 bits, of which as many follow the point as the farthest one leaves.
    fraction_bits = min(MOST_FRACTION_BITS, 23 - int(np.frexp(np.abs(means).max(initial=0))[1]))
    widest = gaussians.log_scales[drawable].max(axis=1)
    if len(widest):
        usual, finest = np.median(widest), max(LOWEST_LOG_SCALE, -fraction_bits * np.log(2))
        if fraction_bits < 0 or not finest <= usual <= LOWEST_LOG_SCALE + 255 / SCALE_STEPS:
            raise SceneError(
                "the Gaussians are too small, too large or too far from the origin for SPZ's steps.",
                "Write a PLY.",
            )
    fixed = np.ldexp(means, fraction_bits).round().clip(max=2**23 - 1).astype("<i4")
    arrays = [
        fixed.view(np.uint8).reshape(-1, 4)[:, :3],
        _bytes(gaussians.opacities() * drawable * 255),
        _bytes((gaussians.sh0 * COLOUR_STEP + 0.5) * 255),
        _bytes((gaussians.log_scales - LOWEST_LOG_SCALE) * SCALE_STEPS),
        _packed_rotations(np.roll(np.nan_to_num(gaussians.unit_rotations()), -1, axis=1)),
        _bytes(gaussians.sh_rest * 128 + 128),
    ]
    flags = ANTIALIASED * gaussians.antialiased
    header = _HEADER.pack(
        MAGIC, WRITTEN_VERSION, len(gaussians), gaussians.sh_degree, fraction_bits, flags, 0
    )
    return gzip.compress(b"".join([header, *(array.tobytes() for array in arrays)]), 6, mtime=0)


def _half_turned(gaussians: Gaussians) -> Gaussians:
    """Takes a PLY's axes to SPZ's, and back: y and z change sign, in the world and in each Gaussian."""
    # A harmonic of degree n and order m is odd in y if m < 0, and odd in z if n + m is odd.
    signs = [(-1) ** (n + m + (m < 0)) for n in range(1, gaussians.sh_degree + 1) for m in range(-n, n + 1)]
    return replace(
        gaussians,
        means=gaussians.means * np.array([1, -1, -1], np.float32),
        rotations=gaussians.rotations * np.array([1, 1, -1, -1], np.float32),
        sh_rest=gaussians.sh_rest * np.array(signs, np.float32)[:, None],
    )


def _read_zstd(file: io.BufferedReader) -> tuple[_Header, list[np.ndarray]]:
    import zstandard

    header = _Header(*_HEADER.unpack(file.read(_HEADER.size)))
    widths = header.widths()
    file.seek(int.from_bytes(file.read(4), "little"))
    packed_sizes = np.frombuffer(file.read(16 * header.streams), "<u8")[::2].tolist()
    if len(packed_sizes) < np.count_nonzero(widths):
        raise ValueError("it has too few streams")
    start, arrays = file.tell(), []
    for width, packed_size in zip(widths, [*packed_sizes, 0], strict=False):
        file.seek(start)
        # The header says how much to take, so a stream that would unpack to more costs nothing.
        stream = zstandard.ZstdDecompressor().stream_reader(file, closefd=False)
        try:
            arrays.append(_array(stream.read(header.gaussians * width), header, width))
        except zstandard.ZstdError as error:
            raise ValueError(error) from error
        start += packed_size
    return header, arrays


def _array(content: bytes, header: _Header, width: int) -> np.ndarray:
    if len(content) < header.gaussians * width:
        raise ValueError("it ends early")
    return np.frombuffer(content, np.uint8).reshape(header.gaussians, width)


def _positions(packed: np.ndarray, header: _Header) -> np.ndarray:
    if header.version == 1:
        return packed.view("<f2")
    fixed = np.pad(packed.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4") >> 8
    return np.ldexp(fixed.reshape(-1, 3).astype(np.float32), -header.fraction_bits)


def _rotations(packed: np.ndarray) -> np.ndarray:
    """[N, 4] as x, y, z, w."""
    if packed.shape[1] == 3:
        return with_largest(2 * fractions(packed) - 1, np.full(len(packed), 3))
    words = packed.view("<u4")
    parts = words >> np.array([20, 10, 0], np.uint32)
    sizes = (parts & 511).astype(np.float32) / ROTATION_STEPS
    return with_largest(np.where(parts & 512, -sizes, sizes), words[:, 0] >> 30)


def _packed_rotations(quaternions: np.ndarray) -> np.ndarray:
    place = np.abs(quaternions).argmax(axis=1)
    omitted = np.arange(4) == place[:, None]
    others = quaternions[~omitted].reshape(-1, 3) * np.sign(quaternions[omitted])[:, None]
    parts = (np.abs(others) * ROTATION_STEPS).round().clip(max=511).astype(np.int64) + 512 * (others < 0)
    return (place << 30 | (parts << np.array([20, 10, 0])).sum(axis=1)).astype("<u4")


def _bytes(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, copy=False).clip(0, 255, out=values).round(out=values).astype(np.uint8)
