"""Writes results where the user asks, and never over a file that is not an earlier such result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from openvoxel.errors import SetupError
from openvoxel.scene.folder import write_atomically

MARK_WITHIN = 200  # bytes


def check_free(paths: Sequence[Path], marked: Path, mark: bytes, *, force: bool) -> None:
    """The files are an earlier result if ``marked`` begins with our ``mark``."""
    with suppress(OSError), marked.open("rb") as file:
        force = force or mark in file.read(MARK_WITHIN)
    if taken := [path for path in paths if path.is_dir() or (path.exists() and not force)]:
        raise SetupError(f"{taken[0]} exists. Choose another place, or pass --force to replace a file.")


def write_all(files: Mapping[Path, bytes]) -> None:
    for path, content in files.items():
        try:
            write_atomically(path, content)
        except OSError as error:
            raise SetupError(f"{path} cannot be written ({error.strerror}). Choose another place.") from error
