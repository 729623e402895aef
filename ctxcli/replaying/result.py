"""A whole replay: every conversation's rows added up, the closer looks that were asked for, and their JSON and CSV."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ctxcli.core.transcript import Json
from ctxcli.engine.settings import Settings
from ctxcli.pricing import Model
from ctxcli.replaying.baseline import VERSION, Difference
from ctxcli.replaying.conversation import ConversationKey
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.play import PlayedConversation
from ctxcli.replaying.recommendation import Recommendation, recommend
from ctxcli.replaying.rows import LostFact, Row, plus
from ctxcli.replaying.turn_detail import TurnDetail

if TYPE_CHECKING:
    from ctxcli.replaying.answers import Comparison

CAVEAT = "Replay measures what the model could see, on the recorded path, and not whether it would have answered well."
# These stand for URLs that hold a secret. A shell refuses to run the command while the variable is unset.
PLACEHOLDERS = {"base_url": '"${CTX_BASE_URL:?}"', "memory": '"${CTX_MEMORY:?}"'}
_MOST_WARNINGS = 20


class ConversationFigures(NamedTuple):
    key: ConversationKey
    size: tuple[float, int]  # its untrimmed cost and tokens
    turns: int
    lost: list[int]  # needed facts, by row


@dataclass
class Replay:
    plan: Plan
    candidates: Sequence[Settings]  # `rows[1:]` stand for these
    flags: tuple[str, ...] = ()  # the further flags that `ctx trim` needs to do the same
    paths: tuple[str, ...] = ()  # logs to name in that command
    conversations: int = 0
    unanswered: int = 0  # conversations left out
    with_usage: int = 0  # conversations that record usage
    uses_usage: bool = False  # and rows are priced from it
    billed_usd: float | None = 0.0  # what `ctx count` says
    models: dict[str, Model] = field(default_factory=dict)
    exact: bool = True
    cached: bool = False
    differs_from_version_1: bool = False  # in its needed facts
    costliest: list[PlayedConversation] = field(default_factory=list)  # just one, once any is added
    figures: list[ConversationFigures] = field(default_factory=list)  # if the plan is for a page
    checked: set[int] = field(default_factory=set)  # the indexes of expectations
    warnings: Counter[str] = field(default_factory=Counter)
    differences: list[Difference] | None = None  # from a baseline
    turns: dict[int, TurnDetail] = field(default_factory=dict)  # by row
    answers: list["Comparison"] | None = None
    rows: list[Row] = field(init=False)

    def __post_init__(self) -> None:
        self.rows = [Row(), *map(Row.of, self.candidates)]

    def add(self, one: PlayedConversation) -> None:
        if not one.played[0].row.requests:
            self.unanswered += 1
            return
        self.conversations += 1
        self.with_usage += one.has_usage
        self.uses_usage |= one.uses_usage
        self.billed_usd = plus(self.billed_usd, one.billed_usd)
        self.models.setdefault(one.model.name, one.model)
        self.exact &= one.exact
        self.cached |= one.cached
        self.differs_from_version_1 |= one.differs_from_version_1
        self.checked.update(one.checked)
        for row, played in zip(self.rows, one.played, strict=True):
            row.add(played.row)
        for warning in {warning: None for played in one.played for warning in played.warnings}:
            if warning in self.warnings or len(self.warnings) < _MOST_WARNINGS:
                self.warnings[warning] += 1
        self.costliest = [max([*self.costliest, one], key=_size)]
        if self.plan.for_page:
            lost = [played.row.facts_needed - played.row.facts_kept for played in one.played]
            self.figures.append(ConversationFigures(one.key, _size(one), one.played[0].row.requests, lost))

    @cached_property
    def recommendation(self) -> Recommendation:
        return recommend(self.rows)

    def command(self, row: Row) -> str:
        """The command that makes this row's requests."""
        words = ["--strategy", row.name, "--max-tokens", str(row.max_tokens), *["--stable"] * row.stable]
        if not row.stable and self.plan.options.stable:
            words.append("--no-stable")  # the user's settings say otherwise
        words = ["ctx", "trim", *self.paths, *words, *self.flags]
        return " ".join(word if word in PLACEHOLDERS.values() else shlex.quote(word) for word in words)

    def to_json(self) -> Json:
        plan, advice = self.plan, self.recommendation
        document: Json = {
            "version": VERSION,
            "conversations": self.conversations,
            "requests": self.rows[0].requests,
            "models": list(self.models),
            "exact": self.exact,
            **({"billed_usd": self.billed_usd and round(self.billed_usd, 10)} if self.with_usage else {}),
            "settings": {
                "strategies": [strategy.name for strategy in plan.strategies],
                "max_tokens": list(plan.budgets),
                "budget_chosen": plan.budget_chosen,
                "stable": list(plan.modes),
                "model": plan.model,
                "cache": plan.cache,
                "recount": plan.recount,
                "flags": list(self.flags),
            },
            "strategies": [self._row_json(index, row) for index, row in enumerate(self.rows)],
            "recommended": None,
            "note": CAVEAT,
        }
        index = advice.within_budget
        choice = None if index is None else self.rows[index].identity() | {"command": self.command(self.rows[index])}
        if choice and not advice.harmful:
            reason = advice.reason if advice.best else f"trimming is not worth it: {advice.reason}"
            document["recommended"] = choice | {"reason": reason, "worthwhile": advice.best is not None}
        else:
            document["not_recommended"] = {"reason": advice.reason, "within_budget": choice}
        if self.differences is not None:
            passed = not any(difference.worse for difference in self.differences)
            document["baseline"] = {"passed": passed, "rows": [one.to_json() for one in self.differences]}
        if self.answers is not None:
            document["answers"] = [asdict(comparison) for comparison in self.answers]
        return document

    def to_csv(self) -> list[Sequence[object]]:
        """The table, or the lost facts if they were asked for."""
        if self.plan.list_lost:
            lost = ([*row.identity().values(), *astuple(fact)] for row in self.rows for fact in row.lost)
            return [[*Row().identity(), *(column.name for column in fields(LostFact))], *lost]
        records = [self._figures(index, row) for index, row in enumerate(self.rows)]
        return [list(records[0]), *(list(record.values()) for record in records)]

    def _figures(self, index: int, row: Row) -> Json:
        advice = self.recommendation
        marks = {"unbeaten": index in advice.unbeaten, "fewer_tokens_higher_cost": index in advice.dearer}
        return row.figures() | marks | row.rounded("net_cost_usd", "user_kept", "sampled")

    def _row_json(self, index: int, row: Row) -> Json:
        stages = [{"name": name, **figures._asdict()} for name, figures in row.stages.items()]
        made = self._figures(index, row) | {"pipeline": row.pipeline, "stages": stages}
        if self.plan.list_lost:
            made["lost"] = [asdict(fact) for fact in row.lost]
        if turn := self.turns.get(index):
            lists = {name: [asdict(one) for one in getattr(turn, name)] for name in ("sent", "dropped", "lost")}
            made["turn"] = vars(turn) | lists
        return made


def _size(one: PlayedConversation) -> tuple[float, int]:
    return one.played[0].row.cost_usd or 0, one.played[0].row.input_tokens
