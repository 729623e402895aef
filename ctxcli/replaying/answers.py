"""Replay's calls to models: what they will cost, and answers to sampled turns, both untrimmed and trimmed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from heapq import nsmallest
from itertools import chain
from typing import NamedTuple

from ctxcli import formats
from ctxcli.core.transcript import Json, Message, Step, Transcript
from ctxcli.engine.settings import Settings
from ctxcli.input.rereadable import Logs
from ctxcli.llm import NO_ANSWER, Answerer, ModelLabeller, ModelSummarizer, Tally
from ctxcli.replaying.conversation import ReplayLog, ReplayTurn
from ctxcli.replaying.plan import MaxTokens, Plan
from ctxcli.replaying.recommendation import Recommendation
from ctxcli.replaying.result import Replay
from ctxcli.replaying.rows import Row
from ctxcli.replaying.trimmed_turn import spoken
from ctxcli.replaying.values import atoms, holds, plain, used_by


@dataclass(frozen=True)
class Comparison:
    conversation: str
    turn: int
    question: str
    name: str
    max_tokens: MaxTokens | None
    stable: bool
    untrimmed: str = ""
    trimmed: str = ""
    only_untrimmed: Sequence[str] = ()  # the facts that one answer has and the other lacks
    only_trimmed: Sequence[str] = ()


class SampledTurn(NamedTuple):
    rank: tuple[bool, bytes]
    unanswered: Comparison
    requests: tuple[Json, Json]  # untrimmed, and trimmed
    needed: list[str]
    vocabulary: set[str]


def expected_calls(logs: Logs, plan: Plan) -> Tally:
    """What the replay would spend on model calls, found by a run that makes none."""
    total = Tally()
    for tally in logs.each(partial(_dry_run, plan), "Estimating", len(plan.candidates)):
        total.merge(tally)
    return total


def _dry_run(plan: Plan, transcript: Transcript) -> Tally:
    tally, settings = Tally(), plan.options
    if isinstance(settings.summarizer, ModelSummarizer):
        settings = replace(settings, summarizer=settings.summarizer.dry_run(tally))
    if isinstance(settings.labeller, ModelLabeller):
        settings = replace(settings, labeller=settings.labeller.dry_run(tally))
    plan = replace(plan, options=settings)
    conversation = ReplayLog(transcript, plan)
    for options in plan.candidates:
        for _ in conversation.requests(options) if options.pipeline.writer or settings.labeller else ():
            pass
    return tally


def answers(
    logs: Logs, result: Replay, answerer: Answerer, count: int, confirm: Callable[[Tally], None]
) -> list[Comparison]:
    """Answers cost money, so each strategy in focus is asked about at its best budget and mode only."""
    groups: dict[str, list[int]] = {}
    for index in result.focus:
        groups.setdefault(result.rows[index].name, [0]).append(index)
    best = (group[Recommendation([result.rows[index] for index in group]).choice or 1] for group in groups.values())
    samples = []
    for index in best:
        found = logs.each(partial(_samples, result.plan, result.candidates[index - 1], count), "Sampling", rows=1)
        chosen = nsmallest(count, chain.from_iterable(found), key=lambda sample: sample.rank)
        samples += sorted(chosen, key=lambda sample: (sample.unanswered.conversation, sample.unanswered.turn))
    tally, comparisons = Tally(), []
    for sample in samples:
        _compared(sample, answerer.dry_run(tally))
    confirm(tally)
    with logs.watch("Answering") as progress:
        for sample in samples:
            comparisons.append(_compared(sample, answerer))
            if progress:
                progress(len(comparisons), len(samples))
    return comparisons


def _samples(plan: Plan, options: Settings, count: int, transcript: Transcript) -> list[SampledTurn]:
    """Turns that the strategy changed, first those that needed a fact. The same log gives the same turns."""

    def rank(turn: ReplayTurn) -> tuple[bool, bytes]:
        return not turn.needs, blake2b(f"{turn.number} {turn.reply.text}".encode(errors="replace")).digest()

    conversation = ReplayLog(transcript, plan)
    changed = ((turn, sent.steps) for turn, sent in conversation.requests(options) if sent.tokens != turn.tokens)
    return [
        SampledTurn(
            rank(turn),
            Comparison(transcript.id, turn.number, turn.question, *Row.of(options).identity().values()),
            (_chat_request(transcript, turn.history), _chat_request(transcript, steps)),
            [fact.text for fact in turn.needs],
            atoms("\n".join(conversation.texts[message] for step in turn.history for message in step.messages)),
        )
        for turn, steps in nsmallest(count, changed, key=lambda pair: rank(pair[0]))
    ]


def _chat_request(transcript: Transcript, steps: Sequence[Step]) -> Json:
    """The endpoint speaks OpenAI chat, so other providers' requests are restated in it, as text and calls."""
    if transcript.envelope.api == "chat":
        request = formats.write(transcript, steps, "request")
        assert isinstance(request, dict)
        return request
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters or {"type": "object"}}
        for tool in transcript.envelope.tools
    ]
    messages = [_chat_message(message, step) for step in steps for message in step.messages]
    return {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}


def _chat_message(message: Message, step: Step) -> Json:
    text = message.text + "".join(f"\n[{media.kind}]" for media in message.media)
    if message.role == "tool" and not step.is_orphan:
        return {"role": "tool", "tool_call_id": message.call_id, "content": text}
    if message.calls and not step.unanswered:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ]
        return {"role": "assistant", "content": text or None, "tool_calls": calls}
    role = "system" if message.is_system else "assistant" if message.role == "assistant" else "user"
    return {"role": role, "content": spoken(message) if message.calls else text}


def _compared(sample: SampledTurn, answerer: Answerer) -> Comparison:
    whole, trimmed = map(answerer.answer, sample.requests)
    both = replace(sample.unanswered, untrimmed=whole, trimmed=trimmed)
    if whole.startswith(NO_ANSWER) or trimmed.startswith(NO_ANSWER):
        return both
    return replace(both, only_untrimmed=_only_in(whole, trimmed, sample), only_trimmed=_only_in(trimmed, whole, sample))


def _only_in(answer: str, other: str, sample: SampledTurn) -> list[str]:
    values = (spellings[0] for spellings in used_by(Message("assistant", (answer,)), sample.vocabulary))
    answer, other = plain(answer), plain(other)
    return [fact for fact in dict.fromkeys((*sample.needed, *values)) if holds(answer, fact) and not holds(other, fact)]
