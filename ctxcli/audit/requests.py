"""A conversation's requests, each with what it held and what it paid."""

from dataclasses import dataclass
from typing import NamedTuple

from ctxcli.core.envelope import Envelope
from ctxcli.core.transcript import Step
from ctxcli.core.usage import Usage
from ctxcli.counting.result import Turn
from ctxcli.pricing import Model
from ctxcli.pricing.rates import Rates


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
    mended: Usage  # its input with the cache findings mended

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.context.steps[: self.position]

    def input_cost(self, usage: Usage) -> float:
        plain, read, write, write_long = self.rates.input_rates
        written = usage.cache_write * write + usage.cache_write_long * write_long
        return (usage.plain_input * plain + usage.cache_read * read + written) / 1e6
