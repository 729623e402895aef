"""The rule by which a row is chosen: the lowest cost, once forgetting is charged for."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctxcli.replaying.rows import Row

# The charge for each point of the user's words that a row loses, in points of the untrimmed cost. What an agent's user
# says is nearly all instructions. In a chat, most of it is questions that have had their answer.
_AGENT_WORDS, _CHAT_WORDS = 1.0, 0.25
_CLOSE = 0.03  # of the untrimmed cost


class Rule:
    """Scores rows as shares of the untrimmed cost, so that not trimming scores 1. `rows[0]` is not trimming."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.none = rows[0]
        self.priced = all(row.net_cost_usd is not None for row in rows) and bool(self.none.cost_usd)
        self.for_agents = 2 * self.none.acting_requests >= self.none.requests
        self.word_charge = _AGENT_WORDS if self.for_agents else _CHAT_WORDS

    def __str__(self) -> str:
        cost, words = "cost" if self.priced else "tokens", f"{self.word_charge:g}%"
        return (
            f"A row scores its {cost} as a percentage of not trimming, plus 1% for each 1% of the needed facts that it "
            f"loses, and {words} for each 1% of the user's words{' (as this is an agent)' * self.for_agents}. "
            "Of the rows with the fewest overflows and unmet expectations, the lowest score wins."
        )

    def spent(self, row: Row) -> float:
        """Net cost, or tokens sent if any price is unknown."""
        return round(row.net_cost_usd or 0, 10) if self.priced else row.input_tokens

    def with_words(self, row: Row) -> float:
        """The score without the charge for facts."""
        return self.spent(row) / (self.spent(self.none) or 1) + self.word_charge * (1 - row.user_kept)

    def score(self, row: Row) -> float:
        return self.with_words(row) + (self.none.facts_kept - row.facts_kept) / max(1, row.facts_needed)

    def forced(self, row: Row) -> bool:
        """Whether this row fits requests that would overflow the window untrimmed."""
        return row.overflows < self.none.overflows

    def harmful(self, row: Row) -> bool:
        """Whether the row costs more than not trimming, or saves less than the user's words that it loses are worth."""
        return self.with_words(row) > 1 and not self.forced(row)

    def unbeaten(self, rows: Sequence[Row]) -> list[int]:
        """The indexes of the rows that no other matches on cost, facts and overflows while doing better on one."""
        scores = [(self.spent(row), -row.facts_kept, row.overflows) for row in rows]
        return [
            index
            for index, score in enumerate(scores)
            if not any(other != score and all(a <= b for a, b in zip(other, score, strict=True)) for other in scores)
        ]


@dataclass(frozen=True)
class Recommendation:
    """Rows are given by their indexes."""

    rule: Rule
    unbeaten: list[int]
    dearer: list[int]  # they send fewer tokens than not trimming, and cost more
    choice: int | None  # the row to use if requests must be trimmed; None if no row fits its budget
    worthwhile: bool  # it is better than not trimming
    runner_up: int | None  # where the choice is close
    reason: str


def recommend(rows: Sequence[Row]) -> Recommendation:
    """`rows[0]` is no trimming."""
    rule, none = Rule(rows), rows[0]
    marks = (
        rule.unbeaten(rows),
        [
            i
            for i, row in enumerate(rows)
            if row.input_tokens < none.input_tokens and rule.spent(row) > rule.spent(none)
        ],
    )
    usable = [index for index, row in enumerate(rows) if row.trims and not row.budget_too_small]
    if not usable:
        return Recommendation(
            rule, *marks, None, False, None, "the budget is too small" if rows[1:] else "none was tried"
        )
    faults = {index: (rows[index].overflows, rows[index].unmet) for index in usable}
    sound = [index for index in usable if faults[index] == min(faults.values())]
    choice, *others = sorted(sound, key=lambda index: (rule.score(rows[index]), not rows[index].stable))
    best, score = rows[choice], rule.score(rows[choice])
    worthwhile = rule.forced(best) or (score < 1 and best.unmet <= none.unmet)
    if worthwhile:
        reason = "it has the lowest score" if score < 1 else "some requests do not fit the window untrimmed"
        others = sorted(others + [0] * (not rule.forced(best)), key=lambda index: rule.score(rows[index]))
    elif best.unmet > none.unmet:
        reason = "no strategy meets all of the expectations"
    elif all(rule.spent(rows[index]) >= rule.spent(none) for index in sound):
        reason = "no strategy costs less than sending everything"
    else:
        reason = "the strategies that cost less forget too much for what they save"
    close = (index for index in others if score < rule.score(rows[index]) <= score + _CLOSE)
    return Recommendation(rule, *marks, choice, worthwhile, next(close, None), reason)
