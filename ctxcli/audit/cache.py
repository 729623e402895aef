"""Finds input that was paid for afresh although the request before it had sent it too, and says why."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import pairwise, takewhile
from typing import NamedTuple

from ctxcli.audit.requests import PricedRequest, content_of, first_difference
from ctxcli.audit.result import Audit, Example, FindingKind, LongerLifetime, Opening, Prompt
from ctxcli.audit.tools import definition_sizes
from ctxcli.core.transcript import Heading
from ctxcli.core.usage import Usage
from ctxcli.counting.billing import Billing
from ctxcli.pricing.families import bare_name

_SMALLEST_MISS = 1024  # tokens; providers cache in blocks, so a little is always left over
_KEEP_UNCHANGED = {
    "tools": "Send the same tools, in the same order, with every request.",
    "system prompt": "Keep the system prompt the same, and put what varies in the newest message.",
    "history": "Stop editing the history at every turn. To trim it, cut seldom: --stable.",
}
_KEEP_MODEL = "Switch models only at the start of a conversation, or after compacting: each has its own cache."
_KEEP_ROUTE = "Have your gateway send all of a conversation to one account and region: each has its own cache."


class _Repeat(NamedTuple):
    """How a request carries on from the one before, in billed tokens."""

    tokens: int = 0  # that both hold: none after a compaction or a rewind
    shortfall: int = 0  # by which it is smaller than the log implies
    before_reasoning: int | None = None  # the tokens before the reasoning that has just been dropped, if any


class _Cause(NamedTuple):
    kind: FindingKind
    detail: str
    change: str = ""  # that would avoid it


def audit_cache(requests: Sequence[PricedRequest], billing: Billing, audit: Audit) -> None:
    """Adds the cache findings to `audit`, and sets each request's `fixed` usage."""
    repeats, heading = list(_repeats(requests, billing)), Heading.of(billing.transcript)
    any_hit = not billing.with_simulated_cache and any(request.turn.usage.cache_read for request in requests)
    shows_cache = any_hit or any(request.turn.usage.stated_no_hit for request in requests)
    causes, long_lived = _Causes(requests, repeats, billing), False

    def record(cause: _Cause, request: PricedRequest, tokens: int) -> None:
        fixed = _as_read(request.fixed, tokens)
        if (cost := request.input_cost(request.fixed) - request.input_cost(fixed)) > 0:
            example = Example(cost, heading, request.turn.number, f"{cause.detail}; {tokens:,} tokens paid for again")
            audit.found(cause.kind, cause.change, request.model.name, example)
        request.fixed = fixed

    for index, (request, repeat) in enumerate(zip(requests, repeats, strict=True)):
        usage, rule = request.turn.usage, request.rule
        long_lived = long_lived or request.context.envelope.cache_long_lived
        longer = None if long_lived else _longer_lifetime(request, billing)
        written = usage.cache_write
        if index and (missed := _missed(requests[index - 1], request, repeat.tokens, any_hit)):
            start = repeat.tokens if repeat.before_reasoning is None else repeat.before_reasoning
            early = _missed(requests[index - 1], request, min(start, repeat.tokens), any_hit)
            cause = causes.of(index, (long_lived and rule.long_lifetime) or rule.lifetime, longer)
            # A log that is silent on the cache may well have hit it.
            if early and (shows_cache or cause.kind not in ("cache-missed", "results-cleared")):
                record(cause, request, early)
                written = request.fixed.cache_write if longer and cause.change == longer.change else written
            if missed - early >= _SMALLEST_MISS and shows_cache:
                record(_Cause("reasoning-dropped", "the user spoke"), request, missed - early)
        if longer:
            *_, write, write_long = request.rates.input_rates
            audit.dearer_writes[longer] += written * max(0, write_long - write) / 1e6
        if usage.cache_write or usage.cache_write_long:
            long_lived = usage.cache_write_long > usage.cache_write
    _audit_unused(requests, repeats, billing, audit)
    _note_opening(requests[0], billing, audit)


def _repeats(requests: Sequence[PricedRequest], billing: Billing) -> Iterator[_Repeat]:
    meter, scale = billing.meter, billing.calibration.scale
    before_reasoning, reasoning = None, 0  # since the user last spoke
    yield _Repeat()
    for before, after in pairwise(requests):
        usage, sent = before.turn.usage, after.turn.usage.input_tokens
        if (end := _end_of_repeat(before, after)) is None:
            before_reasoning, reasoning = None, 0
            yield _Repeat()
            continue
        tokens, steps = usage.input_tokens, after.context.steps
        added = steps[end : after.position]
        if after.context is not before.context:
            tokens -= max(0, round(scale * (meter.request(before.steps) - meter.request(steps[:end]))))
        new = round(scale * sum(map(sum, meter.steps(added))))
        shortfall = max(0, tokens + new - sent)
        if before.reply.reasoning or usage.reasoning:
            before_reasoning = tokens if before_reasoning is None else before_reasoning
            reasoning += usage.reasoning or usage.output_tokens
        if sent < tokens:
            tokens = max(0, sent - new)
        if any(step.head.role == "user" for step in added):
            # The meter knows which models drop reasoning only where the log holds its text.
            is_dropped = shortfall or meter.current_turn_extra(before.context.steps[before.position])
            yield _Repeat(tokens, max(0, shortfall - reasoning), before_reasoning if is_dropped else None)
            before_reasoning, reasoning = None, 0
        else:
            yield _Repeat(tokens, shortfall)


def _end_of_repeat(before: PricedRequest, after: PricedRequest) -> int | None:
    """How many of the steps of `after` stand for those of `before`, edited or not."""
    if after.context is before.context:
        return before.position
    old, new = before.steps, after.steps
    summaries = [[content_of(step) for step in steps if step.head.log.type == "summary"] for steps in (old, new)]
    if summaries[0] != summaries[1]:
        return None
    reply = content_of(before.context.steps[before.position])[0]
    for position in reversed(range(len(new))):
        if new[position].head.role == "assistant" and content_of(new[position])[0] == reply:
            return position
    is_retry = len(new) >= len(old) and list(map(content_of, new[: len(old)])) == list(map(content_of, old))
    return len(old) if is_retry else None


def _opts_in(request: PricedRequest) -> bool:
    """Whether only what the request marks is cached."""
    return request.rule.breakpoints and (not request.rule.automatic or request.context.envelope.cache_explicit)


def _missed(before: PricedRequest, request: PricedRequest, repeated: int, any_hit: bool) -> int:
    """The repeated tokens that had been stored, and were not read."""
    earlier, usage, rule = before.turn.usage, request.turn.usage, request.rule
    if earlier.summed or usage.summed:
        return 0
    if _opts_in(request):
        repeated = min(repeated, usage.input_tokens - usage.plain_input)
    elif not (rule.automatic or any_hit):
        return 0
    if _opts_in(before):
        repeated = min(repeated, earlier.input_tokens - earlier.plain_input)
    missed = repeated // rule.step * rule.step - usage.cache_read
    return missed if missed >= max(_SMALLEST_MISS, rule.minimum) else 0


class _Causes:
    """Explains the misses of one conversation. Ask in the order of the requests."""

    def __init__(self, requests: Sequence[PricedRequest], repeats: Sequence[_Repeat], billing: Billing) -> None:
        self._requests, self._repeats, self._billing = requests, repeats, billing
        self._outlived = _outlived_misses(requests)
        self._last_edit: int | None = None  # the last request that missed because its history was edited

    def of(self, index: int, lifetime: float, longer: LongerLifetime | None) -> _Cause:
        before, request = self._requests[index - 1 : index + 1]
        old, new = (one.reply.log.model or one.model.name for one in (before, request))
        if bare_name(old) != bare_name(new):  # as logged, whatever model the user has them priced on
            return _Cause("model-switched", f"{old} to {new}", _KEEP_MODEL)
        difference, idle, rule = first_difference(before, request), _idle(before, request), request.rule
        if idle > lifetime and (rule.automatic or rule.breakpoints):
            detail = f"idle for {_duration(idle)}, and the cache lasts {_duration(lifetime)}"
            if difference:
                return _Cause("cache-expired", f"{detail}; the start changed too, in {difference.detail}")
            return _Cause(
                "cache-expired", detail, longer.change if longer and idle <= (rule.long_lifetime or 0) else ""
            )
        if difference:
            is_habit = difference.part != "history" or self._last_edit == index - 1
            self._last_edit = index if difference.part == "history" else None
            return _Cause("prefix-changed", difference.detail, _KEEP_UNCHANGED[difference.part] if is_habit else "")
        if cleared := self._cleared(index):
            return _Cause("results-cleared", cleared)
        if index in self._outlived:
            stored, read = (self._requests[at].turn.number for at in self._outlived[index])
            return _Cause("cache-split", f"what turn {stored} cached was still there at turn {read}", _KEEP_ROUTE)
        if before.turn.at is None or request.turn.at is None:
            return _Cause("cache-missed", "the log has no times, so the cache may have expired")
        return _Cause("cache-missed", f"{_duration(idle)} after the request before")

    def _cleared(self, index: int) -> str:
        """The evidence, if the request shrank by no more than its oldest tool results held."""
        before, request = self._requests[index - 1 : index + 1]
        shrunk = before.turn.usage.input_tokens - request.turn.usage.input_tokens
        if shrunk <= 0 or (shortfall := self._repeats[index].shortfall) < _SMALLEST_MISS:
            return ""
        left = shortfall / self._billing.calibration.scale
        results = (size for sizes in self._billing.meter.steps(before.steps) for size in sizes[1:])
        for count, size in enumerate(results, 1):
            if (left := left - size) <= 0:
                oldest = f"{count:,} oldest tool results" if count > 1 else "oldest tool result"
                return f"{shortfall:,} tokens shorter than the log implies, about the size of its {oldest}"
        return ""


def _outlived_misses(requests: Sequence[PricedRequest]) -> dict[int, tuple[int, int]]:
    """For each request that passed over a cache entry which was read later: the entry's writer and reader.

    So the prompt had not changed, and the request went to another cache. Only breakpoints leave entries whose size
    shows who wrote them.
    """
    found: dict[int, tuple[int, int]] = {}
    writers: dict[int, int] = {}  # by the size of the entry
    for index, request in enumerate(requests):
        usage = request.turn.usage
        if not _opts_in(request) or (index and request.context is not requests[index - 1].context):
            writers.clear()
        if usage.cache_read and (writer := writers.get(usage.cache_read)) is not None and writer < index - 1:
            between = range(writer + 1, index)
            if passed := [at for at in between if requests[at].turn.usage.cache_read < usage.cache_read]:
                found |= dict.fromkeys([*passed, index], (writer, index))
        writers[usage.input_tokens - usage.plain_input] = index
    return found


def _longer_lifetime(request: PricedRequest, billing: Billing) -> LongerLifetime | None:
    if not request.rule.long_lifetime:
        return None
    if request.model.family.maker == "openai":
        return LongerLifetime("openai", 'Keep the cache for 12 hours: "ttl": "12h" in prompt_cache_options.')
    setting = f'"ttl": "1h" in {_cache_mark(request, billing)}'
    if billing.transcript.format == "claude-code":
        setting = "set ENABLE_PROMPT_CACHING_1H=1 for Claude Code"
    return LongerLifetime("anthropic", f"Keep the cache for an hour: {setting}.")


def _cache_mark(request: PricedRequest, billing: Billing) -> str:
    if billing.transcript.format == "bedrock":
        return "cachePoint"
    return "prompt_cache_breakpoint" if request.model.family.maker == "openai" else "cache_control"


def _turn_caching_on(request: PricedRequest, billing: Billing) -> str:
    return f"Turn caching on: mark the system prompt and the newest message with {_cache_mark(request, billing)}."


def _idle(before: PricedRequest, request: PricedRequest) -> float:
    return 0 if before.turn.at is None or request.turn.at is None else max(0, request.turn.at - before.turn.at)


def _duration(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= size * (2 if unit == "days" else 1):
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds:.0f} s"


def _as_read(usage: Usage, tokens: int) -> Usage:
    """The usage with this many more of its leading tokens read from the cache."""
    long = min(tokens, usage.cache_write_long)
    short = min(tokens - long, usage.cache_write)
    return Usage(
        usage.plain_input - (tokens - long - short),
        usage.cache_read + tokens,
        usage.cache_write - short,
        usage.cache_write_long - long,
    )


def _audit_unused(
    requests: Sequence[PricedRequest], repeats: Sequence[_Repeat], billing: Billing, audit: Audit
) -> None:
    """Prices the input that no request marked as if each had marked its newest message, writes included."""
    marked: dict[int, Usage] = {}
    for index, request in enumerate(requests):
        usage, rule = request.fixed, request.rule
        cached = usage.input_tokens - usage.plain_input
        if (
            not _opts_in(request)
            or usage.input_tokens < rule.minimum
            or (cached and usage.plain_input < _SMALLEST_MISS)
        ):
            continue
        before, read = requests[index - 1], 0
        if (
            index - 1 in marked
            and before.model.family == request.model.family
            and _idle(before, request) <= rule.lifetime
            and not first_difference(before, request)
        ):
            read = max(0, repeats[index].tokens - usage.cache_read)
        marked[index] = _as_read(replace(usage, plain_input=0, cache_write=usage.cache_write + usage.plain_input), read)
    saved = sum(
        requests[at].input_cost(requests[at].fixed) - requests[at].input_cost(one) for at, one in marked.items()
    )
    if saved <= 0:
        return
    resent = sum(usage.cache_read - requests[index].fixed.cache_read for index, usage in marked.items())
    for index, usage in marked.items():
        requests[index].fixed = usage
    detail = f"{len(marked):,} requests sent {resent:,} tokens again at the full price"
    first = requests[min(marked)]
    example = Example(saved, Heading.of(billing.transcript), first.turn.number, detail)
    audit.found("cache-unused", _turn_caching_on(first, billing), first.model.name, example)


def _note_opening(first: PricedRequest, billing: Billing, audit: Audit) -> None:
    """Notes a prompt that was sent uncached, since other conversations may start with it too."""
    usage, rule, at = first.turn.usage, first.rule, first.turn.at
    if at is None or usage.plain_input < usage.input_tokens or not _opts_in(first):
        return
    envelope, system = first.context.envelope, list(takewhile(lambda step: step.head.is_system, first.steps))
    counted = billing.meter.request(system)
    if (tokens := min(usage.input_tokens, round(counted * billing.calibration.scale))) < rule.minimum:
        return
    digest = blake2b(repr((first.model.family, envelope.tools, list(map(content_of, system)))).encode()).digest()
    shares = zip(envelope.tools, definition_sizes(envelope, billing), strict=True)
    tool_shares = tuple((tool.name, size / counted) for tool, size in shares)
    prompt = Prompt(digest, first.model.name, _turn_caching_on(first, billing), rule.lifetime, tool_shares)
    plain, read, write, _ = (rate / 1e6 for rate in first.rates.input_rates)
    marked = bool(first.fixed.cache_write)
    paid = write if marked else plain
    heading = Heading.of(billing.transcript)
    opening = Opening(at, heading, first.turn.number, tokens, paid - read, paid - write, marked)
    audit.openings[prompt].append(opening)
