"""--jobs and --scheduler through the command line."""

import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from ctxcli.input import batch
from tests.builders import SAMPLES, jsonl
from tests.executors.processes import eventually, running

CHAT = [json.loads(line) for line in (SAMPLES / "support-en.jsonl").read_text("utf-8").splitlines()]
RECORDS = [{"id": f"chat-{size}", "messages": CHAT[:size]} for size in range(20, 60, 2)]
COMMANDS = [("count", "--json"), ("check", "--json"), ("trim", "--max-tokens", 400)]


@pytest.fixture(params=["--jobs", "--scheduler"])
def spread(request, monkeypatch):
    monkeypatch.setattr(batch, "_BATCH_BYTES", 10_000)  # so that a small log is still many tasks
    return request.param, 2 if request.param == "--jobs" else request.getfixturevalue("scheduler")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_output_is_that_of_a_serial_run(ctx, tmp_path, spread, command):
    (tmp_path / "log.jsonl").write_text(jsonl(RECORDS[:9]) + "{oops\n" + jsonl(RECORDS[9:]))
    serial = ctx(*command, "log.jsonl", "--skip-bad", "--jobs", 1)
    assert len(serial.lines) == len(RECORDS) and "log.jsonl:10" in serial.err
    assert ctx(*command, "log.jsonl", "--skip-bad", *spread) == serial


def test_a_bad_line_stops_the_run_at_the_same_place(ctx, tmp_path, spread):
    (tmp_path / "log.jsonl").write_text(jsonl(RECORDS[:9]) + "{oops\n" + jsonl(RECORDS[9:]))
    serial = ctx("count", "log.jsonl", "--json", "--jobs", 1)
    assert (serial.status, len(serial.lines)) == (2, 9)
    assert ctx("count", "log.jsonl", "--json", *spread) == serial


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_workers_and_no_half_written_file(tmp_path, stop):
    (tmp_path / "out.jsonl").write_text("as it was")
    (tmp_path / "log.jsonl").write_text(jsonl({"id": f"chat-{number}", "messages": CHAT} for number in range(1000)))
    flags = ["--max-tokens", "400", "--jobs", "2", "-o", "out.jsonl"]
    with subprocess.Popen(
        [sys.executable, "-m", "ctxcli", "trim", "log.jsonl", *flags],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),  # a background shell job ignores it
        process_group=0,
    ) as parent:
        eventually(lambda: len(psutil.Process(parent.pid).children()) == 2)
        workers = psutil.Process(parent.pid).children()
        os.killpg(parent.pid, stop)
        assert parent.wait(30) == 128 + stop
        assert b"Traceback" not in parent.stderr.read()
    eventually(lambda: not any(running(worker.pid) for worker in workers))
    assert [(path.name, path.read_text()) for path in tmp_path.glob("*out*")] == [("out.jsonl", "as it was")]


def test_a_server_that_is_not_dask_is_a_clear_error():
    pytest.importorskip("distributed", reason="needs the dask extra")
    script = "from ctxcli.input.executors import cluster; cluster.CONNECT_SECONDS = 1\n"
    script += "from ctxcli import __main__; __main__.main()"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = ["count", SAMPLES / "support-en.jsonl", "--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}"]
        done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True, timeout=60)
    assert done.returncode == 3 and "does not answer as Dask does" in done.stderr and "Traceback" not in done.stderr
