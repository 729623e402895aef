"""What trimming one conversation would save, for other commands to quote."""

from typing import NamedTuple

from ctxcli.core.transcript import Transcript
from ctxcli.engine.strategies import PRESETS
from ctxcli.pricing import Catalog
from ctxcli.replaying.costs import PriceBasis
from ctxcli.replaying.plan import MaxTokens, Plan
from ctxcli.replaying.play import play_all


class TrimSaving(NamedTuple):
    saving_usd: float | None  # net of fetching again what was dropped; may be negative; None where a price is unknown
    facts_needed: int
    facts_kept: int
    basis: PriceBasis


def trim_saving(transcript: Transcript, catalog: Catalog, model: str | None, budget: MaxTokens) -> TrimSaving:
    """Replay the conversation with the default strategy and stable cuts."""
    plan = Plan(strategies=(PRESETS["auto"],), budgets=(budget,), modes=(True,), catalog=catalog, model=model)
    conversation = play_all(plan, plan.candidates, transcript)
    none, row = (played.row for played in conversation.played)
    saved = None if none.cost_usd is None or row.net_cost_usd is None else none.cost_usd - row.net_cost_usd
    return TrimSaving(saved, row.facts_needed, row.facts_kept, conversation.basis)
