"""For gpu_check.py: times `run` on a generated room, from its frames to its scene map, models included.

The models have random weights. The segmenter does its work, and the room's true masks take the place of its
answers. The other models' answers are used as they are, so the names mean nothing.
"""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from captures import posed_views
from random_models import write_models
from timing import Figure, relative_error, seconds

from openvoxel.models.cpu.forms import probe_picture
from openvoxel.models.loading import Loader
from openvoxel.models.protocols import Proposal, SegmentedPhoto, Segmenter
from openvoxel.models.registry import ModelRegistry
from openvoxel.pipeline import runner
from openvoxel.pipeline.request import Request
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.settings import Settings
from openvoxel.store.folder import SceneFolder
from openvoxel.store.stages import STAGES
from openvoxel.synthetic.recording import frame_files, transforms_file, write_files
from openvoxel.synthetic.room import Room

MAX_MODEL_ERROR = 0.1  # a GPU has bfloat16, and the CPU may have float32


@dataclass(frozen=True)
class Workload:
    views: int
    width: int
    small_models: bool
    seconds: float | None = None  # the target


FULL, SMALL = Workload(150, 640, small_models=False, seconds=20), Workload(2, 64, small_models=True)


@dataclass(frozen=True)
class _TrueMasks:
    """Prompts the model, and answers with the things of ``ids``. Without ids, it is sure of nothing."""

    photo: SegmentedPhoto
    ids: np.ndarray
    prompts: list[int]

    def propose(self, points: np.ndarray) -> list[list[Proposal]]:
        answers = zip(points, self.photo.propose(points), strict=True)
        self.prompts.append(len(points))
        return [[self._at(point)] * len(nested) for point, nested in answers]

    def enclose(self, boxes: np.ndarray) -> list[Proposal]:
        self.prompts.append(len(self.photo.enclose(boxes)))
        return [*map(self._at, boxes.mean(axis=1))]

    def refine(self, inside: np.ndarray, outside: np.ndarray, hint: np.ndarray | None) -> np.ndarray:
        self.photo.refine(inside, outside, hint)
        return self._at(inside[0]).mask

    def _at(self, point: np.ndarray) -> Proposal:
        id_ = self.ids[int(point[1]), int(point[0])]
        return Proposal(self.ids == id_, float(id_ > 0), 1)


@dataclass(frozen=True)
class _TrueSegmenter:
    model: Segmenter
    ids: Mapping[int, np.ndarray]  # by the photo's checksum. A close-up has none
    prompts: list[int]

    @property
    def shares_cores(self) -> bool:
        return getattr(self.model, "shares_cores", False)

    def prepare(self, photo: np.ndarray, mask_size: tuple[int, int]) -> SegmentedPhoto:
        ids = self.ids.get(zlib.crc32(photo.tobytes()), np.zeros((1, 1), np.uint8))
        ids = cv2.resize(ids, mask_size, interpolation=cv2.INTER_NEAREST_EXACT)
        return _TrueMasks(self.model.prepare(photo, mask_size), ids, self.prompts)


class _Models(ModelRegistry):
    def __init__(self, device: torch.device, ids: Mapping[int, np.ndarray]) -> None:
        super().__init__(Loader(device, _Notes()))
        self._ids, self.prompts = ids, list[int]()

    def segmenter(self, name: str, side: int) -> Segmenter:
        return _TrueSegmenter(super().segmenter(name, side), self._ids, self.prompts)


class _Notes(Progress):
    def note(self, message: object) -> None:
        print(message)


def _write_capture(folder: Path, room: Room) -> dict[int, np.ndarray]:
    """Returns each photo's true ids, by its checksum."""

    def record(name: str) -> np.ndarray:
        shot = room.shoot(room.cameras[name])
        write_files(folder, frame_files(name, shot))
        return shot.ids.astype(np.uint8)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        ids = dict(zip(room.cameras, pool.map(record, room.cameras), strict=True))
    write_files(folder, [transforms_file(room.cameras)])
    return {zlib.crc32(view.photo().tobytes()): ids[Path(view.name).stem] for view in posed_views(folder)}


def _embeddings(device: torch.device, settings: Settings) -> dict[str, torch.Tensor]:
    models, names, picture = ModelRegistry(Loader(device, _Notes())), settings.models, probe_picture()
    siglip, texts = models.image_embedder(names.image_embedder), ["a chair", "a photo of a table lamp"]
    vectors = {
        "a crop": siglip.embed_crops([picture], [picture[..., 0].copy()]),
        "nouns": siglip.embed_texts(texts),
        "captions": models.text_embedder(names.text_embedder).embed_texts(texts),
    }
    return {name: torch.from_numpy(own) for name, own in vectors.items()}


def figures(device: torch.device, work: Workload) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, room = Path(name), Room.generate(views=work.views, width=work.width)
        # The 8-bit forms are for CPUs, and for layers of the true size.
        changes = write_models(folder, work.small_models) | {"caption.int8": not work.small_models}
        got, wanted = (_embeddings(own, Settings().changed(changes)) for own in (device, torch.device("cpu")))
        for kind in got:
            yield Figure(
                f"embedding {kind}: error",
                relative_error(got[kind], wanted[kind]),
                "",
                at_most=MAX_MODEL_ERROR,
            )

        ids = _write_capture(folder / "capture", room)
        request = Request(folder / "scene", capture=folder / "capture", changes=changes, device=str(device))
        if work.seconds:
            # A machine's first run also compiles the kernels and embeds the vocabulary.
            first = replace(request, scene=folder / "first")
            yield Figure(
                "a first run", seconds(lambda: runner.run(first, Progress(), _Models(device, ids))), "s"
            )
        models = _Models(device, ids)
        taken = seconds(lambda: runner.run(request, Progress(), models))
        scene = Scene(request.scene, device="cpu")
        print(
            f"{len(scene.objects)} entries of {len(room.things)} things, from {sum(models.prompts)} prompts"
        )
        for stage in STAGES:
            if effort := SceneFolder(request.scene).effort(stage):
                yield Figure(stage, effort.seconds, "s")
        yield Figure(f"{work.views} frames to a scene map", taken, "s", at_most=work.seconds)
