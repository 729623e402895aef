"""The result of an audit: the waste that was found, and the changes that would avoid it.

It keeps sums and a few examples, and a small record of each uncached opening.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import attrgetter
from typing import Literal, NamedTuple

from ctxcli.core.currency import shown_currency
from ctxcli.core.transcript import Heading, Json
from ctxcli.counting.result import Totals

FindingKind = Literal[
    "cache-expired",
    "prefix-changed",
    "model-switched",
    "cache-split",
    "results-cleared",
    "reasoning-dropped",
    "cache-missed",
    "cache-unused",
    "repeated-result",
    "large-result",
    "unused-tools",
]

_EXAMPLES, _PLACES_NAMED = 3, 4
_REMOVE_TOOLS = "Remove the tools that are never called, or load them on demand."
_WHY_NO_CHANGE: dict[FindingKind, str] = {
    "cache-expired": "Compacting or starting afresh before a long pause makes the next request cheaper.",
    "prefix-changed": "An occasional edit of the history, such as a stable cut, loses the cache once.",
    "results-cleared": "Clearing loses the cache once, and makes later requests smaller.",
    "reasoning-dropped": "The model forgets its reasoning when the user speaks, and what followed it is sent afresh.",
    "cache-missed": "No provider promises a hit. Where a log lacks whole requests, ctx serve --log may show a cause.",
}
_cost = attrgetter("cost_usd")


class Example(NamedTuple):
    cost_usd: float
    conversation: Heading
    turn: int
    detail: str

    def to_json(self) -> Json:
        named = {"conversation": self.conversation.id, "title": self.conversation.title}
        return {"cost_usd": round(self.cost_usd, 10), **named, "turn": self.turn, "detail": self.detail}


@dataclass(frozen=True, slots=True)
class Cases:
    """Some cases of waste. `cost_usd` is what would have been saved without them."""

    cost_usd: float = 0.0
    count: int = 0
    examples: tuple[Example, ...] = ()  # the costliest
    places: dict[str, float] = field(default_factory=dict)  # the dollars of each model or tool

    @classmethod
    def of(cls, example: Example, place: str, count: int = 1) -> "Cases":
        return cls(example.cost_usd, count, (example,), {place: example.cost_usd})

    def __add__(self, more: "Cases") -> "Cases":
        examples = sorted(self.examples + more.examples, key=_cost, reverse=True)[:_EXAMPLES]
        places = self.places | {name: self.places.get(name, 0) + cost for name, cost in more.places.items()}
        return Cases(self.cost_usd + more.cost_usd, self.count + more.count, tuple(examples), places)

    @property
    def where(self) -> str:
        names = [name[:64] for name, _ in Counter(self.places).most_common(_PLACES_NAMED)]
        return ", ".join(names) + f" and {len(self.places) - len(names):,} more" * (len(self.places) > len(names))


class Finding(NamedTuple):
    """The cases of one kind that one change avoids, or that none does."""

    kind: FindingKind
    cases: Cases
    advice: str  # the change, or else why there is none
    saving_usd: float = 0.0  # of the change, less what it adds


class Trimming(NamedTuple):
    """What replay says of the default strategy with stable cuts."""

    saving_usd: float
    budget: int
    unlogged: int  # tokens of prompt that the log lacks, and that a budget for whole requests has to add
    facts_needed: int
    facts_kept: int
    best: Heading  # the conversation in which it saves most
    best_usd: float
    sampled: int | None  # the conversations that were replayed, if not all were


class Change(NamedTuple):
    change: str
    where: str
    saving_usd: float
    basis: Finding | Trimming

    def to_json(self) -> Json:
        kind = self.basis.kind if isinstance(self.basis, Finding) else "trimming"
        return {"change": self.change, "where": self.where, "saving_usd": round(self.saving_usd, 10), "kind": kind}


class LongerLifetime(NamedTuple):
    """A provider's setting that keeps its cache for longer."""

    provider: str
    change: str


class Prompt(NamedTuple):
    """The tools and system prompt with which conversations start, on one model."""

    digest: bytes
    model: str
    change: str  # the way to cache it
    lifetime: float  # in the cache
    tool_shares: tuple[tuple[str, float], ...]  # of its tokens


class Opening(NamedTuple):
    """A conversation's first request, which sent its prompt uncached."""

    at: float
    conversation: Heading
    turn: int
    tokens: int  # of the prompt
    read_saves: float  # dollars a token
    write_saves: float  # zero or less
    counted: bool  # its conversation is a case of `cache-unused` already


class ToolCost(NamedTuple):
    """A tool's results, and what they cost in every request that held them."""

    name: str
    calls: int = 0
    tokens: int = 0
    cost_usd: float = 0.0


@dataclass
class Audit:
    """No dollar is in two findings: cache findings come first, and the rest are priced as if those were fixed."""

    totals: Totals = field(default_factory=Totals)
    trimming: Trimming | None = None
    cases: defaultdict[tuple[FindingKind, str], Cases] = field(default_factory=lambda: defaultdict(Cases))  # by change
    dearer_writes: defaultdict[LongerLifetime, float] = field(default_factory=lambda: defaultdict(float))
    called: set[str] = field(default_factory=set)
    definitions: defaultdict[str, Cases] = field(default_factory=lambda: defaultdict(Cases))  # by tool, called or not
    openings: defaultdict[Prompt, list[Opening]] = field(default_factory=lambda: defaultdict(list))
    _tools: dict[str, ToolCost] = field(default_factory=dict)

    def found(self, kind: FindingKind, change: str, place: str, example: Example) -> None:
        """Records a case. `change` is empty if none would avoid it, and `place` is a model or a tool."""
        self.cases[kind, change] += Cases.of(example, place)

    def returned(self, more: ToolCost) -> None:
        name, calls, tokens, cost = self._tools.get(more.name, ToolCost(more.name))
        self._tools[name] = ToolCost(name, calls + more.calls, tokens + more.tokens, cost + more.cost_usd)

    def add(self, other: "Audit") -> None:
        self.totals = self.totals.plus(other.totals)
        self.called |= other.called
        for setting, dollars in other.dearer_writes.items():
            self.dearer_writes[setting] += dollars
        for key, cases in other.cases.items():
            self.cases[key] += cases
        for name, cases in other.definitions.items():
            self.definitions[name] += cases
        for prompt, openings in other.openings.items():
            self.openings[prompt] += openings
        for tool in other._tools.values():
            self.returned(tool)

    @property
    def findings(self) -> list[Finding]:
        """The costliest first. A tool is unused only if no conversation called it."""
        cases, reasons = self.cases.copy(), _WHY_NO_CHANGE.copy()
        added = {setting.change: adds for setting, adds in self.dearer_writes.items()}
        for name in sorted(self.definitions.keys() - self.called):
            one = self.definitions[name]
            cases["unused-tools", _REMOVE_TOOLS] += replace(one, count=1, examples=one.examples[:1])
        for prompt, openings in self.openings.items():
            cases["cache-unused", prompt.change] += self._shared(prompt, sorted(openings, key=attrgetter("at")))
        for setting, saves, adds in self._lifetimes():
            if saves <= adds:
                cases["cache-expired", ""] += cases.pop(("cache-expired", setting.change))
                saved, paid = (shown_currency().written(d, 2 if adds >= 1 else 3) for d in (saves, adds))
                reasons["cache-expired"] += f" A longer lifetime would have saved {saved} and added {paid} in writes."
        found = [
            Finding(kind, one, change, one.cost_usd - added.get(change, 0))
            if change
            else Finding(kind, one, reasons[kind])
            for (kind, change), one in cases.items()
            if one.cost_usd > 0
        ]
        return sorted(found, key=lambda finding: -finding.cases.cost_usd)

    def _lifetimes(self) -> list[tuple[LongerLifetime, float, float]]:
        """Each longer lifetime that would have prevented a miss, with the dollars that it saves and adds."""
        return [
            (setting, rescued.cost_usd, adds)
            for setting, adds in self.dearer_writes.items()
            if (rescued := self.cases.get(("cache-expired", setting.change)))
        ]

    def _shared(self, prompt: Prompt, openings: list[Opening]) -> Cases:
        """What caching the prompt would have saved between conversations. Unused tools have their own finding."""
        warm = [False, *(after.at - before.at <= prompt.lifetime for before, after in pairwise(openings))]
        saved = sum(o.tokens * (o.read_saves if hit else o.write_saves) for o, hit in zip(openings, warm, strict=True))
        saved *= 1 - sum(share for name, share in prompt.tool_shares if name not in self.called)
        if saved <= 0:
            return Cases()
        one = openings[warm.index(True)]
        detail = f"{len(openings):,} conversations began with the same {one.tokens:,} tokens at the full price"
        example = Example(saved, one.conversation, one.turn, detail)
        return Cases.of(example, prompt.model, sum(not opening.counted for opening in openings))

    @property
    def changes(self) -> list[Change]:
        """The largest saving first."""
        changes = [Change(one.advice, one.cases.where, one.saving_usd, one) for one in self.findings if one.saving_usd]
        if trim := self.trimming:
            change = f"Trim old history, in a few large cuts: --max-tokens {trim.budget + trim.unlogged} --stable."
            where = "ctx run, ctx serve or ctxcli.Trimmer"
            if trim.unlogged:
                where += (
                    f". That is {trim.budget:,} for what the log holds, and {trim.unlogged:,} for a prompt it lacks"
                )
            changes.append(Change(change, where, trim.saving_usd, trim))
        return sorted(changes, key=lambda change: -change.saving_usd)

    @property
    def avoidable_usd(self) -> float:
        """Trimming removes some of the same waste as the other changes, so only the larger of the two is certain."""
        return max(sum(one.saving_usd for one in self.findings), self.trimming.saving_usd if self.trimming else 0)

    @property
    def tools(self) -> list[ToolCost]:
        return sorted(self._tools.values(), key=lambda tool: (-tool.cost_usd, tool.name))

    def to_json(self) -> Json:
        by_kind: defaultdict[FindingKind, list[Finding]] = defaultdict(list)
        for finding in self.findings:
            by_kind[finding.kind].append(finding)
        return {
            **self.totals.to_json(),
            "avoidable_usd": round(self.avoidable_usd, 10),
            "changes": [change.to_json() for change in self.changes],
            "findings": sorted(map(_kind_json, by_kind.values()), key=lambda kind: -kind["cost_usd"]),
            "longer_lifetime": [
                {"provider": setting.provider, "saves_usd": round(saves, 10), "adds_usd": round(adds, 10)}
                for setting, saves, adds in self._lifetimes()
            ],
            "tools": [{**tool._asdict(), "cost_usd": round(tool.cost_usd, 10)} for tool in self.tools],
        }


def _kind_json(findings: list[Finding]) -> Json:
    """One entry for all the findings of a kind."""
    cases = sum((finding.cases for finding in findings), Cases())
    return {
        "kind": findings[0].kind,
        "cost_usd": round(cases.cost_usd, 10),
        "count": cases.count,
        "fix": " ".join(finding.advice for finding in sorted(findings, key=lambda finding: -finding.saving_usd)),
        "examples": [example.to_json() for example in cases.examples],
    }
