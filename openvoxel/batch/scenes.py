"""A job for each of many captures, and the workers of one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePosixPath

from openvoxel.capture.frames import short_names
from openvoxel.errors import SetupError
from openvoxel.messages import PYTHON, FrontEnd
from openvoxel.models.registry import ModelRegistry
from openvoxel.models.workers import THIS_PROCESS, Workers
from openvoxel.pipeline import runner
from openvoxel.pipeline.request import Request
from openvoxel.progress import Progress
from openvoxel.scene import Scene
from openvoxel.store.frame_records import capture_folder


def scene_names(captures: Sequence[Path]) -> dict[str, Path]:
    """Each capture under its own name, with as many of its folders as tell it from its namesakes."""
    distinct = list({path.resolve(): path.absolute() for path in captures}.items())
    stems = [_stem(resolved if given.name == ".." else given) for resolved, given in distinct]
    names: dict[str, Path] = {}
    for stem, (resolved, _) in zip(stems, distinct, strict=True):
        namesakes = [other for other in stems if other.name.lower() == stem.name.lower()]
        name = short_names(namesakes)[namesakes.index(stem)].strip("/").replace("/", "-")
        if name.lower() in map(str.lower, names):
            raise SetupError(
                f"{resolved} would share the scene {name}.ovx with another capture.", "Rename it."
            )
        names[name] = resolved
    return names


def _stem(capture: Path) -> PurePosixPath:
    path = (
        capture.with_suffix("")
        if capture.is_file() and capture.suffix.lower() != ".json"
        else capture_folder(capture)
    )
    return PurePosixPath(path.as_posix())


def model_workers(
    scheduler: str | None, device: str, progress: Progress, front_end: FrontEnd = PYTHON
) -> AbstractContextManager[Workers]:
    """Where one scene's models run: on the workers of a Dask scheduler or, without one, in this process."""
    if not scheduler:
        return nullcontext(THIS_PROCESS)
    from openvoxel.batch.workers import workers_at  # only a run with a scheduler waits for Dask

    return workers_at(scheduler, device, progress, front_end)


def make_scene(request: Request, models: ModelRegistry | None, progress: Progress) -> int:
    """The job of one capture: runs the pipeline, and returns the number of objects."""
    runner.run(request, progress, models)
    return Scene(request.scene, device="cpu").scene_map.whole_count
