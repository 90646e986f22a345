"""Times each faster form of a model against the stock code, as a share of its stage.

    python benchmarks/faster_forms.py SCENE

SCENE is a finished scene, whose photos are the inputs. Each kind of call is timed a few times, in CPU time on
one thread, and weighted by how often a room needs it. A stage is the sum of its calls to models.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from openvoxel.captioning.questions import MAX_TOKENS, questions_about
from openvoxel.models.cpu import forms
from openvoxel.models.cpu.forms import FasterForm
from openvoxel.models.loading import Loader, describe_machine
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline.vocabulary import vocabulary_of
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.segmentation.prompting import PromptOptions, segment_photo

LEAST_SHARE = 0.1
CPU = torch.device("cpu")
QUERY = "something to sit on"  # no noun of the vocabulary, so both text models run

# For each kind of call: its stage, its number in a room, and the forms that serve it.
Calls = dict[str, tuple[str, float, tuple[FasterForm, ...]]]


def registry(*stock: FasterForm) -> ModelRegistry:
    return ModelRegistry(Loader(CPU, Progress(), stock=stock))


def cpu_seconds(work: Callable[[], object], rounds: int) -> float:
    """The least of a few rounds, with the time of child processes. A first round may load a model."""

    def clock() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def once() -> float:
        start = clock()
        work()
        return clock() - start

    return min(once() for _ in range(rounds))


class Timer:
    """Each method gives the seconds of one call, with the models of a registry."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._names, frames = scene, scene.settings.models, scene.state.frames
        self._photos = [frames[index].limited_to(1024).photo() for index in (0, len(frames) // 2)]

    def keyframe(self, models: ModelRegistry) -> float:
        segmenter = models.segmenter(self._names.segmenter, self._scene.settings.group.segmenter_size)
        work = partial(segment_photo, segmenter, size=(512, 384), options=PromptOptions())
        return cpu_seconds(lambda: [*map(work, self._photos)], 1) / len(self._photos)

    def crop(self, models: ModelRegistry) -> float:
        embedder, photo = models.image_embedder(self._names.image_embedder, int8=True), self._photos[0]
        return cpu_seconds(partial(embedder.embed_crops, [photo], [np.full_like(photo[..., 0], 255)]), 5)

    def noun(self, models: ModelRegistry) -> float:
        embedder = models.image_embedder(self._names.image_embedder, int8=True)
        return cpu_seconds(partial(embedder.embed_texts, ["a photo of a chair."] * 8), 3) / 8

    def caption(self, models: ModelRegistry) -> float:
        describer = models.describer(self._names.describer, int8=True)
        questions = [questions_about("chair")] * len(self._photos)
        return cpu_seconds(lambda: describer.look(self._photos).ask(questions, MAX_TOKENS), 1) / len(
            questions
        )

    def query(self, models: ModelRegistry) -> float:
        """A query as a new process, which is how the command line asks."""
        stock = [str(index) for index, form in enumerate(forms.FORMS) if form in models.loader.stock]
        command = [sys.executable, __file__, str(self._scene.path), "--query-without", *stock]
        return cpu_seconds(partial(subprocess.run, command, check=True), 2)


def shares(timer: Timer, calls: Calls) -> Iterator[tuple[FasterForm, str, float]]:
    """For each form, a line on its timings and the share of its stage that it saves."""
    fast = {call: getattr(timer, call)(registry()) for call in calls}
    for call, (stage, count, serving) in calls.items():
        # The vocabulary is embedded once on a machine, so it counts only towards its own form's stage.
        within = [other for other in calls if other == call or (calls[other][0] == stage and other != "noun")]
        total = sum(calls[other][1] * fast[other] for other in within)
        for form in filter(lambda form: form.suits(CPU), serving):
            stock = getattr(timer, call)(registry(form))
            saved = count * (stock - fast[call])
            timings = f"{count:5g} x {call:9}{stock:7.3f} s -> {fast[call]:6.3f} s   {stage:8}"
            yield form, timings, saved / (total + saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    # The defaults are the counts of the kitchen.
    for name, count in {"keyframes": 40, "crops": 1000, "captions": 70}.items():
        parser.add_argument(f"--{name}", type=int, default=count)
    parser.add_argument("--query-without", type=int, nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.query_without is not None:
        models = registry(*(forms.FORMS[index] for index in options.query_without))
        Scene(options.scene, device="cpu", models=models).query(QUERY)
        return

    scene = Scene(options.scene, device="cpu")
    calls: Calls = {
        "keyframe": ("group", options.keyframes, (forms.FOLDED_DECODER,)),
        "crop": ("group", options.crops, (forms.INT8_VISION,)),
        "noun": ("group", len(vocabulary_of(scene.settings).nouns), (forms.INT8_TEXT,)),
        "caption": ("caption", options.captions, (forms.INT8_DESCRIBER, forms.SHARED_PREFIX)),
        "query": ("query", 1, (forms.PLAIN_TEXT, forms.PLAIN_BERT)),
    }
    print(describe_machine(CPU))
    missed = False
    for form, timings, share in shares(Timer(scene), calls):
        missed |= share < LEAST_SHARE
        print(f"{form.name:38}{timings}saves {share:4.0%}{', MISSED' * (share < LEAST_SHARE)}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
