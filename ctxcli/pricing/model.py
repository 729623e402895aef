"""One model: its limits and what it charges."""

from dataclasses import dataclass, field

from ctxcli.core.usage import Terms, Usage
from ctxcli.pricing.families import Family
from ctxcli.pricing.listing import listing_of
from ctxcli.pricing.rates import Period, Rates, period_at


@dataclass(frozen=True, slots=True)
class Model:
    name: str  # as the user or the log spelled it
    family: Family = field(default_factory=Family)
    window: int | None = None
    input_limit: int | None = None  # only where the provider caps input below the window
    periods: tuple[Period, ...] = ()  # empty where the price is unknown
    seller: str = ""  # whose price list the rates are from; empty where the user set them
    tokenizer: str | None = None  # one that the user chose
    may_download: bool = False  # that tokenizer, if it is not on this machine
    warning: str | None = None
    assumed: bool = False  # neither the user nor the log named it
    listed_as: str = ""  # the name under which the price list has its rates for other terms
    window_given: bool = False  # by the user

    @property
    def window_assumed(self) -> bool:
        return self.assumed and not self.window_given

    @property
    def provider(self) -> str:
        """The maker, such as "openai", "anthropic", "google" or "deepseek", whoever resells the model."""
        return self.family.maker or self.seller or "unknown"

    @property
    def max_input(self) -> int | None:
        return min(filter(None, (self.window, self.input_limit)), default=None)

    @property
    def binds_thinking(self) -> bool:
        """Whether a thinking block is valid only after exactly the messages that it was written after."""
        maker, version, name = self.family
        return maker == "anthropic" and version >= (5.1 if "fable" in name or "mythos" in name else 5.5)

    @property
    def tiers(self) -> tuple[Rates, ...]:
        """Today's standard rates, lowest tier first."""
        return period_at(self.periods, None).tiers if self.periods else ()

    @property
    def cache_ratios(self) -> tuple[float, float, float]:
        """The prices of a cache read, a write and a long-lived write, as multiples of plain input. 1 where unknown."""
        if not (self.tiers and self.tiers[0].input):
            return 1, 1, 1
        plain, read, write, write_long = self.tiers[0].input_rates
        return read / plain, write / plain, write_long / plain

    def period(self, terms: Terms, at: float | None) -> Period | None:
        """The rates on these terms at that time, or None where the price is unknown. The user's own never vary."""
        listing = listing_of(self.listed_as, terms) if terms and self.seller else None
        periods = listing.periods if listing else self.periods
        return period_at(periods, at) if periods else None

    def cost(self, usage: Usage, at: float | None = None) -> float | None:
        """The dollars that one request cost at that time, without its `iterations`. None where the price is unknown."""
        period = self.period(usage.terms, at)
        return period.tier(usage.input_tokens).cost(usage).total if period else None
