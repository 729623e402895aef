"""What a replay is to compare and how to count it, with budgets chosen from the logs where none are given."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, Literal

from ctxcli.core.config import Config
from ctxcli.core.transcript import Transcript, is_turn
from ctxcli.engine.budget import FilledByHiddenTokens, budget_for
from ctxcli.engine.settings import Settings
from ctxcli.engine.strategies import PRESETS, Strategy, find_strategy
from ctxcli.pricing import Catalog, Model
from ctxcli.replaying.expectations import Expectation
from ctxcli.tokens import meter_for, requests_in

MaxTokens = int | Literal["auto"]

NO_TRIMMING = "none"
_ALL = "all"
_USUAL_SHARE = 1 / 3  # of a typical conversation's history
_SHORTENED = 48  # tokens that are enough for any message that may be shortened
_RARE = 0.1


@dataclass(frozen=True)
class Plan:
    options: Settings = field(default_factory=lambda: Settings(strategy=PRESETS["auto"]))  # what all rows share
    strategies: tuple[Strategy, ...] = tuple(PRESETS.values())
    budgets: tuple[MaxTokens, ...] = ()  # none: choose one that the logs exceed
    modes: tuple[bool, ...] = (False, True)  # the values of `stable`
    catalog: Catalog = field(default_factory=Catalog)
    model: str | None = None
    cache: str = "auto"
    summary_model: Model | None = None  # prices the calls of the summarizer in `options`
    user: str | None = None  # whose memory is in `options`
    expectations: tuple[Expectation, ...] = ()
    list_lost: bool = False
    turn: int | None = None  # the number of a turn to show in full
    for_page: bool = False  # record every request
    named: bool = False  # the user chose the strategies
    recount: bool = False  # ignore recorded usage
    exact: bool = False  # trim every turn, however long a conversation is
    budget_chosen: bool = False  # by a first pass over the logs

    @property
    def candidates(self) -> list[Settings]:
        """The options of each row but `none`. A budget of auto is always stable."""
        shared = self.options
        return [
            replace(shared, strategy=strategy, max_tokens=budget, stable=stable)
            for budget in self.budgets
            for strategy in self.strategies
            for stable in ((True,) if budget == "auto" else self.modes)
        ]

    @property
    def calls_a_model(self) -> bool:
        return bool(self.options.summarizer or self.options.labeller)


def strategies_named(names: Sequence[Any], config: Config) -> tuple[Strategy, ...]:
    """No names, or `all`: the presets and the strategies in `ctx.toml`. `none` is always there, named or not."""
    wanted: list[Any] = []
    for name in names or [_ALL]:
        word = str(name).strip().lower()
        wanted += [*PRESETS, *config.strategies] if word == _ALL else [] if word == NO_TRIMMING else [name]
    found = (find_strategy(name, config) for name in wanted)
    return tuple({strategy.name: strategy for strategy in found}.values())


@dataclass(frozen=True, slots=True)
class Outline:
    """One conversation. Its sizes are left at zero where the budgets are given."""

    fingerprint: bytes  # the same for copies of a conversation
    turns: int
    expected: bool  # an expectation names it
    sent: int = 0  # tokens, over all requests
    peak: int = 0
    prompt: int = 0  # the system prompt and tool definitions
    least: int = 0  # the smallest budget that every request can be made to fit
    most: int | None = None  # what the model's window allows


def fingerprint(transcript: Transcript) -> bytes:
    digest = blake2b(digest_size=8)
    for message in transcript.messages:
        digest.update(message.text.encode(errors="replace"))
    return digest.digest()


def outline_of(plan: Plan, transcript: Transcript) -> Outline:
    turns = sum(is_turn(step) for context in transcript.contexts for step in context)
    expected = any(wanted.conversation and wanted.is_for(transcript) for wanted in plan.expectations)
    outline = Outline(fingerprint(transcript), turns, expected)
    if plan.budgets:
        return outline
    model = plan.catalog.model_for(transcript, plan.model)
    meter = meter_for(model, transcript.envelope)
    requests = [request.tokens for context in transcript.contexts for request in requests_in(context, meter)]
    added = [*(f"{key}: {value}" for key, value in plan.options.pins * 2), plan.options.instruction or ""]
    pins = sum(meter.texts(added)) + _SHORTENED * any(added)
    prompt = least = 0
    for context in transcript.contexts:
        leading = [step for step in context[:1] if step.head.is_system]
        fixed = meter.request(leading) - sum(map(sum, meter.steps(leading))) + pins
        question = newest = 0
        for step, sizes in zip(context, meter.steps(context), strict=True):
            if is_turn(step):
                prompt, least = max(prompt, fixed), max(least, fixed + question + newest)
            if step.head.is_system or any(message.log.pinned for message in step.messages):
                fixed += sum(sizes)
            elif step.head.role == "user":
                question, newest = min(sizes[0], _SHORTENED), 0
            elif step.head.calls:
                newest = sizes[0] + meter.current_turn_extra(step) + sum(min(size, _SHORTENED) for size in sizes[1:])
    most = None
    with suppress(FilledByHiddenTokens):  # no budget would help it, so it sets none for the others
        most = budget_for(transcript, model, meter, plan.options) if model.window else None
    return replace(outline, sent=sum(requests), peak=max(requests, default=0), prompt=prompt, least=least, most=most)


class Overview:
    """Chooses budgets for conversations. Each weighs as much as it sent, since that is where the money goes."""

    def __init__(self, outlines: Iterable[Outline]) -> None:
        self._outlines = list(outlines)
        self._most = min((one.most for one in self._outlines if one.most), default=math.inf)

    def budget(self, share: float = _USUAL_SHARE) -> int:
        """Room for the prompt and this share of a typical history, and for what must stay."""
        floor = self._quantile(lambda one: one.least, 1)
        if floor >= self._quantile(lambda one: one.peak):  # one huge request must not leave the rest untrimmed
            floor = self._quantile(lambda one: one.least, 1 - _RARE)
        prompt, history = self._quantile(lambda one: one.prompt), self._quantile(lambda one: one.peak - one.prompt)
        return self.rounded(max(prompt + share * history, floor, 1))

    def roomy(self) -> int:
        """A budget that trims nothing, unless the window demands it."""
        return self.rounded(self._quantile(lambda one: one.peak, 1) or 1)

    def rounded(self, tokens: float) -> int:
        """Up to two figures, but no more than the window allows."""
        step = 10 ** max(0, len(str(math.ceil(tokens))) - 2)
        return int(min(math.ceil(tokens / step) * step, self._most))

    def _quantile(self, size: Callable[[Outline], int], share: float = 0.5) -> int:
        left = share * sum(one.sent for one in self._outlines)
        return next((size(one) for one in sorted(self._outlines, key=size) if (left := left - one.sent) <= 0), 0)
