"""Audits every conversation of the input, on the same bill that `ctx count` shows."""

import heapq
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple
from zlib import crc32

from ctxcli.audit.cache import audit_cache
from ctxcli.audit.requests import Context, PricedRequest
from ctxcli.audit.result import Audit, Trimming
from ctxcli.audit.tools import audit_tools
from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Heading, Transcript, is_turn
from ctxcli.counting.billing import Billing, is_side_request
from ctxcli.counting.conversation import bill_of
from ctxcli.counting.groups import TimeSpan
from ctxcli.counting.job import Notices
from ctxcli.input.batch import Source
from ctxcli.input.rereadable import Logs
from ctxcli.pricing import Catalog
from ctxcli.pricing.rates import Rates
from ctxcli.replaying.costs import PriceBasis, unlogged_prompt
from ctxcli.replaying.plan import Outline, Overview, Plan, outline_of
from ctxcli.replaying.saving import TrimSaving, trim_saving

_NOTHING = Rates(0, 0)

MOST_REPLAYED = 2000  # requests
_FEWEST_SAMPLED = 10  # conversations
_SHORT = 1024  # tokens; nobody needs to trim conversations that stay below this
_WORTH_TRIMMING = 0.02  # of the cost; a smaller saving is not worth anything that a trim may lose


class _Audited(NamedTuple):
    id: str
    audit: Audit
    warnings: tuple[str, ...]
    undated: int  # requests that the span left out for having no time
    outline: Outline | None  # None if it cannot be replayed: replay takes whole conversations, and needs prices


def audit_logs(logs: Logs, catalog: Catalog, model: str | None, span: TimeSpan) -> Audit:
    """Reads the logs twice: for the findings, and then to price trimming."""
    audit, notices, sample = Audit(), Notices(span, logs.warn), Sample()
    assert isinstance(logs.source, Source)
    as_sent = replace(logs, source=replace(logs.source, as_sent=True))
    for one in as_sent.each(partial(_audit_transcript, catalog, model, span), "Auditing"):
        notices.add(one.warnings, one.undated)
        if notices.keeps(one.audit.totals.turns):
            audit.add(one.audit)
        if one.outline:
            sample.offer(one.id, one.audit.totals.priced_usd, one.outline)
    notices.close()
    audit.trimming = sample.price(replace(logs, warn=lambda _: None), catalog, model, audit.totals.priced_usd)
    return audit


def _audit_transcript(catalog: Catalog, model: str | None, span: TimeSpan, transcript: Transcript) -> _Audited:
    billing = Billing(transcript, catalog, model, guess_cache=True)
    turns = billing.bare_turns()
    bill = bill_of(billing, turns, span)
    audit = Audit(bill.totals)
    contexts = [Context(*sent, []) for sent in zip(transcript.contexts, transcript.envelopes, strict=True)]
    replies = ((context, at) for context in contexts for at, step in enumerate(context.steps) if is_turn(step))
    for turn, (context, position) in zip(turns, replies, strict=True):
        own = catalog.model(turn.model)
        period = own.period(turn.usage.terms, turn.at) if span.holds(turn.at) else None
        rates = period.tier(turn.usage.input_tokens) if period else _NOTHING
        context.requests.append(PricedRequest(turn, context, position, own, rates, turn.usage))
    if bill.turns:
        logged = [request for context in contexts if not is_side_request(context.steps) for request in context.requests]
        if logged:
            audit_cache(logged, billing, audit)
        audit_tools(contexts, billing, audit, every_call=not (span.bounded or bill.totals.unpriced))
    for context in contexts:
        context.requests.clear()  # they refer to one another, which would keep the conversation until a collection
    outline = None
    if len(bill.turns) == len(turns) and bill.totals.cost_usd:
        with suppress(CtxError):  # its window has no room for any budget
            outline = outline_of(Plan(catalog=catalog, model=model), transcript)
    return _Audited(transcript.id, audit, bill.warnings, bill.undated, outline)


class _Candidate(NamedTuple):
    priority: float
    id: str
    cost_usd: float
    outline: Outline


@dataclass
class Sample:
    """A priority sample (Duffield, Lund and Thorup, 2007): the dearer a conversation, the likelier it is in it."""

    _kept: list[_Candidate] = field(default_factory=list)  # a heap
    _requests: int = 0
    _threshold: float = 0.0  # the highest priority that was left out
    _offered: int = 0
    _offered_usd: float = 0.0

    def offer(self, id: str, cost_usd: float, outline: Outline) -> None:
        self._offered, self._offered_usd = self._offered + 1, self._offered_usd + cost_usd
        chance = (crc32(b"%d %b" % (self._offered, outline.fingerprint)) + 1) / 2**32
        if (priority := cost_usd / chance) <= self._threshold:
            return
        heapq.heappush(self._kept, _Candidate(priority, id, cost_usd, outline))
        self._requests += outline.turns
        while self._requests > MOST_REPLAYED and len(self._kept) > _FEWEST_SAMPLED:
            lowest = heapq.heappop(self._kept)
            self._threshold, self._requests = lowest.priority, self._requests - lowest.outline.turns

    def _weights(self) -> dict[str, float]:
        """How many like itself each conversation stands for. Their weighted costs add up to the whole."""
        cheap = [one for one in self._kept if one.cost_usd < self._threshold]
        rest = self._offered_usd - sum(one.cost_usd for one in self._kept if one.cost_usd >= self._threshold)
        return {one.id: 1.0 for one in self._kept} | {one.id: rest / len(cheap) / one.cost_usd for one in cheap}

    def price(self, logs: Logs, catalog: Catalog, model: str | None, spent_usd: float) -> Trimming | None:
        """The saving at the budget that `ctx replay` would choose, or None if it is too small."""
        weights = self._weights()
        outlines = (replace(one.outline, sent=round(one.outline.sent * weights[one.id])) for one in self._kept)
        budget = Overview(outlines).budget()
        if all(one.outline.peak <= max(budget, _SHORT) for one in self._kept):
            return None
        saved: dict[Heading, float] = {}
        total, needed, kept, basis = 0.0, 0, 0, PriceBasis()
        job = partial(_replayed, weights, catalog, model, budget)
        for heading, one in filter(None, logs.each(job, "Pricing trimming", rows=1)):
            saved[heading] = one.saving_usd or 0
            total += weights[heading.id] * saved[heading]
            needed, kept = needed + one.facts_needed, kept + one.facts_kept
            basis.add(one.basis)
        if total <= _WORTH_TRIMMING * spent_usd:
            return None
        sampled = len(self._kept) if self._threshold else None
        best = max(saved, key=saved.__getitem__)
        return Trimming(total, budget, unlogged_prompt(basis), needed, kept, best, saved[best], sampled)


def _replayed(
    ids: Mapping[str, float], catalog: Catalog, model: str | None, budget: int, transcript: Transcript
) -> tuple[Heading, TrimSaving] | None:
    """None for a conversation that is not in the sample, or that the proxy has trimmed already."""
    if transcript.id not in ids or any(step.head.log.sent_tokens for steps in transcript.contexts for step in steps):
        return None
    return Heading.of(transcript), trim_saving(transcript, catalog, model, budget=budget)
