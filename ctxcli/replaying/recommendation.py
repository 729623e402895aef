"""The rule by which a row is chosen: the lowest cost, once forgetting is charged for."""

from collections.abc import Sequence
from functools import cached_property

from ctxcli.replaying.rows import Row

# The charge for each point of the user's words that a row loses, in points of the untrimmed cost. What an agent's user
# says is nearly all instructions. In a chat, most of it is questions that have had their answer.
_AGENT_WORDS, _CHAT_WORDS = 1.0, 0.25
_CLOSE = 0.03  # of the untrimmed cost


class Scoring:
    """Scores rows as shares of the untrimmed cost, so that not trimming scores 1. `rows[0]` is not trimming."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.none = rows, rows[0]
        self.priced = all(row.net_cost_usd is not None for row in rows) and bool(self.none.cost_usd)
        self.for_agents = 2 * self.none.acting_requests >= self.none.requests
        self.word_charge = _AGENT_WORDS if self.for_agents else _CHAT_WORDS

    @property
    def rule(self) -> str:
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

    @cached_property
    def unbeaten(self) -> list[int]:
        """The indexes of the rows that no other matches on cost, facts and overflows while doing better on one."""
        scores = [(self.spent(row), -row.facts_kept, row.overflows) for row in self.rows]
        return [
            index
            for index, score in enumerate(scores)
            if not any(other != score and all(a <= b for a, b in zip(other, score, strict=True)) for other in scores)
        ]


class Recommendation(Scoring):
    """The rule's choice among the rows, which are given by their indexes."""

    def __init__(self, rows: Sequence[Row]) -> None:
        super().__init__(rows)
        none, scores = self.none, [self.score(row) for row in rows]
        sending_less = (index for index, row in enumerate(rows) if row.input_tokens < none.input_tokens)
        self.dearer = [index for index in sending_less if self.spent(rows[index]) > self.spent(none)]
        faults = {
            at: (row.overflows, row.unmet) for at, row in enumerate(rows) if row.trims and not row.budget_too_small
        }
        self._sound = [index for index in faults if faults[index] == min(faults.values())]
        # The row to use if requests must be trimmed; None if no row fits its budget.
        self.choice = min(self._sound, key=lambda index: (scores[index], not rows[index].stable), default=None)
        best, score = rows[self.choice or 0], scores[self.choice or 0]
        self.worthwhile = self.forced(best) or (score < 1 and best.unmet <= none.unmet)  # better than not trimming
        others = self._sound + [0] * (self.worthwhile and not self.forced(best))
        close = (index for index in others if score < scores[index] <= score + _CLOSE)
        self.runner_up = min(close, key=scores.__getitem__, default=None)

    @property
    def reason(self) -> str:
        if self.choice is None:
            return "the budget is too small" if self.rows[1:] else "none was tried"
        best = self.rows[self.choice]
        if self.worthwhile:
            return (
                "it has the lowest score" if self.score(best) < 1 else "some requests do not fit the window untrimmed"
            )
        if best.unmet > self.none.unmet:
            return "no strategy meets all of the expectations"
        if all(self.spent(self.rows[index]) >= self.spent(self.none) for index in self._sound):
            return "no strategy costs less than sending everything"
        return "the strategies that cost less forget too much for what they save"
