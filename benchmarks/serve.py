"""`ctx serve`, beside direct calls to the same mock. The client, the proxy and the mock run apart."""

import asyncio
import http.client
import math
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp
import orjson
import psutil

from benchmarks import inputs
from benchmarks.live import cold_ms, source_of
from benchmarks.speed import Row
from benchmarks.upstream import CHUNK_SECONDS

TURNS, STREAMS, COLD_TRIMS = 100, 200, 5
CONVERSATIONS, TURNS_EACH, AT_ONCE, CACHE_MB = 2000, 10, 4, 8
CONVERSATIONS_PER_LOG = 100
_BUDGET = 32_000
_PATHS = {
    "chat": "/v1/chat/completions",
    "Responses": "/v1/responses",
    "Anthropic": "/v1/messages",
    "Gemini": "/v1beta/models/gemini-3.5-flash:generateContent",
}


@contextmanager
def _process(*arguments: object, **streams: object) -> Iterator[psutil.Popen]:
    with psutil.Popen([sys.executable, "-m", *map(str, arguments)], **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def _servers(folder: Path, *flags: object) -> Iterator[tuple[int, int, psutil.Popen]]:
    """The mock's port, the proxy's port and the proxy's process."""
    told = folder / "serve.txt"
    with _process("benchmarks.upstream", stdout=subprocess.PIPE) as mock, told.open("w") as stderr:
        direct = int(mock.stdout.readline())
        upstream = ("--upstream", f"http://127.0.0.1:{direct}", "--port", 0, "--strict")
        with _process("ctxcli", "serve", *upstream, *flags, stderr=stderr) as proxy:
            deadline = time.monotonic() + 60
            while not (found := re.search(r"listening on http://127.0.0.1:(\d+),", told.read_text())):
                if proxy.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the proxy did not start: {told.read_text()}")
                time.sleep(0.05)
            yield direct, int(found[1]), proxy


def _connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60))


def _call_ms(connection: http.client.HTTPConnection, path: str, data: bytes) -> float:
    """The proxy runs with --strict, so a request that it cannot trim ends the benchmark too."""
    start = time.perf_counter()
    connection.request("POST", path, data)
    reply = connection.getresponse()
    said = reply.read()
    if reply.status != 200:
        raise RuntimeError(f"HTTP {reply.status}: {said!r}")
    return 1000 * (time.perf_counter() - start)


def _cpu_ms(process: psutil.Popen) -> float:
    return 1000 * sum(sum(one.cpu_times()[:2]) for one in (process, *process.children()))


def added_time(folder: Path, released: str | None) -> Iterator[Row]:
    """Each request is sent directly and through the proxy in turn. It grows by a step each time, to 100,000 tokens."""
    source, beside = source_of(released, folder)
    steps = inputs.agent_steps(100_000)
    for job, flags in {
        "": ("--max-tokens", _BUDGET),
        ", --log": ("--max-tokens", _BUDGET, "--log", folder / "logs"),
        ", fits": ("--max-tokens", 10**6),
    }.items():
        with _servers(folder, *flags) as (direct, port, process), _connect(direct) as mock, _connect(port) as proxy:
            for api, spell in inputs.REQUEST_BODIES.items():
                added, cpu = [], []
                for number in range(TURNS):
                    if number % (TURNS // 4) == 0:  # four conversations, so that each stays near its full size
                        own = [(id, f"{number}. {words}", *rest) for id, words, *rest in steps]
                        end = len(own) - TURNS // 4
                        _call_ms(proxy, _PATHS[api], orjson.dumps(spell(own[:end])))
                    data, before = orjson.dumps(spell(own[: (end := end + 1)])), _cpu_ms(process)
                    added.append(_call_ms(proxy, _PATHS[api], data) - _call_ms(mock, _PATHS[api], data))
                    cpu.append(_cpu_ms(process) - before)
                cold = cold_ms(source, spell(steps), {"max_tokens": _BUDGET, "stable": True})
                median, slowest = statistics.median(added), statistics.quantiles(added, n=100, method="inclusive")[-1]
                yield Row(f"added, {api}{job}", median, beside, cold, math.inf if job else 1 / 30, "ms")
                yield Row("  its 99th percentile", slowest, beside, cold, math.inf, "ms")
                yield Row("  mean CPU time", statistics.mean(cpu), beside, cold, math.inf, "ms")


def open_streams(folder: Path, released: str | None) -> Iterator[Row]:
    """How late chunks arrive while cold requests are trimmed. A stream stalls if one is later than the next is due."""
    bodies = [inputs.REQUEST_BODIES["chat"](inputs.agent_steps(100_000 + n)) for n in range(COLD_TRIMS)]
    with _servers(folder, "--max-tokens", _BUDGET) as (direct, proxied, _):
        (_, straight, _), (quiet, busy, took) = (asyncio.run(_delays(port, bodies)) for port in (direct, proxied))
    job = f"latest chunk of {STREAMS} streams, trimming"
    yield Row(job, max(busy), "between chunks", 1000 * CHUNK_SECONDS, 1, "ms")
    yield Row(job, max(busy), "a cold request", took, math.inf, "ms")
    yield Row("  with no trim", max(quiet), "direct", max(straight), math.inf, "ms")
    yield Row("median chunk, trimming", statistics.median(busy), "no trim", statistics.median(quiet), math.inf, "ms")


async def _delays(port: int, bodies: list[inputs.Json]) -> tuple[list[float], list[float], float]:
    """The delay of each chunk before the large requests and during them, and the median time of those."""
    delays: list[float] = []
    url, encoded, times = f"http://127.0.0.1:{port}{_PATHS['chat']}", list(map(orjson.dumps, bodies)), []

    async def listen() -> None:
        hello = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
        async with client.post(f"{url}?stream", json=hello, raise_for_status=True) as reply:
            async for line in reply.content:
                if line.strip():
                    delays.append(1000 * (time.time() - float(line[5:])))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client, asyncio.TaskGroup() as group:
        listeners = []
        for _ in range(STREAMS):
            listeners.append(group.create_task(listen()))
            await asyncio.sleep(0.005)
        await asyncio.sleep(1)
        delays.clear()
        await asyncio.sleep(2)
        quiet = len(delays)
        for data in encoded:
            start = time.perf_counter()
            (await client.post(url, data=data, raise_for_status=True)).release()
            times.append(1000 * (time.perf_counter() - start))
        await asyncio.sleep(0.5)
        for listener in listeners:
            listener.cancel()
    return delays[:quiet], delays[quiet:], statistics.median(times)


def many_requests(folder: Path, released: str | None) -> Iterator[Row]:
    """Chats that outgrow their budget. Any error ends the benchmark.

    The cache is small and the log is rotated often, so both are full early, and any later growth is a leak.
    """

    def converse(port: int, seed: int) -> None:
        if seed % CONVERSATIONS_PER_LOG == 0:
            for file in (folder / "many").iterdir():
                file.unlink(missing_ok=True)
        said = inputs.chat(2 * TURNS_EACH, seed=seed + 1)
        chat = [{"role": one["role"], "content": one["content"]} for one in said]
        with _connect(port) as connection:
            for end in range(2, len(chat) + 1, 2):
                _call_ms(connection, _PATHS["chat"], orjson.dumps({"model": "gpt-4o", "messages": chat[:end]}))

    flags = ("--max-tokens", 400, "--cache-mb", CACHE_MB, "--log", folder / "many")
    with _servers(folder, *flags) as (direct, proxied, proxy), ThreadPoolExecutor(AT_ONCE) as clients:
        seconds, megabytes = [], []
        for port in (direct, proxied):
            start = time.perf_counter()
            done = clients.map(converse, [port] * CONVERSATIONS, range(CONVERSATIONS))
            processes = [proxy, *proxy.children()]
            megabytes = [sum(one.memory_info().rss for one in processes) / 1e6 for _ in done]
            seconds.append(time.perf_counter() - start)
    requests = CONVERSATIONS * TURNS_EACH
    yield Row(f"{requests:,} requests, no error", seconds[1], "direct", seconds[0], math.inf)
    peaks = [max(megabytes[: CONVERSATIONS * quarter // 4]) for quarter in range(1, 5)]
    for quarter, most in ((1, math.inf), (2, 1.03), (3, math.inf)):
        yield Row("peak memory", peaks[-1], f"after {requests * quarter // 4:,}", peaks[quarter - 1], most, "MB")
