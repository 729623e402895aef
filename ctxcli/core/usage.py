"""What a request was billed for: tokens in buckets that do not overlap, and whatever else bears on its price."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

Terms = tuple[tuple[str, str], ...]  # what sets a request apart from standard rates, such as ("service_tier", "flex")


@dataclass(frozen=True, slots=True)
class Usage:
    plain_input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0  # written for the longer, dearer lifetime
    output: int = 0
    reasoning: int = 0
    billed_usd: float | None = None  # the cost that the log itself records
    units: tuple[tuple[str, float], ...] = ()  # parts of a bucket, such as "input_audio", and fees: "web_searches"
    terms: Terms = ()
    # Further passes that the provider ran for this request, such as a compaction, each with its model if that differs.
    iterations: tuple[tuple[str | None, "Usage"], ...] = ()
    stated_no_hit: bool = field(default=False, compare=False)  # the log says so, and is not just silent on the cache
    billed_amount: float | None = None  # in place of `billed_usd`, where the log has another currency
    billed_currency: str = "USD"
    free: bool = False  # reported but not charged for, as with some refusals or an answer from a gateway's own cache
    estimated: bool = False  # the log lacks a figure, and ctx estimated it
    summed: bool = False  # it is the sum of several requests, so its input is not the size of a context

    @property
    def input_tokens(self) -> int:
        return self.plain_input + self.cache_read + self.cache_write + self.cache_write_long

    @property
    def output_tokens(self) -> int:
        return self.output + self.reasoning

    def with_fee(self, unit: str, amount: float) -> "Usage":
        units = dict(self.units)
        return replace(self, units=tuple(sorted((units | {unit: units.get(unit, 0) + amount}).items())))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Usage":
        """Undoes `dataclasses.asdict` and a trip through JSON."""
        pairs: dict[str, Any] = {key: tuple(map(tuple, fields.get(key, ()))) for key in ("units", "terms")}
        pairs["iterations"] = tuple((model, cls.from_json(usage)) for model, usage in fields.get("iterations", ()))
        return cls(**{**fields, **pairs})


class SessionCost(NamedTuple):
    """The session that a conversation is part of, with its subagents, and the cost that the log states for it all."""

    id: str
    stated_usd: float | None = None
    origin: str | None = None  # the same in a session and its forks, whose stated costs include the session's
