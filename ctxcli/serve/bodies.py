"""All work on the content of requests: trimming and logging. It takes and gives bytes, in the worker process."""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.jsonio import dumps, loads
from ctxcli.core.transcript import Json
from ctxcli.formats import read_value
from ctxcli.formats.fields import Malformed
from ctxcli.formats.owners import user_of
from ctxcli.formats.registry import wire_of
from ctxcli.live import LiveConversations
from ctxcli.serve.apis import Route
from ctxcli.serve.compression import Body, TooLarge
from ctxcli.serve.log import LogWriter
from ctxcli.settings.setup import TrimSetup


class Trimmed(NamedTuple):
    """What came of one request. With an `error`, or with nothing to cut, there is no `body`."""

    body: bytes | None = None
    tokens_before: int | None = None
    tokens: int | None = None
    warnings: tuple[str, ...] = ()
    error: CtxError | None = None
    too_large: bool = False  # once decompressed


class Bodies:
    """For any number of threads at once."""

    def __init__(self, setup: TrimSetup, cache_bytes: int, max_body: int, log: Path | None) -> None:
        self._setup, self._max_body = _needing_its_summarizer(setup), max_body
        self._conversations = LiveConversations(cache_bytes)
        self._log, self._logging = log and LogWriter(log), threading.Lock()

    def warm_up(self) -> None:
        """Load the vocabulary and the prices, which would otherwise hold up the first request."""
        with suppress(CtxError):
            LiveConversations(0).trim([{"role": "user", "content": "Hello"}], replace(self._setup, store=None))

    def trim(self, body: Body, route: Route, budget: int | None = None, always_write: bool = False) -> Trimmed:
        """A failure is returned and not raised, so that the caller can still send the original."""
        try:
            given = loads(body.decompressed(self._max_body))
        except TooLarge:
            return Trimmed(too_large=True)
        except ValueError as error:
            return Trimmed(error=CtxError(f"the body cannot be read as JSON: {error}"))
        try:
            return self._trim(given, route, budget, always_write)
        except CtxError as error:
            return Trimmed(error=error)
        except Exception as error:  # a fault in ctx must not take the application down
            return Trimmed(error=CtxError(f"the trim failed: {error!r:.200}", status=Status.SERVICE_FAILED))

    def _trim(self, given: Any, route: Route, budget: int | None, always_write: bool) -> Trimmed:
        is_object = isinstance(given, dict)
        if route.format and not (is_object and wire_of(route.format).key in given):
            if route.format == "openai-responses" and is_object:
                return Trimmed()  # a stored prompt needs no input
            raise CtxError(f"the body has no {wire_of(route.format).key!r}")
        if model_added := route.model and is_object and "model" not in given:
            given["model"] = route.model
        user = user_of(given) if self._setup.store and is_object else None
        setup = self._setup.for_call(user=user, max_tokens=budget)
        if not (setup.memory.user_id or "").strip():
            setup = replace(setup, store=None)
        result, body = self._conversations.trim(given, setup, route.format), None
        if result.changed or always_write:
            if model_added:
                del result.request["model"]
            body = dumps(result.request)
        return Trimmed(body, result.tokens_before, result.tokens, result.warnings)

    def log(self, record: Json, route: Route, original: Body, sent: bytes | None, reply: Body) -> None:
        """Raises `CtxError` if the disk refuses it. A request that the log's readers would refuse is left out."""
        assert self._log
        try:
            request = loads(original.decompressed(self._max_body))
            if not isinstance(request, dict) or (record["tokens"] is None and not read_value(request)):
                return
        except (ValueError, CtxError):
            return
        record |= {"request": request, "sent": sent and loads(sent), "response": _response(reply.text(), route)}
        try:
            with self._logging:
                self._log.write({name: value for name, value in record.items() if value is not None})
        except OSError as error:
            raise CtxError(error.strerror or str(error)) from None


def _response(text: str, route: Route) -> Json | None:
    """The reply as one object, however it was streamed. Of a stream that broke off, the whole events count."""
    try:
        if text.lstrip().startswith(("{", "[")):
            said = loads(text)
        else:
            payloads = (line[5:].strip() for line in text.split("\n")[:-1] if line.startswith("data:"))
            said = [loads(payload) for payload in payloads if payload.startswith("{")]
        if isinstance(said, list) and route.format:
            said = wire_of(route.format).assemble([event for event in said if isinstance(event, dict)])
    except (ValueError, Malformed):
        return None
    if not isinstance(said, dict):
        return None
    return {name: held for name, held in said.items() if name != "error"}  # it can quote the key, even with status 200


def _needing_its_summarizer(setup: TrimSetup) -> TrimSetup:
    """An outage is an error here. An offline summary in its place would differ from what other copies send."""
    settings = setup.options
    if settings.summarizer is None:
        return setup
    from ctxcli.llm import ModelSummarizer

    assert isinstance(settings.summarizer, ModelSummarizer)
    summarizer = replace(settings.summarizer, client=replace(settings.summarizer.client, excuses_outages=False))
    return replace(setup, options=replace(settings, summarizer=summarizer))
