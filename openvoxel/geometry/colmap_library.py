"""The one place that imports pycolmap."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def pycolmap() -> Any:
    """The module, imported when it is first needed."""
    # With pycolmap 4.2 loaded before these two, writing a PNG aborts the process.
    import_module("cv2")
    import_module("PIL.Image")
    return import_module("pycolmap")
