"""`ctx replay`."""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxcli.cli.command import AsCsv, AsJson, HtmlFile, Paths, command, flag
from ctxcli.cli.comparing import CompareFlags, as_words, given, tell_warnings, watch
from ctxcli.cli.output import print_csv, print_json, tell, warn, warnings_given
from ctxcli.cli.reading import catalog_for, source_of
from ctxcli.core.config import Config
from ctxcli.core.currency import with_amounts
from ctxcli.core.errors import CtxError, Status
from ctxcli.settings import (
    InputSettings,
    LlmSettings,
    MemorySettings,
    ModelSettings,
    ShapingSettings,
    StrategySettings,
)

if TYPE_CHECKING:
    from ctxcli.input.rereadable import Logs
    from ctxcli.llm import Tally
    from ctxcli.replaying.baseline import SavedReplay
    from ctxcli.replaying.result import Replay

_USUAL_SAMPLE = 5


@dataclass(frozen=True)
class ShowFlags:
    heading = "What to show"
    details: Annotated[bool, flag("--details", "Show every row and column, the stages and charts.")] = False
    lost: Annotated[bool, flag("--lost", "List each needed fact that a request lacked.")] = False
    turn: Annotated[int | None, flag("--turn", "Show what was sent and dropped at a turn.", metavar="N", min=1)] = None
    as_json: AsJson = False
    as_csv: AsCsv = False
    html: HtmlFile = None
    answer_with: Annotated[
        str | None, flag("--answer-with", "Have this model answer turns untrimmed and trimmed.", metavar="MODEL")
    ] = None
    sample: Annotated[
        int | None, flag("--sample", "How many turns --answer-with answers. Default: 5.", metavar="N", min=1)
    ] = None
    yes: Annotated[bool, flag("--yes", "Spend on model calls without asking.", "-y")] = False

    def __post_init__(self) -> None:
        if self.as_json and self.as_csv:
            raise CtxError("--json and --csv cannot be used together")
        if self.as_csv and (self.turn or (self.answer_with and not self.html)):
            raise CtxError("--csv has no place for --turn or --answer-with", hint="Use --json.")
        if self.sample and not self.answer_with:
            raise CtxError("--sample needs a model to answer", hint="Pass --answer-with MODEL.")


@dataclass(frozen=True)
class GateFlags:
    heading = "Catching regressions"
    save: Annotated[Path | None, flag("--save", "Keep the result, with its settings.", metavar="FILE")] = None
    baseline: Annotated[
        Path | None, flag("--baseline", "Compare with a saved result, and exit 1 if worse.", metavar="FILE")
    ] = None
    cost_tolerance: Annotated[
        float, flag("--cost-tolerance", "The rise in cost per request that passes.", metavar="SHARE", min=0)
    ] = 0.02
    retention_tolerance: Annotated[
        float, flag("--retention-tolerance", "The fall in retention that passes.", metavar="SHARE", min=0, max=1)
    ] = 0.01

    def __post_init__(self) -> None:
        if math.isnan(self.cost_tolerance + self.retention_tolerance):
            raise CtxError("a tolerance must be a number, such as 0.02")


@command
def replay(
    paths: Paths = None,
    *,
    compare: CompareFlags,
    shown: ShowFlags,
    gate: GateFlags,
    shaping: ShapingSettings,
    llm: LlmSettings,
    memory: MemorySettings,
    models: ModelSettings,
    inputs: InputSettings,
    config: Config,
) -> None:
    """Compare what strategies cost and what they forget.

    Each log is played turn by turn through the pipeline of ctx trim. With no flags, the presets are compared, stable
    and per turn, at a budget that the longer requests exceed. The answer comes first.

    \b
    Examples:
      ctx replay logs/
      ctx replay chat.jsonl -s auto -s summary --max-tokens 2000 --max-tokens 4000
      ctx replay chat.jsonl -s window --lost
      ctx replay chat.jsonl -s summary --turn 31
      ctx replay logs/ --html replay.html
      ctx replay logs/ -s auto --stable --save base.json
      ctx replay logs/ --baseline base.json
    """
    source = source_of(inputs, paths, join=True)
    from ctxcli.input.rereadable import open_logs
    from ctxcli.replaying import baseline, run
    from ctxcli.trim_setup import model_client, trim_options, unused_flags, with_store_and_summary_model

    before = baseline.load(gate.baseline) if gate.baseline else None
    memory.require_both()
    chosen = StrategySettings(stable=StrategySettings.value("stable", None, config))
    options = trim_options(shaping, config, chosen, llm, memory, warn)
    compared = _as_saved(compare, before, gate, config) if before else compare
    priced, catalog = catalog_for(source, models, config, [compared.model])
    plan = compared.plan(options, catalog, config)
    plan = with_store_and_summary_model(plan, memory, llm, config, warn)
    exact = plan.exact or bool(shown.lost or shown.turn or gate.save or before)
    plan = replace(plan, exact=exact, list_lost=shown.lost, turn=shown.turn, for_page=bool(shown.html))
    confirm = partial(_confirm, shown.yes)
    with open_logs(priced, warn, watch) as logs:
        plan = run.with_budget(logs, plan)
        for warning in unused_flags(plan.candidates):
            warn(warning)
        if plan.calls_a_model:
            from ctxcli.replaying.answers import expected_calls

            confirm(expected_calls(logs, plan))
        result = run.replay_logs(logs, plan)
        reading = {name: getattr(inputs, name) for name in ("format", "encoding", "id", "column", "role")}
        groups = given(shaping, llm if plan.calls_a_model else LlmSettings(), memory, models)
        result.flags = as_words(
            {"model": plan.model} | groups | reading | {"config": config.path if config.named else None}
        )
        result.paths = tuple(path for path in paths or () if path != "-" and not Path(path).is_fifo())
        result.paths += as_words({"app": source.app})
        tell_warnings(result)
        if before:
            _compare(result, before, logs, gate)
        if shown.answer_with:
            from ctxcli.llm import Answerer
            from ctxcli.replaying.answers import answers

            answerer = Answerer(model_client(shown.answer_with, llm, memory, config, warn))
            result.answers = answers(logs, result, answerer, shown.sample or _USUAL_SAMPLE, confirm)
            if not result.answers:
                warn("no request was trimmed, so there are no answers to compare. Lower --max-tokens.")
    if shown.html:
        from ctxcli.report.html.replay import write_replay_page

        write_replay_page(shown.html, result, source.app or source.paths, warnings_given)
    worse = dict.fromkeys(name for difference in result.differences or () for name in difference.worse)
    if gate.save and worse and gate.baseline and gate.save.exists() and gate.save.samefile(gate.baseline):
        tell(f"{gate.save} is left as it was. To accept this result, save it without --baseline")
    elif gate.save:
        baseline.save(result, gate.save)
    if shown.as_json:
        print_json(with_amounts(result.to_json()))
    elif shown.as_csv:
        print_csv(result.to_csv())
    else:
        from ctxcli.report.replay import show

        show(result, shown.details)
    if worse:
        tell(f"worse than {gate.baseline} in {' and '.join(worse)}")
    if not result.meets_expectations:
        tell(f"no strategy meets every expectation in {compare.expect}; --lost lists those that are missed")
    if worse or not result.meets_expectations:
        raise typer.Exit(Status.REFUSED)


def _as_saved(compare: CompareFlags, before: "SavedReplay", gate: GateFlags, config: Config) -> CompareFlags:
    """What the user leaves out is as it was, or the two runs could not be compared."""
    from ctxcli.engine.stage import is_import_path

    was = before.settings
    if not compare.strategy and any(is_import_path(n) and n not in config.strategies for n in was.strategies):
        hint = f"Pass --strategy for each of: {', '.join(was.strategies)}"
        raise CtxError("a saved result cannot name code to import", str(gate.baseline), hint)
    return replace(
        compare,
        strategy=compare.strategy or was.strategies or ["none"],
        max_tokens=compare.max_tokens or was.max_tokens,
        stable=was.stable[0] if compare.stable is None and len(was.stable) == 1 else compare.stable,
        model=compare.model or was.model,
        cache=compare.cache or was.cache,
        recount=was.recount,
    )


def _compare(result: "Replay", before: "SavedReplay", logs: "Logs", gate: GateFlags) -> None:
    """Fills in the result's differences from the baseline, and warns of whatever makes the two runs unlike."""
    from ctxcli.replaying import baseline

    then, now = (
        " ".join(baseline.without_text(f)) or "no further flags" for f in (before.settings.flags, result.flags)
    )
    if then != now:
        warn(f"{gate.baseline} was made with {then}, and this run with {now}")
    rows, recounted = baseline.comparable_rows(before, result, logs)
    if recounted:
        counted = "counted needed facts in an older way, so its retention is that of its settings on today's logs"
        warn(f"{gate.baseline} {counted}. Save it again with --save.")
    if (wanted := rows[0].expectations) > (checked := result.rows[0].expectations):
        tell(f"{gate.baseline} checked {wanted:,} expectations, and this run {checked:,}. Pass the same --expect")
    result.differences = baseline.differences(rows, result.rows, gate.cost_tolerance, gate.retention_tolerance)
    if result.rows[1:] and not any(difference.after.trims for difference in result.differences):
        cause = f"none of its rows ({', '.join(before.settings.strategies)}) is in this run"
        raise CtxError(cause, str(gate.baseline), "Leave out --strategy.")


def _confirm(agreed: bool, tally: "Tally") -> None:
    from ctxcli.report.figures import counted, money

    if not tally.calls:
        return
    tokens = f"about {tally.input_tokens:,} tokens in and {tally.output_tokens:,} out"
    cost = "an unknown cost" if tally.cost_usd is None else f"a cost of about {money(tally.cost_usd)}"
    calls = " and ".join(f"{counted(count, 'call')} to {model}" for model, count in tally.calls_by_model.items())
    tell(f"expect {calls}, with {tokens}, at {cost}")
    if not (agreed or (sys.stdin.isatty() and sys.stderr.isatty())):
        raise CtxError("these calls need your confirmation", hint="Pass --yes, or run it in a terminal.")
    if not (agreed or typer.confirm("Go ahead?", err=True)):
        raise CtxError("stopped; those calls were not made", status=Status.REFUSED)
