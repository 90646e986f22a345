"""Image files: photos, depth maps and masks."""

from __future__ import annotations

import hashlib
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, Protocol

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from openvoxel.capture.files import DYNAMIC_MASK
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import MAX_PIXELS

# Some sensors mark a failed measurement with the largest value and not with 0.
INVALID_DEPTH = 65535
SHAPE_TOLERANCE = 0.01
# Pillow would also take PostScript, by running Ghostscript on it, whatever the file is called.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM", "GIF")


class Readable(Protocol):
    """An image file: a path, or one that lies in an archive, a video or a bag. ``str`` names it."""

    def open(self, mode: Literal["rb"]) -> IO[bytes]: ...


@contextmanager
def _reading(path: Readable) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise CaptureError(f"{path} is missing.", "Restore it, or remove the entry that names it.") from error
    except Image.DecompressionBombError as error:
        raise CaptureError(
            f"{path} has too many pixels; the limit is {MAX_PIXELS:,}.", "Reduce it."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise CaptureError(
            f"{path} cannot be read as an image.", "Replace it, or remove the entry that names it."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise CaptureError(
            f"{path} cannot be read as an image ({error}).", "Replace it, or remove the entry that names it."
        ) from error


@contextmanager
def _opened(path: Readable) -> Iterator[Image.Image]:
    with (
        _reading(path),
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        path.open("rb") as file,
        Image.open(file, formats=_formats(file)) as image,
    ):
        _check_pixels(path, image.width * image.height)
        yield image


def _formats(file: IO[bytes]) -> tuple[str, ...]:
    """HEIF's decoder is loaded only for a file that starts as one does. Pillow rewinds the file."""
    if file.read(8)[4:] != b"ftyp":
        return FORMATS
    import pi_heif

    pi_heif.register_heif_opener()
    return ("HEIF",)


def _check_pixels(path: Readable, count: int) -> None:
    if count > MAX_PIXELS:
        raise CaptureError(f"{path} has {count:,} pixels, and the limit is {MAX_PIXELS:,}.", "Reduce it.")


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF itself, and would decode a whole PNG in search of a tag.
    tag = (
        image.getexif().get(ExifTags.Base.Orientation)
        if image.format != "TIFF" and "exif" in image.info
        else 1
    )
    return tag if isinstance(tag, int) and 1 <= tag <= 8 else 1


def is_tagged(path: Path) -> bool:
    """Whether EXIF asks for it to be turned or mirrored."""
    with _opened(path) as image:
        return _orientation(image) != 1


def file_digest(path: Path) -> bytes:
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def image_size(path: Readable, *, upright: bool = False) -> tuple[int, int]:
    """Width and height: as stored or, with ``upright``, once turned as the EXIF tag asks."""
    with _opened(path) as image:
        on_its_side = upright and _orientation(image) > 4
        return (image.height, image.width) if on_its_side else image.size


@dataclass(frozen=True)
class Optics:
    """What EXIF says of the camera. Photos of one size with equal optics share their intrinsics."""

    device: str
    equivalent_focal: float  # in mm on 35 mm film, 0 = unknown

    def focal_length(self, width: int, height: int) -> float:
        """In pixels, 0 = unknown."""
        return self.equivalent_focal * math.hypot(width, height) / math.hypot(36, 24)


def optics(path: Path) -> Optics:
    with _opened(path) as image:
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
    equivalent = details.get(ExifTags.Base.FocalLengthIn35mmFilm)
    device = f"{exif.get(ExifTags.Base.Model)} {details.get(ExifTags.Base.FocalLength)}"
    return Optics(device, equivalent if isinstance(equivalent, int) else 0)


def read_photo(
    path: Readable, size: tuple[int, int], *, upright: bool = False, alpha: bool = False
) -> np.ndarray:
    """[H, W, 3] uint8 RGB at ``size`` (width, height), or RGBA. What is transparent is white."""
    with _opened(path) as image:
        # A JPEG decodes several times faster at a fraction of its size, but only exact ones keep its frame.
        if image.width % 8 == image.height % 8 == 0:
            image.draft(None, (3 * max(size) // 2,) * 2)
        photo = ImageOps.exif_transpose(image) if upright and _orientation(image) != 1 else image
        # Pillow would clip 16-bit grey to 8 bits and not scale it.
        if photo.mode.startswith("I"):
            photo = Image.fromarray((np.asarray(photo) >> 8).clip(0, 255).astype(np.uint8))
        photo = photo.convert("RGBA" if photo.has_transparency_data else "RGB")
        photo = photo.resize(size, Image.Resampling.LANCZOS)
    if photo.mode == "RGBA":
        opacity = photo.getchannel("A")
        photo = Image.composite(photo, Image.new("RGBA", size, "white"), opacity)
        photo.putalpha(opacity)
    return np.array(photo.convert("RGBA" if alpha else "RGB"))


def read_mask(path: Path) -> np.ndarray:
    """[H, W] bool: the pixels that are neither black nor transparent."""
    with _opened(path) as image:
        if image.format == "JPEG":  # whose black is speckled near every edge
            return np.asarray(image.convert("L")) > 127
        if len(image.getbands()) == 1 and image.mode != "P":
            return np.asarray(image) != 0
        pixels = np.asarray(image.convert("RGBA"))
        return pixels[..., :3].any(axis=2) & (pixels[..., 3] > 0)


def read_photo_mask(path: Path, photo: Path, size: tuple[int, int], *, upright: bool = False) -> np.ndarray:
    """[H, W] bool at ``size`` (width, height): the pixels of ``photo`` of which the mask hides no part."""
    usable = read_mask(path) != path.name.startswith(DYNAMIC_MASK)
    if not _has_shape(usable, size) and _has_shape(usable.T, size) and photo.is_file():
        # The mask's maker and the pose tool differ in whether they heeded the photo's EXIF tag.
        with _opened(photo) as image:
            turns = {6: -1, 8: 1}.get(_orientation(image), 0)
        usable = np.rot90(usable, turns if upright else -turns)
    if not _has_shape(usable, size):
        raise CaptureError(
            f"{path} is {usable.shape[1]}x{usable.shape[0]}, which is not the shape of {photo.name}.",
            "Draw the mask on that photo, or remove it.",
        )
    hidden = Image.fromarray((~usable).astype(np.float32)).resize(size, Image.Resampling.BOX)
    return np.asarray(hidden) == 0


def _has_shape(pixels: np.ndarray, size: tuple[int, int]) -> bool:
    height, width = pixels.shape
    rounding = max(width, height) + max(size)
    return bool(abs(width * size[1] - height * size[0]) <= rounding + SHAPE_TOLERANCE * height * size[0])


def read_grey(path: Readable) -> np.ndarray:
    """[H, W] uint8."""
    with _opened(path) as image:
        return np.asarray(image.convert("L"))


def stored_depth(path: Readable) -> np.ndarray:
    """[H, W] float32 in the file's own unit and size, 0 = unknown."""
    if isinstance(path, Path) and path.suffix.lower() == ".npy":
        with _reading(path):
            stored: np.ndarray = np.lib.format.open_memmap(path, "r").squeeze()
        _check_pixels(path, stored.size)
    else:
        with _opened(path) as image:
            stored = np.asarray(image)
    if stored.ndim != 2 or stored.dtype.itemsize < 2 or stored.dtype.kind not in "uif":
        raise CaptureError(
            f"{path} is a picture, not a depth map.", "Export depth as one 16-bit channel or as a .npy array."
        )
    return measured_depth(stored)


def measured_depth(stored: np.ndarray) -> np.ndarray:
    """As float32, with 0 for each of the values by which sensors mark a failed measurement."""
    return np.where(np.isfinite(stored) & (stored > 0) & (stored != INVALID_DEPTH), stored, 0).astype(
        np.float32
    )


def holds_depth(path: Path) -> bool:
    return bool(stored_depth(path).any())


def read_depth(path: Readable, size: tuple[int, int]) -> np.ndarray:
    """[H, W] float32 in the file's own unit at ``size`` (width, height), 0 = unknown."""
    return resized_depth(stored_depth(path), size, path)


def resized_depth(stored: np.ndarray, size: tuple[int, int], path: object) -> np.ndarray:
    """A depth map at ``size`` (width, height). ``path`` names it in an error."""
    if not _has_shape(stored, size):
        raise CaptureError(
            f"{path} is {stored.shape[1]}x{stored.shape[0]}, which is not the shape of its photo.",
            "Export depth that is aligned to the colour camera.",
        )
    # Interpolation would invent surfaces across depth edges.
    return cv2.resize(stored, size, interpolation=cv2.INTER_NEAREST_EXACT)


def encode_image(pixels: np.ndarray, file_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()
