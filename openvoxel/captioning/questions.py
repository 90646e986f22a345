"""Captions objects with a small vision-language model, by asking it short questions.

Such a model cannot write the canonical form on request, so each field is a question of its own. It gets a
plain crop, because it mostly fails on the paper's darkened surround.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from openvoxel.captioning.captioner import TASK
from openvoxel.captioning.colours import without_colours
from openvoxel.checkpoints import Checkpoints, digest, load_value, save_value
from openvoxel.models.protocols import Describer, Question, TextEmbedder
from openvoxel.models.workers import THIS_PROCESS, ModelJob, Workers
from openvoxel.progress import Progress
from openvoxel.scenemap.classifier import NounClassifier, noun_prompt
from openvoxel.scenemap.entries import Caption
from openvoxel.scenemap.observations import Observations
from openvoxel.segmentation.crops import Photos
from openvoxel.settings import built_in_prompt
from openvoxel.text import head_phrase, whole_phrase

MAX_TOKENS = 14
# Pictures in a job. A CPU runs jobs side by side, and an interruption waits for them.
ASKED_ON_A_CPU, ASKED_ON_A_GPU = 4, 16
MATERIAL_WORDS = 3  # a longer reply names no material
OWN_NAME_FROM = 0.5  # the probability, against the whole vocabulary, from which the describer's noun is taken


@dataclass(frozen=True)
class QuestionCaptioner:
    make_describer: Callable[[], Describer]  # called only if some reply is not in the store
    store: Checkpoints  # of this describer alone
    workers: Workers = THIS_PROCESS
    on_cpu: bool = True

    def captions(
        self,
        shown: Observations,
        named: Mapping[int, Caption],
        photos: Photos,
        progress: Progress,
        checkpoints: Checkpoints,
    ) -> list[Caption]:
        """Asks for a description, a material and a use of each id's best crop, and for each only once."""
        replies: dict[int, list[str]] = {}

        def jobs() -> Iterator[tuple[list[int], ModelJob[Describer, list[list[str]]]]]:
            for batch in progress.batches(TASK, [*shown], ASKED_ON_A_CPU if self.on_cpu else ASKED_ON_A_GPU):
                new = {}
                for id_, crop in zip(batch, photos.crops([shown[id_][0] for id_ in batch]), strict=True):
                    questions = questions_about(named[id_].category)
                    name = digest(crop.picture, questions, MAX_TOKENS)
                    if (saved := load_value(self.store, name, list[str])) and len(saved) == len(questions):
                        replies[id_] = saved
                    else:
                        new[id_] = name, crop.picture, questions
                if new:
                    yield [*new], partial(_asked, [*new.values()])

        for ids, own in self.workers.run(self.make_describer, jobs(), self.store):
            replies.update(zip(ids, own, strict=True))
        return [with_replies(named[id_], [*map(whole_phrase, replies[id_])]) for id_ in shown]


def _asked(
    asked: Sequence[tuple[str, np.ndarray, list[Question]]], describer: Describer, store: Checkpoints
) -> list[list[str]]:
    """The replies to the questions on each picture, which are saved under its name."""
    names, pictures, questions = zip(*asked, strict=True)
    replies = describer.look(pictures).ask(questions, MAX_TOKENS)
    for name, own in zip(names, replies, strict=True):
        save_value(store, name, own)
    return replies


def with_replies(caption: Caption, replies: Sequence[str]) -> Caption:
    """Completes a caption, which so far has its category and its colours, with the describer's replies."""
    description, material, use = replies
    # Commas only separate the fields.
    material, use = material.partition(",")[0].removeprefix("a "), use.partition(",")[0]
    material = material if len(material.split()) <= MATERIAL_WORDS else ""
    return replace(
        caption,
        appearance=f"{caption.appearance} {material}".strip(),
        function=use and f"for {use}",
        description=description or caption.description,
    )


def with_unlisted_names(
    captions: Sequence[Caption], embeddings: np.ndarray, classifier: NounClassifier, embedder: TextEmbedder
) -> list[Caption]:
    """A description's noun becomes the category if the vocabulary lacks it and it fits better."""
    nouns = {
        row: noun
        for row, caption in enumerate(captions)
        if (noun := _subject(caption.description)) and not classifier.vocabulary.knows_head_of(noun)
    }
    vectors = embedder.embed_texts([*map(noun_prompt, nouns.values())]) if nouns else np.zeros((0, 0))
    result = [*captions]
    for (row, noun), vector in zip(nouns.items(), vectors, strict=True):
        confidence = classifier.against_all(vector, embeddings[row])
        if confidence > max(OWN_NAME_FROM, captions[row].confidence):
            # Its use was asked under the other name.
            result[row] = replace(captions[row], category=noun, confidence=confidence, function="")
    return result


def _subject(description: str) -> str:
    return " ".join(without_colours(head_phrase(description.rpartition(", ")[2])).split()[-2:])


def questions_about(category: str) -> list[Question]:
    """The questions for one category. A line of their file is a question, a bar, and the reply's opening."""
    lines = [line.split(" | ") for line in built_in_prompt("questions").splitlines()]
    return [Question(text.replace("{category}", category), opening) for text, opening in lines]
