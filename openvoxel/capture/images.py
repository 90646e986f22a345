"""Image files: photos, depth maps and masks."""

from __future__ import annotations

import hashlib
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from openvoxel.errors import CaptureError

# Some sensors mark a failed measurement with the largest value and not with 0.
INVALID_DEPTH = 65535
SHAPE_TOLERANCE = 0.01


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise CaptureError(f"{path} is missing. Restore it, or remove the entry that names it.") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise CaptureError(
            f"{path} cannot be read as an image ({error}). Replace it, or remove the entry that names it."
        ) from error


def file_digest(path: Path) -> bytes:
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def image_size(path: Path, *, upright: bool = False) -> tuple[int, int]:
    """Width and height: as stored or, with ``upright``, once turned as the EXIF tag asks."""
    with _reading(path), Image.open(path) as image:
        on_its_side = upright and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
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
    with _reading(path), Image.open(path) as image:
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
    equivalent = details.get(ExifTags.Base.FocalLengthIn35mmFilm)
    device = f"{exif.get(ExifTags.Base.Model)} {details.get(ExifTags.Base.FocalLength)}"
    return Optics(device, equivalent if isinstance(equivalent, int) else 0)


def read_photo(
    path: Path, size: tuple[int, int], *, upright: bool = False, alpha: bool = False
) -> np.ndarray:
    """[H, W, 3] uint8 RGB at ``size`` (width, height), or RGBA. What is transparent is white."""
    with _reading(path), Image.open(path) as image:
        # A JPEG decodes several times faster at a fraction of its size, but only exact ones keep its frame.
        if image.width % 8 == image.height % 8 == 0:
            image.draft(None, (3 * max(size) // 2,) * 2)
        photo = ImageOps.exif_transpose(image) if upright else image
        # Pillow would clip 16-bit grey to 8 bits and not scale it.
        if photo.mode.startswith("I;16"):
            photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
        photo = photo.convert("RGBA" if photo.has_transparency_data else "RGB")
        photo = photo.resize(size, Image.Resampling.LANCZOS)
    if photo.mode == "RGBA":
        opacity = photo.getchannel("A")
        photo = Image.composite(photo, Image.new("RGBA", size, "white"), opacity)
        photo.putalpha(opacity)
    return np.array(photo.convert("RGBA" if alpha else "RGB"))


def read_mask(path: Path) -> np.ndarray:
    """[H, W] bool: the pixels that are neither black nor transparent."""
    with _reading(path), Image.open(path) as image:
        if len(image.getbands()) == 1:
            return np.asarray(image) != 0
        pixels = np.asarray(image.convert("RGBA"))
        return pixels[..., :3].any(axis=2) & (pixels[..., 3] > 0)


def read_grey(path: Path) -> np.ndarray:
    """[H, W] uint8."""
    with _reading(path), Image.open(path) as image:
        return np.asarray(image.convert("L"))


def read_depth(path: Path, size: tuple[int, int]) -> np.ndarray:
    """[H, W] float32 in the file's own unit at ``size`` (width, height), 0 = unknown."""
    with _reading(path):
        if path.suffix.lower() == ".npy":
            stored = np.load(path, allow_pickle=False).squeeze()
        else:
            with Image.open(path) as image:
                stored = np.asarray(image)
    if stored.ndim != 2 or stored.dtype.itemsize < 2 or stored.dtype.kind not in "uif":
        raise CaptureError(
            f"{path} is a picture, not a depth map. Export depth as one 16-bit channel or as a .npy array."
        )
    if abs(stored.shape[1] * size[1] - stored.shape[0] * size[0]) > max(stored.shape) + max(size) + (
        SHAPE_TOLERANCE * stored.shape[0] * size[0]
    ):
        raise CaptureError(
            f"{path} is {stored.shape[1]}x{stored.shape[0]}, which is not the shape of its photo. "
            "Export depth that is aligned to the colour camera."
        )
    valid = np.isfinite(stored) & (stored > 0) & (stored != INVALID_DEPTH)
    # Interpolation would invent surfaces across depth edges.
    return cv2.resize(
        np.where(valid, stored, 0).astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT
    )


def encode_image(pixels: np.ndarray, file_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()
