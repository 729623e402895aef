"""`ctx tune`."""

import math
from typing import Annotated

import typer

from ctxcli.cli.command import AsJson, Paths, command, flag
from ctxcli.cli.comparing import CompareFlags, given, tell_warnings, watch
from ctxcli.cli.output import print_json, tell, warn
from ctxcli.cli.reading import catalog_for, source_of
from ctxcli.core.config import Config
from ctxcli.core.currency import with_amounts
from ctxcli.core.errors import CtxError, Status
from ctxcli.settings import InputSettings, ModelSettings, ShapingSettings

_USUAL_RETENTION = 0.95


@command
def tune(
    paths: Paths = None,
    min_retention: Annotated[
        float | None,
        flag("--min-retention", "The share of needed facts to keep. Default: 0.95.", metavar="SHARE", min=0, max=1),
    ] = None,
    max_cost: Annotated[
        float | None, flag("--max-cost", "US dollars per request, on average.", metavar="USD", min=0)
    ] = None,
    as_json: AsJson = False,
    *,
    compare: CompareFlags,
    shaping: ShapingSettings,
    models: ModelSettings,
    inputs: InputSettings,
    config: Config,
) -> None:
    """Find the strategy, budget and options that meet a goal.

    With --min-retention the cheapest wins; with --max-cost alone, the one that keeps most. The winner is checked on
    conversations that the search did not see, and printed as a ctx.toml. Exit status 1 means that nothing met the goal.

    \b
    Examples:
      ctx tune logs/ --min-retention 0.95
      ctx tune logs/ --max-cost 0.004 > tuned.toml
      ctx trim chat.jsonl --config tuned.toml
    """
    source = source_of(inputs, paths, join=True)
    from ctxcli.input.rereadable import open_logs
    from ctxcli.replaying import tune as search
    from ctxcli.report.tune import cautions, tuning_json, tuning_toml
    from ctxcli.trim_setup import trim_options

    if not math.isfinite((min_retention or 0) + (max_cost or 0)):
        raise CtxError("--min-retention and --max-cost must be numbers")
    goal = search.Goal(_USUAL_RETENTION if min_retention is None and max_cost is None else min_retention, max_cost)
    source, catalog = catalog_for(source, models, config, [compare.model])
    plan = compare.plan(trim_options(shaping, config), catalog, config)
    if not plan.strategies:
        raise CtxError("there is no strategy to search", hint="Leave out --strategy none.")
    with open_logs(source, warn, watch) as logs:
        tuning = search.tune(logs, plan, goal)
    tell_warnings(tuning.searched)
    settings = ({"model": plan.model} if plan.model else {}) | given(shaping, models)
    if as_json:
        print_json(with_amounts(tuning_json(tuning, settings, config)))
    elif tuning.found:
        print(tuning_toml(tuning, settings, config), end="")
    for caution in cautions(tuning):
        (warn if tuning.found else tell)(caution)
    if not tuning.found:
        raise typer.Exit(Status.REFUSED)
