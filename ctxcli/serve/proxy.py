"""Handles one request: reads it, trims it, sends it on, relays the reply, and then prices, logs and remembers it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Concatenate, ParamSpec, TypeVar

from aiohttp import ClientResponse, web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ctxcli.core.currency import with_amounts
from ctxcli.core.errors import CtxError, Status
from ctxcli.core.jsonio import dumps
from ctxcli.input.executors.pool import Pool
from ctxcli.serve.activity import Activity, Exchange
from ctxcli.serve.apis import (
    LONGEST_REPLY,
    Body,
    Route,
    error_body,
    has_last_event,
    refuses_thinking,
    route_of,
    smaller_budget,
)
from ctxcli.serve.fallback import Signatures, without_thinking
from ctxcli.serve.fetching import RecentRequests
from ctxcli.serve.guards import TOKEN_HEADER, check_token, has_token, is_loopback, web_page_refusal
from ctxcli.serve.ledger import Ledger
from ctxcli.serve.log import make_folder
from ctxcli.serve.service import TrimCall, Trimmed, TrimService
from ctxcli.serve.upstream import Unreachable, Upstream, end_to_end, next_chunk, start_and_error
from ctxcli.settings import ServeSettings
from ctxcli.trim_setup import TrimSetup
from ctxcli.version import __version__

R = TypeVar("R")
P = ParamSpec("P")

_NOT_FORWARDED = ("Host", "Content-Length", "Expect", TOKEN_HEADER)
_OF_THE_ORIGINAL_BODY = ("Content-Encoding", "Content-MD5", "Content-Digest", "Digest")
_REPORTS = ("/ctx/health", "/ctx/stats", "/ctx/metrics", "/ctx/show")  # these are not counted as requests
_SHADOW_WAIT_SECONDS = 0.25  # for the figures in a reply's headers
_WORKERS, _THREADS = 4, 32  # most threads wait for a summarizer or a store
_LONGEST_TRIM_IN_A_RUN = 120  # seconds; an agent would try again for ever
_PATIENCE_SECONDS = 0.5  # after which a trim has its worker to itself
_LARGE_BODY = 4_000_000  # bytes; such a request has other workers, as stopping its trim loses all that one has cached


class _Refusal(Exception):
    """An error that the proxy answers with itself."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.code, self.message = status, code, message


class Proxy:
    """Answers HTTP requests, on one event loop. Slow work runs in worker processes, so that streams keep moving.

    `show_token` is for `ctx run`, whose proxy has one user. It then keeps recent requests, from which a caller with
    that token can fetch originals.
    """

    def __init__(
        self, settings: ServeSettings, setup: TrimSetup, strict: bool, activity: Activity, show_token: str = ""
    ) -> None:
        check_token(settings.token, settings.host, has_memory=setup.store is not None)
        if settings.log:
            make_folder(settings.log)
        self.activity, self.open_requests, self.stopping = activity, 0, False
        self._settings, self._strict, self._show_token = settings, strict and not settings.shadow, show_token
        self._max_body, cache_bytes = settings.max_body_mb * 10**6, settings.cache_mb * 10**6
        self._has_memory = setup.store is not None
        service = partial(TrimService, setup, cache_bytes, self._max_body, settings.log, one_user=bool(show_token))
        self._usual, self._large = (Pool(service, _WORKERS, _THREADS, _PATIENCE_SECONDS) for _ in range(2))
        self._ledger = Ledger(setup.catalog, settings.shadow)
        self._originals = RecentRequests(cache_bytes)
        self._made_on_trims, self._made_on_fallbacks = Signatures(), Signatures()

    async def warm_up(self) -> None:
        await self._call(TrimService.outcome, Body(b""), Route())

    def close(self) -> None:
        self._usual.close()
        self._large.close()

    async def handle(self, upstream: Upstream, request: web.BaseRequest) -> web.StreamResponse:
        """Answers one request. It is cancelled if the client hangs up, which stops the trim and the upstream call."""
        exchange = Exchange(request.method, request.rel_url.raw_path)
        self.open_requests += 1
        try:
            try:
                return await self._answer(request, exchange, upstream)
            except Unreachable as error:
                raise _Refusal(502, "upstream_unreachable", str(error)) from None
        except _Refusal as refusal:
            exchange.notes.append(refusal.message)
            message, path = f"ctx serve: {refusal.message}", upstream.path_of(exchange.path)
            error_json = error_body(path, request.headers, refusal.status, message, refusal.code)
            return _own_reply(exchange, refusal.status, dumps(error_json))
        except (asyncio.CancelledError, ConnectionError):
            if not exchange.complete:
                exchange.notes.append("the client hung up")
            raise asyncio.CancelledError from None
        finally:
            self.open_requests -= 1
            if exchange.path not in _REPORTS:
                self.activity.finished(exchange)

    async def _answer(self, request: web.BaseRequest, exchange: Exchange, upstream: Upstream) -> web.StreamResponse:
        self._admit(request, exchange.path)
        if exchange.path in _REPORTS:
            return await self._report(request, exchange)
        exchange.body = Body(await self._read(request), request.headers.get("Content-Encoding", ""))
        if exchange.path == "/ctx/trim" and not self._show_token:
            if request.method != "POST":
                raise _Refusal(405, "method_not_allowed", "/ctx/trim takes a POST")
            exchange.trimmed = await self._trim(
                exchange, TrimCall(Route(model=request.query.get("model")), remember=True)
            )
            if exchange.trimmed.error:
                raise _refusal_for(exchange.trimmed.error)
            return _own_reply(exchange, 200, exchange.trimmed.body)
        route = route_of(upstream.path_of(exchange.path)) if request.method == "POST" else None
        if route is None or (route.purpose == "count" and self._settings.shadow):
            return await self._relay(request, exchange, await _send(request, exchange, upstream))
        exchange.route = None if route.purpose == "count" else route  # a count is not billed
        if self._settings.shadow:  # the request goes out at once, and is trimmed while the provider works
            trimming = asyncio.create_task(self._trim_in_shadow(exchange, route))
            try:
                reply = await _send(request, exchange, upstream)
            except BaseException:
                trimming.cancel()
                raise
            return await self._relay(request, exchange, reply, trimming=trimming)
        exchange.trimmed = await self._trim(exchange, TrimCall(route))
        if exchange.trimmed.error and self._strict:
            raise _refusal_for(exchange.trimmed.error)
        return await self._relay(
            request, exchange, *await self._send_until_accepted(request, exchange, upstream, route)
        )

    def _admit(self, request: web.BaseRequest, path: str) -> None:
        """Raises `_Refusal` unless this caller and this kind of request are allowed."""
        if reason := web_page_refusal(request.headers, is_loopback(self._settings.host)):
            raise _Refusal(403, "forbidden_origin", reason)
        token = self._show_token if path == "/ctx/show" else self._settings.token
        if token and path != "/ctx/health" and not has_token(request.headers, token):
            raise _Refusal(401, "invalid_ctx_token", f"the header {TOKEN_HEADER} is missing or wrong")
        if request.headers.get("Upgrade", "").lower() == "websocket":  # at this status Codex goes on over HTTP
            raise _Refusal(426, "not_supported", "only plain HTTP requests are relayed, and no WebSocket")
        if not path.startswith("/"):
            raise _Refusal(400, "not_supported", "only plain HTTP requests are relayed, and no tunnel")

    async def _report(self, request: web.BaseRequest, exchange: Exchange) -> web.Response:
        if exchange.path == "/ctx/health":
            health = {"status": "stopping" if self.stopping else "ok", "version": __version__}
            return _own_reply(exchange, 503 if self.stopping else 200, dumps(health))
        if exchange.path == "/ctx/stats":
            return _own_reply(exchange, 200, dumps(with_amounts(self.activity.stats())))
        if exchange.path == "/ctx/metrics":
            return web.Response(
                body=generate_latest(self.activity.metrics), headers={"Content-Type": CONTENT_TYPE_LATEST}
            )
        for body in self._originals.newest_first():
            if (text := await self._call(TrimService.original, body, request.query.get("ref", ""))) is not None:
                return web.Response(body=text.encode(errors="replace"), content_type="text/plain", charset="utf-8")
        raise _Refusal(404, "not_found", "nothing has this reference")

    async def _read(self, request: web.BaseRequest) -> bytes:
        if (request.content_length or 0) > self._max_body:
            raise self._too_large()
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        chunks, size = [], 0
        async for chunk in request.content.iter_any():
            chunks.append(chunk)
            if (size := size + len(chunk)) > self._max_body:
                raise self._too_large()
        return b"".join(chunks)

    def _too_large(self) -> _Refusal:
        message = f"the body is larger than {self._settings.max_body_mb} MB, the limit that --max-body-mb sets"
        return _Refusal(413, "request_too_large", message)

    async def _call(
        self, method: Callable[Concatenate[TrimService, Body, P], R], body: Body, *arguments: P.args, **_: P.kwargs
    ) -> R:
        """Runs the method in a worker. Raises `CtxError` for every failure."""
        pool = self._large if len(body.data) > _LARGE_BODY else self._usual
        try:
            return await asyncio.wrap_future(pool.submit(method, body, *arguments, **_))
        except CtxError:
            raise
        except Exception as error:
            raise CtxError(f"{error!r:.200}", status=Status.SERVICE_FAILED) from None

    async def _trim(self, exchange: Exchange, call: TrimCall) -> Trimmed:
        started = monotonic()
        try:
            async with asyncio.timeout(_LONGEST_TRIM_IN_A_RUN if self._show_token else None):
                trimmed = await self._call(TrimService.trim, exchange.body, call)
        except TimeoutError:
            trimmed = Trimmed(error=CtxError("the trim took too long", status=Status.SERVICE_FAILED))
        except CtxError as error:
            trimmed = Trimmed(error=error)
        exchange.trim_seconds += monotonic() - started
        if trimmed.too_large:
            raise self._too_large()
        if self._show_token and trimmed.body and trimmed.prompts and call.route.purpose != "count":
            self._originals.add(trimmed.prompts.untrimmed.keys, exchange.body)
        return trimmed

    async def _trim_in_shadow(self, exchange: Exchange, route: Route) -> None:
        with suppress(_Refusal):
            exchange.trimmed = await self._trim(exchange, TrimCall(route))

    async def _send_until_accepted(
        self, request: web.BaseRequest, exchange: Exchange, upstream: Upstream, route: Route
    ) -> tuple[ClientResponse, bytes]:
        """Tries once more if the request is too long, and once if its thinking is refused.

        Returns the last reply, and the bytes that have been read of it.
        """
        call = TrimCall(route)
        await self._choose_body(exchange, call)
        while True:
            reply, refused = await _send(request, exchange, upstream), exchange.sent
            try:
                start, error = await start_and_error(reply, route)
                if call.budget is None and (budget := smaller_budget(error, exchange.trimmed.tokens)):
                    await self._trim_again(exchange, call := call._replace(budget=budget))
                    note = f"too long for the provider, so sent again with a budget of {budget:,}"
                elif not call.drop_thinking and refuses_thinking(error):
                    self._made_on_trims.add(exchange.body.text().encode())
                    await self._trim_again(exchange, call := call._replace(drop_thinking=True))
                    note = "its thinking was refused, so sent again without"
            except BaseException:
                reply.close()
                raise
            if exchange.sent == refused:
                return reply, start
            reply.release()
            exchange.notes.append(note)
            if call.budget:
                self.activity.warn(
                    "the provider found a conversation too long; a lower --max-tokens saves a second try"
                )

    async def _trim_again(self, exchange: Exchange, call: TrimCall) -> None:
        if (again := await self._trim(exchange, call)).body:
            exchange.trimmed = again
        await self._choose_body(exchange, call)

    async def _choose_body(self, exchange: Exchange, call: TrimCall) -> None:
        """Sets `exchange.sent`. Thinking that was made on a trim is invalid in the original, and the reverse."""
        exchange.sent = exchange.trimmed.body
        if exchange.trimmed.error:
            original = await asyncio.to_thread(exchange.body.text)
            exchange.sent = await asyncio.to_thread(without_thinking, original.encode(), self._made_on_trims)
        elif exchange.sent and not call.drop_thinking and self._made_on_fallbacks.any_in(exchange.sent):
            await self._trim_again(exchange, call._replace(drop_thinking=True))

    async def _relay(
        self,
        request: web.BaseRequest,
        exchange: Exchange,
        reply: ClientResponse,
        start: bytes = b"",
        trimming: asyncio.Task[None] | None = None,
    ) -> web.StreamResponse:
        """Streams the reply to the client, after the bytes in `start` that were read already.

        `trimming` is the trim of `--shadow`, which the bill waits for.
        """
        kept: list[bytes] = []
        try:
            if trimming:
                await asyncio.wait([trimming], timeout=_SHADOW_WAIT_SECONDS)
            exchange.status, headers = reply.status, end_to_end(reply.headers)
            headers.update(_token_headers(exchange.trimmed))
            response = web.StreamResponse(status=reply.status, headers=headers)
            if self.stopping:
                response.force_close()
            await response.prepare(request)
            while chunk := start or await next_chunk(reply):
                start = b""
                if exchange.route and reply.content.total_bytes < LONGEST_REPLY:
                    kept.append(chunk)
                if reply.content.at_eof() and not (trimming and not trimming.done()):
                    # So a client that has all of its reply finds it in the log, the totals and the memory.
                    await _uncancelled(asyncio.create_task(self._settle(exchange, reply, kept)))
                await response.write(chunk)
            if chunk is None and request.transport:
                exchange.notes.append("the upstream broke off")
                request.transport.close()  # or the client would take what it has for the whole reply
            elif trimming:
                await response.write_eof()
            return response
        finally:
            exchange.complete = exchange.complete or reply.content.at_eof()
            reply.release()  # this closes the connection unless the reply is complete
            if trimming:
                await _uncancelled(trimming)
            await _uncancelled(asyncio.create_task(self._settle(exchange, reply, kept)))

    async def _settle(self, exchange: Exchange, reply: ClientResponse, chunks: list[bytes]) -> None:
        """Prices, remembers and logs a request once, after its reply. No fault in this may reach the client."""
        if exchange.settled or not (route := exchange.route):
            return
        exchange.settled = True
        kept = b"".join(chunks) if reply.status < 300 else b""  # an error can quote the key
        said = Body(kept, reply.headers.get("Content-Encoding", ""))
        exchange.complete = exchange.complete or reply.content.at_eof() or has_last_event(said.text())
        try:
            if kept:
                await self._account_for(exchange, route, said)
        except Exception as error:
            exchange.notes.append(f"not priced: {error}")
        self.activity.count(exchange)
        if self._settings.log:
            await self._log(exchange, route, reply.status, said)

    async def _account_for(self, exchange: Exchange, route: Route, reply: Body) -> None:
        trimmed, outcome = exchange.trimmed, await self._call(TrimService.outcome, reply, route)
        if not (outcome.succeeded or outcome.usage):
            return
        model = trimmed.model or outcome.model
        if model and model.binds_thinking and not self._settings.shadow and (trimmed.body or trimmed.error):
            (self._made_on_trims if trimmed.body else self._made_on_fallbacks).add(reply.text().encode())
        if self._has_memory and outcome.succeeded and not trimmed.error:
            stored = await self._call(TrimService.trim, exchange.body, TrimCall(route, remember=True))
            if stored.error:
                exchange.notes.append(f"not remembered: {stored.error}")
            exchange.trimmed = trimmed._replace(warnings=trimmed.warnings + stored.warnings)
        exchange.bill = self._ledger.bill(trimmed.prompts, outcome.usage, model, exchange.at)

    async def _log(self, exchange: Exchange, route: Route, status: int, reply: Body) -> None:
        trimmed = exchange.trimmed
        record = {
            "timestamp": round(exchange.at, 3),
            "latency_ms": exchange.milliseconds,
            "model": route.model,
            "status": status,
            "tokens_before": trimmed.tokens_before,
            "tokens": trimmed.tokens,
            "shadow": self._settings.shadow or None,
            "untrimmed_because": trimmed.error and trimmed.error.cause,
        }
        try:
            await self._call(TrimService.log, exchange.body, record, route, trimmed.body and exchange.sent, reply)
        except CtxError as error:
            self.activity.totals["unlogged"] += 1
            exchange.notes.append(f"not logged: {error.cause}")


async def _send(request: web.BaseRequest, exchange: Exchange, upstream: Upstream) -> ClientResponse:
    unwanted = _NOT_FORWARDED + _OF_THE_ORIGINAL_BODY if exchange.sent else _NOT_FORWARDED
    headers, exchange.forwarded = end_to_end(request.headers, *unwanted), True
    return await upstream.send(request.method, request.rel_url, headers, exchange.sent or exchange.body.data)


async def _uncancelled(task: asyncio.Task[None]) -> None:
    """Waits for the task even if the client leaves, as it may as soon as it has its reply."""
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    task.result()


def _token_headers(trimmed: Trimmed) -> dict[str, str]:
    figures = {"x-ctx-tokens-before": trimmed.tokens_before, "x-ctx-tokens": trimmed.tokens}
    return {name: str(figure) for name, figure in figures.items() if figure is not None}


def _own_reply(exchange: Exchange, status: int, body: bytes | None) -> web.Response:
    exchange.status, headers = status, _token_headers(exchange.trimmed)
    return web.Response(body=body, status=status, content_type="application/json", headers=headers)


def _refusal_for(error: CtxError) -> _Refusal:
    if error.status is Status.SERVICE_FAILED:
        return _Refusal(503, "trim_failed", str(error))
    return _Refusal(400, "context_length_exceeded" if error.status is Status.REFUSED else "invalid_body", str(error))
