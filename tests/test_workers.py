import threading
from types import SimpleNamespace

import pytest
import torch

from openvoxel.checkpoints import MemoryCheckpoints
from openvoxel.models.workers import THIS_PROCESS


@pytest.fixture(autouse=True)
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def results(job, count, **model):
    jobs = ((key, lambda _model, _store, key=key: job(key)) for key in range(count))
    return dict(THIS_PROCESS.run(lambda: SimpleNamespace(**model), jobs, MemoryCheckpoints()))


def test_jobs_after_the_first_run_in_pairs_on_half_of_the_threads():
    meeting = threading.Barrier(2, timeout=20)

    def job(key):
        if key:
            meeting.wait()
        return torch.get_num_threads()

    assert results(job, 5, shares_cores=True) == {0: 4, 1: 2, 2: 2, 3: 2, 4: 2}
    later = []
    (thread := threading.Thread(target=lambda: later.append(torch.get_num_threads()))).start()
    thread.join()
    assert [torch.get_num_threads(), *later] == [4, 4]


def test_any_other_model_is_used_by_the_calling_thread_alone():
    assert {*results(lambda _: threading.get_ident(), 4).values()} == {threading.get_ident()}


def test_a_failed_job_ends_the_work_with_its_own_error():
    started = []

    def job(key):
        started.append(key)
        return 1 / (key == 0)

    with pytest.raises(ZeroDivisionError):
        results(job, 100, shares_cores=True)
    assert len(started) <= 4
