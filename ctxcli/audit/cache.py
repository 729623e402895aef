"""Finds input that was paid for afresh although the request before it had sent it too, and says why."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import pairwise, takewhile

from ctxcli.audit.changes import content_of, first_change
from ctxcli.audit.requests import PricedRequest
from ctxcli.audit.result import Audit, Example, FindingKind, Opening, Prompt
from ctxcli.audit.tools import definition_sizes
from ctxcli.core.usage import Usage
from ctxcli.counting.billing import Billing
from ctxcli.pricing.families import CacheRule, bare_name, cache_rule

_SMALLEST_MISS = 1024  # tokens; providers cache in blocks, so a little is always left over


def audit_cache(requests: Sequence[PricedRequest], billing: Billing, audit: Audit) -> None:
    """Adds the cache findings to `audit`, and sets each request's `mended` usage."""
    repeated = list(_repeated_tokens(requests, billing))
    any_hit = any(request.turn.usage.cache_read for request in requests)
    shows_cache = any_hit or any(request.turn.usage.stated_no_hit for request in requests)
    long_lived = False
    for before, request, tokens in zip([None, *requests], requests, repeated, strict=False):
        usage, rule = request.turn.usage, cache_rule(request.model.family)
        long_lived = long_lived or request.context.envelope.cache_long_lived
        lifetime = (long_lived and rule.long_lifetime) or rule.lifetime
        could_last = None if long_lived else rule.long_lifetime
        rescued = False
        if before and (missed := _missed(before, request, tokens, rule, any_hit)):
            kind, cause = _cause(before, request, lifetime if rule.automatic or rule.breakpoints else None)
            if kind != "cache-missed" or shows_cache:  # a log that is silent on the cache may well have hit it
                request.mended = _as_read(usage, missed)
            if (cost := request.input_cost(usage) - request.input_cost(request.mended)) > 0:
                detail = f"{cause}; {missed:,} tokens paid for again"
                audit.found(kind, Example(cost, billing.transcript.id, request.turn.number, detail))
                if kind == "cache-expired" and could_last and _idle(before, request) <= could_last:
                    rescued = not first_change(before, request)
                    audit.weigh_longer_lifetime(request.model.provider, cost * rescued, 0)
        if could_last:
            *_, write, write_long = request.rates.input_rates
            written = (request.mended if rescued else usage).cache_write
            audit.weigh_longer_lifetime(request.model.provider, 0, written * (write_long - write) / 1e6)
        if usage.cache_write or usage.cache_write_long:
            long_lived = usage.cache_write_long > usage.cache_write
    _audit_unused(requests, repeated, billing.transcript.id, audit)
    _note_opening(requests[0], billing, audit)


def _repeated_tokens(requests: Sequence[PricedRequest], billing: Billing) -> Iterator[int]:
    """For each request, the tokens that carry on from the one before: none after a compaction or a rewind."""
    meter, scale = billing.meter, billing.calibration.scale
    thought_from = None  # the input of the first request since the user spoke whose reasoning the provider drops
    yield 0
    for before, after in pairwise(requests):
        tokens, sent = before.turn.usage.input_tokens, after.turn.usage.input_tokens
        if (end := _end_of_repeat(before, after)) is None:
            thought_from = None
            yield 0
            continue
        steps = after.context.steps
        added = steps[end : after.position]
        if after.context is not before.context:
            tokens -= max(0, round(scale * (meter.request(before.steps) - meter.request(steps[:end]))))
        if sent < tokens:
            tokens = max(0, sent - round(scale * sum(map(sum, meter.steps(added)))))
        if thought_from is None and meter.current_turn_extra(before.context.steps[before.position]):
            thought_from = tokens
        if thought_from is not None and any(step.head.role == "user" for step in added):
            tokens, thought_from = min(tokens, thought_from), None
        yield tokens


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


def _opts_in(request: PricedRequest, rule: CacheRule) -> bool:
    """Whether only what the request marks is cached."""
    return rule.breakpoints and (not rule.automatic or request.context.envelope.cache_explicit)


def _missed(before: PricedRequest, request: PricedRequest, repeated: int, rule: CacheRule, any_hit: bool) -> int:
    """The repeated tokens that had been stored, and were not read."""
    earlier, usage = before.turn.usage, request.turn.usage
    if _opts_in(request, rule):
        repeated = min(repeated, usage.input_tokens - usage.plain_input)
    elif not (rule.automatic or any_hit):
        return 0
    if _opts_in(before, cache_rule(before.model.family)):
        repeated = min(repeated, earlier.input_tokens - earlier.plain_input)
    missed = repeated // rule.step * rule.step - usage.cache_read
    return missed if missed >= max(_SMALLEST_MISS, rule.minimum) else 0


def _cause(before: PricedRequest, request: PricedRequest, lifetime: float | None) -> tuple[FindingKind, str]:
    old, new = (one.context.steps[one.position].head.log.model or one.model.name for one in (before, request))
    if bare_name(old) != bare_name(new):  # as logged, whatever model the user has them priced on
        return "model-switched", f"{old} to {new}"
    change = first_change(before, request)
    if lifetime and (idle := _idle(before, request)) > lifetime:
        also = f"; the start changed too, in {change}" if change else ""
        return "cache-expired", f"idle for {_duration(idle)}, and the cache lasts {_duration(lifetime)}{also}"
    if change:
        return "prefix-changed", change
    if (shrunk := before.turn.usage.input_tokens - request.turn.usage.input_tokens) > 0:
        return "cache-missed", f"{shrunk:,} tokens shorter than the request before, with nothing removed in the log"
    if before.turn.at is None or request.turn.at is None:
        return "cache-missed", "the log has no times, so the cache may have expired"
    return "cache-missed", f"{_duration(_idle(before, request))} after the request before"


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


def _audit_unused(requests: Sequence[PricedRequest], repeated: Sequence[int], conversation: str, audit: Audit) -> None:
    """Prices the input that no request marked as if each had marked its newest message, writes included."""
    marked: dict[int, Usage] = {}
    for index, request in enumerate(requests):
        usage, rule = request.mended, cache_rule(request.model.family)
        cached = usage.input_tokens - usage.plain_input
        if (
            not _opts_in(request, rule)
            or usage.input_tokens < rule.minimum
            or (cached and usage.plain_input < _SMALLEST_MISS)
        ):
            continue
        before, read = requests[index - 1], 0
        if (
            index - 1 in marked
            and before.model.family == request.model.family
            and _idle(before, request) <= rule.lifetime
            and not first_change(before, request)
        ):
            read = max(0, repeated[index] - usage.cache_read)
        marked[index] = _as_read(replace(usage, plain_input=0, cache_write=usage.cache_write + usage.plain_input), read)
    saved = sum(
        requests[at].input_cost(requests[at].mended) - requests[at].input_cost(one) for at, one in marked.items()
    )
    if saved <= 0:
        return
    resent = sum(usage.cache_read - requests[index].mended.cache_read for index, usage in marked.items())
    for index, usage in marked.items():
        requests[index].mended = usage
    detail = f"{len(marked):,} requests sent {resent:,} tokens again at the full price"
    audit.found("cache-unused", Example(saved, conversation, requests[min(marked)].turn.number, detail))


def _note_opening(first: PricedRequest, billing: Billing, audit: Audit) -> None:
    """Notes a prompt that was sent uncached, since other conversations may start with it too."""
    usage, rule, at = first.turn.usage, cache_rule(first.model.family), first.turn.at
    if at is None or usage.plain_input < usage.input_tokens or not _opts_in(first, rule):
        return
    envelope, system = first.context.envelope, list(takewhile(lambda step: step.head.is_system, first.steps))
    counted = billing.meter.request(system)
    if (tokens := min(usage.input_tokens, round(counted * billing.calibration.scale))) < rule.minimum:
        return
    digest = blake2b(repr((first.model.family, envelope.tools, list(map(content_of, system)))).encode()).digest()
    shares = zip(envelope.tools, definition_sizes(envelope, billing), strict=True)
    prompt = Prompt(digest, rule.lifetime, tuple((tool.name, size / counted) for tool, size in shares))
    plain, read, write, _ = (rate / 1e6 for rate in first.rates.input_rates)
    marked = bool(first.mended.cache_write)
    paid = write if marked else plain
    opening = Opening(at, billing.transcript.id, first.turn.number, tokens, paid - read, paid - write, marked)
    audit.openings[prompt].append(opening)
