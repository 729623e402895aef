"""Models' limits and prices."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rich.console import Console

from ctxcli.core.transcript import Json
from ctxcli.counting.billing import Workload
from ctxcli.pricing import Model
from ctxcli.pricing.families import CHECKED, cache_rule
from ctxcli.pricing.rates import Rates
from ctxcli.report.figures import counted, decimals, money, number, percent, price, printable, short
from ctxcli.report.terminal import labelled, table


def model_json(model: Model, source: str) -> Json:
    tiers = [_rates_json(rates) for rates in model.tiers] or [dict.fromkeys(_rates_json(Rates(0, 0)))]
    return {
        "name": model.name,
        "provider": model.provider,
        "window": model.window,
        "max_input": model.max_input,
        **tiers[0],
        "tiers": [{"above": rates.above, **tier} for rates, tier in zip(model.tiers[1:], tiers[1:], strict=True)],
        "price_source": "ctx" if model.seller == "alibaba" else source if model.seller else "user",
        "checked": CHECKED,
    }


def _rates_json(rates: Rates) -> Json:
    return {f"{name}_price": rate for name, rate in rates._asdict().items() if name not in ("above", "units")}


def print_models(out: Console, models: Sequence[Model], source: str) -> None:
    made = table("Model", "Provider", ">Window", ">Max in", ">Input", ">Cached", ">Output")
    for model in models:
        rates = model.tiers[0] if model.tiers else None
        prices = map(price, (rates.input, rates.cache_read, rates.output) if rates else (None,) * 3)
        limits = (short(limit) if limit else "-" for limit in (model.window, model.max_input))
        name = printable(model.name) + (" +" if len(model.tiers) > 1 else "")
        made.add_row(name, model.provider if model.seller else "yours", *limits, *prices)
    out.print(made)
    tiered = " + marks higher rates for long requests." if any(len(model.tiers) > 1 for model in models) else ""
    out.print(f"\nPrices are per million tokens.{tiered} {_dated(source)}", style="dim")


def print_model(out: Console, model: Model, source: str) -> None:
    rule, base = cache_rule(model.family), model.tiers[0] if model.tiers else None
    window = f"{number(model.window)} tokens" if model.window else "unknown"
    if model.max_input and model.max_input != model.window:
        window += f", of which at most {number(model.max_input)} input"
    life = f"{rule.lifetime / 3600:g} h" if rule.lifetime >= 3600 else f"{rule.lifetime / 60:g} min"
    cache = f"{'automatic' if rule.automatic else 'on request'}, from {number(rule.minimum)} tokens, kept about {life}"
    cache += "" if rule.known else " (assumed)"
    today = datetime.now(UTC).timestamp()
    changes = [f"{datetime.fromtimestamp(p.since, UTC):%Y-%m-%d}" for p in model.periods if p.since > today]
    notes = [f"prices change on {changes[0]}"] if changes else []
    notes += ["these are the peak rates"] if model.periods and model.periods[-1].hours else []
    notes += ["the international list; mainland China's is lower"] if model.seller == "alibaba" else []
    out.print(printable(model.name), style="bold")
    rows = {
        "Provider": model.provider
        + (f", as sold by {model.seller}" if model.seller not in ("", model.provider) else ""),
        "Window": window,
        "Prices": "\n".join(map(_rates_line, model.tiers)) or "unknown",
        "Cache": cache if base and base.cache_read is not None else "",
        "Note": "; ".join(notes),
        "Tokenizer": printable(model.tokenizer or ""),
        "Source": _dated("Alibaba" if model.seller == "alibaba" else source) if model.seller else "Your own settings.",
    }
    out.print(labelled(rows))


def _rates_line(rates: Rates) -> str:
    names = ("input", "output", "cache read", "cache write", "long-lived cache write")
    line = ", ".join(f"{price(rate)} {name}" for name, rate in zip(names, rates[:5], strict=True) if rate is not None)
    return f"above {number(rates.above)} tokens: {line}" if rates.above else f"{line}, per million tokens"


def print_fitting(out: Console, fitting: Sequence[tuple[Model, Workload]], tried: int, source: str) -> None:
    made = table("Model", "Provider", ">Max in", ">Peak", ">Window", ">Per call", ">Total")
    cheapest = next((workload for _, workload in fitting if workload.cost_usd), Workload())
    for model, workload in fitting:
        made.add_row(
            printable(model.name),
            model.provider,
            short(model.max_input or 0),
            number(workload.peak_tokens),
            percent(workload.peak_tokens, model.max_input or 0),
            money(workload.cost_per_request, decimals(cheapest.cost_per_request)),
            money(workload.cost_usd, decimals(cheapest.cost_usd)),
        )
    out.print(made)
    requests = counted(fitting[0][1].requests, "request")
    out.print(f"\n{len(fitting)} of {counted(tried, 'model')} fit the log's {requests}. {_dated(source)}", style="dim")


def _dated(source: str) -> str:
    return f"Prices from {source}; limits and cache rules as of {CHECKED}."
