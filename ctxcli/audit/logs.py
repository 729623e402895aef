"""Audits every conversation of the input, on the same bill that `ctx count` shows."""

from functools import partial

from ctxcli.audit.cache import audit_cache
from ctxcli.audit.requests import Context, PricedRequest
from ctxcli.audit.result import Audit
from ctxcli.audit.tools import audit_tools
from ctxcli.core.errors import Warn
from ctxcli.core.transcript import Transcript, is_turn
from ctxcli.counting.billing import Billing
from ctxcli.counting.conversation import bill_of
from ctxcli.counting.job import Notices
from ctxcli.counting.span import Span
from ctxcli.input.batch import Source, each
from ctxcli.pricing import Catalog
from ctxcli.pricing.rates import Rates

_NOTHING = Rates(0, 0)


def audit_logs(source: Source, catalog: Catalog, model: str | None, span: Span, warn: Warn) -> Audit:
    audit, notices = Audit(), Notices(span, warn)
    for one, warnings, undated in each(partial(_audit_transcript, catalog, model, span), source, warn, effort=2):
        notices.add(warnings, undated)
        if notices.keeps(one.totals.turns):
            audit.add(one)
    notices.close()
    return audit


def _audit_transcript(
    catalog: Catalog, model: str | None, span: Span, transcript: Transcript
) -> tuple[Audit, tuple[str, ...], int]:
    """The audit, its warnings, and how many requests the span left out for having no time."""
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
        audit_cache([request for context in contexts for request in context.requests], billing, audit)
        audit_tools(contexts, billing, audit, every_call=not (span.bounded or bill.totals.unpriced))
    for context in contexts:
        context.requests.clear()  # they refer to one another, which would keep the conversation until a collection
    return audit, bill.warnings, bill.undated
