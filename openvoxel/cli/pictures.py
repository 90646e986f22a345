"""The pictures that a query reads and writes."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from openvoxel.capture.images import encode_image, image_size, read_photo
from openvoxel.errors import SetupError
from openvoxel.export.destination import write_all

OUTLINE = (255, 235, 0)
SURROUND_BRIGHTNESS = 0.45


def overlay(photo: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The photo with the answer outlined and the rest dimmed."""
    reach = max(1, round(max(mask.shape) / 400))
    grown = cv2.dilate(
        mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
    )
    picture = (photo * SURROUND_BRIGHTNESS).astype(np.uint8)
    picture[grown > 0] = OUTLINE
    picture[mask] = photo[mask]
    return picture


def read_picture(path: Path) -> np.ndarray:
    return read_photo(path, image_size(path, upright=True), upright=True)


def check_destination(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        raise SetupError(f"{path} has the wrong suffix. Use {' or '.join(suffixes)}.")


def save_picture(path: Path, pixels: np.ndarray) -> None:
    write_all({path: encode_image(pixels, Image.registered_extensions()[path.suffix.lower()])})
