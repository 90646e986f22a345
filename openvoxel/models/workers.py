"""Where the jobs that need a model are run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TypeVar

from openvoxel.checkpoints import Checkpoints

Model = TypeVar("Model")
Key = TypeVar("Key")
Result = TypeVar("Result")
# It holds its own pixels, and saves to the store what a later run should not do again.
ModelJob = Callable[[Model, Checkpoints], Result]


class Workers:
    """Runs jobs on a model. This base class does so in this process, one after the other."""

    def run(
        self,
        make_model: Callable[[], Model],
        jobs: Iterable[tuple[Key, ModelJob[Model, Result]]],
        store: Checkpoints,
    ) -> Iterator[tuple[Key, Result]]:
        """Yields each job's key and result, in any order, once what it saved is in ``store``.

        Jobs are taken as they can be started, and without a job no model is made. Another process gets
        ``make_model`` and the jobs by pickle, and its jobs find their store empty.
        """
        load = cache(make_model)
        return ((key, job(load(), store)) for key, job in jobs)


THIS_PROCESS = Workers()
