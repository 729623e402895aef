"""The results of counting."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import add
from typing import NamedTuple

from ctxcli.core.transcript import Heading, Json
from ctxcli.core.usage import SessionCost, Usage
from ctxcli.pricing import Model
from ctxcli.pricing.rates import Cost


class Shares(NamedTuple):
    """A request's tokens by where they come from."""

    system: int = 0
    user: int = 0
    assistant: int = 0
    tool: int = 0
    overhead: int = 0  # tool definitions, the output schema and the request's own framing
    hidden: int = 0  # billed, but not in the log


class Charge(NamedTuple):
    """One pass of a model over a prompt. Most requests have exactly one."""

    model: str
    usage: Usage
    cost: Cost | None  # None where the price is unknown
    incomplete: bool = False  # its usage has tokens or fees that the cost leaves out


class Turn(NamedTuple):
    """One answered request."""

    number: int
    usage: Usage  # of its own pass, whose input is the size of the context
    charges: tuple[Charge, ...]
    recorded: bool
    at: float | None = None
    latency: float | None = None
    resent: int = 0  # input that the request before it had sent too
    restarted: bool = False  # the first turn after a compaction or a rewind
    shares: Shares = Shares()
    requests: int = 1  # more only in a bill that is made just to be summed
    agent: str | None = None  # the subagent, or a trace's named agent, that made the request
    branch: str | None = None

    @property
    def model(self) -> str:
        return self.charges[0].model

    @property
    def cost_usd(self) -> float | None:
        costs = [sum(charge.cost) for charge in self.charges if charge.cost is not None]
        return round(sum(costs), 12) if len(costs) == len(self.charges) else None

    @property
    def request_tokens(self) -> int:
        """The size of its request, or 0 where the log has only a sum over several."""
        return 0 if self.usage.summed else self.usage.input_tokens

    def is_estimate(self, counted_exactly: bool) -> bool:
        return self.usage.estimated or not (self.recorded or counted_exactly)

    def to_json(self) -> Json:
        usages = [charge.usage for charge in self.charges]
        optional = {
            "billed_usd": self.usage.billed_usd,
            "timestamp": _iso(self.at),
            "latency_seconds": None if self.latency is None else round(self.latency, 3),
            "context_restarted": self.restarted or None,
            "estimated": self.usage.estimated or None,
        }
        return {
            "turn": self.number,
            "input_tokens": sum(usage.input_tokens for usage in usages),
            "cached_tokens": sum(usage.cache_read for usage in usages),
            "output_tokens": sum(usage.output_tokens for usage in usages),
            "cost_usd": self.cost_usd,
            "cost": None if self.cost_usd is None else _cost_of(self.charges).to_json(),
            "recorded": self.recorded,
            "cache_write_tokens": sum(usage.cache_write + usage.cache_write_long for usage in usages),
            "reasoning_tokens": sum(usage.reasoning for usage in usages),
            "model": self.model,
            **{key: value for key, value in optional.items() if value is not None},
        }


class Totals(NamedTuple):
    """Sums over turns and conversations. They stay one size however many are added."""

    conversations: int = 0
    turns: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    unpriced: int = 0  # conversations with a request whose price is unknown
    estimated: int = 0  # conversations with a turn that is neither recorded nor counted exactly
    assumed: int = 0  # conversations whose model neither the user nor the log named
    cost: Cost = Cost()  # of the requests that have a price
    incomplete: int = 0  # conversations whose usage has tokens or fees that the cost leaves out

    @classmethod
    def of(cls, turns: Sequence[Turn], model: Model, exact: bool) -> "Totals":
        """Of one conversation. With no turns, `model` decides whether it has a price."""
        charges = [charge for turn in turns for charge in turn.charges]
        return cls(
            1,
            sum(turn.requests for turn in turns),
            sum(charge.usage.input_tokens for charge in charges),
            sum(charge.usage.cache_read for charge in charges),
            sum(charge.usage.output_tokens for charge in charges),
            int(any(charge.cost is None for charge in charges) if turns else not model.periods),
            int(any(turn.is_estimate(exact) for turn in turns)),
            int(model.assumed),
            _cost_of(charges),
            int(any(charge.incomplete for charge in charges)),
        )

    def plus(self, other: "Totals") -> "Totals":
        return Totals._make([*map(add, self[:-2], other[:-2]), self.cost.plus(other.cost), self[-1] + other[-1]])

    @property
    def priced_usd(self) -> float:
        return round(self.cost.total, 10)

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.priced_usd

    def sums(self) -> Json:
        keys = ("input_tokens", "cached_tokens", "output_tokens", "cost_usd")
        sums = {key: getattr(self, key) for key in keys} | {"cost": None if self.unpriced else self.cost.to_json()}
        return sums | ({"incomplete": True} if self.incomplete else {})

    def to_json(self, **more: object) -> Json:
        return {
            "conversations": self.conversations,
            **self.sums(),
            "requests": self.turns,
            "model_assumed": bool(self.assumed),
            **more,
            "estimated_conversations": self.estimated,
            "unpriced_conversations": self.unpriced,
            "priced_cost_usd": self.priced_usd if self.priced_usd or self.unpriced < self.conversations else None,
        }


class Large(NamedTuple):
    """One of the largest messages."""

    tokens: int
    label: str  # its role, or the tool that it came from
    start: str
    turn: int | None  # the first that sent it; None if none has
    argument: str  # the first text among the arguments of the call that a result answers


class Jump(NamedTuple):
    """A request that is much larger than the one before."""

    turn: int
    tokens: int  # the growth
    largest: Large | None = None  # of the kind of message that added most; None if messages explain under half
    alike: int = 0  # the new messages of that kind
    explained: int = 0  # and their tokens


@dataclass(frozen=True, slots=True)
class Bill:
    """What the requests of one conversation cost."""

    id: str
    model: Model
    exact: bool  # what was counted is what the provider would bill, to the token
    turns: tuple[Turn, ...]
    totals: Totals
    user: str | None = None
    project: str | None = None
    undated: int = 0  # requests that are left out, as they have no time by which to select them
    warnings: tuple[str, ...] = ()
    title: str | None = None
    agent: str | None = None  # the coding agent whose log it is
    session: SessionCost | None = None

    @property
    def heading(self) -> Heading:
        return Heading(self.id, self.title, self.project, next((turn.at for turn in self.turns if turn.at), None))


@dataclass(frozen=True, slots=True, kw_only=True)
class Count(Bill):
    """A bill, and what the context holds."""

    shares: Shares  # of the whole transcript, sent now as one request
    messages: int = 0
    scale: float = 1.0  # the correction that recorded usage made to an estimate
    caching: bool = False  # the provider's cache was simulated for turns with no recorded usage
    unanswered: bool = False  # it is a request with no turn behind it, so only sending it has a price
    largest: tuple[Large, ...] = ()
    jumps: tuple[Jump, ...] = ()

    @property
    def context_tokens(self) -> int:
        return sum(self.shares) - self.shares.hidden

    @property
    def usage_now(self) -> Usage:
        """The input of the next request, with no cache."""
        return Usage(sum(self.shares))

    @property
    def peak_tokens(self) -> int:
        """The largest request: an answered one, or the transcript as it stands."""
        return max([self.context_tokens, *(turn.request_tokens for turn in self.turns)])

    @property
    def billed_usd(self) -> float | None:
        """The cost that the log itself records, where it does so for every turn."""
        billed = [turn.usage.billed_usd for turn in self.turns if turn.usage.billed_usd is not None]
        return round(sum(billed), 10) if billed and len(billed) == len(self.turns) else None

    def to_json(self) -> Json:
        billed = self.billed_usd
        return {
            "id": self.id,
            "title": self.title,
            **({"project": self.project} if self.project else {}),
            "model": self.model.name,
            "exact": self.exact,
            "context_tokens": self.context_tokens,
            **self.totals.sums(),
            **({} if billed is None else {"billed_usd": billed}),
            "hidden_tokens": self.shares.hidden,
            "model_assumed": self.model.assumed,
            "window": self.model.window,
            "tokens_by_role": {role: tokens for role, tokens in self.shares._asdict().items() if role != "hidden"},
            "turns": [turn.to_json() for turn in self.turns],
        }


def _cost_of(charges: Sequence[Charge]) -> Cost:
    return Cost(*map(sum, zip(*(charge.cost for charge in charges if charge.cost), strict=True)))


def _iso(at: float | None) -> str | None:
    try:
        return None if at is None else datetime.fromtimestamp(at, UTC).isoformat().replace("+00:00", "Z")
    except (OverflowError, ValueError, OSError):
        return None
