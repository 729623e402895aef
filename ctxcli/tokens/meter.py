"""Counts the tokens of messages and requests, with the tokenizer and the framing that suit the model."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ctxcli.core.transcript import Envelope, Media, Message, Step, Transcript, is_turn
from ctxcli.pricing import Model
from ctxcli.pricing.families import Family
from ctxcli.tokens.estimates import AnthropicFraming, DeepSeekFraming, GeminiFraming, claude_tokenizer, gemini_tokenizer
from ctxcli.tokens.framing import Framing, Layout, media_tokens
from ctxcli.tokens.openai import OpenAiFraming
from ctxcli.tokens.tokenizer import BuiltIn, Tokenizer, tiktoken_named

_CL100K_MODELS = re.compile(r"gpt-3|gpt-4(?:$|-)")

# Tokenizers differ by less than this. A wider gap is text that was sent but not logged, or logged but not sent.
_LOWEST_SCALE, _HIGHEST_SCALE = 0.6, 1.7
_NOISE = 0.1  # the share of a request that an estimate may miss by, with nothing hidden
_ENOUGH_GROWTH = 200  # tokens


class Meter:
    """Counts requests for one model and one envelope. It remembers every text and step that it has counted."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        framing: Framing,
        media: Callable[[Media], int],
        exact: bool,
        system: tuple[str, ...],
    ) -> None:
        self._system = (
            Step((Message("system", system),)) if system else None
        )  # the envelope's, which leads each request
        self.exact = exact  # the model's own tokenizer and framing are known
        self._tokenizer, self._framing, self._media = tokenizer, framing, media
        self._texts: dict[str, int] = {"": 0}
        self._sizes: dict[Step, tuple[int, ...]] = {}
        self._totals: dict[Step, int] = {}
        self._reasoning: dict[Step, int] = {}  # only steps that have some
        self._overheads: dict[Message | None, int] = {}

    def texts(self, texts: Sequence[str]) -> list[int]:
        """The tokens of each bare text, with no message framing."""
        known = self._texts
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, self._tokenizer(new), strict=True))
        return [known[text] for text in texts]

    def steps(self, steps: Sequence[Step]) -> list[tuple[int, ...]]:
        """For each step, the tokens that each of its messages adds to a request, framing included."""
        try:
            return list(map(self._sizes.__getitem__, steps))
        except KeyError:
            self._measure(steps)
            return list(map(self._sizes.__getitem__, steps))

    def current_turn_extra(self, step: Step) -> int:
        """What a step adds only while no user message follows it: reasoning that is replayed within a turn."""
        if not step.messages[0].reasoning or self._framing.keeps_reasoning:
            return 0
        self.steps([step])
        return self._reasoning[step]

    def reply(self, step: Step) -> int:
        """The output tokens that writing this step's assistant message took, as far as the log shows."""
        written = (self._sizes.get(step) or self.steps([step])[0])[0] - self._framing.reply_frame
        if reasoning := step.messages[0].reasoning:
            replayed = self._reasoning[step]
            shown = sum(self.texts([thought.text for thought in reasoning]))
            written += max(replayed, shown) - (replayed if self._framing.keeps_reasoning else 0)
        return max(0, written)

    def request(self, steps: Sequence[Step]) -> int:
        """The whole request: the two sums above, plus tool definitions, output schema and fixed framing."""
        steps = [self._system, *steps] if self._system else steps
        try:
            total = sum(map(self._totals.__getitem__, steps))
        except KeyError:
            self._measure(steps)
            total = sum(map(self._totals.__getitem__, steps))
        if self._reasoning and not self._framing.keeps_reasoning:
            for step in reversed(steps):
                if step.messages[0].role == "user":
                    break
                total += self._reasoning.get(step, 0)
        first = steps[0].head if steps and steps[0].head.is_system else None
        if first not in self._overheads:
            self._overheads[first] = self._framing.overhead(first, lambda text: self.texts([text])[0])
        return total + self._overheads[first]

    def _measure(self, steps: Sequence[Step]) -> None:
        """Lay out every step not seen before, and tokenize all their texts in one batch."""
        new = [step for step in steps if step not in self._sizes]
        layouts = [self._layout(message, step) for step in new for message in step.messages]
        thoughts = {step: self._framing.reasoning(step.messages[0]) for step in new if step.messages[0].reasoning}
        floors = [layout.at_least for layout in layouts if layout.at_least]
        self.texts([text for layout in (*layouts, *floors, *thoughts.values()) for text in layout.texts])
        counts, start = list(map(self._size, layouts)), 0
        for step in new:
            if step in thoughts:
                self._reasoning[step] = self._size(thoughts[step])
                if self._framing.keeps_reasoning:
                    counts[start] += self._reasoning[step]
            end = start + len(step.messages)
            self._sizes[step] = sizes = tuple(counts[start:end])
            self._totals[step] = sum(sizes)
            start = end

    def _layout(self, message: Message, step: Step) -> Layout:
        layout = self._framing.message(message, step)
        if not (message.media or message.opaque):
            return layout
        fixed = layout.fixed + sum(map(self._media, message.media))
        return Layout(fixed, layout.texts + message.opaque, layout.at_least)

    def _size(self, layout: Layout) -> int:
        size, texts, at_least = layout
        for text in texts:
            size += self._texts[text]
        return max(size, self._size(at_least)) if at_least else size


def meter_for(model: Model, envelope: Envelope) -> Meter:
    """A fresh meter. It keeps what it counts, so make one for each conversation."""
    family = model.family
    tokenizer, framing = _usual(family, envelope)
    exact = family.maker == "openai" and not family.name.startswith("gpt-oss")
    if model.tokenizer and model.tokenizer.lower().startswith("tiktoken:"):
        usual, tokenizer = (
            tokenizer,
            tiktoken_named(model.tokenizer.partition(":")[2].strip().lower(), model.may_download),
        )
        exact = exact and tokenizer == usual
    elif model.tokenizer:
        from ctxcli.tokens.huggingface import TemplateFraming, load

        tokenizer, template = load(model.tokenizer, model.may_download)
        framing = TemplateFraming(template, tokenizer, envelope) if template else framing
        exact = template is not None
    return Meter(tokenizer, framing, partial(media_tokens, family), exact, envelope.system)


def _usual(family: Family, envelope: Envelope) -> tuple[Tokenizer, Framing]:
    if family.maker == "anthropic":
        return claude_tokenizer(family), AnthropicFraming(family, envelope)
    if family.maker == "google":
        return gemini_tokenizer(), GeminiFraming(family, envelope)
    if family.maker == "deepseek":
        return BuiltIn(), DeepSeekFraming(envelope)
    if family.maker == "qwen":
        return BuiltIn("qwen3.5"), OpenAiFraming(family, envelope)
    encoding = "cl100k_base" if _CL100K_MODELS.match(family.name) else "o200k_base"
    return BuiltIn(encoding), OpenAiFraming(family, envelope)


def is_exact(transcript: Transcript, meter: Meter) -> bool:
    """Whether the meter counts this conversation to the token, as it can only for plain text."""
    envelope = transcript.envelope
    if not meter.exact or envelope.tools or envelope.hosted_tools or envelope.output_schema:
        return False
    heads = (step.messages[0] for steps in transcript.contexts for step in steps)
    return not envelope.continues and not any(
        head.calls or head.media or head.reasoning or head.opaque or head.role == "tool" for head in heads
    )


class Request(NamedTuple):
    reply: Step
    position: int  # the request held the steps before this one
    tokens: int


def requests_in(steps: Sequence[Step], meter: Meter) -> Iterator[Request]:
    """For each turn, what `meter.request(steps[:position])` would give, in linear time overall."""
    sizes = meter.steps(steps)
    kept = meter.request(steps[:1]) - sum(sizes[0]) - meter.current_turn_extra(steps[0]) if steps else 0
    passing = 0
    for position, (step, size) in enumerate(zip(steps, sizes, strict=True)):
        head = step.messages[0]
        if head.role == "user":
            passing = 0
        elif is_turn(step):
            yield Request(step, position, kept + passing)
        kept += sum(size)
        if head.reasoning:
            passing += meter.current_turn_extra(step)


@dataclass(frozen=True, slots=True)
class Calibration:
    """The provider bills about `scale` times the meter's count, plus `hidden_tokens`."""

    scale: float = 1.0
    hidden_tokens: int = 0


def calibrate(transcript: Transcript, meter: Meter) -> Calibration:
    """Growth between turns gives the scale. What the newest recorded request has beyond that is hidden."""
    series = [
        [
            (reply.head.log.sent_tokens or tokens, usage.input_tokens)
            for reply, _, tokens in requests_in(steps, meter)
            if (usage := reply.head.log.usage)
        ]
        for steps in transcript.contexts
        if any(step.head.log.usage for step in steps)
    ]
    return calibration_of(series, meter)


def calibration_of(series: list[list[tuple[int, int]]], meter: Meter) -> Calibration:
    """From the counted and the billed tokens of each recorded request, in a list for each context."""
    if not (series := [points for points in series if points]):
        return Calibration()
    counted, billed = series[-1][-1]
    if meter.exact or not counted:
        return Calibration(1.0, max(0, billed - counted))
    scale = _growth_ratio(series)
    hidden = billed - round(scale * counted)
    if hidden > _NOISE * billed:
        return Calibration(scale, hidden)
    return Calibration(billed / counted if billed >= _LOWEST_SCALE * counted else scale)


def _growth_ratio(series: list[list[tuple[int, int]]]) -> float:
    """The median of billed growth over counted growth, weighted by size, so that unlogged insertions do not sway it."""
    steps = ((c2 - c1, b2 - b1) for points in series for (c1, b1), (c2, b2) in pairwise(points))
    ratios = sorted(
        (billed / counted, counted)
        for counted, billed in steps
        if counted > 0 and _LOWEST_SCALE <= billed / counted <= _HIGHEST_SCALE
    )
    growth = sum(weight for _, weight in ratios)
    if growth < _ENOUGH_GROWTH:
        return 1.0
    passed = 0
    for ratio, weight in ratios:
        if 2 * (passed := passed + weight) >= growth:
            return ratio
    return 1.0
