"""Gives the corrected map its embeddings."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image

from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrections import Corrections, Look
from openvoxel.edits.measuring import words_of_cut
from openvoxel.models.registry import ModelRegistry
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.store.stored import Stored


def corrected_embeddings(
    stored: Stored, groups: CorrectedGroups, saved: Corrections, models: ModelRegistry
) -> Embeddings:
    """A merged object looks like the mean of its pieces, and a renamed one reads as its name."""
    embeddings, names = stored.embeddings
    images = dict(zip(stored.groups.ids, embeddings.image, strict=True))
    texts = dict(zip(stored.groups.ids, embeddings.text, strict=True))
    sizes = {entry.id: entry.voxels for entry in stored.scene_map.objects}
    written: dict[int, list[str]] = {}
    for cut in saved.corrections:
        if cut.look and cut.piece:
            id_, words = cut.ids[0], words_of_cut(cut.ids[0], cut.look)
            written[id_] = [words["description"], words["category"], words["caption"]]
            with stored.folder.parsing():
                vector = _embedding(cut.look, names.image_embedder, models)
                images[id_], sizes[id_] = vector.reshape(embeddings.image.shape[1]), cut.piece.voxels
    written |= {id_: [name] * 3 for id_, name in saved.names.items()}
    if distinct := [*dict.fromkeys(text for own in written.values() for text in own)]:
        vectors = models.text_embedder(names.text_embedder).embed_texts(distinct)
        texts |= {id_: vectors[[*map(distinct.index, own)]] for id_, own in written.items()}

    def image(id_: int) -> np.ndarray:
        if len(sources := groups.sources(id_)) == 1:
            return images[id_]
        mean = np.array([sizes[source] for source in sources]) @ [images[source] for source in sources]
        return mean / (np.linalg.norm(mean) or 1)  # the parts of a provisional map have zeros

    return Embeddings(
        np.array([*map(image, groups.ids)], embeddings.image.dtype),
        np.array([texts[id_] for id_ in groups.ids], embeddings.text.dtype),
    )


def _embedding(look: Look, embedder: str, models: ModelRegistry) -> np.ndarray:
    """A cut thing's image embedding. If the scene has another embedder by now, that sees the thumbnail."""
    if look.embedder == embedder:
        return np.array(look.embedding)
    try:
        picture = np.array(Image.open(io.BytesIO(look.thumbnail), formats=["JPEG"]).convert("RGB"))
        mask = np.array(Image.open(io.BytesIO(look.mask), formats=["PNG"]).convert("L"))
    except OSError as error:
        raise ValueError("a cut thing's picture is damaged") from error
    return models.image_embedder(embedder).embed_crops([picture], [mask])[0]
