"""Token counts for Claude, Gemini and DeepSeek. They are estimates, with every figure fitted to billed counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ctxcli.core.transcript import Envelope, Message, Step
from ctxcli.pricing.families import Family
from ctxcli.tokens.framing import CountText, Layout, compact, parsed, result_name, spaced
from ctxcli.tokens.tokenizer import BuiltIn

_DIGITS_ONLY = bytes(byte if byte in b"0123456789" else ord(" ") for byte in range(256))
_DIGITS_AS_ZERO = _DIGITS_ONLY.translate(bytes.maketrans(b"123456789", b"0" * 9))
_CLAUDE_MESSAGE, _CLAUDE_CALL, _CLAUDE_PARALLEL_CALL, _CLAUDE_ARGUMENT, _CLAUDE_RESULT = 3, 35, 22, 12, 12
_CLAUDE_FURTHER_TOOL = 10
_THINKING_PROMPT, _ADAPTIVE_PROMPT_4_6, _BUDGET_PROMPT, _SCHEMA_PROMPT = 29, 16, 36, 98
_GEMINI_DECLARATION_SCALE = 1.07
_DEEPSEEK_MESSAGE, _DEEPSEEK_CALL, _DEEPSEEK_TOOL_PROMPT = 2, 41, 223


@dataclass(frozen=True)
class Estimate:
    """Stands in for a tokenizer that is not published: o200k_base, corrected for how that one is seen to differ."""

    scale: float = 1
    per_newline: float = 0
    splits_digits: bool = False  # one token a digit, where o200k_base takes three at a time

    def __call__(self, texts: Sequence[str]) -> list[int]:
        return [self._corrected(text, count) for text, count in zip(texts, BuiltIn()(texts), strict=True)]

    def _corrected(self, text: str, count: int) -> int:
        estimate = self.scale * count + self.per_newline * text.count("\n")
        if self.splits_digits:
            digits = b" " + text.encode(errors="replace").translate(_DIGITS_AS_ZERO)
            # Within each run, every digit but the first of each three is a token more.
            estimate += 2 * digits.count(b"000") + digits.replace(b"000", b"").count(b"00")
        return round(estimate)


def claude_tokenizer(family: Family) -> Estimate:
    return Estimate(1.41, 0.76) if family.version >= 4.7 else Estimate(1.07, 0.76)


class AnthropicFraming:
    reply_frame = _CLAUDE_MESSAGE

    def __init__(self, family: Family, envelope: Envelope) -> None:
        self._family, self._envelope = family, envelope
        self.keeps_reasoning = family.version >= (4.5 if "opus" in family.name else 4.6)

    def message(self, message: Message, step: Step) -> Layout:
        if message.role == "tool":
            return Layout(_CLAUDE_RESULT, message.texts)
        fixed, texts = (1 if message.is_system else _CLAUDE_MESSAGE), list(message.texts)
        fixed += _CLAUDE_PARALLEL_CALL * max(0, len(message.calls) - 1)
        for call in message.calls:
            value = parsed(call.arguments)
            arguments = value if isinstance(value, dict) else {"input": value}
            fixed += _CLAUDE_CALL + _CLAUDE_ARGUMENT * len(arguments)
            texts += [call.name, *arguments]
            texts += [item if isinstance(item, str) else spaced(item) for item in arguments.values()]
        return Layout(fixed, tuple(texts))

    def reasoning(self, message: Message) -> Layout:
        return Layout(0, tuple(thought.text for thought in message.reasoning))

    def overhead(self, first: Message | None, count: CountText) -> int:
        envelope = self._envelope
        total = (1 if self._family.version >= 4.8 else 4) + _BUDGET_PROMPT * envelope.task_budget
        if envelope.thinking == "enabled":
            total += _THINKING_PROMPT
        elif envelope.thinking == "adaptive" and self._family.version < 4.7:
            total += _ADAPTIVE_PROMPT_4_6
        if envelope.tools or envelope.hosted_tools:
            total += _claude_tool_prompt(self._family)[envelope.tool_choice == "required"]
        total += _CLAUDE_FURTHER_TOOL * max(0, len(envelope.tools) - 1)
        for tool in envelope.tools:
            total += count(spaced({"description": tool.description, "name": tool.name, "parameters": tool.parameters}))
        if envelope.output_schema:
            total += _SCHEMA_PROMPT + round(1.4 * count(spaced(envelope.output_schema.parameters)))
        return total


def _claude_tool_prompt(family: Family) -> tuple[int, int]:
    """The hidden prompt that Anthropic's price list states: with a free choice of tool, and with a forced one."""
    if family.version < 4 and "haiku" in family.name:
        return 264, 340
    if family.version == 3 and "opus" in family.name:
        return 530, 281
    by_version = {5: (354, 474), 4.8: (290, 410), 4.7: (675, 804), 4.6: (497, 589), 4.5: (496, 588)}
    return next((sizes for version, sizes in by_version.items() if family.version >= version), (313, 315))


def gemini_tokenizer() -> Estimate:
    return Estimate(1.02, 0.85, splits_digits=True)


class _GeminiFrame(NamedTuple):
    """The tokens that each thing adds to its own text. A negative figure is JSON that the model is not shown."""

    message: int
    tool: int
    schema_type: int
    call: int
    argument: int
    signature_char: float = 0


_UP_TO_2_0, _IN_2_5, _FROM_3 = (
    _GeminiFrame(0, 0, -2, 0, -3),
    _GeminiFrame(1, 10, 5, 19, 0),
    _GeminiFrame(1, -3, 12, 5, 10, 0.2),
)


class GeminiFraming:
    keeps_reasoning = False

    def __init__(self, family: Family, envelope: Envelope) -> None:
        self._frame = _FROM_3 if family.version >= 3 else _IN_2_5 if family.version >= 2.5 else _UP_TO_2_0
        self._envelope = envelope
        self.reply_frame = self._frame.message

    def message(self, message: Message, step: Step) -> Layout:
        frame = self._frame
        if message.role == "tool":
            return Layout(frame.message + 2, (result_name(message, step), *message.texts))
        fixed, texts = frame.message, [*message.texts, *(thought.text for thought in message.reasoning)]
        for call in message.calls:
            arguments = parsed(call.arguments)
            fixed += frame.call + frame.argument * (len(arguments) if isinstance(arguments, dict) else 0)
            texts += [call.name, compact(arguments)]
        return Layout(fixed, tuple(texts))

    def reasoning(self, message: Message) -> Layout:
        return Layout(round(self._frame.signature_char * sum(thought.opaque_chars for thought in message.reasoning)))

    def overhead(self, first: Message | None, count: CountText) -> int:
        tools = self._envelope.tools
        strings = list(_strings([[tool.name, tool.description, tool.parameters] for tool in tools]))
        fixed = self._frame.tool * len(tools) + self._frame.schema_type * strings.count("type")
        return max(0, fixed + round(_GEMINI_DECLARATION_SCALE * sum(map(count, strings))))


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


class DeepSeekFraming:
    reply_frame = _DEEPSEEK_MESSAGE

    def __init__(self, envelope: Envelope) -> None:
        self._envelope = envelope
        self.keeps_reasoning = bool(envelope.tools)

    def message(self, message: Message, step: Step) -> Layout:
        calls = [text for call in message.calls for text in (call.name, call.arguments)]
        return Layout(_DEEPSEEK_MESSAGE + _DEEPSEEK_CALL * len(message.calls), (*message.texts, *calls))

    def reasoning(self, message: Message) -> Layout:
        return Layout(0, tuple(thought.text for thought in message.reasoning if self.keeps_reasoning))

    def overhead(self, first: Message | None, count: CountText) -> int:
        tools = () if self._envelope.tool_choice == "none" else self._envelope.tools
        shown = [{"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in tools]
        return 2 + (_DEEPSEEK_TOOL_PROMPT if tools else 0) + sum(count(spaced(tool)) for tool in shown)
