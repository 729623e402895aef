"""All work on the content of requests and replies. It runs in the worker processes, and takes and returns bytes."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.jsonio import dumps, loads
from ctxcli.core.markers import find_original
from ctxcli.core.transcript import Json, Step
from ctxcli.core.usage import Usage
from ctxcli.engine.request import TrimResult
from ctxcli.formats import read_value
from ctxcli.formats.records import user_of
from ctxcli.formats.registry import api_format_of
from ctxcli.formats.usage import read_usage
from ctxcli.live import LiveConversations
from ctxcli.pricing import Model, cache_for
from ctxcli.pricing.cache import blocks_of
from ctxcli.redaction import checked_patterns
from ctxcli.serve.apis import Body, Route, TooLarge, read_reply
from ctxcli.serve.ledger import Prompt, Prompts
from ctxcli.serve.log import LogWriter
from ctxcli.trim_setup import TrimSetup

_MOST_LOWERED_BUDGETS = 100_000


class TrimCall(NamedTuple):
    """How to trim one request. A route with no format is that of `/ctx/trim`, which wants even an unchanged body."""

    route: Route
    budget: int | None = None  # in place of the proxy's own
    drop_thinking: bool = False  # all that the conversation has had so far
    remember: bool = False  # memory is always read, but written only with this


class Trimmed(NamedTuple):
    """The result of trimming one request. With an `error`, or with nothing to cut, there is no `body`."""

    body: bytes | None = None
    tokens_before: int | None = None
    tokens: int | None = None
    warnings: tuple[str, ...] = ()
    error: CtxError | None = None
    too_large: bool = False  # once decompressed
    model: Model | None = None
    prompts: Prompts | None = None


class Outcome(NamedTuple):
    """Whether a reply is an answer, and the usage that it states."""

    succeeded: bool
    usage: Usage | None
    model: Model | None  # the one that the reply names


class TrimService:
    """For any number of threads at once. With `one_user`, memory is that of `--user`, whoever a request names."""

    def __init__(self, setup: TrimSetup, cache_bytes: int, max_body: int, log: Path | None, one_user: bool) -> None:
        setup = replace(setup, options=replace(setup.options, whole_question=True))
        self._setup, self._max_body, self._one_user = _needing_its_summarizer(setup), max_body, one_user
        self._conversations = LiveConversations(cache_bytes)
        self._lowered_budgets: dict[int | None, int] = {}  # by a conversation's opening
        self._log, self._logging = log and LogWriter(log, checked_patterns(setup.memory.redact)), threading.Lock()
        with suppress(CtxError):  # loads the vocabulary and the prices before the first request needs them
            LiveConversations(0).trim([{"role": "user", "content": "Hello"}], replace(self._setup, store=None))

    def trim(self, body: Body, call: TrimCall) -> Trimmed:
        """A failure is returned and not raised, so that the original can be sent."""
        try:
            given = loads(body.decompressed(self._max_body))
        except TooLarge:
            return Trimmed(too_large=True)
        except ValueError as error:
            return Trimmed(error=CtxError(f"the body cannot be read as JSON: {error}"))
        try:
            return self._trim(given, call)
        except CtxError as error:
            return Trimmed(error=error)
        except Exception as error:  # a fault in ctx must not take the application down
            return Trimmed(error=CtxError(f"the trim failed: {error!r:.200}", status=Status.SERVICE_FAILED))

    def _trim(self, given: Any, call: TrimCall) -> Trimmed:
        route, fields = call.route, set(given) if isinstance(given, dict) else set()
        if route.format and (key := api_format_of(route.format).key) not in fields:
            if fields and (route.format == "openai-responses" or route.purpose == "count"):
                return Trimmed()  # a stored prompt needs no input, and Gemini can count a request inside another field
            raise CtxError(f"the body has no {key!r}")
        if route.model and fields:
            given.setdefault("model", route.model)
        result = self._trim_within_known_limit(given, call)
        untrimmed = _prompt(result, result.transcript.steps, result.tokens_before)
        cache = cache_for("auto", result.model, result.transcript)
        # A compaction replaces the history for good, so it is shown all of it, unless the provider finds that too long.
        if call.budget is None and _asks_to_compact(given, route):
            prompts = Prompts(untrimmed, untrimmed, cache)
            return Trimmed(None, result.tokens_before, result.tokens_before, model=result.model, prompts=prompts)
        body, trimmed = None, untrimmed
        if result.changed or not route.format:
            if route.model and "model" not in fields:
                result.request.pop("model", None)
            if route.purpose == "count" and "max_tokens" not in fields:
                result.request.pop("max_tokens", None)
            body = dumps(result.request)
            marks = cache.marks_for(result.steps, result.sent_once) if cache else None
            trimmed = _prompt(result, result.steps, result.tokens)._replace(marks=marks)
        prompts = Prompts(untrimmed, trimmed, cache)
        return Trimmed(body, result.tokens_before, result.tokens, result.warnings, model=result.model, prompts=prompts)

    def _trim_within_known_limit(self, given: Any, call: TrimCall) -> TrimResult:
        """A conversation that the provider has found too long keeps the lower budget, so that it is refused only once.

        The budget is not the whole model's, as one caller's odd request would then shorten everybody's.
        """
        own, opening = self._setup.options.max_tokens, _opening(given, call.route)
        budget = call.budget or self._lowered_budgets.pop(opening, None)
        setup = self._setup_for(given, call._replace(budget=budget))
        result = self._conversations.trim(given, setup, call.route.format)
        if budget and opening and not (isinstance(own, int) and budget > own):
            if len(self._lowered_budgets) >= _MOST_LOWERED_BUDGETS:
                self._lowered_budgets.clear()
            self._lowered_budgets[opening] = budget
        return result

    def _setup_for(self, given: Any, call: TrimCall) -> TrimSetup:
        store = self._setup.store
        user = user_of(given) if store and isinstance(given, dict) and not self._one_user else None
        setup = self._setup.for_call(user=user, max_tokens=call.budget)
        if call.drop_thinking:
            setup = replace(setup, options=replace(setup.options, drop_thinking=True))
        if store is None or not (setup.memory.user_id or "").strip():
            return replace(setup, store=None)
        store = replace(store, read_only=store.read_only or not call.remember, one_user=self._one_user)
        return replace(setup, store=store)

    def outcome(self, reply: Body, route: Route) -> Outcome:
        """Reads a reply whose status says that it succeeded, which its content can still deny."""
        said = read_reply(reply.text(), route) or {}
        usage = read_usage(said.get("usage") or said.get("usageMetadata"), response=said)
        name = said.get("model") or route.model
        model = self._setup.catalog.model(name) if isinstance(name, str) else None
        return Outcome(bool(said) and not said.get("error") and said.get("status") != "failed", usage, model)

    def original(self, body: Body, digits: str) -> str | None:
        """The text in this request that has the reference, if there is one."""
        try:
            return find_original(digits, read_value(loads(body.decompressed(self._max_body))))
        except (ValueError, CtxError):
            return None

    def log(self, original: Body, record: Json, route: Route, sent: bytes | None, reply: Body) -> None:
        """Raises `CtxError` if the disk refuses it. A request that the log's readers would refuse is left out."""
        assert self._log
        try:
            request = loads(original.decompressed(self._max_body))
            if not isinstance(request, dict) or (record["tokens"] is None and not read_value(request)):
                return
        except (ValueError, CtxError):
            return
        record |= {"request": request, "sent": sent and loads(sent), "response": read_reply(reply.text(), route)}
        try:
            with self._logging:
                self._log.write({name: value for name, value in record.items() if value is not None})
        except OSError as error:
            raise CtxError(error.strerror or str(error)) from None


def _opening(given: Any, route: Route) -> int | None:
    """A hash of the model and the first messages, which stay as a conversation grows. None if this is no such turn."""
    if not route.format or _asks_to_compact(given, route):
        return None
    messages = given[api_format_of(route.format).key]
    return hash(dumps([given.get("model"), messages[:3]])) if isinstance(messages, list) else None


def _asks_to_compact(given: Any, route: Route) -> bool:
    items = given["input"] if route.format == "openai-responses" else None
    last = items[-1] if items and isinstance(items, list) else None
    return route.purpose == "compact" or (isinstance(last, dict) and last.get("type") == "compaction_trigger")


def _prompt(result: TrimResult, steps: Sequence[Step], total: int) -> Prompt:
    blocks = [block for pair in zip(steps, result.meter.steps(steps), strict=True) for block in blocks_of(*pair)]
    return Prompt(
        blocks, total, hash(tuple([(tool.name, tool.description) for tool in result.transcript.envelope.tools]))
    )


def _needing_its_summarizer(setup: TrimSetup) -> TrimSetup:
    """An outage is an error here. An offline summary in its place would differ from what other copies send."""
    settings = setup.options
    if settings.summarizer is None:
        return setup
    from ctxcli.llm import ModelSummarizer

    assert isinstance(settings.summarizer, ModelSummarizer)
    summarizer = replace(settings.summarizer, client=replace(settings.summarizer.client, excuses_outages=False))
    return replace(setup, options=replace(settings, summarizer=summarizer))
