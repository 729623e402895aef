"""Prices one request: each of its passes on its own model, with a warning for whatever has no price."""

from dataclasses import replace
from typing import NamedTuple

from ctxcli.core.usage import Usage
from ctxcli.pricing import Catalog, Model
from ctxcli.pricing.rates import Cost


class Charge(NamedTuple):
    """One pass of a model over a prompt. Most requests have exactly one."""

    model: str
    usage: Usage
    cost: Cost | None  # None where the price is unknown
    incomplete: bool = False  # its usage has tokens or fees that the cost leaves out


def charges_of(
    usage: Usage, model: Model, at: float | None, catalog: Catalog, warnings: dict[str, None], trust_log: bool
) -> tuple[Charge, ...]:
    """The request's own pass, then those of `usage.iterations`. Adds what the user should know to `warnings`.

    With `trust_log`, a cost that the log records stands in for an unknown price.
    """
    own = _charge(usage, model, at, warnings)
    if own.cost is None and trust_log and usage.billed_usd is not None:
        return (own._replace(cost=Cost(other=usage.billed_usd)),)
    if not usage.iterations:
        return (own,)
    return own, *(
        _charge(more, catalog.model(name) if name else model, at, warnings) for name, more in usage.iterations
    )


def _charge(usage: Usage, model: Model, at: float | None, warnings: dict[str, None]) -> Charge:
    if usage.free:
        return Charge(model.name, usage, Cost())
    if model.warning:
        warnings[model.warning] = None
    if (period := model.period(usage.terms, at)) is None:
        return Charge(model.name, usage, None)
    rates = period.tier(0 if usage.summed else usage.input_tokens)
    for term in period.unlisted:
        warnings[f"no {term!r} rate is known for {model.name} on that date, so its standard rate is used"] = None
    if not usage.units:
        return Charge(model.name, usage, rates.cost(usage))
    if model.family.maker == "google" and model.family.version < 3:  # a prompt's searches are billed as one
        units = tuple((unit, 1 if unit == "web_searches" else amount) for unit, amount in usage.units)
        usage = replace(usage, units=units)
    for unit in (unpriced := rates.unpriced(usage)):
        warnings[f"{unit!r} has no known price on {model.name}, and is left out: the cost is incomplete"] = None
    return Charge(model.name, usage, rates.cost(usage), bool(unpriced))
