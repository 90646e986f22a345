"""The embeddings that are kept beside the scene map."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Unit vectors, with a row for each entry of the map, in its order."""

    image: np.ndarray  # [O, D] in the image embedder's space
    text: np.ndarray  # [O, 3, E] of the description, the category and the caption

    def __post_init__(self) -> None:
        shapes_fit = (self.image.ndim, self.text.ndim) == (2, 3) and len(self.text) == len(self.image)
        if not (shapes_fit and np.isfinite(self.image).all() and np.isfinite(self.text).all()):
            raise ValueError("the embeddings are not finite, or do not fit each other")
