import itertools
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ctxcli.core.errors import CtxError, Status
from ctxcli.input.executors import cluster, ordered_map
from tests.executors import jobs
from tests.executors.conftest import local_cluster
from tests.executors.processes import eventually, running


@pytest.fixture(params=["serial", "pool", "dask"])
def where(request):
    if request.param == "dask":
        return 1, request.getfixturevalue("scheduler")
    return (1 if request.param == "serial" else 3), None


def until_error(results):
    got = []
    with pytest.raises(CtxError) as caught:
        for result in results:
            got.append(result)
    return got, caught.value


def workers_in(folder, count):
    eventually(lambda: len(list(folder.glob("*.pid"))) == count)
    return [int(path.stem) for path in folder.glob("*.pid")]


def test_results_keep_their_order(where):
    assert list(ordered_map(jobs.slow_when_even, range(20), *where)) == [n * n for n in range(20)]
    assert list(ordered_map(jobs.slow_when_even, [], *where)) == []


def test_items_arrive_as_they_are_and_printing_does_no_harm(where):
    items = [(len, "abc"), {"订单": ["\ud800"]}, None, b"x" * 3_000_000]
    assert list(ordered_map(jobs.echo, items, *where)) == items


def test_endless_input_is_read_only_a_little_ahead(where):
    numbers = itertools.count()
    results = ordered_map(jobs.slow_when_even, numbers, *where)
    assert list(itertools.islice(results, 3)) == [0, 1, 4]
    results.close()
    assert next(numbers) <= 12


def test_an_error_in_the_function_comes_in_its_place(where):
    got, error = until_error(ordered_map(jobs.refuse_three, range(9), *where))
    assert got == [0, 1, 2]
    assert (str(error), error.status) == ("chat.jsonl:3: too large. Raise the budget.", Status.REFUSED)


@pytest.mark.parametrize(("good", "cause"), [(3, "bad line"), (5, "too large")])
def test_an_error_in_the_input_comes_after_everything_before_it(where, good, cause):
    def items():
        yield from range(good)
        raise CtxError("bad line")

    got, error = until_error(ordered_map(jobs.refuse_three, items(), *where))
    assert (got, error.cause) == ([0, 1, 2], cause)


def test_a_bug_is_not_blamed_on_the_workers(where):
    with pytest.raises(TypeError):
        list(ordered_map(jobs.slow_when_even, [None], *where))


def test_a_dead_worker_is_a_clear_error():
    got, error = until_error(ordered_map(jobs.die_on_three, range(9), 2))
    assert (got, error.status) == ([0, 1, 2], Status.SERVICE_FAILED)
    assert "killed by signal 9" in str(error)


def test_forked_workers_give_the_same_results_and_errors():
    script = (
        "from ctxcli.input.executors import ordered_map; from tests.executors import jobs\n"
        "print(*ordered_map(jobs.slow_when_even, range(5), 2, fork=True))\n"
        "for number in ordered_map(jobs.die_on_three, range(9), 2, fork=True): print(number)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout == "0 1 4 9 16\n0\n1\n2\n" and "killed by signal 9" in done.stderr


def test_an_abandoned_run_leaves_no_workers(tmp_path):
    results = ordered_map(jobs.sign_in_and_hang, [None, tmp_path, tmp_path, tmp_path], 2)
    next(results)
    workers = workers_in(tmp_path, 2)
    del results
    assert not any(map(running, workers))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_parent(tmp_path, stop):
    script = (
        "from ctxcli.input.executors import ordered_map; from tests.executors import jobs; import signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"try: list(ordered_map(jobs.sign_in_and_hang, [{str(tmp_path)!r}] * 9, 2))\n"
        "except KeyboardInterrupt: pass"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, stderr=subprocess.PIPE, process_group=0) as parent:
        workers = workers_in(tmp_path, 2)
        os.killpg(parent.pid, stop)
        assert parent.communicate(timeout=30)[1] == b""
    eventually(lambda: not any(map(running, workers)))


def test_dask_survives_a_killed_worker(scheduler, tmp_path):
    flag = tmp_path / "killed"
    assert list(ordered_map(jobs.die_once, [(n, str(flag)) for n in range(20)], 1, scheduler)) == list(range(20))
    assert flag.exists()


def test_workers_with_another_version_are_refused(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "0.0.0")
    _, error = until_error(ordered_map(abs, [1], 1, scheduler))
    assert error.status == Status.SERVICE_FAILED
    assert "have ctx 0.0.0 installed" in str(error)


def test_an_unreachable_scheduler_is_a_clear_error(monkeypatch):
    pytest.importorskip("distributed", reason="needs the dask extra")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        _, error = until_error(ordered_map(abs, [1], 1, f"tcp://127.0.0.1:{unused.getsockname()[1]}"))
    assert error.status == Status.SERVICE_FAILED
    assert "cannot reach the Dask scheduler" in str(error)


def test_a_cluster_without_workers_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 0.3)
    with local_cluster(0) as empty:
        _, error = until_error(ordered_map(abs, [1], 1, empty.scheduler_address))
    assert error.status == Status.SERVICE_FAILED
    assert "no workers" in str(error)


def test_a_scheduler_that_goes_away_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with local_cluster(1) as doomed:
        results = ordered_map(jobs.slow_when_even, range(1000), 1, doomed.scheduler_address)
        next(results)
    assert until_error(results)[1].status == Status.SERVICE_FAILED


def test_without_dask_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install" in str(until_error(ordered_map(abs, [1], 1, "tcp://127.0.0.1:8786"))[1])
