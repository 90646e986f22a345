"""Colours that tell numbers apart."""

from __future__ import annotations

import colorsys

import numpy as np

NO_OBJECT = (128, 128, 128)


def distinct_colours(count: int) -> np.ndarray:
    """[count, 3] uint8. Each hue is a golden angle from the one before."""
    shades = [(0.75, 0.95), (0.55, 0.7), (0.95, 0.8)]
    colours = [colorsys.hsv_to_rgb((0.58 + 0.382 * index) % 1, *shades[index % 3]) for index in range(count)]
    return (255 * np.array(colours).reshape(-1, 3)).round().astype(np.uint8)


def id_colours(ids: np.ndarray) -> np.ndarray:
    """[..., 3] uint8. An id has the same colour in every picture and file."""
    return np.vstack([np.array(NO_OBJECT, np.uint8), distinct_colours(int(ids.max(initial=0)))])[ids]


def as_hex(colour: np.ndarray) -> str:
    return f"#{colour.tobytes().hex()}"


def id_hex(id_: int) -> str:
    return as_hex(id_colours(np.array(id_)))
