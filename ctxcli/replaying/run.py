"""Runs a plan over logs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ctxcli.core.errors import CtxError
from ctxcli.engine.settings import Settings
from ctxcli.input.rereadable import Logs
from ctxcli.replaying.plan import Overview, Plan, outline_of
from ctxcli.replaying.play import play_all
from ctxcli.replaying.result import Replay


def with_budget(logs: Logs, plan: Plan) -> Plan:
    """The plan, with a budget chosen by a first pass over the logs if it had none."""
    if plan.budgets:
        return plan
    overview = Overview(logs.each(partial(outline_of, plan), "Reading"))
    return replace(plan, budgets=(overview.budget(),), budget_chosen=True)


def replay_logs(logs: Logs, plan: Plan, candidates: Sequence[Settings] | None = None) -> Replay:
    """One pass over the logs, with the plan's own candidates unless others are given."""
    result = Replay(plan, plan.candidates if candidates is None else candidates)
    for one in logs.each(partial(play_all, plan, result.candidates), "Replaying", len(result.candidates)):
        result.add(one)
        if plan.turn and result.conversations > 1:
            hint = f"Choose one with --id, such as --id {one.heading.id!r}."
            raise CtxError("--turn shows one conversation, and the input has several", hint=hint)
    if not result.conversations:
        raise nothing_to_replay()
    if (plan.turn or 0) > (last := result.rows[0].requests):
        raise CtxError(f"there is no turn {plan.turn}", result.kept[0].heading.id, f"The last is {last}.")
    check_expectations(plan, result.checked)
    return result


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
