"""Counts one conversation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import fields
from heapq import nlargest
from itertools import pairwise
from operator import attrgetter
from statistics import median_low
from typing import NamedTuple

from ctxcli.core.transcript import Message, Step, Transcript, call_label, is_turn, second_results
from ctxcli.counting.billing import Billing
from ctxcli.counting.groups import TimeSpan
from ctxcli.counting.result import Bill, Count, Jump, Large, Totals, Turn
from ctxcli.tokens.framing import parsed, result_name

_LARGEST = 8
_JUMP_OVER_USUAL, _JUMP_SHARE, _SMALLEST_JUMP = 3, 0.05, 200
_TOKENS = attrgetter("tokens")
_FAULTS_NAMED = 3
_START_CHARS = 1000
_ALWAYS = TimeSpan()


def full_count(billing: Billing, span: TimeSpan = _ALWAYS, with_largest: bool = True) -> Count:
    """The bill, and what the context holds."""
    transcript = billing.transcript
    bill = bill_of(billing, list(billing.turns()), span, from_messages=True)
    messages = _first_sent(billing) if with_largest else []
    return Count(
        **{field.name: getattr(bill, field.name) for field in fields(bill)},
        shares=billing.shares_now(),
        messages=sum(len(step.messages) for step in transcript.steps),
        scale=billing.calibration.scale,
        caching=billing.cache is not None,
        unanswered=not bill.turns and transcript.steps[-1].messages[-1].role != "assistant",
        largest=tuple(sent.described() for sent in nlargest(_LARGEST, messages, key=_TOKENS)),
        jumps=tuple(_jumps(bill.turns, messages)) if with_largest else (),
    )


def bill_of(billing: Billing, turns: list[Turn], span: TimeSpan = _ALWAYS, from_messages: bool = False) -> Bill:
    """The bill of these turns alone. Recorded usage needs no tokenizer, and no look at the messages."""
    from_messages = from_messages or not billing.all_recorded
    exact, doubts = (billing.exact, _doubts(billing.transcript)) if from_messages else (True, [])
    transcript, within = billing.transcript, tuple(turn for turn in turns if span.holds(turn.at))
    return Bill(
        id=transcript.id,
        model=billing.model,
        exact=exact,
        turns=within,
        totals=Totals.of(within, billing.model, exact),
        user=transcript.user,
        project=transcript.project,
        title=transcript.title,
        agent=transcript.agent,
        session=transcript.session,
        undated=sum(turn.at is None for turn in turns) if span.bounded else 0,
        warnings=(*billing.warnings, *doubts) if within or not span.bounded else (),
    )


def message_numbers(transcript: Transcript) -> dict[Message, int]:
    """The position of each logged message, from 1. One that a later context sends again keeps its number."""
    if not transcript.earlier:
        return {message: number for number, message in enumerate(transcript.messages, 1)}
    numbers: dict[Message, int] = {}
    known: dict[Hashable, int] = {}
    last = 0
    for steps in transcript.contexts:
        messages, copies = [m for step in steps for m in step.messages], Counter[Hashable]()
        if all(message.log.billed for message in messages):  # it repeats no history
            known.clear()
        for m in messages:
            content = (m.role, m.call_id or m.texts, m.calls)  # a result that was cleared is the same result
            copies[content] += 1
            numbers[m] = known.setdefault((content, copies[content]), last + 1)
            last = max(last, numbers[m])
    return numbers


class _Sent(NamedTuple):
    tokens: int
    message: Message
    step: Step
    turn: int | None  # the first that sent it

    @property
    def label(self) -> str:
        role = self.message.role
        return f"{result_name(self.message, self.step) or 'tool'} result" if role == "tool" else f"{role} message"

    def described(self) -> Large:
        message = self.message
        calls = (f"{call.name}({call.arguments[:_START_CHARS]})" for call in message.calls)
        start = " ".join([message.text[:_START_CHARS], *calls, *(f"[{media.kind}]" for media in message.media)])
        call = self.step.call_of(message) if message.role == "tool" else None
        given = parsed(call.arguments) if call else ""
        texts = (value for value in (given.values() if isinstance(given, dict) else [given]) if isinstance(value, str))
        return Large(self.tokens, self.label, start, self.turn, next(filter(None, texts), "")[:_START_CHARS])


def _first_sent(billing: Billing) -> list[_Sent]:
    """Each message of the whole conversation once, with those that a compaction has since removed."""
    numbers, scale, turn = message_numbers(billing.transcript), billing.calibration.scale, 0
    found: dict[int, _Sent] = {}
    for steps in billing.transcript.contexts:
        waiting: dict[int, _Sent] = {}
        for step, sizes in zip(steps, billing.meter.steps(steps), strict=True):
            if is_turn(step):
                turn += 1
                found |= {number: sent._replace(turn=turn) for number, sent in waiting.items()}
                waiting = {}
            for message, size in zip(step.messages, sizes, strict=True):
                if (number := numbers[message]) not in found or found[number].turn is None:
                    waiting[number] = _Sent(round(size * scale), message, step, None)
        found |= waiting
    return list(found.values())


def _jumps(turns: Sequence[Turn], messages: list[_Sent]) -> Iterator[Jump]:
    """The turns that grew by several times the usual amount, and by a part of the largest request that shows."""
    growths = {new.number: new.usage.input_tokens - old.usage.input_tokens for old, new in pairwise(turns)}
    usual = median_low([tokens for tokens in growths.values() if tokens > 0] or [0])
    peak = max((turn.usage.input_tokens for turn in turns), default=0)
    least = max(_JUMP_OVER_USUAL * usual, _JUMP_SHARE * peak, _SMALLEST_JUMP)
    added = {turn: defaultdict[str, list[_Sent]](list) for turn, tokens in growths.items() if tokens >= least}
    for sent in messages:
        if sent.turn in added:
            added[sent.turn][sent.label].append(sent)
    for turn, by_label in added.items():
        sums = {label: sum(map(_TOKENS, alike)) for label, alike in by_label.items()}
        if 2 * sum(sums.values()) < growths[turn]:
            yield Jump(turn, growths[turn])
        else:
            alike = by_label[max(sums, key=sums.__getitem__)]
            yield Jump(turn, growths[turn], max(alike, key=_TOKENS).described(), len(alike), max(sums.values()))


def _doubts(transcript: Transcript) -> list[str]:
    faults = list(_broken_pairs(transcript))
    if len(faults) > _FAULTS_NAMED + 1:
        more = f"{transcript.place()}: {len(faults) - _FAULTS_NAMED} more broken tool pairs; ctx check lists them"
        faults[_FAULTS_NAMED:] = [more]
    messages = (message for step in transcript.steps for message in step.messages if message.media)
    if unsized := next(
        (m for m in messages if not m.log.usage and any(x.kind != "image" and not x.pages for x in m.media)), None
    ):
        faults.append(
            f"{transcript.place(unsized)}: sound and files count at a nominal size, except a PDF that the log holds"
        )
    return faults


def _broken_pairs(transcript: Transcript) -> Iterator[str]:
    last = transcript.steps[-1] if transcript.steps else None
    repeats = None
    for step in transcript.steps:
        head = step.messages[0]
        if step.is_orphan and not transcript.envelope.continues:
            repeats = second_results(transcript.steps) if repeats is None else repeats
            fault = "answers a call that already has a result" if step in repeats else "has no call before it"
            yield f"{transcript.place(head)}: the tool result {call_label(head.call_id, head.name)} {fault}"
        if not head.calls:
            continue
        if step.late:
            yield f"{transcript.place(head)}: a result of {head.calls[0].name} is logged after a later message"
        if len(step.messages) <= len(head.calls) and step is not last:
            for call in step.unanswered:
                yield f"{transcript.place(head)}: the call to {call_label(call.id, call.name)} has no result"
