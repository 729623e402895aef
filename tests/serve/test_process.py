"""The command as it is really run: its signals, its worker process and its stderr."""

import json
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from ctxcli.serve.proxy import _LARGE_BODY, _PATIENCE_SECONDS
from tests.serve.conftest import CHAT, Running, body, streaming, wait_for
from tests.serve.provider import SlowStream, answer


@contextmanager
def started(provider, *flags):
    command = [sys.executable, "-m", "ctxcli", "serve", "--upstream", provider.url, "--port", "0", "--log", "logs"]
    with psutil.Popen([*command, "--max-tokens", "1500", *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, Running(int(process.stderr.readline().split(",")[0].rpartition(":")[2]))
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_sigterm_lets_an_open_stream_finish(provider):
    with started(provider) as (process, proxy):
        with streaming(proxy, provider, stream := SlowStream()) as reply:
            for one in (*process.children(), process):
                one.send_signal(signal.SIGTERM)
            assert "waiting for 1 open request" in process.stderr.readline()
            stream.go_on.set()
            assert reply.read() == b"data: 2\n\n"
        assert process.wait(30) == 0
        line, totals = process.stderr.read().splitlines()
    assert f"POST {CHAT} 200" in line and "1 request, 1 trimmed" in totals and "missing" not in totals


def test_a_second_signal_ends_the_stream_and_logs_it(provider):
    with started(provider) as (process, proxy), streaming(proxy, provider, SlowStream()):
        process.send_signal(signal.SIGINT)
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert "1 request, 1 trimmed" in process.stderr.read()
    assert '"status":200' in next(Path("logs").iterdir()).read_text()


def test_it_outlives_its_worker_and_a_kill_loses_no_answered_request(ctx, provider):
    flags = ("-s", "summary", "--summarizer", "gpt-4o-mini", "--base-url", provider.url, "--memory", "memory.db")
    with started(provider, *flags) as (process, proxy):
        (worker,) = process.children()

        async def die_while_summarizing(request):
            worker.kill()
            return await answer(500)(request)

        provider.script.append(die_while_summarizing)
        assert proxy.ask(CHAT, body(user="priya")).status == 200
        assert provider.received[-1].json == body(user="priya")
        assert "a worker process was killed" in process.stderr.readline()
        assert json.loads(proxy.ask("/ctx/trim", body(turns=1)).data) == body(turns=1)
        assert proxy.ask(CHAT, body(turns=3, seed=1)).status == 200
        (worker,) = process.children()
        process.kill()
        wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert ctx("count", "logs", "--by", "model", "--json").json["requests"] == 2


STAGE = """
import os
from pathlib import Path
from ctxcli.stages import Stage

class Endless(Stage):
    name = "endless"

    def edits(self, view):
        Path(f"{os.getpid()}.pid").touch()
        sum(range(10**12))  # this holds the interpreter's lock throughout
"""


def test_a_slow_trim_holds_up_no_other_and_stops_when_its_client_leaves(provider):
    Path("endless.py").write_text(STAGE)
    with started(provider, "-s", "endless:Endless") as (_, proxy):
        with closing(proxy.open(CHAT, body())):
            stuck = psutil.Process(int(wait_for(lambda: list(Path().glob("*.pid")))[0].stem))
            time.sleep(_PATIENCE_SECONDS)
            assert proxy.ask(CHAT, body(turns=1, seed=1)).status == 200
            assert stuck.is_running()
        wait_for(lambda: not stuck.is_running())
        assert proxy.ask(CHAT, body(turns=3, seed=1)).headers["x-ctx-tokens"]
    assert len(provider.received) == 2


def test_a_large_request_leaves_the_usual_worker_alone(provider):
    Path("endless.py").write_text(STAGE)
    with started(provider, "-s", "endless:Endless") as (process, proxy):
        (usual,) = process.children()
        with closing(proxy.open(CHAT, json.dumps(body()) + " " * _LARGE_BODY)):
            stuck = psutil.Process(int(wait_for(lambda: list(Path().glob("*.pid")))[0].stem))
        wait_for(lambda: not stuck.is_running())
        assert process.children() == [usual]
