"""Runs a command behind a proxy of its own, for `ctx run`. The proxy has a thread; the command has the terminal."""

import asyncio
import json
import os
import secrets
import ssl
import sys
import tempfile
import threading
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from ctxcli.core.errors import CtxError, Warn
from ctxcli.serve.activity import Activity
from ctxcli.serve.agents import CannotProxy, Launch, point_at_proxy
from ctxcli.serve.log import make_folder
from ctxcli.serve.proxy import Proxy
from ctxcli.serve.server import Server, collect_garbage_often
from ctxcli.serve.terminal import Terminal
from ctxcli.serve.upstream import Upstream, upstream_url
from ctxcli.settings.groups import ServeSettings
from ctxcli.settings.setup import TrimSetup

T = TypeVar("T")

_AUTHORITY_FILES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE")
_MOST_WARNINGS = 3
_WAIT_SECONDS = 10


def run_behind_proxy(command: list[str], settings: ServeSettings, setup: TrimSetup, strict: bool, tell: Warn) -> int:
    """Returns the command's exit status. If the proxy cannot be set up, the command runs without it."""
    if settings.upstream:
        upstream_url(settings.upstream)
    if settings.log:
        make_folder(settings.log)
    collect_garbage_often()
    activity = Activity(lambda line: None, settings.shadow)
    with Terminal(tell) as terminal, ExitStack() as stack:
        try:
            launch = _prepare(command, settings, setup, strict, activity, stack)
        except Exception as error:
            reason = error if isinstance(error, CannotProxy | CtxError) else f"setting it up failed: {error!r:.200}"
            stack.close()
            terminal.tell(f"running {command[0]} without the proxy, as {reason}")
            return terminal.run(command, dict(os.environ))
        for warning in launch.warnings:
            terminal.tell(f"warning: {warning}")
        status = terminal.run(launch.command, launch.env)
    with suppress(OSError):  # the terminal may be gone
        for line in _last_words(activity) if terminal.has_run else ():
            tell(line)
    return status


def _prepare(
    command: list[str], settings: ServeSettings, setup: TrimSetup, strict: bool, activity: Activity, stack: ExitStack
) -> Launch:
    folder, token = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ctx-run-"))), secrets.token_hex()
    proxy = stack.enter_context(closing(_ProxyThread(Proxy(settings, setup, strict, activity, token))))
    address = folder / "proxy.json"  # a file, since other users can read a command line
    fetcher = [] if settings.shadow else [sys.executable, "-P", "-m", "ctxcli", "mcp", "--proxy", str(address)]
    launch = Launch([*command], dict(os.environ), settings.upstream, proxy.listen, fetcher, folder)
    point_at_proxy(launch)
    if not proxy.addresses:
        raise CannotProxy(f"none of its addresses can be proxied ({'; '.join(launch.warnings)})")
    address.write_text(json.dumps({"url": str(next(iter(proxy.addresses.values()))), "token": token}))
    launch.env["CTX_PROXY"] = str(address)
    return launch


def _last_words(activity: Activity) -> Iterator[str]:
    yield from (f"warning: {warning}" for warning in list(activity.warnings.values())[:_MOST_WARNINGS])
    if activity.last_failure:
        yield f"warning: a request could not be trimmed: {activity.last_failure}"
    yield activity.summary() if activity.totals["requests"] else "no request came through the proxy"


class _ProxyThread:
    """The proxy on an event loop of its own, with a loopback port for each host that it forwards to."""

    def __init__(self, proxy: Proxy) -> None:
        self.addresses: dict[URL, URL] = {}  # by upstream
        self._server, self._loop = Server(proxy), asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def listen(self, base_url: str, env: dict[str, str]) -> str:
        """The URL that stands for this one. `env` says how the program would have connected to it."""
        try:
            url = upstream_url(base_url)
        except CtxError:
            raise CannotProxy("its base URL is not plain http or https, or holds a password or a query") from None
        if (origin := url.origin()) not in self.addresses:
            if not self.addresses:  # the worker starts while the command does
                asyncio.run_coroutine_threadsafe(self._server.proxy.warm_up(), self._loop)
            self.addresses[origin] = self._wait(self._listen(origin, _http_proxy(origin, env), _trust(env)))
        return f"{self.addresses[origin]}{url.raw_path.rstrip('/')}"

    def close(self) -> None:
        with suppress(Exception):  # the command's status matters more
            self._wait(self._server.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _listen(self, origin: URL, via: URL | None, tls: ssl.SSLContext | None) -> URL:
        return await self._server.listen(Upstream(origin, via, tls), "127.0.0.1", 0)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(_WAIT_SECONDS)


def _http_proxy(url: URL, env: dict[str, str]) -> URL | None:
    """The proxy that the usual variables name for this URL."""
    own, general, exempt = (
        env.get(f"{kind}_proxy") or env.get(f"{kind.upper()}_PROXY") for kind in (url.scheme, "all", "no")
    )
    if not (named := own or general) or proxy_bypass_environment(f"{url.host}:{url.port}", {"no": exempt or ""}):
        return None
    via = URL(named if "://" in named else f"http://{named}")
    if via.scheme not in ("http", "https"):
        raise CannotProxy(f"ctx cannot connect through a {via.scheme} proxy")
    return via


def _trust(env: dict[str, str]) -> ssl.SSLContext | None:
    """The system's certificate authorities and those that the program is told to add, or None if it adds none."""
    if not (files := [env[name] for name in _AUTHORITY_FILES if os.path.isfile(env.get(name, ""))]):
        return None
    context = ssl.create_default_context()
    for file in files:
        context.load_verify_locations(file)
    return context
