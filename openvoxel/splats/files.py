"""Tells splat files from others, and reads and writes them.

The formats are decoded here because the one library that reads most of them, gsply, needs numba: that pins
NumPy, compiles at first use and has no wheels for some of our platforms.
"""

from __future__ import annotations

import logging
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from openvoxel.errors import CaptureError
from openvoxel.splats import ply, sog, spz
from openvoxel.splats.model import Gaussians
from openvoxel.splats.quantising import (
    MAX_GAUSSIANS,
    TooManyGaussians,
    checked_count,
    fractions,
    logits_of,
    sh0_of,
)

logger = logging.getLogger(__name__)

_SPLAT_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 4), ("rotation", "u1", 4)])
# What the decoders meet in a damaged file. zipfile raises RuntimeError for a password or an unknown method.
_DAMAGE = (
    *(ValueError, TypeError, IndexError, OverflowError, EOFError, RuntimeError),
    *(struct.error, zlib.error, zipfile.BadZipFile),
)


def is_splat(path: str | PathLike[str]) -> bool:
    """Whether :func:`read_splat` is the reader for ``path``. Reads a header at most, and never raises.

    True for a .splat, .spz or .sog file, for a PLY whose header names the fields of Gaussians, and for a
    loose SOG's meta.json or its folder.
    """
    file = _main_file(Path(path))
    try:
        if file.suffix.lower() == ".ply":
            return ply.is_splat_ply(file)
        if file.suffix.lower() == ".json":
            return sog.is_sog_meta(file)
        return file.suffix.lower() in _READERS and file.is_file()
    except OSError:
        return False


def splat_files(path: str | PathLike[str]) -> list[Path]:
    """The files whose content :func:`read_splat` uses: one, or a loose SOG's meta.json and pictures."""
    file = _main_file(Path(path))
    with _reading(file):
        return sog.loose_files(file) if file.suffix.lower() == ".json" else [file]


def read_splat(path: str | PathLike[str]) -> Gaussians:
    """Read a Gaussian splat.

    Args:
        path: A PLY (the original trainer's, nerfstudio's, 2DGS's or PlayCanvas's compressed one), a .splat,
            an .spz, a .sog, or a loose SOG's folder or meta.json.

    Returns:
        Every row of the file, in its order and its coordinates. Rows that cannot be drawn are among them.

    Raises:
        CaptureError: The file is no splat, is damaged, or holds more than 20 million Gaussians.
    """
    file = _main_file(Path(path))
    if not is_splat(file):
        raise CaptureError(
            f"{path} is no Gaussian splat." if Path(path).exists() else f"{path} does not exist.",
            "Give a splat as .ply, .splat, .spz or .sog, or a folder with a SOG's meta.json.",
        )
    with _reading(file), np.errstate(all="ignore"):
        gaussians = _READERS[file.suffix.lower()](file)
        if not (drawable := np.count_nonzero(gaussians.drawable())):
            raise ValueError("none of its Gaussians has finite values")
    logger.info(
        "%s: %d Gaussians of degree %d, of which %d cannot be drawn",
        *(file, len(gaussians), gaussians.sh_degree, len(gaussians) - drawable),
    )
    return gaussians


def splat_bytes(gaussians: Gaussians, suffix: str = ".ply") -> bytes:
    """The content of a splat file with these Gaussians, in their order.

    Args:
        gaussians: The splat.
        suffix: ".ply" for the original trainer's layout, which keeps every value exactly, or ".spz" for SPZ
            version 3, which rounds them and is about a tenth of the size.

    Raises:
        SceneError: SPZ cannot hold Gaussians of this size or at this place.
    """
    if suffix.lower() not in _WRITERS:
        raise ValueError(f"a splat is written as {' or '.join(_WRITERS)}, not as {suffix!r}")
    return _WRITERS[suffix.lower()](gaussians)


def _main_file(path: Path) -> Path:
    return path / sog.META if path.is_dir() else path


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    remedy = "Copy or export it again."
    try:
        yield
    except TooManyGaussians as error:
        raise CaptureError(
            f"{file} holds {error.args[0]:,} Gaussians, and {MAX_GAUSSIANS:,} is the limit.",
            "Crop it or thin it out in a splat editor.",
        ) from None
    except KeyError as error:
        raise CaptureError(f"{file} is an incomplete splat: it lacks {error}.", remedy) from error
    except OSError as error:
        name, reason = error.filename or file, error.strerror or error
        raise CaptureError(f"{name} cannot be read ({reason}).", remedy) from error
    except _DAMAGE as error:
        raise CaptureError(f"{file} cannot be read as a splat ({error}).", remedy) from error


def _read_antimatter(path: Path) -> Gaussians:
    """The .splat of antimatter15's viewer, which has no header."""
    count, spare = divmod(path.stat().st_size, _SPLAT_ROW.itemsize)
    if spare:
        raise ValueError("it ends in the middle of a Gaussian")
    rows = np.fromfile(path, _SPLAT_ROW, checked_count(count))
    colours = fractions(rows["colour"])
    return Gaussians(
        rows["mean"],
        np.log(rows["scale"]),
        rows["rotation"].astype(np.float32) / 128 - 1,
        logits_of(colours[:, 3]),
        sh0_of(colours[:, :3]),
        np.zeros((count, 0, 3)),
    )


_READERS = {
    ".ply": ply.read_ply,
    ".splat": _read_antimatter,
    ".spz": spz.read_spz,
    ".sog": sog.read_zipped,
    ".json": sog.read_loose,
}
_WRITERS = {".ply": ply.ply_bytes, ".spz": spz.spz_bytes}
