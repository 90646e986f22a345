"""Where the jobs that need a model are run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import islice
from typing import TypeVar

import torch

from openvoxel.checkpoints import Checkpoints

Model = TypeVar("Model")
Key = TypeVar("Key")
Result = TypeVar("Result")
# It holds its own pixels, and saves to the store what a later run should not do again.
ModelJob = Callable[[Model, Checkpoints], Result]
STREAMS = 2


class Workers:
    """Runs jobs on a model. This base class does so in this process.

    A model whose ``shares_cores`` is true gets two jobs at a time, each on half of the threads. Threads that
    share one operation wait for each other, and all of them for one whose core another program has taken.
    """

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
        load, jobs = cache(make_model), iter(jobs)
        # The first job runs alone, since it may load what the model left for its first use.
        for key, job in jobs:
            yield key, job(load(), store)
            if getattr(load(), "shares_cores", False) and torch.get_num_threads() >= STREAMS:
                yield from _side_by_side(load(), jobs, store)


def _side_by_side(
    model: Model, jobs: Iterator[tuple[Key, ModelJob[Model, Result]]], store: Checkpoints
) -> Iterator[tuple[Key, Result]]:
    threads, running = torch.get_num_threads(), dict[Future[Result], Key]()
    pool = ThreadPoolExecutor(STREAMS, initializer=_limit_threads, initargs=(-(-threads // STREAMS),))
    try:
        while True:
            # One job waits, so that a thread need not while the next is prepared.
            for key, job in islice(jobs, STREAMS + 1 - len(running)):
                running[pool.submit(job, model, store)] = key
            if not running:
                return
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(done), done.result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # which threads that start later take on


def _limit_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first use of torch would undo an earlier limit
    torch.set_num_threads(count)


THIS_PROCESS = Workers()
