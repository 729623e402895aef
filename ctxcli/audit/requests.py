"""A conversation's requests, each with what it held and paid, and how it differs from the one before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ctxcli.core.prefixes import shared_prefix
from ctxcli.core.transcript import Envelope, Message, Step, Tool
from ctxcli.core.usage import Usage
from ctxcli.counting.result import Turn
from ctxcli.pricing import Model
from ctxcli.pricing.cache import rule_for
from ctxcli.pricing.families import CacheRule
from ctxcli.pricing.rates import Rates
from ctxcli.tokens.framing import compact

_AROUND, _DIFFERING = 14, 24  # characters shown


class Context(NamedTuple):
    steps: tuple[Step, ...]
    envelope: Envelope
    requests: list["PricedRequest"]


@dataclass(slots=True)
class PricedRequest:
    turn: Turn
    context: Context
    position: int  # it held the context's steps before this one, which is its reply
    model: Model
    rates: Rates  # all zero where the request is outside the audited time, or has no known price
    fixed: Usage  # its input as it would have been without the cache findings

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.context.steps[: self.position]

    @property
    def reply(self) -> Message:
        return self.context.steps[self.position].head

    @property
    def rule(self) -> CacheRule:
        return rule_for(self.model, self.context.envelope)

    def input_cost(self, usage: Usage) -> float:
        plain, read, write, write_long = self.rates.input_rates
        written = usage.cache_write * write + usage.cache_write_long * write_long
        return (usage.plain_input * plain + usage.cache_read * read + written) / 1e6


def content_of(step: Step) -> list[object]:
    """What the provider sees of a step. Two steps with equal content are the same to its cache."""
    return [(message.role, _text(message), message.media) for message in step.messages]


class Difference(NamedTuple):
    part: Literal["tools", "system prompt", "history"]
    detail: str  # the place, and the characters that differ


def first_difference(before: PricedRequest, after: PricedRequest) -> Difference | None:
    """In the order that providers cache: tools, then messages. None where `after` starts with all of `before`."""
    if after.context is before.context:
        edit = after.reply.log.prompt_edit
        return Difference("system prompt", f"system prompt: {_text_change(*edit)}") if edit else None
    if change := _tools_change(before.context.envelope.tools, after.context.envelope.tools):
        return Difference("tools", f"tools: {change}")
    old, new = ([message for step in request.steps for message in step.messages] for request in (before, after))
    for index, (was, now) in enumerate(zip(old, new, strict=False)):
        if (was.role, _text(was), was.media) == (now.role, _text(now), now.media):
            continue
        in_prompt = all(message.is_system for message in old[: index + 1]) and now.is_system
        place = "system prompt" if in_prompt else f"message {index + 1}"
        if any(_text(now) == _text(later) for later in old[index + 1 :]) and not now.is_system:
            detail = f"{place} was removed: {_quoted(_text(was), 0, 0)}"
        elif any(_text(was) == _text(later) for later in new[index + 1 :]) and not was.is_system:
            detail = f"{place} was inserted: {_quoted(_text(now), 0, 0)}"
        else:
            detail = f"{place}: {_text_change(_text(was), _text(now)) or 'its role or attachments changed'}"
        return Difference("system prompt" if in_prompt else "history", detail)
    return None


def _text(message: Message) -> str:
    return message.text + "".join(f"{call.name}({call.arguments})" for call in message.calls)


def _tools_change(old: Sequence[Tool], new: Sequence[Tool]) -> str | None:
    names, new_names = [tool.name for tool in old], [tool.name for tool in new]
    for verb, these, others in (("added", new_names, set(names)), ("removed", names, set(new_names))):
        if differing := [name for name in these if name not in others]:
            return f"{', '.join(differing[:3])}{' and more' * (len(differing) > 3)} {verb}"
    if names != new_names:
        return "their order changed"
    for was, now in zip(old, new, strict=True):
        if difference := _text_change(*(f"{tool.description} {compact(tool.parameters)}" for tool in (was, now))):
            return f"{was.name}: {difference}"
    return None


def _text_change(old: str, new: str) -> str | None:
    if old == new:
        return None
    start = shared_prefix(old, new)
    end = shared_prefix(old[start:][::-1], new[start:][::-1])
    return f"{_quoted(old, start, end)} became {_quoted(new, start, end)}"


def _quoted(text: str, start: int, end: int) -> str:
    """What lies between the first `start` and the last `end` characters, with a little on each side."""
    first, last = max(0, start - _AROUND), min(len(text) - end + _AROUND // 2, start + _DIFFERING)
    shown = text[first:last].replace("\n", "\\n").replace("\t", "\\t")
    return f'"{"…" * (first > 0)}{shown}{"…" * (last < len(text))}"'
