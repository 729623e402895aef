"""`ctx models`."""

from functools import partial
from os.path import exists
from typing import TYPE_CHECKING, Annotated

import typer

from ctxcli.cli.command import AsJson, command, flag
from ctxcli.cli.output import print_json, warn
from ctxcli.cli.reading import source_of
from ctxcli.core.config import Config
from ctxcli.core.currency import with_amounts
from ctxcli.core.errors import CtxError, Status
from ctxcli.settings import BillingSettings, InputSettings, ModelSettings

if TYPE_CHECKING:
    from ctxcli.counting.billing import Workload
    from ctxcli.input.batch import Source
    from ctxcli.pricing import Catalog, Model

_LOG_ENDINGS = (".json", ".jsonl", ".gz", "/")


@command
def models(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME|PATH", help="Models or parts of their names, and logs that they must fit."),
    ] = None,
    max_cost: Annotated[
        float | None, flag("--max-cost", "Dollars per request, on average over the log.", metavar="USD", min=0)
    ] = None,
    *,
    billing: BillingSettings,
    as_json: AsJson = False,
    limits: ModelSettings,
    reading: InputSettings,
    config: Config,
) -> None:
    """Show models' limits and prices, or those that fit a log.

    \b
    Examples:
      ctx models
      ctx models gpt-4o-mini
      ctx models claude --json
      ctx models chat.jsonl --max-cost 0.002
    """
    paths = [name for name in names or [] if name == "-" or exists(name) or name.lower().endswith(_LOG_ENDINGS)]
    log = source_of(reading, paths, join=True) if paths or reading.app or max_cost is not None else None
    from ctxcli.pricing import Catalog
    from ctxcli.pricing.price_list import source
    from ctxcli.report import models as report
    from ctxcli.report.terminal import console

    catalog = Catalog.of(limits, config)
    chosen = _chosen(catalog, [name for name in names or [] if name not in paths])
    if log:
        fitting = _fitting(chosen, catalog, log, billing, max_cost)
        if not as_json:
            report.print_fitting(console(), fitting, len(chosen), source())
        for model, workload in fitting if as_json else ():
            figures = {"peak_tokens": workload.peak_tokens, "cost_per_request_usd": workload.cost_per_request}
            print_json(
                with_amounts(
                    {**report.model_json(model, source()), **figures, "cost_usd": round(workload.cost_usd, 10)}
                )
            )
    elif as_json:
        for model in chosen:
            print_json(report.model_json(model, source()))
    elif len(chosen) == 1:
        report.print_model(console(), chosen[0], source())
    else:
        report.print_models(console(), chosen, source())


def _chosen(catalog: "Catalog", names: list[str]) -> "list[Model]":
    """A name that is no model's stands for all models that have it in their name or provider."""
    if not names:
        return catalog.models()
    chosen = []
    for name in names:
        model = catalog.model(name)
        if model.warning is None:
            chosen.append(model)
        elif alike := [one for one in catalog.models() if name.lower() in f"{one.provider} {one.name}".lower()]:
            chosen += alike
        else:
            raise CtxError(model.warning)
    return chosen


def _fitting(
    chosen: "list[Model]", catalog: "Catalog", log: "Source", billing: BillingSettings, max_cost: float | None
) -> "list[tuple[Model, Workload]]":
    """Cheapest first."""
    from ctxcli.counting.billing import Workload, workloads
    from ctxcli.input.batch import each
    from ctxcli.report.figures import money

    known = [model for model in chosen if model.periods and model.max_input]
    if not known:
        raise CtxError("the model's window or prices are unknown", hint="Give them with flags or in ctx.toml.")
    job = partial(workloads, [model.name for model in known], catalog, billing.cache_mode, billing.recount)
    sums = [Workload()] * len(known)
    for found in each(job, log, warn, effort=len(known)):
        sums = list(map(Workload.plus, sums, found))
    held = [pair for pair in zip(known, sums, strict=True) if pair[1].peak_tokens <= (pair[0].max_input or 0)]
    held.sort(key=lambda pair: pair[1].cost_usd)
    if not held:
        cause = f"no model's window holds the largest request, of {min(one.peak_tokens for one in sums):,} tokens"
        raise CtxError(cause, hint="See what ctx trim can do for it.", status=Status.REFUSED)
    if max_cost is not None and held[0][1].cost_per_request > max_cost:
        hint = f"The cheapest that fits is {held[0][0].name}, at {money(held[0][1].cost_per_request)}."
        raise CtxError(f"no model fits the log within {money(max_cost)} a request", hint=hint, status=Status.REFUSED)
    return [pair for pair in held if max_cost is None or pair[1].cost_per_request <= max_cost]
