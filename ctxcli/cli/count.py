"""`ctx count`."""

import sys
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ctxcli.cli.command import AsCsv, AsJson, FailOver, HtmlFile, Paths, command, flag
from ctxcli.cli.output import print_csv, print_json, tell, warn, warnings_given
from ctxcli.cli.reading import catalog_for, source_of
from ctxcli.core.config import Config
from ctxcli.core.currency import with_amounts
from ctxcli.core.errors import CtxError, Status
from ctxcli.settings import BillingSettings, InputSettings, ModelSettings, TimeSettings

if TYPE_CHECKING:
    from ctxcli.core.transcript import Json
    from ctxcli.counting.groups import Groups, TimeSpan
    from ctxcli.counting.job import Counted
    from ctxcli.counting.result import Count
    from ctxcli.report.count_summary import ByConversation, ByGroup

Style = Literal["table", "json", "csv"]

_TURN_COLUMNS = (
    *("turn", "input_tokens", "cached_tokens", "output_tokens", "cost_usd", "recorded"),
    *("cache_write_tokens", "reasoning_tokens", "timestamp", "latency_seconds"),
)
_GROUP_COLUMNS = ("requests", "input_tokens", "cached_tokens", "output_tokens", "cost_usd")
_COST_PARTS = ("input", "cache_read", "cache_write", "output", "other")
_MOST_NAMED = 10  # conversations over --fail-over
_CONVERSATIONS_PRINTED, _CONVERSATIONS_ON_A_PAGE = 10, 50
_GROUPS_PRINTED, _GROUPS_ON_A_PAGE = 40, 1000


@command
def count(
    paths: Paths = None,
    models: Annotated[
        list[str] | None, flag("--model", "Default: the log's own. Repeat it to compare models.", "-m", metavar="NAME")
    ] = None,
    *,
    billing: BillingSettings,
    total: Annotated[bool, flag("--total", "Print one line of sums. It is JSON in a pipe.")] = False,
    by: Annotated[
        list[str] | None,
        flag(
            "--by",
            "Sum by day, week, month, project, model, user, conversation, agent or branch. Repeatable.",
            metavar="KEY",
        ),
    ] = None,
    fail_over: FailOver = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    html: HtmlFile = None,
    times: TimeSettings,
    limits: ModelSettings,
    reading: InputSettings,
    config: Config,
) -> None:
    """Show the tokens and cost of each turn, or of each day, project or user.

    \b
    Examples:
      ctx count chat.jsonl
      ctx count --app all --by day
      ctx count logs/ --by user --by model --since 7d --csv
      ctx count chat.jsonl -m gpt-4o-mini -m claude-haiku-4-5
      ctx count logs/ --total
      ctx count chat.jsonl --html count.html
      ctx count chat.jsonl --json | jq .context_tokens
      ctx count prompt.json --fail-over 8000
    """
    if as_json and as_csv:
        raise CtxError("--json and --csv cannot be used together")
    if total and by:
        raise CtxError("--total and --by cannot be used together", hint="The table of --by ends with the total.")
    source = source_of(reading, paths, join=True)
    from ctxcli.counting.groups import Groups, TimeSpan, keys_named
    from ctxcli.counting.job import CountJob, count_logs

    names = tuple(dict.fromkeys(models or [])) or (None,)
    groups = Groups(keys_named([*by, "model"] if by and len(names) > 1 else by or []))
    sums_only = bool(by) or (total and not html)
    source, catalog = catalog_for(source, limits, config, names)
    pricing = catalog, names, billing.cache_mode, billing.recount
    style: Style = "json" if as_json else "csv" if as_csv else "table"
    span, is_printed = TimeSpan.parse(times.since, times.until, reading.timezone), style == "table" and not total
    report = _report(groups, len(names), span) if html or is_printed else None
    keys = (*groups.keys, "model") if by and report else groups.keys
    job = CountJob(*pricing, fail_over, span, keys, sums_only, with_largest=bool(report))
    excesses: list[str] = []
    over = 0

    def results() -> Iterator[list["Counted"]]:
        nonlocal over
        for on_models in count_logs(job, source, warn):
            for counted in on_models:
                groups.add(counted.spends.items())
                if counted.excess and (over := over + 1) <= _MOST_NAMED:
                    excesses.append(counted.excess)
            if report:
                report.add(on_models)
            yield on_models

    if total:
        _print_totals(results(), len(names), style)
    elif by or is_printed:
        deque(results(), 0)
    else:
        _print_counts((one.count for found in results() for one in found if one.count), style)
    if report and is_printed:
        from ctxcli.report.count import print_count
        from ctxcli.report.terminal import console

        print_count(console(), report.summary(_GROUPS_PRINTED if by else _CONVERSATIONS_PRINTED))
    elif by:
        _print_groups(groups, style)
    if report and html:
        from ctxcli.report.html.count import write_count_page

        summary = report.summary(_GROUPS_ON_A_PAGE if by else _CONVERSATIONS_ON_A_PAGE)
        write_count_page(html, summary, source.app or source.paths, [*warnings_given, *excesses])
    sys.stdout.flush()
    for excess in excesses:
        tell(excess)
    if over > len(excesses):
        tell(f"and {over - len(excesses):,} more are over it")
    if over:
        raise typer.Exit(Status.REFUSED)


def _report(groups: "Groups", models: int, span: "TimeSpan") -> "ByGroup | ByConversation":
    from ctxcli.report.count_summary import ByConversation, ByGroup

    if groups.keys:
        return ByGroup(groups, span.zone_name, compared=models > 1)
    return ByConversation(models, _CONVERSATIONS_ON_A_PAGE)


def _print_counts(counts: Iterator["Count"], style: Style) -> None:
    for index, count in enumerate(counts):
        if style == "json":
            print_json(with_amounts(count.to_json()))
            continue
        if not index:
            print_csv([("id", "model", *_TURN_COLUMNS, *_cost_cells(None))])
        turns = (turn.to_json() for turn in count.turns)
        print_csv([count.id, t["model"], *map(t.get, _TURN_COLUMNS), *_cost_cells(t).values()] for t in turns)


def _print_groups(groups: "Groups", style: Style) -> None:
    if style == "json":
        for row in groups.to_json():
            print_json(with_amounts(row))
    else:
        columns = (*groups.keys, *_GROUP_COLUMNS)
        print_csv([(*columns, *_cost_cells(None))])
        print_csv([*map(row.get, columns), *_cost_cells(row).values()] for row in groups.to_json())


def _print_totals(results: Iterator[list["Counted"]], models: int, style: Style) -> None:
    from ctxcli.core.jsonio import dumps
    from ctxcli.counting.result import Totals

    sums = [Totals()] * models
    names: list[dict[str, bool]] = [{} for _ in range(models)]  # whether each model was assumed
    for on_models in results:
        for index, counted in enumerate(on_models):
            sums[index] = sums[index].plus(counted.totals)
            names[index][counted.model] = counted.assumed or names[index].get(counted.model, False)
    for index, (totals, used) in enumerate(zip(sums, names, strict=True)):
        row = with_amounts(totals.to_json(model=", ".join(used), model_assumed=any(used.values())))
        if style == "csv":
            row |= _cost_cells(row)
            del row["cost"]
            print_csv([row.values()] if index else [row, row.values()])
        elif style == "table" and sys.stdout.isatty():
            from ctxcli.report.wording import total_line

            print(total_line(totals, used))
        else:
            sys.stdout.buffer.write(dumps(row) + b"\n")


def _cost_cells(row: "Json | None") -> "Json":
    """The last cells of a row of CSV: the parts of its cost, and that cost in the report's currency."""
    cost = row and row["cost"]
    converted = with_amounts({"cost_usd": row and row["cost_usd"]})
    del converted["cost_usd"]
    return {f"{part}_usd": cost and cost.get(part, 0) for part in _COST_PARTS} | dict(converted)
