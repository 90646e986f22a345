"""Writes a small mask on a large black picture as PNG, in a time that follows the mask's own rows.

An export has thousands of these, and an encoder would spend most of its time on their black rows.
"""

from __future__ import annotations

import struct
import zlib
from functools import lru_cache

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
ZLIB_HEADER, LAST_BLOCK = b"\x78\x01", b"\x03\x00"
ADLER_MODULUS = 65521


def mask_png(mask: np.ndarray, box: tuple[slice, slice], shape: tuple[int, ...]) -> bytes:
    """An 8-bit grey picture of this shape, which is white where ``mask``, placed in ``box``, is true."""
    (height, width), (rows, columns) = shape, box
    lines = np.zeros((len(mask), 1 + width), np.uint8)  # each begins with its filter: none
    lines[:, 1:][:, columns] = mask.view(np.uint8) * 255
    above, below = rows.start * (1 + width), (height - rows.stop) * (1 + width)
    checksum = _adler_after_zeros(zlib.adler32(lines.data, _adler_after_zeros(1, above)), below)
    blocks = ZLIB_HEADER, _deflated_zeros(above), _deflated(lines.data), _deflated_zeros(below), LAST_BLOCK
    header = struct.pack(">IIBxxxx", width, height, 8)
    pixels = b"".join(blocks) + struct.pack(">I", checksum)
    return b"".join([SIGNATURE, _chunk(b"IHDR", header), _chunk(b"IDAT", pixels), _chunk(b"IEND", b"")])


def _deflated(content: bytes | memoryview) -> bytes:
    """Blocks that end on a byte and refer to nothing before them, so that they can be joined."""
    compressor = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return compressor.compress(content) + compressor.flush(zlib.Z_FULL_FLUSH)


@lru_cache(maxsize=4096)
def _deflated_zeros(count: int) -> bytes:
    return _deflated(bytes(count))


def _adler_after_zeros(checksum: int, count: int) -> int:
    high, low = divmod(checksum, 1 << 16)
    return (high + count * low) % ADLER_MODULUS << 16 | low


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
