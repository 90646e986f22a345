"""The one place that imports pycolmap."""

from __future__ import annotations

import signal
import threading
from functools import cache
from importlib import import_module
from typing import Any


@cache
def pycolmap() -> Any:
    """The module, imported when it is first needed."""
    # With pycolmap 4.2 loaded before these two, writing a PNG aborts the process.
    import_module("cv2")
    import_module("PIL.Image")
    on_request_to_stop = signal.getsignal(signal.SIGTERM)
    library = import_module("pycolmap")
    # It installs a handler that answers `kill` with a native stack trace.
    if on_request_to_stop is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_request_to_stop)
    return library
