"""The result of `ctx tune`: a `ctx.toml` whose comments say how the winner did."""

from dataclasses import asdict
from typing import Any

import tomli_w

from ctxcli.core.config import Config
from ctxcli.core.transcript import Json
from ctxcli.engine.strategies import stage_entry
from ctxcli.replaying.costs import unlogged_prompt
from ctxcli.replaying.plan import MaxTokens
from ctxcli.replaying.result import CAVEAT, VERSION, Replay
from ctxcli.replaying.tune import ENOUGH_HELD_OUT, Goal, Tuning
from ctxcli.report import replay_summary as say
from ctxcli.report.figures import counted, excerpt, money, price
from ctxcli.settings import is_setting

_NAME = "tuned"


def tuning_toml(tuning: Tuning, settings: dict[str, Any], config: Config) -> str:
    """`settings` are the flags that the search ran with, which the winner needs too."""
    options = tuning.options
    lines = [
        f"Goal: {_goal(tuning.goal)}, on {say.model_names(tuning.searched)}.",
        f"Best of {tuning.tried:,} tried: {say.label(tuning.searched.rows[1])}.",
        _outcome("Searched", tuning.searched),
        *([_outcome("Held out", tuning.held_out)] if tuning.held_out else []),
        *(f"Caution: {caution}." for caution in (*cautions(tuning), *tuning.searched.basis.warnings)),
        CAVEAT,
    ]
    if passed := [f"--{name.replace('_', '-')}" for name in settings if not is_setting(name)]:
        lines.append(f"A ctx.toml cannot hold {', '.join(passed)}: pass the same to ctx trim.")
    document = {name: value for name, value in settings.items() if is_setting(name)}
    document |= {"strategy": _NAME, "max_tokens": _live_budget(tuning), "stable": options.stable}
    document["min_messages"] = options.min_messages
    tables = {name: dict(table) for name in ("intents", "models") if (table := getattr(config, name))}
    entries = [stage_entry(stage) for stage in options.strategy.stages]
    stages = [entry if len(entry) > 1 else entry["name"] for entry in entries]
    comments = "".join(f"# {excerpt(line, 400)}\n" for line in lines)
    chosen = document | {"strategies": {_NAME: {"stages": stages}}}
    if not tuning.harmful:
        return f"{comments}\n{tomli_w.dumps(chosen | tables)}"
    unused = ["If requests must stay within a budget, uncomment these lines:", *tomli_w.dumps(chosen).split("\n")]
    return "\n".join([comments, *(line and f"# {line}" for line in unused), tomli_w.dumps(tables)])


def tuning_json(tuning: Tuning, settings: dict[str, Any], config: Config) -> Json:
    winner = tuning.searched.rows[1]
    return {
        "version": VERSION,
        "goal": asdict(tuning.goal),
        "found": tuning.found,
        "confirmed": tuning.confirmed,
        "worthwhile": tuning.found and tuning.worthwhile,
        "too_few": tuning.too_few,
        "tried": tuning.tried,
        "winner": winner.identity() | {"min_messages": tuning.options.min_messages, "pipeline": winner.pipeline},
        "live_max_tokens": _live_budget(tuning),
        "searched": _side(tuning.searched),
        "held_out": tuning.held_out and _side(tuning.held_out),
        "toml": tuning_toml(tuning, settings, config) if tuning.found else None,
    }


def cautions(tuning: Tuning) -> list[str]:
    none, winner = tuning.searched.rows
    if not tuning.found:
        tried = f"none of the {tuning.tried:,} tried meets the goal of {_goal(tuning.goal)}"
        if winner.budget_too_small:
            return [f"{tried}: {say.too_small(winner)}. Raise --max-tokens."]
        if unmet := winner.unmet + (tuning.held_out.rows[1].unmet if tuning.held_out else 0):
            return [f"{tried} and your expectations. The nearest is {say.label(winner)}, which misses {unmet:,}."]
        return [f"{tried}. The nearest is {say.label(winner)}. {_outcome('Searched', tuning.searched)}"]
    found = []
    if (live := _live_budget(tuning)) != (logged := tuning.options.max_tokens):
        found.append(
            f"max_tokens is {live:,}, as live requests also hold about {_unlogged(tuning):,} tokens of prompt that the"
            f" logs lack. To trim or replay these logs themselves, add --max-tokens {logged}"
        )
    if tuning.held_out is None:
        found.append("too few conversations to tell: with only one, nothing is left to check the winner on")
    elif tuning.too_few:
        count = tuning.held_out.rows[1].samples.total()
        wanted = f"and a check takes at least {ENOUGH_HELD_OUT}"
        found.append(f"too few conversations to tell: {count} of those held out needed a fact, {wanted}")
    if tuning.confirmed is False:
        found.append("the winner misses the goal on the held-out conversations; search more logs, or a stricter goal")
    if not tuning.worthwhile:
        fault = f"keeps only {say.share(winner.user_kept)} of the user's words and " * (winner.user_kept < 0.5)
        best = f"{fault}{say.against(winner, none)}" if winner.trimmed_requests else "trims nothing"
        found.insert(0, f"trimming is not worth it here: the best setting that meets the goal {best}")
    if dearer := say.dearer_models(winner, none):
        found.append(f"the winner costs more than not trimming on {dearer}")
    if winner.sampled:
        found.append("the winner's figures are estimated from a sample of turns; --exact trims every one")
    if winner.overflows:
        found.append(f"{counted(winner.overflows, 'request')} cannot fit the winner's budget")
    return found


def _unlogged(tuning: Tuning) -> int:
    return unlogged_prompt(*(side.basis for side in (tuning.searched, tuning.held_out) if side))


def _live_budget(tuning: Tuning) -> MaxTokens | None:
    """The winner's budget for whole requests. The search's own covers only what the logs hold."""
    budget = tuning.options.max_tokens
    return budget + _unlogged(tuning) if isinstance(budget, int) else budget


def _goal(goal: Goal) -> str:
    parts = [f"at least {goal.min_retention * 100:g}% of needed facts"] if goal.min_retention is not None else []
    return " and ".join(parts + ([f"at most {price(goal.max_cost)} a request"] if goal.max_cost is not None else []))


def _outcome(side: str, result: Replay) -> str:
    none, row = result.rows
    error = f" ± {200 * row.retention_error:.1f}" if row.retention_error else ""
    facts = f"{say.share(row.retention)}{error} of {row.facts_needed:,} facts and " * bool(row.facts_needed)
    kept = f"kept {facts}{say.share(row.user_kept)} of the user's words"
    cost = "" if row.net_cost_usd is None else f", at {money(row.net_cost_usd / row.requests)} a request"
    return f"{side}, {counted(result.conversations, 'conversation')}: {kept}; {say.against(row, none)}{cost}."


def _side(result: Replay) -> Json:
    none, winner = result.rows
    untrimmed, figures = (row.figures() | row.rounded("net_cost_usd", "user_kept") for row in (none, winner))
    figures |= winner.rounded("retention_error") | {"by_model": winner.models_json()}
    return {"conversations": result.conversations, "none": untrimmed, "winner": figures}
