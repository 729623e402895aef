"""The result of an audit. It keeps sums and a few examples, and a small record of each uncached opening."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from ctxcli.core.transcript import Json
from ctxcli.counting.result import Totals

FindingKind = Literal[
    "cache-expired",
    "prefix-changed",
    "model-switched",
    "cache-missed",
    "cache-unused",
    "repeated-result",
    "large-result",
    "unused-tools",
]
LARGE_RESULT = 5000  # tokens

_EXAMPLES, _TOOLS_NAMED = 3, 5
_FIXES: dict[FindingKind, str] = {
    "cache-expired": "Compact or start afresh before a long pause.",
    "prefix-changed": "Keep what was sent unchanged, and put what varies at the end. Trim seldom: ctx trim --stable.",
    "model-switched": "Each model has its own cache. Switch at the start of a conversation, or after compacting.",
    "cache-missed": "To tell a changed prefix from the provider's own misses, log whole requests: ctx serve --log.",
    "cache-unused": "Mark the system prompt and newest message with cache_control (OpenAI: prompt_cache_breakpoint).",
    "repeated-result": 'Have the tool answer "unchanged" while its earlier result is still in the context.',
    "large-result": f"Page or filter what the tool returns. The cost is of the part above {LARGE_RESULT:,} tokens.",
    "unused-tools": "Remove them, or load them on demand",
}
_LONGER_LIFETIMES = {"anthropic": 'Anthropic\'s ttl of "1h"', "openai": "OpenAI's longer prompt cache retention"}


class Example(NamedTuple):
    cost_usd: float
    conversation: str
    turn: int
    detail: str


@dataclass(frozen=True, slots=True)
class Cases:
    """Some cases of waste. `cost_usd` is what mending them would have saved."""

    cost_usd: float = 0.0
    count: int = 0
    examples: tuple[Example, ...] = ()  # the costliest

    @classmethod
    def of(cls, example: Example, count: int = 1) -> "Cases":
        return cls(example.cost_usd, count, (example,))

    def __add__(self, more: "Cases") -> "Cases":
        examples = sorted(self.examples + more.examples, key=lambda example: -example.cost_usd)[:_EXAMPLES]
        return Cases(self.cost_usd + more.cost_usd, self.count + more.count, tuple(examples))


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding(Cases):
    """Every case of one kind."""

    kind: FindingKind
    fix: str

    def to_json(self) -> Json:
        examples = [{**one._asdict(), "cost_usd": round(one.cost_usd, 10)} for one in self.examples]
        sums = {"cost_usd": round(self.cost_usd, 10), "count": self.count}
        return {"kind": self.kind, **sums, "fix": self.fix, "examples": examples}


class Prompt(NamedTuple):
    """The tools and system prompt with which conversations start, on one model."""

    digest: bytes
    lifetime: float  # in the cache
    tool_shares: tuple[tuple[str, float], ...]  # of its tokens


class Opening(NamedTuple):
    """A conversation's first request, which sent its prompt uncached."""

    at: float
    conversation: str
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
    """No dollar is in two findings: cache findings come first, and the rest are priced as if those were mended."""

    totals: Totals = field(default_factory=Totals)
    # By provider: what the longer cache lifetime would have saved, and what its dearer writes would have added.
    longer_lifetime: dict[str, tuple[float, float]] = field(default_factory=dict)
    called: set[str] = field(default_factory=set)
    definitions: defaultdict[str, Cases] = field(default_factory=lambda: defaultdict(Cases))  # by tool, called or not
    openings: defaultdict[Prompt, list[Opening]] = field(default_factory=lambda: defaultdict(list))
    _cases: defaultdict[FindingKind, Cases] = field(default_factory=lambda: defaultdict(Cases))
    _tools: dict[str, ToolCost] = field(default_factory=dict)

    def found(self, kind: FindingKind, example: Example) -> None:
        self._cases[kind] += Cases.of(example)

    def returned(self, more: ToolCost) -> None:
        name, calls, tokens, cost = self._tools.get(more.name, ToolCost(more.name))
        self._tools[name] = ToolCost(name, calls + more.calls, tokens + more.tokens, cost + more.cost_usd)

    def weigh_longer_lifetime(self, provider: str, saves_usd: float, adds_usd: float) -> None:
        saves, adds = self.longer_lifetime.get(provider, (0, 0))
        self.longer_lifetime[provider] = saves + saves_usd, adds + adds_usd

    def add(self, other: "Audit") -> None:
        self.totals = self.totals.plus(other.totals)
        self.called |= other.called
        for provider, longer in other.longer_lifetime.items():
            self.weigh_longer_lifetime(provider, *longer)
        for kind, cases in other._cases.items():
            self._cases[kind] += cases
        for name, cases in other.definitions.items():
            self.definitions[name] += cases
        for prompt, openings in other.openings.items():
            self.openings[prompt] += openings
        for tool in other._tools.values():
            self.returned(tool)

    @property
    def findings(self) -> list[Finding]:
        """The costliest first. A tool is unused only if no conversation called it."""
        cases, fixes = self._cases.copy(), _FIXES | {"cache-expired": self._expiry_fix()}
        unused = sorted(
            self.definitions.keys() - self.called, key=lambda name: (-self.definitions[name].cost_usd, name)
        )
        for one in map(self.definitions.__getitem__, unused):
            cases["unused-tools"] += Cases(one.cost_usd, 1, one.examples[:1])
        more = f" and {len(unused) - _TOOLS_NAMED:,} more" * (len(unused) > _TOOLS_NAMED)
        fixes["unused-tools"] += f": {', '.join(name[:64] for name in unused[:_TOOLS_NAMED])}{more}."
        for prompt, openings in self.openings.items():
            cases["cache-unused"] += self._shared(prompt, sorted(openings))
        found = (Finding(c.cost_usd, c.count, c.examples, kind=kind, fix=fixes[kind]) for kind, c in cases.items())
        return sorted((one for one in found if one.cost_usd > 0), key=lambda finding: -finding.cost_usd)

    def _shared(self, prompt: Prompt, openings: list[Opening]) -> Cases:
        """What caching the prompt would have saved between conversations. Unused tools have their own finding."""
        warm = [False, *(after.at - before.at <= prompt.lifetime for before, after in pairwise(openings))]
        saved = sum(o.tokens * (o.read_saves if hit else o.write_saves) for o, hit in zip(openings, warm, strict=True))
        saved *= 1 - sum(share for name, share in prompt.tool_shares if name not in self.called)
        if saved <= 0:
            return Cases()
        one = openings[warm.index(True)]
        detail = f"{len(openings):,} conversations began with the same {one.tokens:,} tokens at the full price"
        return Cases.of(Example(saved, one.conversation, one.turn, detail), sum(not o.counted for o in openings))

    @property
    def avoidable_usd(self) -> float:
        return sum(finding.cost_usd for finding in self.findings)

    @property
    def tools(self) -> list[ToolCost]:
        return sorted(self._tools.values(), key=lambda tool: (-tool.cost_usd, tool.name))

    def to_json(self) -> Json:
        return {
            **self.totals.to_json(),
            "avoidable_usd": round(self.avoidable_usd, 10),
            "findings": [finding.to_json() for finding in self.findings],
            "longer_lifetime": [
                {"provider": provider, "saves_usd": round(saves, 10), "adds_usd": round(adds, 10)}
                for provider, (saves, adds) in self.longer_lifetime.items()
                if saves
            ],
            "tools": [{**tool._asdict(), "cost_usd": round(tool.cost_usd, 10)} for tool in self.tools],
        }

    def _expiry_fix(self) -> str:
        verdicts, pays = [], False
        for provider, (saves, adds) in sorted(self.longer_lifetime.items(), key=lambda one: one[1][1] - one[1][0]):
            if saves:
                places, setting = 2 if saves >= 0.1 else 4, _LONGER_LIFETIMES[provider]
                verdict = f"Ask for {setting}" if saves > adds else f"{setting} would not have paid"
                writes = f" and adds ${adds:,.{places}f} in writes" * bool(adds)
                verdicts.append(f"{verdict}: it saves ${saves:,.{places}f}{writes}.")
                pays |= saves > adds
        verdicts = verdicts or ["No longer lifetime would have prevented it."]
        return " ".join(verdicts if pays else [*verdicts, _FIXES["cache-expired"]])
