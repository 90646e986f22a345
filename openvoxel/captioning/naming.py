"""Gives each object and part its category, from the vocabulary."""

from __future__ import annotations

import numpy as np

from openvoxel.scenemap.classifier import NounClassifier
from openvoxel.scenemap.entries import Caption
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.vocabulary import STRUCTURE

# How much likelier a noun is for a part whose object has such parts, and for an object with such a part.
OWN_PART_ODDS = 20.0


def name_groups(groups: Groups, embeddings: np.ndarray, classifier: NounClassifier) -> dict[int, Caption]:
    """Classifies each object and part against the vocabulary. ``embeddings`` have a row for each id."""
    flatness = np.array([groups.flatness.get(id_, 0) for id_ in groups.ids])
    seen, is_structure = classifier.probabilities(embeddings, flatness), classifier.called(STRUCTURE)
    as_wholes = classifier.as_wholes(seen)
    captions: dict[int, Caption] = {}
    for row, id_ in enumerate(groups.ids):
        if id_ in groups.structure:
            name, confidence = groups.structure[id_]
        elif id_ not in groups.parent_of:
            parts = [groups.rows[part] for part in groups.families[id_] if part != id_]
            # Squared, so that a doubtful part says little.
            has_its_part = (seen[parts] @ classifier.part_of).max(axis=0, initial=0) ** 2
            odds = as_wholes[row] * ~is_structure
            likelier = odds * (1 + (OWN_PART_ODDS - 1) * has_its_part)
            name, confidence = classifier.name(likelier * odds.sum() / likelier.sum())
        else:
            whole = classifier.called(captions[groups.whole_of(id_)].category)
            odds = seen[row] * np.where(classifier.part_of @ whole > 0, OWN_PART_ODDS, 1)
            # A part looks like its whole, which is no name for it.
            odds = odds * ~is_structure * ~(classifier.kind_of.T @ whole + whole > 0) + 1e-30
            name, confidence = classifier.name(odds / max(1, odds.sum()))
        captions[id_] = Caption(name, confidence=confidence)
    return captions
