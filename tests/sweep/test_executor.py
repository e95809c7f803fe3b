import json
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest

import jaxpriv
from jaxpriv import hosts
from jaxpriv.compute.devices import Layout
from jaxpriv.sweep import executor
from jaxpriv.sweep.executor import Executor, Shard
from jaxpriv.sweep.settings import ShadowSettings
from jaxpriv.training.recipe import Job

WHOLE = Executor(ShadowSettings())


def job(index, *, secret=False):
    return Job(index, 0, np.arange(2), secret)


def test_each_model_has_one_worker_and_what_cannot_be_handed_over_goes_to_the_one_that_reports():
    workers = [Executor(ShadowSettings(), Shard(index, 3, writes_report=index == 0)) for index in range(3)]

    def takers(job, *, repeatable=True):
        return [worker.shard.index for worker in workers if worker.takes(job, repeatable=repeatable)]

    assert [takers(job(index)) for index in range(5)] == [[0], [1], [2], [0], [1]]
    assert takers(job(1, secret=True)) == takers(job(2), repeatable=False) == [0]


def test_a_process_works_alone_on_its_shard_and_is_refused_if_another_has_other_work():
    def share(worker):
        return [worker.shard.index, worker.shard.count, worker.shard.writes_report, hosts.team().count]

    with hosts.working_in(hosts.Team(1, 2, lambda message: [message, message])):
        assert WHOLE.on_every_process(share, lambda: "ours") == [[1, 2, False, 1]] * 2
    other = json.dumps(["theirs", None]).encode()
    refused = pytest.raises(jaxpriv.InputError, match="different work")
    with hosts.working_in(hosts.Team(1, 2, lambda message: [other, message])), refused:
        WHOLE.on_every_process(share, lambda: "ours")


def test_groups_run_side_by_side_and_an_error_in_one_cancels_the_other(monkeypatch):
    monkeypatch.setattr(executor, "core_count", lambda: 2)
    both_running, cancelled = threading.Barrier(2, timeout=30), []

    def train(group, check_stop):
        both_running.wait()
        if group == "failing":
            raise ValueError(group)
        try:
            for _ in range(3000):
                threading.Event().wait(0.01)
                check_stop()
        except CancelledError:
            cancelled.append(group)

    with pytest.raises(ValueError, match="failing"):
        WHOLE.run(train, ["failing", "sound"], Layout(1, 1), 0)
    assert cancelled == ["sound"]


@pytest.mark.parametrize(
    ("layout", "groups", "working_bytes", "threads"),
    [(Layout(2, 1), 9, 1, 4), (Layout(1, 1), 3, 1, 3), (Layout(1, 1), 9, 250, 2), (Layout(1, 1, 2), 9, 1, 1)],
)
def test_threads_are_bounded_by_cores_groups_memory_and_shared_devices(
    monkeypatch, layout, groups, working_bytes, threads
):
    monkeypatch.setattr(executor, "core_count", lambda: 8)
    monkeypatch.setattr(executor, "free_device_bytes", lambda: 1000)
    assert WHOLE.count_threads(layout, groups, working_bytes) == threads
