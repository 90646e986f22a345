"""The names that the user has given. They are matched by their words, since no model need know them."""

from __future__ import annotations

from collections.abc import Sequence

from openvoxel.retrieval import english
from openvoxel.scenemap.entries import SceneObject
from openvoxel.text import head_phrase


class UserLabels:
    """The entries that the user has renamed."""

    def __init__(self, objects: Sequence[SceneObject]) -> None:
        names = {row: entry.category for row, entry in enumerate(objects) if entry.renamed}
        self._words = {row: _words(name) for row, name in names.items()}
        self._nouns = {row: _forms(head_phrase(name)) for row, name in names.items()}

    def matching(self, text: str) -> list[tuple[int, bool]]:
        """The rows whose label is ``text`` (True), or a kind of it, as "old lamp" is of "lamps" (False)."""
        forms = _forms(text)
        return [
            (row, name in forms)
            for row, name in self._words.items()
            if name in forms or any(noun[-len(form) :] == form for noun in self._nouns[row] for form in forms)
        ]


def _forms(text: str) -> list[list[str]]:
    """The words of the text, and of each singular that it may have."""
    return [words for form in (text, *english.singulars(text)) if (words := _words(form))]


def _words(text: str) -> list[str]:
    return english.plain(text).split()
