"""`ctx replay`."""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctxcli.cli.command import command, flag
from ctxcli.cli.comparing import CompareFlags, as_words, given, tell_warnings, watch
from ctxcli.cli.flags import AsCsv, AsJson, HtmlFile, Paths
from ctxcli.cli.output import print_csv, print_json, tell, warn, warnings_given
from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError, Status
from ctxcli.settings.groups import (
    InputSettings,
    LlmSettings,
    MemorySettings,
    ModelSettings,
    ShapingSettings,
    StrategySettings,
)

if TYPE_CHECKING:
    from ctxcli.llm import Tally
    from ctxcli.replaying.baseline import Baseline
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
    source = inputs.source(paths, join=True)
    from ctxcli.input.rereadable import open_logs
    from ctxcli.replaying import baseline, run
    from ctxcli.settings.setup import trim_options, unused_flags, with_store_and_summary_model

    saved = baseline.load(gate.baseline) if gate.baseline else None
    memory.require_both()
    chosen = StrategySettings(stable=StrategySettings.value("stable", None, config))
    options = trim_options(shaping, config, chosen, llm, memory, warn)
    plan = (_as_saved(compare, saved, config) if saved else compare).plan(options, models, config)
    plan = with_store_and_summary_model(plan, memory, llm, config, warn)
    exact = plan.exact or bool(shown.lost or shown.turn or gate.save or saved)
    plan = replace(plan, exact=exact, list_lost=shown.lost, for_page=bool(shown.html))
    confirm = partial(_confirm, shown.yes)
    with open_logs(source, warn, watch) as logs:
        plan = run.completed(logs, plan)
        for warning in unused_flags(plan.candidates):
            warn(warning)
        if plan.calls_a_model:
            confirm(run.expected_calls(logs, plan))
        result = run.replay_logs(logs, plan)
        reading = {"format": source.format, "encoding": source.encoding, "id": source.id}
        groups = given(shaping, llm if plan.calls_a_model else LlmSettings(), memory, models)
        result.flags = as_words(
            {"model": plan.model} | groups | reading | {"config": config.path if config.named else None}
        )
        result.paths = tuple(path for path in paths or () if path != "-" and not Path(path).is_fifo())
        result.paths += as_words({"app": source.app})
        tell_warnings(result)
        best = result.recommendation.within_budget
        focus = list(range(1, len(result.rows))) if compare.strategy or best is None else [best]
        if saved:
            fall = gate.retention_tolerance if _same_measure(saved, result) else None
            result.differences = baseline.differences(saved, result.rows, gate.cost_tolerance, fall)
        if shown.turn:
            result.turns = run.one_turn(logs, result, focus, shown.turn)
        if shown.answer_with:
            from ctxcli.llm import Answerer

            answerer = Answerer(llm.client(shown.answer_with, config, warn, memory))
            result.answers = run.answers(logs, result, focus, answerer, shown.sample or _USUAL_SAMPLE, confirm)
            if not result.answers:
                warn("no request was trimmed, so there are no answers to compare. Lower --max-tokens.")
        if shown.html:
            from ctxcli.replaying.recording import record_some
            from ctxcli.report.html.replay import write_replay_page

            write_replay_page(shown.html, result, record_some(logs, result), warnings_given)
    if gate.save:
        baseline.save(result.to_json(), gate.save)
    if shown.as_json:
        print_json(result.to_json())
    elif shown.as_csv:
        print_csv(result.to_csv())
    else:
        from ctxcli.report.replay import show

        show(result, focus, bool(compare.strategy), shown.details)
    if worse := [difference for difference in result.differences or () if difference.worse]:
        what = " and ".join(dict.fromkeys(name for difference in worse for name in difference.worse))
        tell(f"worse than {gate.baseline} in {what}, on {len(worse)} of {len(result.rows) - 1} rows")
        raise typer.Exit(Status.REFUSED)


def _as_saved(compare: CompareFlags, saved: "Baseline", config: Config) -> CompareFlags:
    """What the user leaves out is as it was, or the two runs could not be compared."""
    from ctxcli.engine.plugins import is_import_path

    if not compare.strategy and any(is_import_path(n) and n not in config.strategies for n in saved.strategies):
        hint = f"Pass --strategy for each of: {', '.join(saved.strategies)}"
        raise CtxError("a saved result cannot name code to import", saved.path, hint)
    return replace(
        compare,
        strategy=compare.strategy or saved.strategies or ["none"],
        max_tokens=compare.max_tokens or saved.budgets,
        stable=saved.modes[0] if compare.stable is None and len(saved.modes) == 1 else compare.stable,
        model=compare.model or saved.model,
        cache=compare.cache or saved.cache,
        recount=saved.recount,
    )


def _same_measure(saved: "Baseline", result: "Replay") -> bool:
    """Whether the two runs measured retention alike. Warns of whatever makes them unlike."""
    if saved.flags != list(result.flags):
        before, now = (" ".join(flags) or "no further flags" for flags in (saved.flags, result.flags))
        warn(f"{saved.path} was made with {before}, and this run with {now}")
    if saved.older_measure and result.differs_from_version_1:
        cause = "counted needed facts in an older way, so its cost is checked and its retention is not"
        warn(f"{saved.path} {cause}. Save it again with --save.")
        return False
    return True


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
