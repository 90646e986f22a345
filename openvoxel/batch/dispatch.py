"""Gives each worker one job at a time, and keeps a job's failure to that job."""

from __future__ import annotations

import gc
import logging
import os
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

import torch
from distributed import Client, Future, get_worker
from distributed.client import ClosedClientError

from openvoxel.errors import DeviceError, OpenVoxelError, SetupError
from openvoxel.messages import PYTHON, FrontEnd, worded
from openvoxel.progress import Progress

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Job = Callable[[Progress], Result]

# A job that was on this many workers as they died is taken to be the cause.
MAX_DEATHS = 3
POLL_SECONDS = 0.2
FETCH_SECONDS = 60
SECONDS_BETWEEN_UPDATES = 2.0
PATIENCE_SECONDS = 20


@dataclass(frozen=True)
class Failure:
    reason: str


def dispatch_jobs(
    jobs: Mapping[str, Job[Result]], client: Client, progress: Progress, front_end: FrontEnd = PYTHON
) -> dict[str, Result | Failure]:
    """Runs the jobs on the client's workers, one at a time on each.

    Args:
        jobs: by name. A job must be able to resume, since it is started again if its worker dies.
        progress: gets the workers' progress and notes, worded for ``front_end``.

    Returns:
        Each job's result or Failure, under its name.
    """
    results: dict[str, Result | Failure] = {}
    tidy = ((name, partial(_tidily, job)) for name, job in jobs.items())
    for name, result in stream_jobs(tidy, client, progress, front_end):
        results[name] = result
        outcome = f"failed: {result.reason}" if isinstance(result, Failure) else "done"
        progress.note(f"{name} ({len(results)} of {len(jobs)}) {outcome}")
    return {name: results[name] for name in jobs}


def stream_jobs(
    jobs: Iterable[tuple[str, Job[Result]]], client: Client, progress: Progress, front_end: FrontEnd
) -> Iterator[tuple[str, Result | Failure]]:
    """As :func:`dispatch_jobs`, but takes a job when a worker is free, and yields results as they come."""
    topic = f"openvoxel-{uuid.uuid4().hex}"
    with _scheduler_in_reach():
        client.subscribe_topic(topic, lambda event: _pass_on(event[1], progress))
    yield from _Dispatcher(iter(jobs), client, progress, topic, front_end).run()


@contextmanager
def _scheduler_in_reach() -> Iterator[None]:
    try:
        yield
    except (OSError, ClosedClientError) as error:
        raise SetupError(
            f"the connection to the scheduler was lost ({error}).", "Run again; finished work is kept."
        ) from error


class _Dispatcher(Generic[Result]):
    """Assigns jobs to workers and watches for their deaths.

    Dask alone would start a job for each of a worker's threads, on one GPU, and blame them all for a crash.
    """

    def __init__(
        self,
        jobs: Iterator[tuple[str, Job[Result]]],
        client: Client,
        progress: Progress,
        topic: str,
        front_end: FrontEnd,
    ) -> None:
        self._jobs, self._client, self._progress, self._topic = jobs, client, progress, topic
        self._front_end, self._waiting = front_end, deque[tuple[str, Job[Result]]]()
        self._running: dict[str, tuple[str, Job[Result], Future]] = {}  # by the worker's address
        self._deaths: Counter[str] = Counter()
        self._finished: deque[tuple[str, Result | Failure]] = deque()
        self._some_job_ended = threading.Event()

    def run(self) -> Iterator[tuple[str, Result | Failure]]:
        idle_polls = 0
        while self._has_a_next_job() or self._running:
            self._some_job_ended.clear()
            alive = self._alive_workers()
            while self._finished:
                yield self._finished.popleft()
            for worker in alive:
                if worker not in self._running and self._has_a_next_job():
                    self._start(*self._waiting.popleft(), worker)
            idle_polls = 0 if alive else idle_polls + 1
            if idle_polls == round(PATIENCE_SECONDS / POLL_SECONDS):
                self._progress.note("The scheduler has no worker. Waiting for one.")
            if self._has_a_next_job() or self._running:
                self._some_job_ended.wait(POLL_SECONDS)

    def _has_a_next_job(self) -> bool:
        """One is made ahead, while the workers are busy."""
        if not self._waiting:
            self._waiting.extend(islice(self._jobs, 1))
        return bool(self._waiting)

    @_scheduler_in_reach()
    def _alive_workers(self) -> list[str]:
        """Their addresses, after the jobs that have ended or lost their worker have been dealt with."""
        alive = self._client.nthreads()
        for worker, (name, job, future) in list(self._running.items()):
            if worker not in alive:
                self._handle_death(worker, name, job, future)
            elif future.done():
                self._collect(worker, name, future)
        return [*alive]

    @_scheduler_in_reach()
    def _start(self, name: str, job: Job[Result], worker: str) -> None:
        future = self._client.submit(
            _attempt, job, name, self._topic, self._front_end, workers=worker, pure=False
        )
        future.add_done_callback(lambda _: self._some_job_ended.set())
        logger.info("%s goes to the worker %s.", name, worker)
        self._running[worker] = name, job, future

    def _collect(self, worker: str, name: str, future: Future) -> None:
        try:
            result = future.result(FETCH_SECONDS)
        except Exception as error:
            if isinstance(error, TimeoutError) and future.status != "error":
                return  # its worker died just now, which the next round sees
            result = Failure(
                error.worded(self._front_end)
                if isinstance(error, OpenVoxelError)
                else f"{type(error).__name__}: {error}"
            )
            # After a CUDA fault, for one, every later job in that process would fail too.
            with suppress(ValueError):  # it has no nanny
                self._client.restart_workers([worker], raise_for_error=False)
        del self._running[worker]
        self._finished.append((name, result))

    def _handle_death(self, worker: str, name: str, job: Job[Result], future: Future) -> None:
        future.cancel()
        del self._running[worker]
        self._deaths[name] += 1
        if self._deaths[name] < MAX_DEATHS:
            self._progress.note(f"{name}: its worker died. It will go on from its last checkpoint.")
            self._waiting.append((name, job))
        else:
            reason = f"its worker died {MAX_DEATHS} times, perhaps for lack of memory. Run it without Dask."
            self._finished.append((name, Failure(reason)))


def _attempt(job: Job[Result], name: str, topic: str, front_end: FrontEnd) -> Result | Failure:
    if threads := os.environ.get("OPENVOXEL_WORKER_THREADS"):
        torch.set_num_threads(int(threads))
    try:
        return job(_Forwarded(name, topic, front_end))
    except OpenVoxelError as error:
        if _comes_from_the_gpu(error):
            raise DeviceError(error.cause, error.remedy) from None
        return Failure(error.worded(front_end))


def _tidily(job: Job[Result], progress: Progress) -> Result:
    try:
        return job(progress)
    finally:
        gc.collect()
        torch.cuda.empty_cache()


def _comes_from_the_gpu(error: BaseException | None) -> bool:
    """Whether the error, or any error that caused it, is a fault of the GPU."""
    if error is None:
        return False
    return isinstance(error, DeviceError | torch.AcceleratorError) or _comes_from_the_gpu(error.__cause__)


class _Forwarded(Progress):
    """Forwards a job's progress from its worker to the client."""

    def __init__(self, name: str, topic: str, front_end: FrontEnd) -> None:
        self._name, self._topic, self._worker = name, topic, get_worker()
        self._front_end, self._sent = front_end, 0.0

    def update(self, task: str, done: int, total: int) -> None:
        if done in (0, total) or time.monotonic() - self._sent > SECONDS_BETWEEN_UPDATES:
            self._sent = time.monotonic()
            self._worker.log_event(self._topic, {"task": f"{self._name}: {task}", "steps": (done, total)})

    def note(self, message: str) -> None:
        self._worker.log_event(self._topic, {"note": f"{self._name}: {worded(message, self._front_end)}"})


def _pass_on(event: dict[str, Any], progress: Progress) -> None:
    if "note" in event:
        progress.note(event["note"])
    else:
        progress.update(event["task"], *event["steps"])
