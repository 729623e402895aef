"""What replay measures for one strategy, in a form that adds up over conversations."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields
from operator import add
from typing import NamedTuple

from ctxcli.core.transcript import Json
from ctxcli.engine.settings import Settings
from ctxcli.engine.strategies import stage_entry
from ctxcli.replaying.plan import NO_TRIMMING, MaxTokens

_PUBLISHED = (
    *("cost_usd", "uncached_cost_usd", "summary_cost_usd", "retention", "peak_tokens", "requests", "input_tokens"),
    *("cached_tokens", "output_tokens", "overflows", "trimmed_requests", "facts_needed", "facts_kept"),
    *("expectations", "expectations_met", "summary_calls"),
)
_BY_MODEL = ("requests", "input_tokens", "cost_usd", "net_cost_usd", "facts_needed", "facts_kept", "user_kept")


@dataclass(frozen=True, slots=True)
class LostFact:
    """A needed fact that was not in the request."""

    conversation: str
    turn: int
    question: str
    fact: str
    source_role: str | None  # None for an expectation that the log never held
    source_message: int | None  # its position in the conversation, from 1
    source_line: int | None
    source_text: str
    stage: str
    expected: bool
    reason: str


class StageFigures(NamedTuple):
    messages_removed: int = 0  # logged messages, each counted once however often this stage removed it
    messages_shortened: int = 0
    tokens_saved: int = 0  # over all requests, less what the stage's notes added
    summaries_written: int = 0


@dataclass(kw_only=True)
class Figures:
    """Sums over requests. A cost is None if any part of it is unknown."""

    requests: int = 0
    acting_requests: int = 0  # whose reply runs a tool or a command
    trimmed_requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    uncached_cost_usd: float | None = 0.0
    summary_calls: int = 0
    summary_cost_usd: float | None = 0.0
    refetch_cost_usd: float | None = 0.0  # of fetching again what an agent needed and lacked
    overflows: int = 0
    facts_needed: int = 0
    facts_kept: int = 0
    expectations: int = 0
    expectations_met: int = 0
    user_words: int = 0  # said before each trimmed request, summed over them
    user_words_kept: int = 0

    @property
    def retention(self) -> float | None:
        return self.facts_kept / self.facts_needed if self.facts_needed else None

    @property
    def user_kept(self) -> float:
        return self.user_words_kept / self.user_words if self.user_words else 1.0

    @property
    def net_cost_usd(self) -> float | None:
        return plus(self.cost_usd, self.refetch_cost_usd)

    @property
    def unmet(self) -> int:
        return self.expectations - self.expectations_met

    def add(self, other: "Figures") -> None:
        for name in _SUMS:
            setattr(self, name, plus(getattr(self, name), getattr(other, name)))

    def rounded(self, *names: str) -> Json:
        values = {name: getattr(self, name) for name in names}
        return {n: round(v, 10 if n.endswith("usd") else 6) if isinstance(v, float) else v for n, v in values.items()}


_SUMS = tuple(one.name for one in fields(Figures))


@dataclass
class Row(Figures):
    """One strategy at one budget, stable or per turn."""

    name: str = NO_TRIMMING
    max_tokens: MaxTokens | None = None
    stable: bool = False
    pipeline: list[Json] = field(default_factory=list)
    peak_tokens: int = 0
    sampled: bool = False  # some of its turns are estimated from others
    by_model: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    stages: dict[str, StageFigures] = field(default_factory=dict)
    lost: list[LostFact] = field(default_factory=list)
    samples: Counter[tuple[int, int]] = field(default_factory=Counter)  # conversations, by facts kept and needed

    @classmethod
    def of(cls, options: Settings) -> "Row":
        stages = [stage_entry(stage) for stage in options.strategy.stages]
        return cls(options.strategy.name, options.max_tokens, options.stable, stages)

    @property
    def trims(self) -> bool:
        return self.max_tokens is not None

    @property
    def budget_too_small(self) -> bool:
        """More requests overflow than are trimmed. They count untrimmed, so the row's figures flatter it."""
        return self.trims and self.overflows > self.trimmed_requests

    @property
    def retention_error(self) -> float:
        """The standard error of `retention`. A conversation's facts go together, so it is one sample."""
        count, share = self.samples.total(), self.retention or 0
        if count < 2:
            return 0.0
        squares = sum(times * (kept - share * needed) ** 2 for (kept, needed), times in self.samples.items())
        return float((squares * count / (count - 1)) ** 0.5 / self.facts_needed)

    def add_conversation(self, one: "Row") -> None:
        self.add(one)
        self.peak_tokens = max(self.peak_tokens, one.peak_tokens)
        self.sampled |= one.sampled
        for model, figures in one.by_model.items():
            self.by_model[model].add(figures)
        for name, stage in one.stages.items():
            self.stages[name] = StageFigures(*map(add, self.stages.get(name, StageFigures()), stage))
        self.samples[one.facts_kept, one.facts_needed] += one.facts_needed > 0

    def identity(self) -> Json:
        return {"name": self.name, "max_tokens": self.max_tokens, "stable": self.stable}

    def models_json(self) -> list[Json]:
        return [{"model": name, **figures.rounded(*_BY_MODEL)} for name, figures in self.by_model.items()]

    def figures(self) -> Json:
        """The fields of the JSON that are single values."""
        return self.identity() | self.rounded(*_PUBLISHED)


def plus(total: float | None, more: float | None) -> float | None:
    """A sum with an unknown part is unknown."""
    return None if total is None or more is None else total + more
