"""Runs a plan over logs, and takes the closer looks that need another pass over them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Transcript
from ctxcli.input.batch import Progress
from ctxcli.input.rereadable import Logs
from ctxcli.replaying.conversation import Conversation
from ctxcli.replaying.overview import Overview, outline_of
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.play import play_all
from ctxcli.replaying.recommendation import recommend
from ctxcli.replaying.result import Replay
from ctxcli.replaying.turn_detail import TurnDetail, show_turn

if TYPE_CHECKING:
    from ctxcli.llm import Answerer, Tally
    from ctxcli.replaying.answers import Comparison


def replay_transcripts(transcripts: Sequence[Transcript], plan: Plan) -> Replay:
    """Replay conversations that are in memory. The result's `to_json()` is what `ctx replay --json` prints."""
    logs = Logs(transcripts)
    return replay_logs(logs, completed(logs, plan))


def completed(logs: Logs, plan: Plan) -> Plan:
    """The plan with what a first pass over the logs adds: a budget if it had none, and the boilerplate."""
    overview = Overview.of(logs.each(partial(outline_of, plan), "Reading"))
    budgets, boilerplate = plan.budgets or (overview.budget(),), overview.boilerplate()
    return replace(plan, budgets=budgets, budget_chosen=not plan.budgets, boilerplate=boilerplate, turns=overview.turns)


def replay_logs(logs: Logs, plan: Plan) -> Replay:
    candidates = plan.candidates
    result = Replay(plan, candidates)
    with logs.watch("Replaying") as show:
        turns = _TurnsDone(show, plan.turns * len(candidates))
        for one in logs.each(partial(play_all, plan, candidates, advance=turns), None, len(candidates)):
            result.add(one)
            turns(result.rows[0].requests * len(candidates) - turns.done)
    if not result.conversations:
        raise nothing_to_replay()
    check_expectations(plan, result.checked)
    return result


class _TurnsDone:
    """Moves the progress bar at every turn. A copy in a worker cannot, so its conversations count when they end."""

    def __init__(self, show: Progress | None = None, total: int = 0) -> None:
        self.done, self._show, self._total = 0, show, total

    def __call__(self, turns: int) -> None:
        if self._show and turns > 0:
            self.done += turns
            self._show(self.done, self._total)

    def __reduce__(self) -> tuple[Any, ...]:
        return _TurnsDone, ()


def nothing_to_replay() -> CtxError:
    cause = "the input has no assistant reply, so there is no turn to replay"
    return CtxError(cause, hint="Try ctx count or ctx trim.")


def check_expectations(plan: Plan, checked: set[int]) -> None:
    """An expectation that is never checked could never fail."""
    for index, wanted in enumerate(plan.expectations):
        if index not in checked:
            name = f" {wanted.conversation!r}" if wanted.conversation else ""
            turn = f" with a turn {wanted.turn}" if wanted.turn else ""
            hint = "ctx count --json shows the ids and turns."
            raise CtxError(f"the input has no conversation{name}{turn}", wanted.place, hint)


def expected_calls(logs: Logs, plan: Plan) -> "Tally":
    """What the replay would spend on model calls, found by a run that makes none."""
    from ctxcli.llm import Tally

    total = Tally()
    for tally in logs.each(partial(_dry_run, plan), "Estimating", len(plan.candidates)):
        total.merge(tally)
    return total


def _dry_run(plan: Plan, transcript: Transcript) -> "Tally":
    from ctxcli.llm import ModelLabeller, ModelSummarizer, Tally

    tally, settings = Tally(), plan.options
    if isinstance(settings.summarizer, ModelSummarizer):
        settings = replace(settings, summarizer=settings.summarizer.dry_run(tally))
    if isinstance(settings.labeller, ModelLabeller):
        settings = replace(settings, labeller=settings.labeller.dry_run(tally))
    plan = replace(plan, options=settings)
    conversation = Conversation(transcript, plan)
    for options in plan.candidates:
        for _ in conversation.requests(options) if options.pipeline.writer or settings.labeller else ():
            pass
    return tally


def one_turn(logs: Logs, result: Replay, rows: Sequence[int], number: int) -> dict[int, TurnDetail]:
    """That turn of the only conversation, under each of these rows."""
    if result.conversations > 1:
        cause = f"--turn shows one conversation, and the input has {result.conversations:,}"
        raise CtxError(cause, hint=f"Choose one with --id, such as --id {result.costliest[0].key[0]!r}.")
    job = partial(show_turn, result.plan, [result.candidates[index - 1] for index in rows], number)
    return dict(zip(rows, [detail for some in logs.each(job, "Tracing") for detail in some], strict=True))


def answers(
    logs: Logs,
    result: Replay,
    rows: Sequence[int],
    answerer: "Answerer",
    count: int,
    confirm: Callable[["Tally"], None],
) -> list["Comparison"]:
    """Answers cost money, so each strategy among `rows` is asked about at its best budget and mode only."""
    from ctxcli.llm import Tally
    from ctxcli.replaying.answers import compare, sample_turns

    groups: dict[str, list[int]] = {}
    for index in rows:
        groups.setdefault(result.rows[index].name, [0]).append(index)
    best = (group[recommend([result.rows[index] for index in group]).within_budget or 1] for group in groups.values())
    samples = [one for index in best for one in sample_turns(logs, result.plan, result.candidates[index - 1], count)]
    tally, found = Tally(), []
    list(compare(samples, answerer.dry_run(tally).answer))
    confirm(tally)
    with logs.watch("Answering") as progress:
        for comparison in compare(samples, answerer.answer):
            found.append(comparison)
            if progress:
                progress(len(found), len(samples))
    return found
