"""What a log would need and cost on each of many models."""

from typing import NamedTuple

from ctxcli.core.transcript import Transcript
from ctxcli.core.usage import Usage
from ctxcli.counting.billing import Billing
from ctxcli.pricing import Catalog


class Demand(NamedTuple):
    requests: int = 0
    peak_tokens: int = 0
    cost_usd: float = 0.0

    def plus(self, other: "Demand") -> "Demand":
        peak = max(self.peak_tokens, other.peak_tokens)
        return Demand(self.requests + other.requests, peak, self.cost_usd + other.cost_usd)

    @property
    def cost_per_request(self) -> float:
        return round(self.cost_usd / max(1, self.requests), 10)


def demands(names: list[str], catalog: Catalog, cache: str, recount: bool, transcript: Transcript) -> list[Demand]:
    """One for each of these models, which have prices."""
    return [_demand(Billing(transcript, catalog, name, cache, recount)) for name in names]


def _demand(billing: Billing) -> Demand:
    turns = billing.bare_turns()
    peak = max((turn.request_tokens for turn in turns), default=0)
    steps = billing.transcript.steps
    if turns and steps and steps[-1].messages[-1].role == "assistant":
        return Demand(len(turns), peak, sum(turn.cost_usd or 0 for turn in turns))
    waiting = sum(billing.shares_now())  # the request that is still to be answered
    costs = [turn.cost_usd for turn in turns] or [billing.model.cost(Usage(waiting))]
    return Demand(len(costs), max(peak, waiting), sum(cost or 0 for cost in costs))
