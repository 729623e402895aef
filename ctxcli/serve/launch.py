"""Runs a command behind a proxy of its own, for `ctx run`. The proxy has a thread; the command has the terminal."""

import asyncio
import json
import os
import secrets
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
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
from ctxcli.serve.upstream import Upstream, upstream_url
from ctxcli.settings import ServeSettings
from ctxcli.trim_setup import TrimSetup

T = TypeVar("T")

_AUTHORITY_FILES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE")
_MOST_WARNINGS = 3
_LAST_RECORDS_SECONDS = 30  # a command can exit before its last reply is priced and logged
_WAIT_SECONDS = _LAST_RECORDS_SECONDS + 10
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGTSTP")  # a terminal sends these to the command itself
_NOT_RUNNABLE, _NOT_FOUND, _SIGNALLED = 126, 127, 128  # exit statuses, as in a shell


def run_behind_proxy(command: list[str], settings: ServeSettings, setup: TrimSetup, strict: bool, tell: Warn) -> int:
    """Returns the command's exit status. If the proxy cannot be set up, the command runs without it."""
    if settings.upstream:
        upstream_url(settings.upstream)
    if settings.log:
        make_folder(settings.log)
    collect_garbage_often()
    activity = Activity(lambda line: None, settings.shadow)
    with _Terminal(tell) as terminal, ExitStack() as stack:
        try:
            launch = _prepare(command, settings, setup, strict, activity, stack)
        except Exception as error:
            reason = error if isinstance(error, CannotProxy | CtxError) else f"setting it up failed: {error!r:.200}"
            stack.close()
            terminal.tell(f"running {command[0]} without the proxy, as {reason}")
            return _as_the_command_ended(terminal.run(command, dict(os.environ)), terminal)
        for warning in launch.warnings:
            terminal.tell(f"warning: {warning}")
        status = terminal.run(launch.command, launch.env)
    with suppress(OSError):  # the terminal may be gone
        for line in _last_words(activity) if terminal.has_run else ():
            tell(line)
    return _as_the_command_ended(status, terminal)


def _as_the_command_ended(status: int, terminal: "_Terminal") -> int:
    """A shell's loop stops at Ctrl-C only if its child dies of that signal, and does not merely exit with 130."""
    if terminal.was_interrupted:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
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
    yield from (f"warning: {warning}" for warning in activity.warnings.given[:_MOST_WARNINGS])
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
            self._wait(self._server.close(_LAST_RECORDS_SECONDS))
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


class _Terminal:
    """Leaves the terminal to the command: while it is entered, what ctx and its workers write to stderr is dropped."""

    def __init__(self, tell: Warn) -> None:
        self.has_run = self.was_interrupted = False
        self._tell, self._stderr = tell, os.dup(2)

    def __enter__(self) -> "_Terminal":
        self._silence()
        return self

    def __exit__(self, *_: object) -> None:
        os.dup2(self._stderr, 2)
        os.close(self._stderr)

    def _silence(self) -> None:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)

    def tell(self, message: str) -> None:
        os.dup2(self._stderr, 2)
        with suppress(OSError):
            self._tell(message)
        self._silence()

    def run(self, command: list[str], env: dict[str, str]) -> int:
        """Runs the command to its end, and returns its status as a shell would."""
        with _passing_on_signals() as adopt:
            try:
                child = subprocess.Popen(command, env=env, stderr=self._stderr, close_fds=False)
            except OSError as error:
                self.tell(f"error: cannot run {command[0]}: {error.strerror}.")
                return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
            self.has_run = True
            adopt(child)
            status = _wait(child)
        self.was_interrupted = status == -signal.SIGINT and _is_in_the_foreground()
        return _SIGNALLED - status if status < 0 else status


@contextmanager
def _passing_on_signals() -> Iterator[Callable[["subprocess.Popen[bytes]"], None]]:
    """Gives a function that takes the child. Signals that came before it are passed on then."""
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not children:
            early.append(number)
        elif signal.Signals(number).name in _PASSED_ON or not _is_in_the_foreground():
            with suppress(ProcessLookupError):
                os.kill(children[0].pid, number)

    def adopt(child: "subprocess.Popen[bytes]") -> None:
        children.append(child)
        for number in early:
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in (*_PASSED_ON, *_FROM_THE_KEYBOARD) if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so, and the command inherits that.
    before = {n: signal.signal(n, pass_on) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield adopt
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait(child: "subprocess.Popen[bytes]") -> int:
    """When the command suspends itself, as at Ctrl-Z, so does ctx, or the shell would not get its terminal back."""
    if os.name != "posix":
        return child.wait()
    while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
        if _foreground_group() is not None:
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(child.pid, signal.SIGCONT)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _is_in_the_foreground() -> bool:
    return os.name != "posix" or _foreground_group() == os.getpgrp()


def _foreground_group() -> int | None:
    """None if this process has no terminal."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None
