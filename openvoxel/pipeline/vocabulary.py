"""The vocabulary that the settings name. It is apart from the stages, which a query does not import."""

from __future__ import annotations

from openvoxel.errors import SetupError
from openvoxel.scenemap.vocabulary import Vocabulary
from openvoxel.settings import Settings


def vocabulary_of(settings: Settings) -> Vocabulary:
    lists = {f"{name}.txt": settings.prompts.text(name) for name in ("vocabulary", "nouns")}
    try:
        return Vocabulary.parse(lists)
    except ValueError as error:
        raise SetupError(f"{error}.", "Correct it.") from error
