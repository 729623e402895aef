"""Runs the proxy and the mock provider on loopback, on an event loop in a thread of the test's own process."""

import asyncio
import http.client
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web

from ctxcli.serve import proxy, server
from tests.conftest import run_ctx
from tests.serve.provider import Provider

CHAT = "/v1/chat/completions"
PATHS = {
    "chat": CHAT,
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/gemini-2.5-flash:generateContent",
}
_WORDS = "export table column nightly cursor batch retry commit schema value index report writer queue".split()


def text(seed, words=150):
    pick = random.Random(str(seed))
    return " ".join(" ".join(pick.choices(_WORDS, k=10)).capitalize() + "." for _ in range(words // 10))


def body(api="chat", turns=21, seed=0, **fields):
    """A request of about 170 tokens a turn."""
    said = [("assistant" if number % 2 else "user", text((seed, number))) for number in range(turns)]
    if api == "gemini":
        contents = [{"role": role.replace("assistant", "model"), "parts": [{"text": words}]} for role, words in said]
        return {"contents": contents, **fields}
    messages = [{"role": role, "content": words} for role, words in said]
    if api == "anthropic":
        return {"model": "claude-sonnet-4-5", "max_tokens": 100, "messages": messages, **fields}
    return {"model": "gpt-4o", "messages" if api == "chat" else "input": messages, **fields}


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


@dataclass
class Running:
    port: int = 0
    lines: list = field(default_factory=list)
    stop: object = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def open(self, target, data=None, headers=None, method="POST"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(method, target, json.dumps(data) if isinstance(data, dict | list) else data, headers or {})
        return connection

    def ask(self, *arguments, **keywords):
        """The reply, with its body as `.data`."""
        with closing(self.open(*arguments, **keywords)) as connection:
            reply = connection.getresponse()
            reply.data = reply.read()
        return reply

    def said(self, words):
        return wait_for(lambda: [line for line in self.lines if words in line])


class PoolOfThreads:
    """Stands in for the worker processes, whose start would take most of each test. test_process.py has real ones."""

    def __init__(self, make, *_):
        self._target, self._threads = make(), ThreadPoolExecutor()

    def submit(self, method, *arguments):
        return self._threads.submit(method, self._target, *arguments)

    def close(self):
        self._threads.shutdown(wait=False)


@pytest.fixture
def on_loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def provider(on_loop):
    mock = Provider()

    async def start():
        handler = web.Server(mock.handle, handler_cancellation=True, auto_decompress=False)
        runner = web.ServerRunner(handler, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    runner = on_loop(start())
    mock.url, mock.stop = f"http://127.0.0.1:{runner.addresses[0][1]}", lambda: on_loop(runner.cleanup())
    yield mock
    mock.stop()


@pytest.fixture
def serve(on_loop, provider, monkeypatch):
    """Starts `ctx serve` with these flags, in front of `provider`."""
    started = []

    def run(settings, setup, strict, _):
        running, stack = Running(), AsyncExitStack()
        serving = server.serving(settings, setup, strict, running.lines.append, in_a_hurry=lambda: True)
        running.port = on_loop(stack.enter_async_context(serving)).port
        running.stop = lambda: on_loop(stack.aclose())
        started.append(running)

    def start(*flags):
        finished = run_ctx("serve", "--upstream", provider.url, "--port", 0, *flags)
        assert finished.status == 0, finished.err
        return started[-1]

    monkeypatch.setattr(proxy, "Pool", PoolOfThreads)
    monkeypatch.setattr(server, "run", run)
    yield start
    for running in started:
        running.stop()


@contextmanager
def streaming(proxy, provider, stream):
    provider.script.append(stream)
    with closing(proxy.open(CHAT, body(stream=True))) as connection, connection.getresponse() as reply:
        assert reply.read(9) == b"data: 1\n\n"
        yield reply
