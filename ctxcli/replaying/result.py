"""A whole replay: every conversation's rows added up, and their JSON and CSV."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING

from ctxcli.core.currency import with_amounts
from ctxcli.core.transcript import Heading, Json
from ctxcli.engine.settings import Settings
from ctxcli.replaying.costs import PriceBasis
from ctxcli.replaying.plan import Plan
from ctxcli.replaying.play import PlayedConversation
from ctxcli.replaying.recommendation import Recommendation
from ctxcli.replaying.rows import LostFact, Row

if TYPE_CHECKING:
    from ctxcli.replaying.answers import Comparison
    from ctxcli.replaying.baseline import Difference

VERSION = 1  # of the JSON document
CAVEAT = "Replay measures what the model could see, on the recorded path, and not whether it would have answered well."
# These stand for URLs that hold a secret. A shell refuses to run the command while the variable is unset.
PLACEHOLDERS = {"base_url": '"${CTX_BASE_URL:?}"', "memory": '"${CTX_MEMORY:?}"'}
_MOST_WARNINGS = 20
_COSTLIEST, _MOST_TURNS = 3, 1500  # of the conversations on a page


@dataclass
class Replay:
    plan: Plan
    candidates: Sequence[Settings]  # `rows[1:]` stand for these
    flags: tuple[str, ...] = ()  # the further flags that `ctx trim` needs to do the same
    paths: tuple[str, ...] = ()  # logs to name in that command
    conversations: int = 0
    unanswered: int = 0  # conversations left out
    basis: PriceBasis = field(default_factory=PriceBasis)
    headings: dict[str, Heading] = field(default_factory=dict)  # by id
    kept: list[PlayedConversation] = field(default_factory=list)  # the costliest, and for a page some more
    checked: set[int] = field(default_factory=set)  # the indexes of expectations
    warnings: Counter[str] = field(default_factory=Counter)
    differences: list["Difference"] | None = None  # from a baseline
    answers: list["Comparison"] | None = None
    rows: list[Row] = field(init=False)

    def __post_init__(self) -> None:
        self.rows = [Row(), *map(Row.of, self.candidates)]

    def add(self, one: PlayedConversation) -> None:
        if not one.played[0].row.requests:
            self.unanswered += 1
            return
        self.conversations += 1
        self.basis.add(one.basis)
        self.checked.update(one.checked)
        for row, played in zip(self.rows, one.played, strict=True):
            row.add_conversation(played.row)
            if self.plan.list_lost:
                row.lost += played.row.lost
        self.headings[one.heading.id] = one.heading
        for warning in {warning: None for played in one.played for warning in played.warnings}:
            if warning in self.warnings or len(self.warnings) < _MOST_WARNINGS:
                self.warnings[warning] += 1
        self.kept = _most_telling([*self.kept, one], _MOST_TURNS if self.plan.for_page else 0)

    @cached_property
    def recommendation(self) -> Recommendation:
        return Recommendation(self.rows)

    @property
    def meets_expectations(self) -> bool:
        """Whether any row that was asked for meets them all."""
        return not all(row.unmet for row in self.rows[1:] or self.rows)

    @property
    def focus(self) -> list[int]:
        """The rows to look into: all, if the user named the strategies, or else the choice."""
        choice = self.recommendation.choice
        return list(range(1, len(self.rows))) if self.plan.named or choice is None else [choice]

    def command(self, row: Row) -> str:
        """The command that makes this row's requests."""
        words = ["--strategy", row.name, "--max-tokens", str(row.max_tokens), *["--stable"] * row.stable]
        if not row.stable and self.plan.options.stable:
            words.append("--no-stable")  # the user's settings say otherwise
        words = ["ctx", "trim", *self.paths, *words, *self.flags]
        return " ".join(word if word in PLACEHOLDERS.values() else shlex.quote(word) for word in words)

    def to_json(self) -> Json:
        plan, basis = self.plan, self.basis
        document: Json = {
            "version": VERSION,
            "conversations": self.conversations,
            "requests": self.rows[0].requests,
            "models": list(basis.models),
            "exact": basis.exact,
            **({"billed_usd": basis.billed_usd and round(basis.billed_usd, 10)} if basis.with_usage else {}),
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
            **self._advice_json(),
            "note": CAVEAT,
        }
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
        records = [with_amounts(self._figures(index, row)) for index, row in enumerate(self.rows)]
        return [list(records[0]), *(list(record.values()) for record in records)]

    def _advice_json(self) -> Json:
        advice = self.recommendation
        best, second = (None if index is None else self.rows[index] for index in (advice.choice, advice.runner_up))
        choice = best.identity() | {"command": self.command(best)} if best else None
        made: Json = {"recommended": None, "runner_up": second and second.identity(), "rule": advice.rule}
        if not (best and choice) or advice.harmful(best):
            return made | {"not_recommended": {"reason": advice.reason, "within_budget": choice}}
        reason = advice.reason if advice.worthwhile else f"trimming is not worth it: {advice.reason}"
        return made | {"recommended": choice | {"reason": reason, "worthwhile": advice.worthwhile}}

    def _figures(self, index: int, row: Row) -> Json:
        advice = self.recommendation
        marks = {"unbeaten": index in advice.unbeaten, "fewer_tokens_higher_cost": index in advice.dearer}
        score = {"score": round(100 * advice.score(row), 4)}
        return row.figures() | marks | row.rounded("net_cost_usd", "user_kept", "sampled") | score

    def _row_json(self, index: int, row: Row) -> Json:
        stages = [{"name": name, **figures._asdict()} for name, figures in row.stages.items()]
        made = self._figures(index, row) | {"pipeline": row.pipeline, "stages": stages, "by_model": row.models_json()}
        if self.plan.list_lost:
            made["lost"] = [asdict(fact) for fact in row.lost]
        if index in self.focus and (turn := self.kept[0].played[index].detail):
            made["turn"] = turn
        return made


def _most_telling(conversations: list[PlayedConversation], room: int) -> list[PlayedConversation]:
    """The costliest, then those that lose most facts, while there is room for their turns. At least one."""

    def losses(one: PlayedConversation) -> tuple[int, int]:
        lost = [played.row.facts_needed - played.row.facts_kept for played in one.played[1:]]
        return min(lost, default=0), sum(lost)

    by_cost = sorted(conversations, key=lambda one: (-(one.played[0].row.cost_usd or 0), -sum(one.played[0].tokens)))
    kept: list[PlayedConversation] = []
    for one in by_cost[:_COSTLIEST] + sorted(by_cost[_COSTLIEST:], key=losses, reverse=True):
        if (turns := one.played[0].row.requests) <= room or not kept:
            kept.append(one)
            room -= turns
    return kept
