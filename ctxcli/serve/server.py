"""Listens, and stops without cutting a stream short."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from aiohttp import web
from yarl import URL

from ctxcli.core.errors import CtxError, Warn
from ctxcli.report.figures import counted
from ctxcli.serve.activity import Activity
from ctxcli.serve.guards import is_loopback
from ctxcli.serve.proxy import Proxy
from ctxcli.serve.upstream import LONGEST_HEADER, Upstream, upstream_url
from ctxcli.settings import ServeSettings
from ctxcli.trim_setup import TrimSetup

_DRAIN_SECONDS = 600
_LAST_RECORDS_SECONDS = 2  # for requests that were cut short to be logged
_POLL_SECONDS = 0.1
_BACKLOG = 1024
_ALLOCATIONS_PER_COLLECTION = 700  # Python's usual pace


def run(settings: ServeSettings, setup: TrimSetup, strict: bool, tell: Warn) -> None:
    """Serves until SIGTERM or Ctrl-C. A second signal ends the requests that are still open."""
    collect_garbage_often()
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))

    async def until_signalled() -> None:
        async with serving(settings, setup, strict, tell, in_a_hurry=lambda: len(signals) > 1):
            await _until(lambda: bool(signals))

    asyncio.run(until_signalled())


def collect_garbage_often() -> None:
    """The command line collects seldom, but here a failed request's traceback holds its body until it is collected."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.freeze()  # so that no stream waits while the modules are searched


@asynccontextmanager
async def serving(
    settings: ServeSettings, setup: TrimSetup, strict: bool, tell: Warn, in_a_hurry: Callable[[], bool]
) -> AsyncIterator[URL]:
    """Gives the proxy's URL. On leaving, it waits for open requests unless it is `in_a_hurry`."""
    target, activity = upstream_url(settings.upstream), Activity(tell, settings.shadow)
    server = Server(proxy := Proxy(settings, setup, strict, activity))
    try:
        url = await server.listen(Upstream(target), settings.host, settings.port)
        await proxy.warm_up()
        _announce(url, target, settings, activity)
        yield url
        await server.drain(in_a_hurry)
    finally:
        await server.close(_LAST_RECORDS_SECONDS)
    activity.tell(activity.summary())


class Server:
    """Listens for one proxy, on a port for each upstream."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy = proxy
        self._listening: list[tuple[web.ServerRunner, Upstream]] = []

    async def listen(self, upstream: Upstream, host: str, port: int) -> URL:
        """Returns the address at which clients reach this upstream."""
        server = web.Server(
            partial(self.proxy.handle, upstream),
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_logger(self.proxy.activity),
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_POLL_SECONDS)
        await runner.setup()
        self._listening.append((runner, upstream))
        try:
            await web.TCPSite(runner, host, port, backlog=_BACKLOG).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            cause = f"cannot listen on {host}, port {port}: {reason}"
            raise CtxError(cause, hint="Choose another --host or --port.") from None
        return URL.build(scheme="http", host=host or "0.0.0.0", port=runner.addresses[0][1])

    async def drain(self, in_a_hurry: Callable[[], bool]) -> None:
        """Takes no new connections, and waits for open requests."""
        proxy = self.proxy
        proxy.stopping = True
        for site in [site for runner, _ in self._listening for site in runner.sites]:
            await site.stop()
        if proxy.open_requests:
            proxy.activity.tell(f"waiting for {counted(proxy.open_requests, 'open request')}; signal again to stop now")
        await _until(lambda: not proxy.open_requests or in_a_hurry(), _DRAIN_SECONDS)

    async def close(self, seconds: float) -> None:
        """Ends the open requests, and waits up to `seconds` for them to be priced and logged."""
        for runner, _ in self._listening:
            await runner.cleanup()
        await _until(lambda: not self.proxy.open_requests, seconds)
        for _, upstream in self._listening:
            await upstream.close()
        self.proxy.close()


async def _until(condition: Callable[[], bool], seconds: float | None = None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(_POLL_SECONDS)


def _announce(url: URL, upstream: URL, settings: ServeSettings, activity: Activity) -> None:
    if upstream.port == url.port and (is_loopback(upstream.host or "") or upstream.host == url.host):
        raise CtxError("--upstream is this proxy's own address", hint="Name the provider, or choose another --port.")
    activity.tell(f"listening on {url}, forwarding to {upstream}{' unchanged (--shadow)' if settings.shadow else ''}")
    if not is_loopback(url.host or ""):
        anyone = "" if settings.token else "anyone who can reach this address can use the proxy, and "
        activity.warn(f"{anyone}callers' keys travel unencrypted")
    if upstream.path.rstrip("/").endswith("/v1"):
        activity.warn("--upstream ends in /v1, so leave /v1 out of the clients' base URL")


def _logger(activity: Activity) -> logging.Logger:
    """aiohttp's own messages quote a malformed request, keys included, so only the kind of error is shown."""

    class KindOnly(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.exc_info and record.exc_info[0]:
                activity.tell(f"a request failed: {record.exc_info[0].__name__}")

    logger = logging.Logger("ctxcli.serve", logging.WARNING)
    logger.addHandler(KindOnly())
    return logger
