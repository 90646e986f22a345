"""Class names, and the text prototypes that stand for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.models.protocols import TextEmbedder
from openvoxel.settings import built_in_prompt
from openvoxel.text import checked_name

MAX_CLASSES = 1000
CATCH_ALL = "other"
# Sentence embeddings of two words for one thing are about this alike.
SYNONYM = 0.7


def checked_classes(classes: str | Sequence[str]) -> list[str]:
    """The class names, checked. A single text is split at its commas."""
    names = [*map(checked_name, classes.split(",") if isinstance(classes, str) else classes)]
    if not 2 <= len(names) <= MAX_CLASSES:
        raise QueryError(f"each point takes the best of the classes, so name 2 to {MAX_CLASSES:,} of them.")
    if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
        raise QueryError(f"the class {repeated[0]!r} is named twice.", "Take one out.")
    return names


def prototypes(
    names: Sequence[str], embedder: TextEmbedder, *, ensemble: bool, plain_other: bool = False
) -> np.ndarray:
    """[C, D] a unit text embedding for each class: the mean over all prompt templates, or the first alone.

    With ``plain_other``, a catch-all class is just "other", as OpenScene and Mosaic3D prompt it.
    """
    templates = built_in_prompt("class_templates").splitlines()[: None if ensemble else 1]
    others = [name for name in names if plain_other and name.casefold().startswith(CATCH_ALL)]
    # Several keep their own names, or they could not be told apart.
    plain = {name: name if len(others) > 1 else CATCH_ALL for name in others}
    texts = [plain.get(name, template.replace("{}", name)) for name in names for template in templates]
    means = embedder.embed_texts(texts).reshape(len(names), len(templates), -1).mean(axis=1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def with_competing_classes(name: str, rivals: Sequence[str], embedder: TextEmbedder) -> list[str]:
    """The class ``name``, and then the ``rivals`` and the usual classes of a room.

    Its synonyms and its head noun are left out, since they would take its points.
    """
    others = list(dict.fromkeys([*rivals, *built_in_prompt("room_classes").splitlines()]))
    vectors = embedder.embed_texts([name, *others])
    alike = dict(zip(others, vectors[1:] @ vectors[0], strict=True))
    return [
        name,
        *(other for other in others if alike[other] < SYNONYM and not name.casefold().endswith(other)),
    ]
