"""Spreads one scene's model jobs over a Dask cluster.

A job carries its pixels and its answer comes back, so only this process reads the capture and writes to the
scene.
"""

from __future__ import annotations

import io
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import cloudpickle
import dask
from distributed import Client

from openvoxel.batch.cluster import connected
from openvoxel.batch.dispatch import Failure, stream_jobs
from openvoxel.checkpoints import Checkpoints, MemoryCheckpoints
from openvoxel.errors import SetupError
from openvoxel.messages import PYTHON, FrontEnd
from openvoxel.models.loading import Loader, choose_device, release_memory
from openvoxel.models.registry import ModelRegistry
from openvoxel.models.workers import Key, Model, ModelJob, Result, Workers
from openvoxel.progress import Progress

# A worker keeps the model of its last job, under the pickle that makes it.
_loaded: dict[bytes, Any] = {}
_one_job = threading.Lock()  # two runs may share a worker


@contextmanager
def workers_at(
    scheduler: str, device: str, progress: Progress, front_end: FrontEnd = PYTHON
) -> Iterator[Workers]:
    """The workers of the user's Dask scheduler, which load their models on ``device``."""
    photos_are_large = {"distributed.admin.large-graph-warning-threshold": "1GB"}
    with connected(scheduler, None, device, 1) as client, dask.config.set(photos_are_large):
        try:
            yield DaskWorkers(client, device, progress, front_end)
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.run(_unload, on_error="ignore")


@dataclass(frozen=True, eq=False)
class DaskWorkers(Workers):
    """Runs one job at a time on each worker, and gives the job of a worker that dies to another."""

    client: Client
    device: str
    progress: Progress
    front_end: FrontEnd

    def run(
        self,
        make_model: Callable[[], Model],
        jobs: Iterable[tuple[Key, ModelJob[Model, Result]]],
        store: Checkpoints,
    ) -> Iterator[tuple[Key, Result]]:
        work, keys = partial(_work, version("openvoxel"), _pickled(make_model, self.device)), dict[str, Key]()
        failures: list[Failure] = []

        def named() -> Iterator[tuple[str, Callable[[Progress], tuple[Result, MemoryCheckpoints]]]]:
            for key, job in jobs:
                if failures:
                    return  # but the jobs in hand are waited for, and kept
                keys[name := f"Job {len(keys) + 1}"] = key
                yield name, partial(work, job)

        for name, outcome in stream_jobs(named(), self.client, self.progress, self.front_end):
            if isinstance(outcome, Failure):
                failures.append(outcome)
                continue
            for saved in outcome[1].saved.items():
                store.save(*saved)
            yield keys[name], outcome[0]
        if failures:
            raise SetupError(
                f"a job failed on the scheduler's workers: {failures[0].reason.removesuffix('.')}.",
                "Finished work is kept for the next run.",
            )


class _Pickler(cloudpickle.Pickler):
    """A registry goes without its weights, but with its loader's check of who names a model."""

    device: str

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, ModelRegistry):
            return _registry, (replace(value.loader, progress=Progress()), self.device)
        return super().reducer_override(value)


def _pickled(make_model: Callable[[], object], device: str) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    pickler.device = device
    pickler.dump(make_model)
    return file.getvalue()


def _registry(loader: Loader, device: str) -> ModelRegistry:
    return ModelRegistry(replace(loader, device=choose_device(device)))


def _work(
    wanted: str, make_model: bytes, job: ModelJob[Any, Result], _: Progress
) -> tuple[Result, MemoryCheckpoints]:
    if (own := version("openvoxel")) != wanted:
        raise SetupError(f"a worker has OpenVoxel {own}, and not {wanted}.", "Install the same on all.")
    with _one_job:
        if (model := _loaded.get(make_model)) is None:
            _unload()
            model = _loaded[make_model] = pickle.loads(make_model)()
        store = MemoryCheckpoints()
        return job(model, store), store


def _unload() -> None:
    _loaded.clear()
    release_memory()
