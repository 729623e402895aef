"""Audits every conversation of the input, on the same bill that `ctx count` shows."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ctxcli.audit.cache import audit_cache
from ctxcli.audit.requests import Context, PricedRequest
from ctxcli.audit.result import Audit
from ctxcli.audit.tools import audit_tools
from ctxcli.audit.trimming import Sample
from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Transcript, is_turn
from ctxcli.counting.billing import Billing, is_side_request
from ctxcli.counting.conversation import bill_of
from ctxcli.counting.job import Notices
from ctxcli.counting.span import TimeSpan
from ctxcli.input.batch import Source
from ctxcli.input.rereadable import Logs
from ctxcli.pricing import Catalog
from ctxcli.pricing.rates import Rates
from ctxcli.replaying.plan import Outline, Plan, outline_of

_NOTHING = Rates(0, 0)


class _Audited(NamedTuple):
    id: str
    audit: Audit
    warnings: tuple[str, ...]
    undated: int  # requests that the span left out for having no time
    outline: Outline | None  # None if it cannot be replayed: replay takes whole conversations, and needs prices
    unlogged: int  # tokens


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
            sample.offer(one.id, one.audit.totals.priced_usd, one.outline, one.unlogged)
    notices.close()
    audit.trimming = sample.price(replace(logs, warn=lambda _: None), catalog, model, audit.totals.priced_usd)
    return audit


def _audit_transcript(catalog: Catalog, model: str | None, span: TimeSpan, transcript: Transcript) -> _Audited:
    billing = Billing(transcript, catalog, model)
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
    return _Audited(transcript.id, audit, bill.warnings, bill.undated, outline, billing.calibration.hidden_tokens)
