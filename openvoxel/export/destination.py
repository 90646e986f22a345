"""Writes results where the user asks, and never over a file that is not an earlier such result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from openvoxel.atomic import write_atomically
from openvoxel.errors import SetupError
from openvoxel.messages import Message

MARK_WITHIN = 200  # bytes


def check_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise SetupError(f"{path} has the wrong suffix.", f"Use {' or '.join(suffixes)}.")


def is_marked(path: Path, mark: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return mark in file.read(MARK_WITHIN)
    return False


def check_free(paths: Sequence[Path], marked: Path, mark: bytes, *, force: bool) -> None:
    """Refuses files that exist, unless they are an earlier result: ``marked`` then begins with ``mark``."""
    refuse_taken(paths, force=force or is_marked(marked, mark))


def refuse_taken(paths: Sequence[Path], *, force: bool) -> None:
    """Raises SetupError if one of the paths is a folder or, without ``force``, a file."""
    if taken := [path for path in paths if path.is_dir() or (path.exists() and not force)]:
        raise SetupError(
            f"{taken[0]} exists.",
            Message("Choose another place, or pass {option:force=True} to replace a file."),
        )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"{path} cannot be written ({error.strerror}).", "Make room or choose another place."
        ) from error


def write_unsynced(path: Path, content: bytes) -> None:
    """For one of thousands of small files, where waiting for the disk would take most of the time."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # a link is replaced, and not followed
        with path.open("xb") as file:
            file.write(content)


def write_all(files: Mapping[Path, bytes]) -> None:
    for path, content in files.items():
        with writing_to(path):
            write_atomically(path, content)
