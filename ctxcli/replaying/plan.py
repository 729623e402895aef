"""What a replay is to compare, and how to count it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ctxcli.core.config import Config
from ctxcli.engine.settings import Settings
from ctxcli.engine.strategies import PRESETS, Strategy, find_strategy
from ctxcli.pricing import Catalog, Model
from ctxcli.replaying.expectations import Expectation

MaxTokens = int | Literal["auto"]

NO_TRIMMING = "none"
_ALL = "all"


@dataclass(frozen=True)
class Plan:
    options: Settings = field(default_factory=lambda: Settings(strategy=PRESETS["auto"]))  # what all rows share
    strategies: tuple[Strategy, ...] = tuple(PRESETS.values())
    budgets: tuple[MaxTokens, ...] = ()  # none: choose one that the logs exceed
    modes: tuple[bool, ...] = (False, True)  # the values of `stable`
    catalog: Catalog = field(default_factory=Catalog)
    model: str | None = None
    cache: str = "auto"
    summary_model: Model | None = None  # prices the calls of the summarizer in `options`
    user: str | None = None  # whose memory is in `options`
    expectations: tuple[Expectation, ...] = ()
    list_lost: bool = False
    turn: int | None = None  # the number of a turn to show in full
    for_page: bool = False  # record every request
    named: bool = False  # the user chose the strategies
    recount: bool = False  # ignore recorded usage
    exact: bool = False  # trim every turn, however long a conversation is
    budget_chosen: bool = False  # by a first pass over the logs

    @property
    def candidates(self) -> list[Settings]:
        """The options of each row but `none`. A budget of auto is always stable."""
        shared = self.options
        return [
            replace(shared, strategy=strategy, max_tokens=budget, stable=stable)
            for budget in self.budgets
            for strategy in self.strategies
            for stable in ((True,) if budget == "auto" else self.modes)
        ]

    @property
    def calls_a_model(self) -> bool:
        return bool(self.options.summarizer or self.options.labeller)


def strategies_named(names: Sequence[Any], config: Config) -> tuple[Strategy, ...]:
    """No names, or `all`: the presets and the strategies in `ctx.toml`. `none` is always there, named or not."""
    wanted: list[Any] = []
    for name in names or [_ALL]:
        word = str(name).strip().lower()
        wanted += [*PRESETS, *config.strategies] if word == _ALL else [] if word == NO_TRIMMING else [name]
    found = (find_strategy(name, config) for name in wanted)
    return tuple({strategy.name: strategy for strategy in found}.values())
