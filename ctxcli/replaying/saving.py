"""What trimming one conversation would save, for other commands to quote."""

from dataclasses import replace
from typing import NamedTuple

from ctxcli.core.transcript import Transcript
from ctxcli.engine.strategies import PRESETS
from ctxcli.pricing import Catalog
from ctxcli.replaying.plan import MaxTokens, Overview, Plan, outline_of
from ctxcli.replaying.play import play_all


class TrimSaving(NamedTuple):
    saving_usd: float | None  # net of fetching again what was dropped; may be negative; None where a price is unknown
    flags: str  # of `ctx trim`, `ctx serve` or `ctx replay`, to do the same
    facts_needed: int
    facts_kept: int


def trim_saving(
    transcript: Transcript,
    catalog: Catalog,
    model: str | None = None,
    cache: str = "auto",
    budget: MaxTokens | None = None,
) -> TrimSaving:
    """Replay the conversation with the default strategy and stable cuts. With no budget, replay's own choice."""
    plan = Plan(strategies=(PRESETS["auto"],), modes=(True,), catalog=catalog, model=model, cache=cache)
    budget = budget or Overview([outline_of(plan, transcript)]).budget()
    plan = replace(plan, budgets=(budget,))
    none, row = (played.row for played in play_all(plan, plan.candidates, transcript).played)
    saved = None if none.cost_usd is None or row.net_cost_usd is None else none.cost_usd - row.net_cost_usd
    return TrimSaving(saved, f"--max-tokens {budget} --stable", row.facts_needed, row.facts_kept)
