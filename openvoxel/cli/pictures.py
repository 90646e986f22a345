"""The pictures that a query reads and writes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from openvoxel.capture.images import encode_image, image_size, read_photo
from openvoxel.export.destination import write_all


def read_picture(path: Path) -> np.ndarray:
    return read_photo(path, image_size(path, upright=True), upright=True)


def save_picture(path: Path, pixels: np.ndarray) -> None:
    write_all({path: encode_image(pixels, Image.registered_extensions()[path.suffix.lower()])})
