"""Gemini's framing. Every figure is an estimate fitted to billed counts."""

from collections.abc import Iterator
from typing import Any

from ctxcli.envelope import Envelope
from ctxcli.pricing.families import Family
from ctxcli.tokens.estimates import Estimate
from ctxcli.tokens.framing import CountText, Layout, compact, parsed, result_name
from ctxcli.transcript import Message, Step

GEMINI_TOKENIZER = Estimate(splits_digits=True)


class GeminiFraming:
    reply_frame = 1
    keeps_reasoning = False

    def __init__(self, family: Family, envelope: Envelope) -> None:
        self._version, self._envelope = family.version, envelope

    def message(self, message: Message, step: Step) -> Layout:
        if message.role == "tool":
            return Layout(1, (result_name(message, step), *message.texts))
        calls = [text for call in message.calls for text in (call.name, compact(parsed(call.arguments)))]
        return Layout(1, (*message.texts, *calls, *(thought.text for thought in message.reasoning)))

    def reasoning(self, message: Message) -> Layout:
        chars = sum(thought.opaque_chars for thought in message.reasoning)
        return Layout(round(0.2 * chars) if self._version >= 3 else 0)

    def overhead(self, first: Message | None, count: CountText) -> int:
        tools = [[tool.name, tool.description, tool.parameters] for tool in self._envelope.tools]
        return round((0.76 if self._version < 2.5 else 1.35) * sum(map(count, _strings(tools))))


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, str):
            yield value
